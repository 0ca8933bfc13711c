"""Ordinals, years, and every number that no other class has read."""

from f5serve.text.english.rules import AMOUNT, END, SCALE_WORD, START, Match, Rules, after, before
from f5serve.text.english.spelling import digits, ordinal, quantity, year

rules = Rules()

_COUNTED = (
    rf" (?:{SCALE_WORD}|people|men|women|miles|feet|meters|metres|pounds|dollars|euros|words|pages|years|days|hours"
    r"|times|calories|units|items|points)\b"
)


@rules.add(rf"{START}(\d{{1,3}}(?:,\d{{3}}){{1,4}}|\d{{1,15}})(?i:st|nd|rd|th)(s?)\b", then="snrtSNRT")
def _ordinal(match: Match) -> str:
    return ordinal(match[1]) + match[2]


@rules.add(rf"{START}(?:(?:360|480|720|1080|1440|2160)(?=[pi]\b)|(?<=\d{{4}} by )[12]\d{{3}}{END})", "piy")
def _resolution(match: Match) -> str:
    return year(match[0])


@rules.add(rf"{START}(?:1\d|20)\d\d{END}")
def _year(match: Match) -> str | None:
    is_dated = before(match, r"\b(?:[Ii]n|[Ss]ince|year|circa|AD|A\.D\.) ")
    is_year = is_dated or (int(match[0]) >= 1500 and not after(match, _COUNTED))
    return year(match[0]) if is_year else None


@rules.add(AMOUNT)
def _number(match: Match) -> str:
    written = match[0]
    is_label = written.isdecimal() and (written[0] == "0" or (len(written) > 6 and not written.endswith("000")))
    return digits(written) if is_label else quantity(written)
