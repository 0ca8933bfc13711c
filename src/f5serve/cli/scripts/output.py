"""Turn a failure to write a script's result into a message."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from f5serve.core.errors import InputError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Wrap the work that writes the file or folder `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}") from error
    typer.echo(f"Wrote {path}")
