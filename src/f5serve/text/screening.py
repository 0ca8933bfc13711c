"""Refuse broken Unicode, and a run of combining marks so long that normalising it takes the square of its length."""

import unicodedata
from typing import Literal

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_COMBINING_MARKS
from f5serve.text.paragraphs import paragraphs

MARK = "m"  # in a layout

_HALF_WIDTH_MARKS = "\uff9e\uff9f"  # they voice katakana, and Unicode counts them as letters until it decomposes them
_TOO_MANY = MARK * (MAX_COMBINING_MARKS + 1)


def screen(text: str, name: str = "text") -> None:
    """The check that a text passes before anything else is done with it."""
    check_unicode(text, name)
    # Runs join when formatting marks are dropped, and an HTML entity may stand for a mark.
    if check_runs(text, name) + text.count("&") > MAX_COMBINING_MARKS:
        check_runs(" ".join(paragraphs(text)), name)


def check_unicode(text: str, name: str = "text", *, after: int = 0) -> None:
    """`after` counts the characters that came before, where `text` is a piece."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        place = after + error.start + 1
        raise InputError(f"{name} is not valid Unicode: character {place} is half of a pair") from None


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
