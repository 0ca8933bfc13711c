"""Other ways to write a number, put in the usual one: ½, 5,00,000, 1 000 000 and 1,50."""

import re
import string
import unicodedata

from f5serve.text.english.rules import DASH, PLURAL_NOUN, RAISED, SCALE_WORD, START, Match, Rules, after, before
from f5serve.text.english.units import CURRENCY, SURE_UNIT

rules = Rules()

_FRACTIONS = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
_SUBSCRIPTS = "₀₁₂₃₄₅₆₇₈₉"
NUMBER_SIGNS = _FRACTIONS + _SUBSCRIPTS
_UNIT_SIGNS = "".join(map(chr, range(0x3380, 0x33E0)))  # such as ㎏, from East Asian keyboards
_THIN_SPACES = "\u00a0\u2009\u202f"
_REST_OF_A_RANGE = rf"(?:(?:{DASH}| to | and )\d+,\d\d?|{DASH}[\d., ]*\d)?"
_MEASURED = rf"{_REST_OF_A_RANGE}(?: ?{CURRENCY}(?! ?\d)|{SURE_UNIT}| (?:{SCALE_WORD}|euros?|percent|degrees)\b)"
_LABEL = (
    r"\b(?!(?:About|Over|Nearly|Some|Only|Around|Almost|All|The|Its|Their|Of|At|With|For|From|To|And|But)\b)"
    r"[A-Z][a-z]+\.? |\b(?:chapter|page|room|table|step|suite|aged?) "
)
_NO_NOUN = (
    "of|in|at|on|to|per|an?|and|or|but|for|from|by|with|each|then|when|is|was|long|high|wide|deep|away|above|more"
)
_OF_A_THING = (  # 2 500mg, 3 250 ml bottles or 3 100 watt bulbs
    rf"(?:[mk]?g|mcg|m[lL]|oz)\b|(?:{SURE_UNIT}| (?:watt|volt|\w*gram|\w*met(?:er|re)|pound|dollar|euro|page))"
    rf" (?!(?:{_NO_NOUN})\b)[a-z]"
)


def _is_amount(match: Match) -> bool:
    return bool(before(match, rf"{CURRENCY} ?") or after(match, _MEASURED))


def _regrouped(whole: str, decimals: str | None = None) -> str:
    number = format(int(re.sub(r"\D", "", whole)), ",")
    return f"{number}.{decimals}" if decimals else number


@rules.add(f"[{NUMBER_SIGNS}]+|(?<=\\d)⁄(?=\\d)", NUMBER_SIGNS + "⁄")
def _number_sign(match: Match) -> str:
    plain = [unicodedata.normalize("NFKC", sign).replace("⁄", "/") for sign in match[0]]
    return ("" if match[0][0] in _SUBSCRIPTS else " ").join(plain)


@rules.add(f"[{_UNIT_SIGNS}]", then=_UNIT_SIGNS)
def _unit_sign(match: Match) -> str:
    return unicodedata.normalize("NFKC", match[0]).replace("∕", "/")


@rules.add(r"(?<=\d)[º˚]", "º˚")
def _degree_sign(_: Match) -> str:
    return "°"


@rules.add(rf"(?<=\d)\.?([{RAISED}]{{2}})(?![{RAISED}])", RAISED)
def _raised_cents(match: Match) -> str | None:
    return "." + unicodedata.normalize("NFKC", match[1]) if before(match, rf"{CURRENCY} ?[\d,]+") else None


@rules.add(rf"{START}[1-9]\d?(?:,\d\d){{1,6}},\d{{3}}(?!,?\d)", then=",")
def _indian_groups(match: Match) -> str:
    return _regrouped(match[0])


@rules.add(rf"{START}([1-9]\d{{0,2}}(?:['’{_THIN_SPACES}]\d{{3}}){{1,5}})(?:,(\d\d?))?(?!\d)", then=f"'’{_THIN_SPACES}")
def _marked_groups(match: Match) -> str:
    return _regrouped(*match.groups())


@rules.add(rf"(?<=\d)[{_THIN_SPACES}]", _THIN_SPACES)
def _other_thin_space(_: Match) -> str:
    return " "


@rules.add(
    rf"{START}(?<![^\W_])(?:(?<!\d )|(?<=\b[12]\d{{3}} )(?=\d+ 000))(?<![:/#])"
    r"([1-9]\d{0,2}(?: \d{3}){1,5})(?:,(\d\d?))?(?![,/:]?\d| \d)",
    then=string.digits,
)
def _spaced_groups(match: Match) -> str | None:
    """They may also be a list, a telephone number, a label and then a count, or a count and then a size."""
    first, *rest = match[1].split()
    if before(match, r"(?i:\b(?:call|dial|phone|tel|fax|number|code|pin|id|account)\b[.:]?(?: is)? )|\+|\) "):
        return None
    if not (match[2] or "000" in rest or before(match, rf"{CURRENCY} ?") or after(match, rf" ?{CURRENCY}")):
        values = list(map(int, (first, *rest)))
        is_list = len(first) == 3 or len(rest) > 2 or (len(rest) == 2 and max(values) < 2 * min(values))
        is_count = after(match, PLURAL_NOUN) or before(match, r"\b(?:of|about|over|nearly|is|was|from|to|reached) ")
        is_size = len(first) < 3 and len(rest) == 1 and after(match, _OF_A_THING)
        if (is_list and not (is_count or _is_amount(match))) or is_size or before(match, _LABEL):
            return None
        if after(match, rf"-[a-z]|(?!{_MEASURED}) [A-Z][a-z]"):
            return None
    return _regrouped(*match.groups())


@rules.add(rf"{START}([1-9]\d{{0,2}}(?:\.\d{{3}}){{1,5}})(?:,(\d\d?))?(?![.,]?\d)", then=".")
def _dotted_groups(match: Match) -> str | None:
    """One dot is a decimal point, except in euros. Three may be an address on a network."""
    groups = match[1].split(".")
    if len(groups) == 2:
        is_grouped = after(match, " ?(?:€|EUR)") or (groups[1].endswith("00") and before(match, "€ ?"))
    else:
        is_grouped = "000" in groups or _is_amount(match) or (len(groups) == 3 and len(groups[0]) < 3)
    return _regrouped(*match.groups()) if match[2] or is_grouped else None


@rules.add(rf"{START}(\d{{1,15}}),(\d\d?|(?<=\b0,)\d+)(?![.,]?\d)", then=",")
def _decimal_comma(match: Match) -> str | None:
    is_decimal = match[1] == "0" or _is_amount(match) or before(match, rf"{CURRENCY} ?[\d.,]+{DASH}")
    return f"{match[1]}.{match[2]}" if is_decimal else None
