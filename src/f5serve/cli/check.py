"""`f5serve check`: compare every engine with the reference, and print the errors by length."""

from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from f5serve.cli.flags import flag, with_settings
from f5serve.core.errors import SetupError
from f5serve.core.extras import needs_extra
from f5serve.core.settings import Settings
from f5serve.engine.selection import Row

app = typer.Typer()


@app.command()
@with_settings
def check(
    settings: Settings,
    engine: Annotated[str, flag("engine", "trtllm, tensorrt or torch. auto checks all that can run here.")] = "auto",
) -> None:
    """Compare the engines and vocoders with the float32 reference, on the model's own weights.

    Builds what is not yet built. Exits with 1 if one that was tried fails, or if a named one cannot be tried.
    """
    with needs_extra("server", "f5serve check"):
        from f5serve.checkpoint.locate import locate
        from f5serve.checkpoint.stock import read_stock_model
        from f5serve.checkpoint.vocoder import load_vocoder
        from f5serve.engine.seam import resolve_device, resolve_precision
        from f5serve.engine.select import engine_candidates, vocoder_candidates
        from f5serve.engine.vetting import vet

    resolve_precision(settings)
    locate(settings)
    fingerprints = {"engine": read_stock_model(settings).fingerprint, "vocoder": load_vocoder(settings).fingerprint}
    console, failed = Console(markup=False, highlight=False, soft_wrap=True), False
    for candidate in [*engine_candidates(settings), *vocoder_candidates(settings, allow_plan=True)]:
        try:
            selection = vet(candidate, settings, fingerprints[candidate.role], retry=True, recheck=True)
        except SetupError as error:
            console.print(f"{candidate}: not tried, because {error}\n")
            failed |= engine != "auto"
            continue
        report = selection.report
        verdict = f"FAILED: {report.failure}" if report.failure else "passed"
        console.print(f"{candidate}, {selection.precision} on {selection.device}: {verdict}")
        if candidate.is_reference(resolve_device(settings)):
            console.print("This is the reference itself, so only batching or an overflow could fail it.")
        if report.rows:
            console.print(_table(report.rows))
        console.print()
        failed |= report.failure is not None
    if failed:
        raise typer.Exit(1)


def _table(rows: tuple[Row, ...]) -> Table:
    table = Table("case", box=None)
    for heading in ("frames", "worst frame", "bound", ""):
        table.add_column(heading, justify="right")
    for row in rows:
        cells = row.case, f"{row.frames:,}", f"{row.error:.1e}", f"{row.bound:.1e}", "ok" if row.passed else "FAILED"
        table.add_row(*cells, style=None if row.passed else "red")
    return table
