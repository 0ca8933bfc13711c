"""A script's result, which libraries write as they please, put in its place only once it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from f5serve.core.writing import explained


@contextmanager
def writing(path: Path, *, is_folder: bool = False) -> Iterator[Path]:
    """Give the name under which to write the file or folder `path`."""
    home = path if is_folder else path.parent
    with explained(path):
        home.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".part", ".", home) as draft:
            yield Path(draft) if is_folder else Path(draft, path.name)
            for file in list(Path(draft).iterdir()):
                file.replace(home / file.name)
    typer.echo(f"Wrote {path}")
