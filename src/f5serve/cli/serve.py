"""`f5serve serve`: Triton and the gateway, from a model's name to a drained stop."""

import logging
import os
from typing import Annotated

import typer

from f5serve.backend.capacity import STREAM_BUFFER_MB
from f5serve.cli import gateway as gateway_flags
from f5serve.cli.build import StreamBufferMb
from f5serve.cli.flags import flag, with_deployment
from f5serve.core.logs import Logs, is_json
from f5serve.core.settings import Settings
from f5serve.gateway.config import Config
from f5serve.launcher.ports import REPLICA_STRIDE, Ports

log = logging.getLogger(__name__)

app = typer.Typer()

_GPUS_HELP = f"all, or numbers such as 0,1. Each gets a Triton, on ports {REPLICA_STRIDE} above the one before."


@app.command()
@with_deployment
def serve(
    settings: Settings,
    host: Annotated[str, flag("host", "The address to listen on.")] = "127.0.0.1",
    triton_host: Annotated[str | None, flag("triton_host", "Another address for Triton, which has no keys.")] = None,
    http_port: Annotated[int, flag("http_port", "Triton's HTTP port.")] = Ports.http,
    grpc_port: Annotated[int, flag("grpc_port", "Triton's gRPC port.")] = Ports.grpc,
    metrics_port: Annotated[int, flag("metrics_port", "Triton's Prometheus port.")] = Ports.metrics,
    gateway_port: Annotated[int, flag("gateway_port", "The port of the OpenAI API and the web page.")] = 8080,
    gateway: Annotated[bool, typer.Option(envvar="F5SERVE_GATEWAY", help="Whether to run the gateway.")] = True,
    gpus: Annotated[str | None, flag("gpus", _GPUS_HELP)] = None,
    grace: Annotated[float, flag("grace", "Seconds for accepted requests to finish after SIGTERM.")] = Config.grace,
    stream_buffer_mb: StreamBufferMb = STREAM_BUFFER_MB,
    routes: gateway_flags.Routes = None,
    voices_dir: gateway_flags.VoicesDir = None,
    api_keys: gateway_flags.ApiKeys = None,
    api_keys_file: gateway_flags.ApiKeysFile = None,
    max_concurrent: gateway_flags.MaxConcurrent = Config.max_concurrent,
    max_voices: gateway_flags.MaxVoices = Config.max_voices,
    max_upload_mb: gateway_flags.MaxUploadMb = Config.max_upload_mb,
    asr_model: gateway_flags.AsrModel = Config.asr_model,
    metrics_key: gateway_flags.MetricsKey = None,
    allow_origin: gateway_flags.AllowOrigin = None,
    max_connections: gateway_flags.MaxConnections = Config.max_connections,
    max_buffered_mb: gateway_flags.MaxBufferedMb = Config.max_buffered_mb,
    log_level: gateway_flags.LogLevel = Logs.level,
    log_format: gateway_flags.LogFormat = Logs.format,
) -> None:
    """Build or reuse the engines, check them, and run Triton and the gateway until Ctrl-C or SIGTERM."""
    from f5serve.launcher import launcher
    from f5serve.launcher.child import ChildFailed

    logs = Logs(log_level, log_format)
    logs.install()
    os.environ.update(logs.variables())
    # As variables, since any user of the host can read a command line, and it would hold the keys.
    passed_on = {
        "ROUTES": " ".join(route.replace(" ", "") for route in routes or []),
        "VOICES_DIR": voices_dir,
        "API_KEYS": api_keys,
        "API_KEYS_FILE": api_keys_file,
        "MAX_CONCURRENT": max_concurrent,
        "MAX_VOICES": max_voices,
        "MAX_UPLOAD_MB": max_upload_mb,
        "ASR_MODEL": asr_model,
        "METRICS_KEY": metrics_key,
        "ALLOW_ORIGIN": " ".join(allow_origin or []),
        "MAX_CONNECTIONS": max_connections,
        "MAX_BUFFERED_MB": max_buffered_mb,
    }
    variables = {f"F5SERVE_{name}": str(value) for name, value in passed_on.items() if value is not None}
    try:
        launcher.serve(
            settings,
            triton_host or host,
            Ports(http_port, grpc_port, metrics_port),
            gateway=launcher.Gateway(host, gateway_port, variables) if gateway else None,
            on_gpus=gpus,
            stream_buffer_mb=stream_buffer_mb,
            grace=grace,
            announce=log.info if is_json() else typer.echo,
        )
    except ChildFailed:
        raise typer.Exit(1) from None
