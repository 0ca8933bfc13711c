"""Single English numbers, given as they are written."""

from functools import cache, lru_cache

from unicode_rbnf import FormatPurpose, RbnfEngine

_LONGEST = 15  # digits; a longer number is no quantity


@cache
def _engine() -> RbnfEngine:
    return RbnfEngine.for_language("en")


@lru_cache(maxsize=4096)
def _spell(number: int, purpose: FormatPurpose = FormatPurpose.CARDINAL) -> str:
    return _engine().format_number(number, purpose).text


def digits(written: str) -> str:
    return " ".join(_spell(int(digit)) for digit in written if digit.isdecimal())


def quantity(written: str) -> str:
    """A whole or decimal number, with or without commas."""
    whole, _, decimals = written.replace(",", "").partition(".")
    words = digits(whole) if len(whole) > _LONGEST or not whole else _spell(int(whole))
    return f"{words} point {digits(decimals)}".lstrip() if decimals else words


def ordinal(written: str) -> str:
    return _spell(int(written.replace(",", "")), FormatPurpose.ORDINAL)


def year(written: str) -> str:
    return _spell(int(written), FormatPurpose.YEAR).replace("oh-", "oh ")


def plural(words: str) -> str:
    return words[:-1] + "ies" if words.endswith("y") else words + ("es" if words.endswith("x") else "s")
