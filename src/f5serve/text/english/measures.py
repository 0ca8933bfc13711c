"""Numbers with a unit."""

import re

from f5serve.text.english import letters
from f5serve.text.english.rules import (
    AMOUNT,
    SCALE_WORD,
    START,
    Match,
    Rules,
    after,
    before,
    follows_article,
    full_stop,
)
from f5serve.text.english.spelling import quantity
from f5serve.text.english.units import UNIT, UNITS, named

rules = Rules()

_POWERS = {"²": "square ", "2": "square ", "sq": "square ", "³": "cubic ", "3": "cubic ", "cu": "cubic ", "": ""}
_PERIODS = {"d": "day", "y": "year", "mth": "month", "ea": "item"}
_LENGTHS = ("m", "km", "cm", "mm", "ft", "in", "mi", "yd")
_SCALES = {"k": "thousand", "K": "thousand", "m": "million", "M": "million", "B": "billion", "bn": "billion"}
_QUOTATION = 400  # characters, within which an opening mark is looked for


def per(unit: str) -> str:
    power = unit[-1] if unit[-1] in "²³23" else ""
    unit = unit.removesuffix(power)
    name = "second squared" if (unit, _POWERS[power]) == ("s", "square ") else ""
    return "per " + (name or _POWERS[power] + named(UNITS.get(unit) or _PERIODS.get(unit, unit), singular=True))


def _counted(amount: str, unit: str, *, is_adjective: bool = False) -> str:
    return f"{quantity(amount)} {named(unit, singular=is_adjective or amount == '1')}"


@rules.add(rf"/(?<=[A-Za-z]/)(?=100+ ?{UNIT}\b)", "/")
def _per_hundred(_: Match) -> str:
    return " per "


@rules.add(rf"{START}(\d{{1,3}})° ?(\d\d?)['′’](?: ?({AMOUNT})[\"″”])?(?: ?([NSEW])\b)?", then="°")
def _angle(match: Match) -> str:
    names = ("degree|s", "minute|s", "second|s")
    words = " ".join(_counted(amount, name) for amount, name in zip(match.groups(), names, strict=False) if amount)
    return f"{words} {UNITS['°' + match[4]].split()[1]}" if match[4] else words


@rules.add(rf"{START}([3-7])['’′] ?(1[01]|\d)(?:[\"”″]|''|(?![\w.,]\w|\w))", then="'’′")
def _height(match: Match) -> str:
    return f"{quantity(match[1])} foot {quantity(match[2])}"


@rules.add(rf"{START}({AMOUNT})([\"”″′'])(?!\w)", "\"”″′'")
def _inches_or_feet(match: Match) -> str | None:
    """Not where the mark may close a quotation."""
    earlier = match.string[max(0, match.start() - _QUOTATION) : match.start()]
    opening = r"(?<!\w)['‘]" if match[2] == "'" else r'(?<![\w.,!?])"|“|``'
    if match[2] not in "″′" and (re.search(opening, earlier) or (after(match, r"[.,!?]") and len(match[1]) > 2)):
        return None
    is_adjective = follows_article(match)
    unit = UNITS["ft" if match[2] in "′'" else "in"]
    if earlier.endswith("/"):
        return f"{match[1]} {named(unit, singular=True)}"
    return _counted(match[1], unit, is_adjective=is_adjective)


@rules.add(rf"{START}(?<![^\W_])({AMOUNT})(?: (?=m))?(bn|[kKmMB])(?![\w/²³])", then="kKmMBb")
def _scale(match: Match) -> str | None:
    is_scale = match[2] == "bn" or (match[2] in "MB" and "." in match[1]) or letters.counts_something(match, match[2])
    return f"{quantity(match[1])} {_SCALES[match[2]]}" if is_scale else None


@rules.add(
    rf"{START}(?P<amount>{AMOUNT})(?P<scale> {SCALE_WORD})?(?P<gap>[ -]?)(?:(?P<shape>sq|cu)\.? ?)?(?P<unit>{UNIT})"
    rf"(?P<power>[²³]|[23](?![\w.,]?\d|\w))?(?P<per>(?:/(?![Gg]as|[Ff]an)[A-Za-zµμ]+(?![A-Za-zµμ])[²³23]?(?!\d)){{0,3}})"
    rf"(?:(?<![A-Za-z])|(?![^\W\d]|['’&]\w|\.[a-z]\.))(?P<stop>(?<=[a-z])\.)?"
)
def _measure(match: Match) -> str | None:
    if not (name := _unit_name(match)):
        return None
    amount, scale, power = match["amount"], match["scale"] or "", match["power"] or ""
    if power.isdecimal() and match["unit"] not in _LENGTHS:
        name, power = f"{name} {power}", ""
    is_fraction = before(match, r"\d/")
    is_part = is_fraction and before(match, r"(?<!\d )(?<!\d)\d/")
    is_one = amount == "1" and not scale and not is_fraction
    names_a_thing = follows_article(match) or after(match, f"{letters.A_LENGTH}|{letters.A_PACK}")
    singular = bool(is_one or is_part or match["gap"] == "-" or (names_a_thing and not match["stop"]))
    words = [
        (amount if is_fraction else quantity(amount)) + scale,
        _POWERS[match["shape"] or power] + named(name, singular=singular),
        *map(per, match["per"].split("/")[1:]),
    ]
    is_abbreviated = match["unit"] in ("ft", "in", "oz", "lb", "lbs", "tsp", "tbsp", "min", "hr", "hrs", "sec", "mi")
    return " ".join(words) + (full_stop(match) if is_abbreviated else match["stop"] or "")


def _unit_name(match: Match) -> str | None:
    """None where the letters are more likely a word or a label."""
    unit, gap = match["unit"], match["gap"]
    if unit != "x" and (match["shape"] or match["power"] in ("²", "³")):
        return UNITS[unit]
    if unit == "in":
        is_length = after(match, r" [a-z]|[,)]" if match["stop"] else r" (?:wide|tall|thick)\b")
        return UNITS[unit] if not gap or is_length or before(match, r"\d ?ft\.?,? ") else None
    if len(unit) > 1 or not unit.isalpha():
        return None if gap == "-" and not unit.isalpha() else UNITS[unit]
    return letters.unit_of(match)


@rules.add(rf"(?<=\d)/((?:{UNIT}|second|minute|hour|day|week|month|year|night|person)[²³]?)(?!\w)", then="/")
def _rate(match: Match) -> str | None:
    return None if len(match[1]) == 1 and match[1] not in "hs" else per(match[1])
