"""Two numbers with a slash: a fraction, a score, a reading or a set phrase."""

from f5serve.text.english.dates import DATED
from f5serve.text.english.rules import AMOUNT, PLURAL_NOUN, START, Match, Rules, after, before
from f5serve.text.english.spelling import ordinal, plural, quantity, year

rules = Rules()

_PARTS = {"2": ("half", "halves"), "4": ("quarter", "quarters")}
_USUAL = {*map(str, range(2, 11)), "12", "16", "32", "64", "128"}
_PHRASES = {
    "24/7": "twenty-four seven", "24/7/365": "twenty-four seven, three sixty-five", "9/11": "nine eleven",
    "20/20": "twenty twenty", "50/50": "fifty fifty", "60/40": "sixty forty", "70/30": "seventy thirty",
    "80/20": "eighty twenty",
}  # fmt: skip
_SCORED = (
    r"(?i:\b(?:rat(?:e|es|ed|ing)|scor(?:e|es|ed|ing)|graded?|marks?|g[ia]ves?|given|got|solid|review|verdict|overall"
    r"|page|step|slide|question|episode|passed)\b(?: [a-z]+){0,3}:? )"
)
_A_SCORE = r" (?:stars?|points?|rating|score|marks?|correct|would|tests|questions)\b"


def _fraction(above: str, below: str) -> str:
    one, many = _PARTS.get(below) or (ordinal(below), plural(ordinal(below)))
    return f"{quantity(above)} {one if above == '1' else many}"


@rules.add(rf"{START}(?<!/)(?:24/7(?:/365)?|9/11|\d0/\d0)(?![/.,]?\d)", then="/")
def _phrase(match: Match) -> str | None:
    return None if match[0] == "20/20" and before(match, _SCORED) else _PHRASES.get(match[0])


@rules.add(rf"{START}(?<!/)(\d{{4}})/(\d\d|\d{{4}})(?![/.,]?\d)", then="/")
def _season(match: Match) -> str | None:
    follows = int(match[2]) == (int(match[1]) + 1) % 10 ** len(match[2]) and 1500 < int(match[1]) < 2100
    return f"{year(match[1])} to {year(match[2])}" if follows else None


@rules.add(
    rf"{START}(?<!/)(?:(\d{{1,3}})[ -])?({AMOUNT})(?:/| / )({AMOUNT})((?i:st|nds?|rds?|ths?)\b)?(?![/.,]?\d)", then="/"
)
def _pair(match: Match) -> str | None:
    whole, above, below, ending = match.groups()
    if any(number[0] == "0" and number[1:2].isdecimal() for number in (above, below)):
        return None
    top, bottom = (float(number.replace(",", "")) for number in (above, below))
    is_whole = above.isdecimal() and below.isdecimal() and bottom > 1 and len(below) < 8
    is_score = not ending and top <= bottom and (before(match, _SCORED) or after(match, _A_SCORE))
    is_part = after(match, r" (?:of|cups?|inch|mile|pound|teaspoon|tablespoon|hour)")
    is_score = is_score or (top < bottom and bottom in (5, 10) and not is_part and after(match, PLURAL_NOUN))
    is_usual = (below in _USUAL and 0 < top < max(bottom, 10) and top != bottom) or (top == 1 and bottom > 31)
    may_be_a_date = is_whole and top <= 12 and bottom <= 31 and not whole
    if may_be_a_date and before(match, DATED) and not (ending or is_part):
        return f"{quantity(above)} slash {quantity(below)}"  # either may be the month
    if is_whole and (ending or (is_usual and (whole or not is_score)) or (is_part and top < bottom)):
        return f"{quantity(whole)} and {_fraction(above, below)}" if whole else _fraction(above, below)
    if is_score or (top <= bottom and bottom in (5, 10, 100)) or (12 < top <= bottom <= 100):
        word = "out of"
    else:
        word = "slash" if may_be_a_date and not after(match, " equals") else "over"
    return f"{f'{quantity(whole)} and ' if whole else ''}{quantity(above)} {word} {quantity(below)}{ending or ''}"


@rules.add(r"(?<=\d)/(?=\d)", then="/")
def _slash(_: Match) -> str:
    return "slash"
