"""A lexicon as users store it."""

import re
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.text.files import read_text
from f5serve.text.lexicon import check_side

VERSION = 1
_VERSION_LINE = re.compile(r"#\s*lexicon version (\d{1,9})", re.IGNORECASE)
_ENTRY = re.compile(r"(.+?)[=\t](.+)")


def read_lexicon(path: str | Path) -> dict[str, str]:
    """A file's entries, from lines of `written = spoken`. A tab may stand for the equals sign."""
    entries: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if (version := _VERSION_LINE.fullmatch(line)) and int(version[1]) > VERSION:
            raise InputError(f"{path} is a version {version[1]} lexicon, and this f5serve reads up to {VERSION}")
        if not line or line.startswith("#"):
            continue
        entry = _ENTRY.fullmatch(line)
        written, spoken = (" ".join(side.split()) for side in entry.groups()) if entry else ("", "")
        spoken = spoken.lstrip("= ")  # after a tab that only lines the signs up
        if not spoken:
            raise InputError(f"{path}, line {number}: expected 'written = spoken', not {line!r:.60}")
        for side in (written, spoken):
            check_side(side, f"{path}, line {number}")
        if entries.setdefault(written, spoken) != spoken:
            raise InputError(f"{path}, line {number}: {written!r} is already spoken as {entries[written]!r}")
    return entries
