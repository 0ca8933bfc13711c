"""scripts/prepare.py: what `f5serve serve` does at its first start, a stage at a time, for run.sh."""

from typing import TYPE_CHECKING

import typer

from f5serve.cli.flags import with_settings
from f5serve.core.extras import needs_extra
from f5serve.core.settings import Settings
from f5serve.families.registry import open_family

if TYPE_CHECKING:
    from f5serve.engine.registry import Selection

app = typer.Typer(add_completion=False, no_args_is_help=True, help="Fill the caches that `f5serve serve` reads.")


@app.command()
@with_settings
def download(settings: Settings) -> None:
    """Find or download the model, its vocabulary and its vocoder."""
    with needs_extra("server", "Loading a model"):
        from f5serve.families.f5.locate import locate
        from f5serve.families.token_family import TokenFamily

    if isinstance(family := open_family(settings), TokenFamily):
        family.resolved()
        typer.echo("\n".join(map(str, family.folder.files(*family.folder.needed))))
        return
    model, vocab, vocoder = locate(settings)
    typer.echo(f"Model: {model.weights}\nVocabulary: {vocab}\nVocoder: {vocoder.weights}")


@app.command()
@with_settings
def engine(settings: Settings) -> None:
    """Convert the model, then build and check its engine."""
    with needs_extra("server", "Building an engine"):
        from f5serve.engine.registry import select_engine

    _announce(select_engine(open_family(settings).resolved()), settings)


@app.command()
@with_settings
def vocoder(settings: Settings) -> None:
    """Build and check the vocoder."""
    with needs_extra("server", "Building the vocoder"):
        from f5serve.engine.registry import select_vocoder

    _announce(select_vocoder(open_family(settings), allow_plan=True), settings)


def _announce(selection: "Selection", settings: Settings) -> None:
    from f5serve.engine.registry import format_table
    from f5serve.nn.device import device_name, resolve_device

    chosen = selection.chosen.candidate
    typer.echo(format_table(selection.rows()), err=True)
    typer.echo(f"{chosen.role.title()}: {chosen.name}, {chosen.precision} on {device_name(resolve_device(settings))}")
