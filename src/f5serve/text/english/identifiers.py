"""Codes, order numbers, model names and versions, which are never quantities or ranges."""

import re

from f5serve.text.english.rules import END, PLURAL_NOUN, START, Match, Rules, after, before
from f5serve.text.english.spelling import digit_groups, digits, plural, quantity, year
from f5serve.text.english.units import CURRENCIES, CURRENCY, SURE_UNIT, UNITS

rules = Rules()

_CODES = r"pin|code|passcode|password|otp|zip|postcode|extension|account|card|id|ending in|ssn|isbn|sku|vin|iban"
_LABELS = (
    r"order|ticket|flight|invoice|booking|reservation|confirmation|tracking|serial|reference|ref|receipt|policy"
    r"|patent|passport|licen[cs]e|transaction|shipment|docket|room|suite|apartment|boeing|iso|rfc"
)
_WEAK_LABELS = r"case|claim|part|item|model|form|error|issue|bug|build|permit|badge|unit|train|package|parcel|lot"
_NUMBER = r" (?:number|num|no\.?)"
_LABELLED = (
    rf"(?<!\w)(?=[A-Za-z]{{2}})(?:(?i:(?:{_CODES})(?:{_NUMBER})?(?: is|:)?|(?:{_LABELS}):?"
    rf"|(?:{_LABELS}|{_WEAK_LABELS}){_NUMBER}(?: is|:)?)"
    rf"|(?=[A-Z])(?i:{_WEAK_LABELS}):?) (?:[A-Z]{{2,3}} )?"
)
_COUNTED = (
    rf"{SURE_UNIT}| ?{CURRENCY}| (?:of|more|times|million|billion|percent|dollars|euros|pounds|people|lines|feet)\b"
)
_PARTS = re.compile(r"\d+|[^\W\d_]+|.")
_BETWEEN_NUMBERS = {
    *UNITS,
    "X",
    "d",
    "e",
    "E",
    "am",
    "pm",
    "k",
    "M",
    "bn",
    "AM",
    "PM",
    "st",
    "nd",
    "rd",
    "th",
    "to",
    "by",
    "and",
}
_NO_NAME = re.compile(r"(?:[A-Za-z]+/)?(?:[kcm]?m|ft)[23]|m/s2|(?:UTC|GMT)-\d+")
_JOINTS = {"-": "dash", "‑": "dash", "/": "slash", "_": "underscore", ".": "point"}


def _spelt(written: str) -> str:
    return " ".join(digits(part) or _JOINTS.get(part, part) for part in _PARTS.findall(written))


@rules.add(r"401 ?(?:\([kK]\)|[kK]\b)", then="kK(")
def _retirement_plan(match: Match) -> str | None:
    return None if before(match, r"[\d$,.]") else "four oh one K"


@rules.add(rf"{START}(?<![^\W_])\d{{1,3}}(?:\.\d{{1,3}}){{3}}{END}(?:([:/])(\d{{1,5}})\b)?", then=".")
def _network_address(match: Match) -> str | None:
    if before(match, r"(?i:\b(?:version|section) )"):
        return None
    words = " dot ".join(map(digits, re.split("[:/]", match[0])[0].split(".")))
    return f"{words} {'colon' if match[1] == ':' else 'slash'} {digits(match[2])}" if match[1] else words


@rules.add(rf"{START}\d+(?:\.\d+){{2,}}", then=".")
def _version(match: Match) -> str:
    return " point ".join(digits(part) if part[0] == "0" else quantity(part) for part in match[0].split("."))


@rules.add(rf"{START}(?<=[ ])\d{{3,}}(?: \d{{3,}}){{0,7}}(?![-/.,:]?\w|%)")
def _labelled_number(match: Match) -> str | None:
    if not (label := before(match, _LABELLED)) or after(match, _COUNTED):
        return None
    is_verb = re.fullmatch("(?i:order|claim|ticket) ", label[0]) and (len(match[0]) < 5 or match[0].endswith("000"))
    is_count = is_verb and after(match, PLURAL_NOUN)
    return None if is_count else digit_groups(match[0])


