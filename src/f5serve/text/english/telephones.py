"""Telephone numbers, digit by digit."""

import re

from f5serve.text.english.rules import PLURAL_NOUN, START, Match, Rules, after, before
from f5serve.text.english.spelling import digit_groups, digits
from f5serve.text.english.units import CURRENCY, SURE_UNIT

rules = Rules()

_CALLED = (
    r"(?i:\b(?:call|dial|ring|text|phone|telephone|tel|fax|mobile|cell|hotline|reach|contact)"
    r"(?: (?:me|us|him|her|them|number|is|at|on|now|today)){0,3}:? )"
)
_JOIN = "[-‐‑‒. ]"


@rules.add(
    r"(?=[\d(+])(?<![\w$€£₹¥])(?<!\d[.,])(?<![^\W_]-)(?:"
    rf"\+\d{{1,3}}(?:{_JOIN}?(?:\(\d{{1,4}}\)|\d{{5}}|\d{{1,4}}(?!\d))){{2,6}}|\+\d{{9,15}}"  # +44 20 7946 0958
    rf"|(?:1{_JOIN}?)?(?:\(\d{{3}}\){_JOIN}?|\d{{3}}{_JOIN})\d{{3}}{_JOIN}\d{{4}}(?:-\d{{1,5}})?"  # (415) 555-0142
    r"|(?:\(0\d{1,4}\)|0\d{1,4})(?: \d{2,6}){2,4}|0\d{3,4} \d{6}"  # 020 7946 0958
    r"|(?!(?:1[5-9]|20)\d\d )\d{4}(?: \d{4}){3}"  # a card
    r")(?![.,]?\d)"
)
def _in_full(match: Match) -> str | None:
    if sum(map(str.isdecimal, match[0])) < 8 or re.fullmatch(r"\+\d+\.\d+", match[0]):
        return None
    return "plus " * match[0].startswith("+") + digit_groups(match[0])


@rules.add(rf"{START}(?<![^\W_])1-(\d{{3}})-(?=[A-Z\d-]{{0,8}}[A-Za-z])", then="-")
def _with_letters(match: Match) -> str:
    """As in 1-800-FLOWERS."""
    return f"one, {digits(match[1])}, "


@rules.add(rf"{START}(?<![\w-])(\d{{3}})[-‐‑‒](\d{{4}})(?![-.,]?\d)", then="-‐‑‒")
def _local(match: Match) -> str | None:
    """555-0142, but not the range 800-1250."""
    if before(match, rf"{CURRENCY} ?"):
        return None
    is_range = (
        (match[1].endswith("0") and match[2].endswith("0"))
        or match[2].endswith("00")
        or after(match, rf"{PLURAL_NOUN}|{SURE_UNIT}| ?{CURRENCY}| (?:per|an?) (?!\d)")
        or before(match, r"(?i:\b(?:between|about|around|roughly|approximately|pages|years|range|ranges|of|in) )")
        or (int(match[2]) < 1200 and match[1] != "555")
        or (int(match[2]) < 2000 and before(match, r"\(|\b[Ff]rom ") and match[1] != "555")
    )
    is_telephone = match[2].startswith("0") or before(match, rf"{_CALLED}|\bnumber(?: is|:)? ") or not is_range
    return digit_groups(match[0]) if is_telephone else None


@rules.add(rf"{START}(?:911|999|112|\d{{3,15}}(?:[ -]\d{{2,6}}){{1,4}}|\d{{5,15}})(?![.,]?\w)")
def _called(match: Match) -> str | None:
    is_called = before(match, rf"{_CALLED}(?:[\d -]+,? or )?") and not (
        after(match, PLURAL_NOUN) or before(match, "(?i:reach )")
    )
    return digit_groups(match[0]) if is_called else None
