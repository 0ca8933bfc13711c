"""`f5serve prune`: free the disk of chunks and engines that have not been used for longest."""

from pathlib import Path
from typing import Annotated, Any

import typer

from f5serve.cli.flags import flag
from f5serve.core import pruning
from f5serve.core.fields import check_choice
from f5serve.core.quantities import parse_age, parse_size, size_text
from f5serve.core.settings import cache_dir
from f5serve.engine.cache_use import prunable_engines
from f5serve.jobs.store import default_store, prunable_chunks

app = typer.Typer()


def _flag(name: str, help: str) -> Any:
    return flag(name, help, envvar=f"F5SERVE_PRUNE_{name.upper()}")


@app.command()
def prune(
    max_size: Annotated[str | None, _flag("max_size", "The most that each of the two keeps, such as 20GB.")] = None,
    older_than: Annotated[
        str | None, _flag("older_than", "Remove what was last used so long ago, such as 30d.")
    ] = None,
    only: Annotated[str | None, _flag("only", "Prune only the chunks, or only the engines.")] = None,
    chunk_store: Annotated[
        Path | None, flag("chunk_store", "The folder of finished chunks. By default it is in f5serve's cache.")
    ] = None,
    dry_run: Annotated[bool, flag("dry_run", "Say what would be freed, and remove nothing.")] = False,
) -> None:
    """Remove what was used longest ago from the chunk store and the engine cache. Jobs and servers may keep running.

    With no limit, it removes only the half-written files of killed jobs, and shows the sizes.
    """
    size = None if max_size is None else parse_size(max_size, "--max-size")
    age = None if older_than is None else parse_age(older_than, "--older-than")
    if only is not None:
        check_choice("--only", only, ("chunks", "engines"))
    store, failures = chunk_store or default_store(), []
    for name, folder, items in (
        ("chunks", store, prunable_chunks(store) if chunk_store or store.exists() else ()),
        ("engines", cache_dir(), prunable_engines()),
    ):
        if only in (None, name):
            pruned = pruning.prune(items, size, age, dry_run=dry_run)
            typer.echo(f"{name.title()} in {folder}: {_summary(pruned, dry_run)}")
            failures += pruned.failures
    if failures:
        typer.echo(f"Error: {failures[0]}" + (f" (and {len(failures) - 1:,} more)" if failures[1:] else ""), err=True)
        raise typer.Exit(1)


def _summary(pruned: pruning.Pruned, dry_run: bool) -> str:
    freed, kept = ("would free", "would keep") if dry_run else ("freed", "kept")
    leftovers = f" and {pruned.leftovers:,} half-written" if pruned.leftovers else ""
    in_use = f", {pruned.in_use:,} in use" if pruned.in_use else ""
    return (
        f"{freed} {size_text(pruned.freed)} ({pruned.removed:,}{leftovers}), "
        f"{kept} {size_text(pruned.kept_size)} ({pruned.kept:,}{in_use})"
    )
