"""Read the YAML config that comes with a file of weights."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.text.files import read_text

with needs_extra("server", "Loading a model"):
    import yaml


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"The config {path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise InputError(f"The config {path} holds no YAML mapping")
    return document


def section(parent: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(parent.get(key), dict):
        raise InputError(f"the {key} section is missing")
    return {name: _unquoted(value) for name, value in parent[key].items()}


def _unquoted(value: Any) -> Any:
    """Templates and converters put quotes round numbers, booleans and null, and write 1024 as 1024.0."""
    if isinstance(value, str):
        word = value.strip().lower()
        with suppress(ValueError):
            value = None if word == "none" else json.loads(word)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def require(given: dict[str, Any], supported: dict[str, Any]) -> None:
    for key, value in supported.items():
        if given.get(key, value) != value:
            raise InputError(f"{key} is {given[key]}, but must be {value}")
