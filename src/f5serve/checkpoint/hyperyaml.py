"""Read HyperPyYAML as plain data. Its own loader imports and calls whatever the file names."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from f5serve.checkpoint.config import read_yaml, unquoted
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra

with needs_extra("server", "Loading a model"):
    import yaml

TAG = "!"  # the key under which a tagged mapping holds its tag, such as name:package.function
_MOST_HOPS = 16  # from reference to reference
_KEY = re.compile(r"<([^<>]+)>")


@dataclass(frozen=True)
class _Reference:
    expression: str


class _Loader(yaml.SafeLoader):
    """An object that a tag would build stays the mapping or list of its arguments."""

    def tagged(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node) | {TAG: tag}
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node)
        return _Reference(node.value) if tag in ("ref", "copy") else node.value or {}


_Loader.add_multi_constructor("!", _Loader.tagged)


class HyperYaml:
    """A reference is followed only when it is read, so a fault in the training sections does no harm."""

    def __init__(self, path: Path) -> None:
        self._root = read_yaml(path, _Loader)

    def section(self, path: str) -> dict[str, Any]:
        """The mapping at a dotted path, with its references followed."""
        found = self._at(path.split("."), 0)
        if not isinstance(found, dict):
            raise InputError(f"the {path} section is missing")
        return {name: self._followed(value, 0) for name, value in found.items()}

    def get(self, path: str) -> Any:
        return self._at(path.split("."), 0)

    def _at(self, keys: list[str], hops: int) -> Any:
        value: Any = self._root
        for key in keys:
            value = self._followed(value.get(key), hops) if isinstance(value, dict) else None
        return value

    def _followed(self, value: Any, hops: int) -> Any:
        if not isinstance(value, _Reference):
            return unquoted(value)
        if hops == _MOST_HOPS:
            raise InputError(f"!ref {value.expression} leads back to itself")
        first, *others = (self._factor(each.strip(), value, hops + 1) for each in value.expression.split("*"))
        if not others:
            return first
        if not all(isinstance(factor, int | float) for factor in (first, *others)):
            raise InputError(f"!ref {value.expression} multiplies something that is not a number")
        return unquoted(math.prod(others, start=first))

    def _factor(self, text: str, within: _Reference, hops: int) -> Any:
        if key := _KEY.fullmatch(text):
            keys = re.findall(r"[^\[\]]+", key[1])  # <a[b]> is b within a
            if keys and keys[0] in self._root:
                return self._at(keys, hops)
            raise InputError(f"!ref {within.expression} names {key[1]}, which is not there")
        with suppress(ValueError):
            return unquoted(float(text))
        raise InputError(f"!ref {within.expression} is neither a key nor a product. Write its value instead")
