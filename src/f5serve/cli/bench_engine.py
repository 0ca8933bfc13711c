"""`f5serve bench engine`: time every engine that passes its check, beside upstream's PyTorch."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from f5serve.cli.flags import flag, with_settings
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.core.options import OPTIONS
from f5serve.core.settings import Settings

app = typer.Typer()


@app.command("engine")
@with_settings
def bench_engine(
    settings: Settings,
    engine: Annotated[str, flag("engine", "trtllm, tensorrt or torch. auto times all that pass.")] = "auto",
    random_weights: Annotated[
        bool, typer.Option("--random-weights", help="Use seeded weights of the stock model's size: no download.")
    ] = False,
    upstream: Annotated[bool, typer.Option(help="Time upstream's CFM.sample too, if it is installed.")] = True,
    also_steps: Annotated[list[int] | None, typer.Option(help="Another step count to time. Repeatable.")] = None,
    repeats: Annotated[int | None, typer.Option(min=1, help="Of one request. 15 on a GPU, 1 on a CPU.")] = None,
    requests: Annotated[int | None, typer.Option(min=1, help="To saturate with. 128 on a GPU, 2 on a CPU.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", dir_okay=False, help="Also write JSON here.")] = None,
) -> None:
    """Time the sampler alone: a prompt of 5.3 s, 6.4 s of new speech, and the model's own steps and guidance."""
    for steps in also_steps or ():
        replace(OPTIONS["steps"], name="--also-steps").check(steps)
    if output and not output.parent.is_dir():
        raise InputError(f"The folder {output.parent} for --output does not exist")
    with needs_extra("server", "f5serve bench engine"):
        from f5serve.bench.engine import EngineRuns
        from f5serve.bench.engine_report import report_engines
        from f5serve.nn.device import resolve_device, resolve_precision

    resolve_precision(settings)
    on_gpu = resolve_device(settings).type == "cuda"
    runs = EngineRuns(repeats or (15 if on_gpu else 1), requests or (128 if on_gpu else 2), also_steps or ())
    report_engines(settings, runs, random_weights=random_weights, upstream=upstream, output=output)
