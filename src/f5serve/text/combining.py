"""Combining marks: find them, and refuse a run so long that normalising it would take the square of its length."""

import unicodedata
from typing import Literal

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_COMBINING_MARKS

MARK = "m"  # in a layout

_HALF_WIDTH_MARKS = "\uff9e\uff9f"  # they voice katakana, and Unicode counts them as letters until it decomposes them
_TOO_MANY = MARK * (MAX_COMBINING_MARKS + 1)


def is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M") or character in _HALF_WIDTH_MARKS


def layout(text: str) -> str:
    """MARK for each mark of `text` and a space for each other character, or "" if it has no marks.

    A regular expression that listed the marks would try each of those above U+FFFF in turn, at every character.
    """
    if text.isascii():
        return ""
    kinds = {ord(character): MARK if is_mark(character) else " " for character in set(text)}
    return text.translate(kinds) if MARK in kinds.values() else ""


def check_runs(text: str, name: str = "text") -> int:
    """Refuse too many marks in a row. The result is how many marks `text` has in all."""
    kinds = layout(text)
    if (start := kinds.find(_TOO_MANY)) >= 0:
        run = len(kinds) - start - len(kinds[start:].lstrip(MARK))
        raise InputError(
            f"{name} has {run:,} combining marks (accents and their like) in a row, "
            f"and the limit is {MAX_COMBINING_MARKS}"
        )
    return kinds.count(MARK)


def normalize(form: Literal["NFC", "NFD"], text: str) -> str:
    """`unicodedata.normalize`, for a string of unknown origin."""
    if len(text) > MAX_COMBINING_MARKS:
        check_runs(text)
    return unicodedata.normalize(form, text)
