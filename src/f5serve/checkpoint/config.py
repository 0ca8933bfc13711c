"""Read the config that comes with a file of weights."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.text.files import read_text

with needs_extra("server", "Loading a model"):
    import yaml

_TOML_SETTING = re.compile(r"^[\w.-]+ *= *\S", re.MULTILINE)
_YAML_SETTING = re.compile(r"""^(\{|["']?[\w.-]+["']? *:(\s|$))""", re.MULTILINE)


def read_yaml(path: Path, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> dict[str, Any]:
    text = read_text(path)
    if (toml := _TOML_SETTING.search(text)) and not _YAML_SETTING.search(text, 0, toml.start()):
        raise InputError(
            f"The config {path} is TOML, like upstream's inference settings, and a config here is a model's YAML. "
            "Give it to `f5serve say` as --toml"
        )
    try:
        document = yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise InputError(f"The config {path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise InputError(f"The config {path} holds no YAML mapping")
    return document


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} holds no JSON object")
    return document


@contextmanager
def faults_in(where: Path | str) -> Iterator[None]:
    """Name the file in any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {where}, {error}") from None


def section(parent: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(parent.get(key), dict):
        raise InputError(f"the {key} section is missing")
    return {name: unquoted(value) for name, value in parent[key].items()}


def unquoted(value: Any) -> Any:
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


def number(given: dict[str, Any], key: str, stock: float, least: float = 1) -> Any:
    """Whole if `stock` is."""
    value = stock if given.get(key) is None else given[key]
    if type(value) not in (int, type(stock)) or not least <= value < math.inf:
        kind = "a whole number" if isinstance(stock, int) else "a number"
        raise InputError(f"{key} is {value!r:.80}, but must be {kind} from {least:g} up")
    return type(stock)(value)