@rules.add(r"(?<![^\W_])(?<![A-Za-z\d][-‑/_])(?:[A-Za-z]+[-‑/_])*[A-Za-z]*\d[A-Za-z\d]*(?:[-‑/_][A-Za-z\d]+)*")
def _token(match: Match) -> str | None:
    """Letters and digits with no space between them."""
    token = match[0]
    if token.isdecimal() or (token[0].isdecimal() and before(match, rf"\d[.,:]|{CURRENCY} ?")):
        return None
    parts = _PARTS.findall(token)
    numbers = [part for part in parts if part.isdecimal()]
    letters = [part for part in parts if part.isalpha()]
    if after(match, r"[.,:]\d") or parts[0] in CURRENCIES or _NO_NAME.fullmatch(token):
        return None
    if not letters:
        if not _is_serial(match, numbers):
            return None
        return digit_groups(token) if token.count("-") == len(parts) // 2 > 1 else _spelt(token)
    is_labelled = sum(map(len, numbers)) > 2 and before(match, _LABELLED)
    if _is_phrase(token, letters) and not (is_labelled and token.isupper()):
        return None
    return _spelt(token) if is_labelled else _name(token, numbers)


def _is_phrase(token: str, letters: list[str]) -> bool:
    """Numbers with their units or with words, as in "5ft10in", "1080p", "mid-1980s" and "10-15-year-olds"."""
    if token[0].isdecimal() and not token.startswith("0x"):
        if re.fullmatch(r"\d{1,4}[A-Za-z]+", token):
            return True
        if _BETWEEN_NUMBERS.issuperset(letters) or re.fullmatch(r"[\d-]+[A-Za-z]*(?:/[A-Za-z]+[23]?)+", token):
            return True
    return not re.search(r"[A-Za-z]\d|[A-Z][-‑]\d|_|[-‑/](?:0\d|\d{5})|\d{5}[-‑]?[A-Z]|\d[-‑]\d+[-‑]\d", token)


def _is_serial(match: Match, numbers: list[str]) -> bool:
    """For numbers that only dashes or slashes join. Two are more often a range, a score or a fraction."""
    if "/" in match[0] or "_" in match[0]:
        return any(len(number) > 4 for number in numbers) and len(numbers) > 2
    if len(numbers) > 2:
        return not after(match, " equals")
    if after(match, _COUNTED):
        return False
    low, high = numbers
    if before(match, _LABELLED) and not (after(match, PLURAL_NOUN) and float(low) < float(high)):
        return len(low + high) > 2
    if re.fullmatch(r"(?:1\d|20)\d\d", low) and len(high) <= 2:
        return int(high) <= int(low[-len(high) :]) and not low.endswith("9")
    is_padded = any(number[0] == "0" and len(number) > 2 for number in numbers)
    return is_padded or len(low) > max(3, len(high)) or len(low) > len(high) + 1 or len(high) > 6


def _name(token: str, numbers: list[str]) -> str | None:
    """B12 and COVID-19 keep their short numbers, and a longer code is spelt."""
    if dated := re.fullmatch(r"(FY|CY|[QH][1-4]-?)(20\d\d)", token):
        return f"{_spelt(dated[1].rstrip('-'))} {year(dated[2])}"
    if several := re.fullmatch(r"([A-Z]+-?)(\d\d)s", token):
        return f"{several[1]}{' ' * several[1].isalpha()}{plural(quantity(several[2]))}"
    is_short = max(map(len, numbers)) <= 2 and sum(map(len, numbers)) <= 3 and not re.search(r"\d[-‑/]\d", token)
    if is_short or re.fullmatch(r"[A-Za-z]-?[1-9]\d?00", token):
        spaced = re.sub(r"(?<=[A-Za-z])(?=\d)|(?<=\d)(?=[A-Za-z])", " ", token)
        return re.sub(r"\d+", lambda run: digits(run[0]) if run[0][0] == "0" else quantity(run[0]), spaced)
    return _spelt(token)
