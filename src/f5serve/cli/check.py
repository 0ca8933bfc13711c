"""`f5serve check`: compare every engine with the reference, show which would serve, and listen to it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from f5serve.cli.clips import ReferenceAudio, ReferenceText, read_clip
from f5serve.cli.flags import flag, refuse_flags, with_deployment
from f5serve.core.extras import needs_extra
from f5serve.core.fields import declarations
from f5serve.core.options import DEPLOYMENT, Options
from f5serve.core.settings import Settings
from f5serve.gateway.config import Config

if TYPE_CHECKING:  # `--help` must not wait for torch
    from f5serve.engine.build import Result

LISTEN_FLAGS = ("reference_audio", "reference_text", "text", "asr_model", "output", *declarations(Options, DEPLOYMENT))

app = typer.Typer()


def _listen_flag(name: str, help: str, *aliases: str) -> Any:
    return flag(name, help, *aliases, rich_help_panel="Listening")


@app.command()
@with_deployment
def check(
    context: typer.Context,
    settings: Settings,
    engine: Annotated[str, flag("engine", "trtllm, tensorrt or torch. auto checks all that can run here.")] = "auto",
    listen: Annotated[
        bool, _listen_flag("listen", "Also speak through the engine and the reference, and have Whisper judge both.")
    ] = False,
    reference_audio: ReferenceAudio = None,
    reference_text: ReferenceText = None,
    text: Annotated[
        str | None, _listen_flag("text", "What to say, in --language. English and Chinese have known sentences.")
    ] = None,
    asr_model: Annotated[
        str, _listen_flag("asr_model", "The Whisper model that listens: a hub name or a folder.")
    ] = Config.asr_model,
    output: Annotated[Path, _listen_flag("output", "The folder for the audio.", "-o")] = Path("check-audio"),
) -> None:
    """Compare the engines, vocoders and any language model with the float32 reference, on the model's own weights.

    Builds what is not yet built. Exits with 1 if one that was tried fails in every precision that it may take, or if a
    named one cannot be tried. With --listen, gibberish also exits with 1.
    """
    if not listen:
        refuse_flags(context, LISTEN_FLAGS, "without --listen")
    with needs_extra("server", "f5serve check"):
        from f5serve.bench.listen import Listener
        from f5serve.engine.registry import format_table, select_decoder, select_engine, select_vocoder
        from f5serve.families.registry import open_family
        from f5serve.nn.device import resolve_device, resolve_precision

    resolve_precision(settings)
    listener = None
    if listen:
        listener = Listener(read_clip(reference_audio, reference_text), text, settings.language, asr_model, output)
    family = open_family(settings).resolved()
    _ = family.vocoder  # a fault in its files shows before any engine is built
    if listener:
        listener.check_model(family)
    console, failed = Console(markup=False, highlight=False, soft_wrap=True), False
    selections = [select_engine(family, afresh=True), select_vocoder(family, allow_plan=True, afresh=True)]
    if family.has_language_model:
        selections.append(select_decoder(family, afresh=True))
    for selection in selections:
        tried = [result for result in selection.results if result.folder]
        for result in tried:
            _print_result(console, result, result.candidate.is_reference(resolve_device(settings)))
        passed = {result.candidate.name for result in tried if not result.report.failure}
        failed |= not passed or any(result.candidate.name not in passed for result in tried)
    console.print(format_table([row for selection in selections for row in selection.rows()]))
    if listener:
        console.print()
        failed |= not listener.listen(family, console.print)
    if failed:
        raise typer.Exit(1)


def _print_result(console: Console, result: "Result", is_reference: bool) -> None:
    report = result.report
    console.print(f"{result.candidate}: {f'FAILED: {report.failure}' if report.failure else 'passed'}")
    if is_reference:
        console.print("This is the reference itself, so only batching or an overflow could fail it.")
    table = Table("case", box=None)
    for heading in ("prompt" if result.candidate.role == "decoder" else "frames", "measure", "error", "bound", ""):
        table.add_column(heading, justify="right")
    for row in report.rows:
        figures = f"{row.error:.1e}", f"{row.bound:.1e}", "ok" if row.passed else "FAILED"
        table.add_row(row.case, f"{row.frames:,}", row.measure, *figures, style=None if row.passed else "red")
    if report.rows:
        console.print(table)
    console.print()
