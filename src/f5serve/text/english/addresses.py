"""Street addresses. Only a house number makes "St." a street."""

import re

from f5serve.text.english.rules import START, Match, Rules, after, any_of, before, full_stop
from f5serve.text.english.spelling import digit_groups, digits, quantity, year

rules = Rules()

_STREETS = {
    "St": "Street", "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard", "Dr": "Drive", "Ln": "Lane", "Ct": "Court",
    "Pl": "Place", "Sq": "Square", "Hwy": "Highway", "Pkwy": "Parkway", "Expy": "Expressway", "Ter": "Terrace",
}  # fmt: skip
_POINTS = {"N": "North", "S": "South", "E": "East", "W": "West"}
_NAME = r"(?:[A-Z][a-z]{1,20}|\d{1,3}(?:st|nd|rd|th))"
_STREET = rf"(?:{any_of(_STREETS.values())}\b|(?ai:{any_of(_STREETS)})\b\.?)"


@rules.add(rf"{START}(?<![\w$€£:/-])([1-9]\d{{0,4}})([A-Z]?) (?:([NSEW])\.? )?((?:{_NAME} ){{1,3}})({_STREET})")
def _street(match: Match) -> str | None:
    number, letter, point, name, kind = match.groups()
    is_title = kind.rstrip(".") in ("St", "Dr") and after(match, r" (?!(?:It|He|She|They|We|The|I|Apt|Suite)\b)[A-Z]")
    if is_title or before(match, r"\b(?i:in|since|by) "):
        return None
    house = digits(number) if len(number) > 4 else year(number) if len(number) > 2 else quantity(number)
    street = _STREETS.get(kind.rstrip(".").title(), kind) + full_stop(match)
    return re.sub(" +", " ", f"{house} {letter} {_POINTS.get(point, '')} {name}{street}")


@rules.add(rf"{START}\d{{5}}(?:-\d{{4}})?(?![.,]?\d)", ",")
def _zip_code(match: Match) -> str | None:
    return digit_groups(match[0]) if before(match, r"[a-z], [A-Z]{2},? ") else None
