"""A dash between two amounts, which is read "to". So is the dash in a score."""

import re

from f5serve.text.english.money import SCALE
from f5serve.text.english.rules import AMOUNT, DASHES, PLURAL_NOUN, SCALE_WORD, START, Match, Rules, after, before
from f5serve.text.english.spelling import pair, quantity, year
from f5serve.text.english.units import CURRENCY, SIGN, SURE_UNIT

rules = Rules()

_DASHES = DASHES + "—−~"
_HALF = r"(?i: ?[ap]\.?m\b\.?)"
_ENDING = rf"(?:{_HALF}|['’]?s|st|nd|rd|th|[kKMB]|bn|x(?=[-–]\d+x [a-z]+er\b)| {SCALE_WORD}| ?{SIGN}|{SURE_UNIT}[²³]?)"


@rules.add(rf"({CURRENCY}) ?({AMOUNT})({SCALE})?[{DASHES}](?={AMOUNT}(?![\d.,]*%))", DASHES)
def _money(match: Match) -> str:
    """The sign goes to the second amount, and stays on a first that has a scale or cents."""
    sign, low, scale = match.groups("")
    return f"{sign + low + scale if scale or low[-3:-2] == '.' else quantity(low)} to {sign}"


@rules.add(rf"{START}((?:1\d|20)\d\d)[{DASHES}](\d\d)(?![.,]?\w)", then=DASHES)
def _years(match: Match) -> str | None:
    return None if after(match, SURE_UNIT) else f"{year(match[1])} to {pair(match[2]) if int(match[2]) else 'oh oh'}"


@rules.add(rf"{START}(1[0-4]\d\d)[{DASHES}](1\d{{3}})(?![.,]?\w)", then=DASHES)
def _early_years(match: Match) -> str | None:
    """By themselves they would be quantities."""
    is_round = match[1].endswith("0") and match[2].endswith("0") and int(match[2]) < 1500
    if is_round or match[1] >= match[2] or after(match, f"{SURE_UNIT}|{PLURAL_NOUN}| ?{CURRENCY}"):
        return None
    return f"{year(match[1])} to {year(match[2])}"


@rules.add(rf"(?<=[\dmM.]) ?[{_DASHES}] ?(?=(?i:noon|midnight)\b)", _DASHES)
def _to_noon(match: Match) -> str | None:
    return " to " if before(match, rf"\d(?:{_HALF}|:\d\d)") else None


@rules.add(rf"(?<=\d{{4}}) ?[{_DASHES}] ?(?=(?i:present|today|now)\b)", _DASHES)
def _to_the_present(match: Match) -> str | None:
    return None if after(match, r"(?i:today|now) \w") else " to "


@rules.add(
    rf"{START}({AMOUNT})((?::\d\d){{0,2}}{_ENDING}?)( ?)([{_DASHES}])( ?)(?=[-−–]?(?:{CURRENCY})?({AMOUNT}))", _DASHES
)
def _range(match: Match) -> str | None:
    low, ending, left, dash, right, high = match.groups()
    if left and not right:  # a sign, as in "from 5 -3"
        return None
    if before(match, r"[A-Z]\w*-|\b[a-z]-|\bv"):  # part of a name, such as Llama-3.1-70B
        return None
    if not ending and low.isdecimal() and after(match, r"[1-9]/\d") and not before(match, "/"):
        return f"{low} "  # 1-1/2
    rises = _size(low) < _size(high)
    is_clock = re.match(rf":|{_HALF}", ending) or after(match, rf"\d\d?(?::\d\d|{_HALF})")
    is_paired = ending and after(match, rf"[-−–]?{SIGN}?{AMOUNT}{_ENDING}")
    is_negative = before(match, "(?<!\\w)[-−–]")
    if (left or dash == "—") and not (is_clock or is_paired or is_negative):
        is_heading = before(match, r"(?i:\b(?:chapter|part|step|day|level|section|number|episode) )")
        if not rises or is_heading:  # a pause
            return None
    if not rises and after(match, r"\d+-[A-Z]"):
        return None
    if low == high == "50" and not ending:
        return "fifty-"
    if len(low) == 4 and not ending and not before(match, rf"{CURRENCY} ?") and _is_counted(match, high):
        low = quantity(low)  # and no year
    is_between = before(match, r"\b[Bb]etween ") and not after(match, rf"{AMOUNT}{_ENDING}? and \d")
    return f"{low}{ending} {'and' if is_between else 'to'} "


def _size(amount: str) -> float:
    return float(amount.replace(",", ""))


def _is_counted(match: Match, high: str) -> bool:
    is_year = re.fullmatch(r"(?:1[5-9]|20)\d\d", high)
    return bool(after(match, AMOUNT + SURE_UNIT) or (not is_year and after(match, AMOUNT + PLURAL_NOUN)))
