"""The ways to say one number."""

import re
from functools import cache, lru_cache

from unicode_rbnf import FormatPurpose, RbnfEngine

_LONGEST = 15  # digits; a longer number is no quantity, unless commas say so
_SCALES = ("", " thousand", " million", " billion", " trillion", " quadrillion", " quintillion")


def digits(written: str) -> str:
    return " ".join(_spell(int(digit)) for digit in written if digit.isdecimal())


def digit_groups(written: str) -> str:
    return ", ".join(map(digits, re.findall(r"\d+", written)))


def quantity(written: str) -> str:
    """A whole or decimal number, with or without commas."""
    whole, _, decimals = written.replace(",", "").partition(".")
    longest = 3 * len(_SCALES) if "," in written else _LONGEST
    words = cardinal(int(whole)) if 0 < len(whole) <= longest else digits(whole)
    return f"{words} point {digits(decimals)}".lstrip() if decimals else words


def cardinal(number: int) -> str:
    """From the words for numbers under a hundred, which are slow to make but few enough to remember."""
    groups = [(number // 1000**place % 1000, scale) for place, scale in enumerate(_SCALES) if number >= 1000**place]
    return " ".join(_under_a_thousand(group) + scale for group, scale in reversed(groups) if group) or _spell(0)


def ordinal(written: str) -> str:
    return _spell(int(written.replace(",", "")), FormatPurpose.ORDINAL)


def year(written: str) -> str:
    """In pairs, as a house number is too."""
    if len(written) == 2:
        return pair(written)
    if len(written) == 3 and int(written[1:]):
        return f"{quantity(written[0])} {pair(written[1:])}"
    return _spell(int(written), FormatPurpose.YEAR).replace("oh-", "oh ")


def pair(written: str) -> str:
    """The last two digits of a year or a time."""
    return "oh " * (int(written) < 10) + quantity(written)


def plural(words: str) -> str:
    return words[:-1] + "ies" if words.endswith("y") else words + ("es" if words.endswith("x") else "s")


def _under_a_thousand(number: int) -> str:
    hundreds, rest = divmod(number, 100)
    return " ".join([f"{_spell(hundreds)} hundred"] * bool(hundreds) + [_spell(rest)] * bool(rest))


@cache
def _engine() -> RbnfEngine:
    return RbnfEngine.for_language("en")


@lru_cache(maxsize=4096)
def _spell(number: int, purpose: FormatPurpose = FormatPurpose.CARDINAL) -> str:
    return _engine().format_number(number, purpose).text
