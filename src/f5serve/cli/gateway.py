"""`f5serve gateway`: the OpenAI speech API in front of Tritons that run elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from f5serve.cli.flags import flag
from f5serve.core.extras import needs_extra
from f5serve.core.logs import FORMATS, LEVELS, Logs
from f5serve.gateway.config import Config, default_voices_dir, parse_origins, parse_routes
from f5serve.gateway.keys import Keys

app = typer.Typer()

VoicesDir = Annotated[Path | None, flag("voices_dir", "The voice store.", show_default="~/.local/share/f5serve/voices")]
AsrModel = Annotated[str, flag("asr_model", "The Whisper model for missing transcripts: a hub name or a folder.")]
Routes = Annotated[
    list[str] | None,
    typer.Option("--route", envvar="F5SERVE_ROUTES", help="NAME=HOST:PORT[,HOST:PORT] of another model. Repeatable."),
]
ApiKeys = Annotated[str | None, flag("api_keys", "SECRET or NAME:SECRET, with commas between keys.")]
ApiKeysFile = Annotated[Path | None, flag("api_keys_file", "A file with one API key on each line.")]
MetricsKey = Annotated[str | None, flag("metrics_key", "A secret that may read every key's usage in /metrics.")]
AllowOrigin = Annotated[
    list[str] | None, flag("allow_origin", "A site whose pages may call, such as https://app.example.com. Repeatable.")
]
LogLevel = Annotated[str, flag("log_level", f"One of {', '.join(LEVELS)}.")]
LogFormat = Annotated[str, flag("log_format", f"{' or '.join(FORMATS)}.")]
MaxConnections = Annotated[int, flag("max_connections", "Connections that the gateway keeps open.")]
MaxBufferedMb = Annotated[int, flag("max_buffered_mb", "Memory for large uploads and replies that are not streamed.")]
MaxConcurrent = Annotated[int, flag("max_concurrent", "Requests that one key may have open in this gateway.")]
MaxVoices = Annotated[int, flag("max_voices", "Voices that one key may store.")]
MaxUploadMb = Annotated[int, flag("max_upload_mb", "The largest request body.")]


@app.command()
def gateway(
    triton: Annotated[str, flag("triton", "Triton's gRPC address, or several with commas between.")] = Config.triton,
    host: Annotated[str, flag("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="F5SERVE_GATEWAY_PORT", help="The port to listen on.")] = 8080,
    routes: Routes = None,
    voices_dir: VoicesDir = None,
    api_keys: ApiKeys = None,
    api_keys_file: ApiKeysFile = None,
    max_concurrent: MaxConcurrent = Config.max_concurrent,
    max_voices: MaxVoices = Config.max_voices,
    max_upload_mb: MaxUploadMb = Config.max_upload_mb,
    asr_model: AsrModel = Config.asr_model,
    grace: Annotated[float, flag("grace", "Seconds for accepted requests to finish after SIGTERM.")] = Config.grace,
    metrics_key: MetricsKey = None,
    allow_origin: AllowOrigin = None,
    max_connections: MaxConnections = Config.max_connections,
    max_buffered_mb: MaxBufferedMb = Config.max_buffered_mb,
    log_level: LogLevel = Logs.level,
    log_format: LogFormat = Logs.format,
) -> None:
    """Run the OpenAI speech API, the voice store and the web page in front of Triton."""
    Logs(log_level, log_format).install()
    config = Config(
        triton=triton,
        routes=parse_routes(routes or []),
        voices_dir=voices_dir or default_voices_dir(),
        keys=Keys.gather(api_keys, api_keys_file),
        metrics_key=metrics_key and metrics_key.strip(),
        origins=parse_origins(allow_origin or []),
        max_connections=max_connections,
        max_buffered_mb=max_buffered_mb,
        max_concurrent=max_concurrent,
        max_voices=max_voices,
        max_upload_mb=max_upload_mb,
        asr_model=asr_model,
        grace=grace,
    )
    with needs_extra("gateway", "The gateway"):
        from f5serve.gateway.run import run

    run(config, host, port)
