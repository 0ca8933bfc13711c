"""`f5serve build`: write a model repository that any Triton can serve."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from f5serve.backend.capacity import STREAM_BUFFER_MB, TRITON_VARIABLES, triton_flags
from f5serve.cli.flags import flag, with_deployment
from f5serve.core.extras import needs_extra
from f5serve.core.logs import Logs
from f5serve.core.settings import Settings

app = typer.Typer()

StreamBufferMb = Annotated[int, flag("stream_buffer_mb", "Audio that Triton may have to hold for long gRPC streams.")]


@app.command()
@with_deployment
def build(
    settings: Settings,
    folder: Annotated[Path, typer.Argument(help="Where to write the repository.")] = Path("build/model_repo"),
    vocoder_plan: Annotated[
        bool,
        typer.Option(envvar="F5SERVE_VOCODER_PLAN", help="Whether the Triton that will serve it runs TensorRT plans."),
    ] = True,
    stream_buffer_mb: StreamBufferMb = STREAM_BUFFER_MB,
) -> None:
    """Build and check the engines, and write a model repository. `f5serve serve` does this by itself."""
    logs = Logs.inherited()
    if any(map(os.environ.get, logs.variables())):  # as under `serve`
        logs.install()
    with needs_extra("server", "f5serve build"):
        from f5serve.launcher.repository import build_repository

    build_repository(settings, folder, allow_plan=vocoder_plan, stream_buffer_mb=stream_buffer_mb)
    variables = [f"{name}={value}" for name, value in TRITON_VARIABLES.items()]
    flags = [f"--model-repository={folder.absolute()}", *triton_flags(settings.max_queue)]
    typer.echo(
        f"Wrote {folder}. To serve it with a Triton of your own:\n{shlex.join([*variables, 'tritonserver', *flags])}"
    )
