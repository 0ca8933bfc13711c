"""The title, author and cover that a text gives at its top. A fault there is a warning: the words can be spoken."""

import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import tomli
import yaml

from f5serve.books.cover import read_cover
from f5serve.core.errors import InputError
from f5serve.text.markup.source import front_matter

log = logging.getLogger(__name__)

_HEADER_LINE = re.compile(r"^(Title|Author): +(.+)", re.MULTILINE)  # as Project Gutenberg writes them
_HEADER_CHARACTERS = 2_000


class FrontMatter(NamedTuple):
    end: int
    title: str
    author: str
    cover: bytes | None


def read_front_matter(text: str, path: Path) -> FrontMatter:
    """A cover's path is from the folder of the text's own `path`."""
    blank = len(text[:_HEADER_CHARACTERS]) - len(text[:_HEADER_CHARACTERS].lstrip("\n "))
    if found := front_matter(text[blank:]):
        end, entries = blank + found.end(), _entries(found[1], found[2], path)
    else:
        end, entries = 0, dict(reversed(_HEADER_LINE.findall(text, 0, _HEADER_CHARACTERS)))
    named = {key.lower(): value for key, value in entries.items()}
    picture = _words(named.get("cover") or named.get("cover-image"))
    author = _words(named.get("author") or named.get("authors"))
    return FrontMatter(end, _words(named.get("title")), author, _cover(path, picture) if picture else None)


def _entries(fence: str, written: str, path: Path) -> dict[str, Any]:
    try:
        entries = tomli.loads(written) if fence == "+++" else yaml.load(written, yaml.BaseLoader)
    except (yaml.YAMLError, tomli.TOMLDecodeError, RecursionError) as error:
        log.warning("The front matter of %s is ignored: %s", path, " ".join(str(error).split()))
        return {}
    return entries if isinstance(entries, dict) else {}


def _words(value: object) -> str:
    """Several authors may be a list, of names or of mappings that have one."""
    items = value if isinstance(value, list) else [value]
    names = (item.get("name") if isinstance(item, dict) else item for item in items)
    return ", ".join(str(name) for name in names if isinstance(name, str | int))


def _cover(book: Path, name: str) -> bytes | None:
    path = book.parent / name
    try:
        if not (path.is_file() and path.resolve().is_relative_to(book.parent.resolve())):
            raise InputError(f"the cover {name!r:.200} is no file in or below the book's folder")
        return read_cover(path)
    except (InputError, OSError) as error:
        log.warning("%s: %s. Give one with --cover", book, error)
        return None
