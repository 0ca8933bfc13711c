"""API keys, and the caller that each stands for."""

import hashlib
import hmac
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from f5serve.core.errors import InputError
from f5serve.text.files import read_text

OPERATOR = "operator"  # owns the shared voices, and is every caller where no keys are set

_SECRET = re.compile(r"[!-9;-~]+")
_QUOTED = re.compile(r"""(["']).*\1""")
_FORM = "A key is SECRET or NAME:SECRET"
_HEADING = re.compile(
    r"(?:(?:name|user|username|owner|id)\W+(?:secret|token|password)|(?:[^:]*:\s*)?(?:api\W?_?)?keys?"
    r"|secrets?|tokens?|passwords?|name\s*:.*)\W*",
    re.IGNORECASE,
)
# A rule or bracket, a section or list, a variable, and a "name" that starts with a comment or list mark or is a date.
_SYNTAX = re.compile(r"\W+|\[.*\]|(?:export |[A-Z0-9]+_[A-Z0-9_]+=).+|(?://|[;{]|- |\d{4}-\d\d-\d\d[T ]).*:.*")


class Caller(NamedTuple):
    owner: str  # of voices and limits
    name: str  # in logs and metrics


def owner_named(name: str) -> str:
    """The owner behind a key's name. It is safe as a folder name, and does not give a secret away."""
    return OPERATOR if name == OPERATOR else "key-" + hashlib.sha256(f"owner {name}".encode()).hexdigest()[:32]


class Keys:
    """Entries are `SECRET` or `NAME:SECRET`. Secrets with one name are one caller, so a key can be rotated.

    A mistake is reported by its place, and never quoted.
    """

    def __init__(self, text: str | None = None) -> None:
        self._callers: dict[bytes, Caller] = {}
        self._unnamed = 0
        if text is not None:
            self._read(text, None)

    @classmethod
    def gather(cls, text: str | None, file: Path | None) -> "Keys":
        keys = cls()
        if text is not None or file:
            keys._read(text or "", file)
        return keys

    def __bool__(self) -> bool:
        return bool(self._callers)

    def names(self) -> list[str]:
        return list(dict.fromkeys(caller.name for caller in self._callers.values()))

    def caller(self, secret: str) -> Caller | None:
        """Whose key `secret` is. Every key is compared in full, so the time taken says nothing about any of them."""
        offered = digest(secret)
        matches = [caller for known, caller in self._callers.items() if hmac.compare_digest(known, offered)]
        return matches[0] if matches else None

    def _read(self, text: str, file: Path | None) -> None:
        listed = [entry for _, line in _lines(text) for entry in _entries(line)]
        for number, entry in enumerate(listed, 1):
            self._add(entry, f"API key {number}")
        for place, entry in _file_entries(file) if file else ():
            self._add(entry, place)
        if not self:
            raise InputError("API keys were asked for, but none was given")

    def _add(self, entry: str, place: str) -> None:
        name, colon, secret = (part.strip() for part in entry.rpartition(":"))
        if not _SECRET.fullmatch(secret) or (colon and not name) or ":" in name:
            raise InputError(f"{place} must be SECRET or NAME:SECRET, where SECRET is ASCII with no space or colon")
        # No name has a colon, so an unnamed key passes for none. Its hash would let a weak secret be guessed.
        caller = Caller(owner_named(name or f":{secret}"), name or f"unnamed:{self._unnamed + 1}")
        kept = self._callers.setdefault(digest(secret), caller)
        if kept.owner != caller.owner:
            raise InputError(f"{place} repeats an earlier secret under another name")
        self._unnamed += kept is caller and not name


def digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _lines(text: str) -> list[tuple[int, str]]:
    numbered = ((number, line.strip()) for number, line in enumerate(text.splitlines(), 1))
    return [(number, line) for number, line in numbered if _entries(line) and not line.startswith("#")]


def _entries(line: str) -> list[str]:
    return [entry.strip() for entry in line.split(",") if entry.strip()]


def _file_entries(file: Path) -> Iterator[tuple[str, str]]:
    """A table or a config, read as a list of keys, would make valid keys of its headings, names and brackets."""
    lines = _lines(read_text(file))
    is_table = len(lines) > 1 and all(";" in line for _, line in lines)
    for number, line in lines:
        place, entries = f"The API key on line {number} of {file}", _entries(line)
        if is_table or (len(entries) > 1 and not all(":" in entry for entry in entries)):
            raise InputError(f"{place} looks like a row of a table. {_FORM}, one on each line, with no heading")
        if len(lines) > 1 and number == lines[0][0] and _HEADING.fullmatch(line):
            raise InputError(f"{place} looks like a heading. Remove it, or start its line with #")
        if re.search(r"\s#", line):
            raise InputError(f"{place} is followed by a comment, which needs a line of its own")
        for entry in entries:
            if _QUOTED.fullmatch(entry) or _QUOTED.fullmatch(entry.rpartition(":")[2].strip().rstrip("}")):
                raise InputError(f"{place} is in quotes. {_FORM}, without them")
            if _SYNTAX.fullmatch(entry):
                raise InputError(
                    f"{place} looks like part of a config or a table. {_FORM}, and a comment starts with #"
                )
            yield place, entry
