"""`f5serve serve`: Triton and the gateway, from a model's name to a drained stop."""

import logging
import os
from typing import Annotated

import typer

from f5serve.backend.capacity import STREAM_BUFFER_MB
from f5serve.cli.build import StreamBufferMb
from f5serve.cli.flags import flag, with_deployment
from f5serve.cli.gateway import GatewayFlags, with_gateway
from f5serve.core.logs import is_json
from f5serve.core.settings import Settings
from f5serve.launcher.ports import REPLICA_STRIDE, Ports

log = logging.getLogger(__name__)

app = typer.Typer()

_GPUS_HELP = f"all, or numbers such as 0,1. Each gets a Triton, on ports {REPLICA_STRIDE} above the one before."


@app.command()
@with_deployment
@with_gateway
def serve(
    settings: Settings,
    gateway_flags: GatewayFlags,
    host: Annotated[str, flag("host", "The address to listen on.")] = "127.0.0.1",
    triton_host: Annotated[str | None, flag("triton_host", "Another address for Triton, which has no keys.")] = None,
    http_port: Annotated[int, flag("http_port", "Triton's HTTP port.")] = Ports.http,
    grpc_port: Annotated[int, flag("grpc_port", "Triton's gRPC port.")] = Ports.grpc,
    metrics_port: Annotated[int, flag("metrics_port", "Triton's Prometheus port.")] = Ports.metrics,
    gateway_port: Annotated[int, flag("gateway_port", "The port of the OpenAI API and the web page.")] = 8080,
    gateway: Annotated[bool, typer.Option(envvar="F5SERVE_GATEWAY", help="Whether to run the gateway.")] = True,
    gpus: Annotated[str | None, flag("gpus", _GPUS_HELP)] = None,
    stream_buffer_mb: StreamBufferMb = STREAM_BUFFER_MB,
) -> None:
    """Build or reuse the engines, check them, and run Triton and the gateway until Ctrl-C or SIGTERM."""
    from f5serve.launcher import launcher
    from f5serve.launcher.waiting import ChildFailed

    gateway_flags.logs.install()
    os.environ.update(gateway_flags.logs.variables())
    try:
        launcher.serve(
            settings,
            triton_host or host,
            Ports(http_port, grpc_port, metrics_port),
            gateway=launcher.GatewayChild(host, gateway_port, gateway_flags.variables()) if gateway else None,
            on_gpus=gpus,
            stream_buffer_mb=stream_buffer_mb,
            grace=gateway_flags.grace,
            announce=log.info if is_json() else typer.echo,
        )
    except ChildFailed:
        raise typer.Exit(1) from None
