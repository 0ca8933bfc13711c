"""scripts/fill_template.py"""

import logging
import re
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from f5serve.core.errors import InputError
from f5serve.core.writing import write_file
from f5serve.text.files import read_text

log = logging.getLogger(__name__)

app = typer.Typer(add_completion=False)


@app.command()
def fill_template(
    file_path: Annotated[Path, typer.Argument(help="The config.pbtxt to fill.")],
    substitutions: Annotated[str, typer.Argument(help="name:value,name:value")],
    in_place: Annotated[bool, typer.Option("--in_place", "-i", help="Rewrite the file, and do not print it.")] = False,
    participant_ids: Annotated[str, typer.Option("--participant_ids", help="Fills ${participant_ids}.")] = "",
) -> None:
    """Replace each ${name} in a Triton config by its value. Names that are not given stay as they are."""
    text, given = read_text(file_path), _parse(substitutions)
    names = {match["named"] or match["braced"] for match in Template.pattern.finditer(text)}
    if unused := [name for name in given if name not in names]:
        log.warning("Not used, as %s has no place for them: %s", file_path, ", ".join(unused))
    values = {"max_queue_size": "0", "participant_ids": participant_ids} | given
    # A value stands between quotes, where these characters would end it or start an escape.
    escaped = {name: re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", r"\n") for name, value in values.items()}
    filled = Template(text).safe_substitute(escaped)
    if in_place:
        write_file(file_path, filled)
        typer.echo(f"Wrote {file_path}")
    else:
        typer.echo(filled, nl=False)


def _parse(substitutions: str) -> dict[str, str]:
    """A value may hold colons, as hf://org/repo does, and any comma that is not followed by `name:`."""
    values = {}
    for pair in re.split(r",\s*(?=\w+:)", substitutions.rstrip(",")):
        if not (match := re.fullmatch(r"\s*(\w+):(.*)", pair, re.DOTALL)):
            raise InputError(f"Substitutions are written name:value,name:value, and {pair!r} is not")
        values[match[1]] = match[2]
    return values
