"""English numbers to words. Rules run in order, from the most telling context to none, and each removes its digits."""

import re
from collections.abc import Callable
from functools import cache, lru_cache

from unicode_rbnf import FormatPurpose, RbnfEngine

from f5serve.text.links import LinkedText

Reader = Callable[[re.Match[str]], str]
_RULES: list[tuple[re.Pattern[str], Reader]] = []

_START = r"(?<!\d)(?<!\d[.,])"
_AMOUNT = r"(?:\d{1,3}(?:,\d{3}){1,6}(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
_MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
_MONTH = "|".join([*_MONTHS, *(rf"{name}\.?" for name in ("Sept", *(month[:3] for month in _MONTHS if month[3:])))])
_DAY = r"3[01]|[12]\d|0?[1-9]"
_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "€": ("euro", "euros", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
    "¥": ("yen", "yen", "sen", "sen"),
}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_SCALE = rf"(?i:(?:{'|'.join(_SCALES)})\b)?"
_UNITS = {
    "%": "percent", "¢": "cent|s", "°C": "degree|s Celsius", "°F": "degree|s Fahrenheit", "°": "degree|s",
    "℃": "degree|s Celsius", "℉": "degree|s Fahrenheit",
    "km/h": "kilometer|s per hour", "mph": "mile|s per hour", "km": "kilometer|s", "cm": "centimeter|s",
    "mm": "millimeter|s", "kg": "kilogram|s", "mg": "milligram|s", "ml": "milliliter|s", "lbs": "pound|s",
    "lb": "pound|s", "ft": "feet", "x": "times", "×": "times",
    "oz": "ounce|s", "ms": "millisecond|s", "MB": "megabyte|s", "GB": "gigabyte|s",
    "TB": "terabyte|s", "kHz": "kilohertz", "MHz": "megahertz", "GHz": "gigahertz", "Hz": "hertz",
}  # fmt: skip
_PERIODS = {"hr": "hour", "h": "hour", "mo": "month", "yr": "year", "wk": "week", "min": "minute"}
_FRACTION_SIGNS = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4"}
_LONGEST = 15  # digits; a longer number is no quantity
_AFTER_AN_HOUR = re.compile(r"(?i) ?[ap]\.m\b| o['’]clock")
HAS_NUMBER = re.compile(rf"[\d{''.join(_FRACTION_SIGNS)}]")


def needs_reading(sentence: str) -> bool:
    """False only where `read` would change nothing, wherever in a sentence these words stood."""
    return bool(HAS_NUMBER.search(sentence))


def read(sentence: LinkedText) -> LinkedText:
    if needs_reading(sentence.text):
        for pattern, reader in _RULES:
            sentence = sentence.sub(pattern, reader)
    return sentence


def spell_numbers(sentence: str) -> str:
    return read(LinkedText.of(sentence)).text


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


def _rule(pattern: str) -> Callable[[Reader], Reader]:
    """Add a rule, whose words are set apart from letters that touch them, as in "mp3"."""

    def add(reader: Reader) -> Reader:
        def spaced(match: re.Match[str]) -> str:
            text, (start, end) = match.string, match.span()
            before, after = text[start - 1 : start], text[end : end + 1]
            words = reader(match)
            return " " * before.isalnum() + words + " " * after.isalnum() if words else " "

        _RULES.append((re.compile(pattern), spaced))
        return reader

    return add


def _groups_of_digits(written: str) -> str:
    return ", ".join(map(digits, re.findall(r"\d+", written)))


def _month(written: str) -> str:
    return next(month for month in _MONTHS if month.startswith(written[:3]))


def _follows_article(match: re.Match[str]) -> bool:
    """Its unit is then singular, as in "a five dollar bill". The capital in "vitamin A 5 mg" is no article."""
    return bool(re.search(r"(?:\ban?|\bAn|^A) $", match.string[max(0, match.start() - 4) : match.start()]))


@_rule(rf"[{''.join(_FRACTION_SIGNS)}]")
def _fraction_sign(match: re.Match[str]) -> str:
    return _FRACTION_SIGNS[match[0]]


@_rule(rf"{_START}(\d{{4}})-(0[1-9]|1[0-2])-({_DAY})(?![\d-])")
def _iso_date(match: re.Match[str]) -> str:
    return f"{_MONTHS[int(match[2]) - 1]} {ordinal(match[3])}, {year(match[1])}"


@_rule(rf"{_START}(?<!/)({_DAY})([/.-])({_DAY})\2((?:19|20)\d\d)(?![\d/])")
def _numeric_date(match: re.Match[str]) -> str:
    """Where either number could be the month, they are read as they stand."""
    first, second = int(match[1]), int(match[3])
    if first <= 12 < second:
        return f"{_MONTHS[first - 1]} {ordinal(match[3])}, {year(match[4])}"
    if second <= 12 < first:
        return f"the {ordinal(match[1])} of {_MONTHS[second - 1]}, {year(match[4])}"
    return f"{quantity(match[1])}, {quantity(match[3])}, {year(match[4])}"


@_rule(
    r"(?i)\b((?:pin|code|passcode|password|otp|zip|postcode|extension|ext\.|account|card|id|ending in)"
    r"(?: number)?(?: is|:)?) #?(\d{3,}(?:[ -]\d{3,})*)(?![.,]?\d|%)"
)
def _code(match: re.Match[str]) -> str:
    return f"{match[1]} {_groups_of_digits(match[2])}"


@_rule(
    rf"{_START}(?<![$€£₹¥])(?:\+\d{{1,3}}(?:[ -]?\(?\d{{2,4}}\)?){{3,5}}"  # +44 20 7946 0958
    r"|(?:1[ -])?(?:\(\d{3}\) ?|\d{3}[-. ])\d{3}[-. ]\d{4}"  # (415) 555-0142
    r"|\d{2,6}(?:-\d{2,6}){2,5}"  # 4111-1111-1111-1111
    r"|\d{3}-\d\d(?!00)\d\d)(?!\d)"  # 555-0142, but not the range 500-1000
)
def _telephone(match: re.Match[str]) -> str:
    return "plus " * match[0].startswith("+") + _groups_of_digits(match[0])


@_rule(r"(?i)\b((?:call|dial) )(911|999|112)\b(?![.,]\d)")
def _emergency(match: re.Match[str]) -> str:
    return match[1] + digits(match[2])


@_rule(rf"([$€£₹¥])({_AMOUNT})({_SCALE})[-–]((?:{_AMOUNT}){_SCALE})")
def _money_range(match: re.Match[str]) -> str:
    sign, low, scale, high = match.groups()
    stands_alone = scale or low[-3:-2] == "."  # it has a scale or cents of its own
    return f"{sign + low + scale if stands_alone else quantity(low)} to {sign}{high}"


@_rule(rf"([$€£₹¥](?:{_AMOUNT}){_SCALE}) ?/ ?([a-z]+)\b")
def _rate(match: re.Match[str]) -> str:
    return f"{match[1]} per {_PERIODS.get(match[2], match[2])}"


@_rule(rf"\b({_MONTH}) ({_DAY})(?:[-–]({_DAY}))?(?:st|nd|rd|th)?\b(?![.,:]\d)")
def _month_and_day(match: re.Match[str]) -> str:
    return f"{_month(match[1])} {' to '.join(ordinal(day) for day in match.groups()[1:] if day)}"


@_rule(r"(?<=\d) ?([+=×]| x ) ?(?=\d)")
def _operator(match: re.Match[str]) -> str:
    return {"+": "plus", "=": "equals"}.get(match[1], "times")


@_rule(r"(?:(?<=\d)|(?<=\d%)|(?<=\d[ap]m))[-–](?=[$€£₹¥]?\d)")
def _range(_: re.Match[str]) -> str:
    return "to"


@_rule(r"(?<![^\s(])[-−+±](?=[$€£₹¥]?\.?\d)")
def _sign(match: re.Match[str]) -> str:
    return {"+": "plus", "±": "plus or minus"}.get(match[0], "minus")


@_rule(rf"([$€£₹¥]) ?({_AMOUNT})(?i:(k|m|bn?)\b| (thousand|million|billion|trillion)\b)?")
def _money(match: re.Match[str]) -> str:
    one, many, one_small, many_small = _CURRENCIES[match[1]]
    many = one if _follows_article(match) else many
    whole, _, decimals = match[2].replace(",", "").partition(".")
    if scale := match[4] or _SCALES.get((match[3] or "").lower()):
        return f"{quantity(match[2])} {scale} {many}"
    if len(decimals) > 2:
        return f"{quantity(match[2])} {many}"
    cents = int(decimals.ljust(2, "0"))
    large = f"{quantity(whole or '0')} {one if whole == '1' else many}"
    small = f"{quantity(str(cents))} {one_small if cents == 1 else many_small}"
    if not cents:
        return large
    return f"{large} and {small}" if whole.strip("0") else small


@_rule(rf"{_START}({_AMOUNT}) ?([€£]|\$)(?! ?\d)")
def _money_with_sign_last(match: re.Match[str]) -> str:
    return spell_numbers(match[2] + match[1])


@_rule(rf"{_START}(1[0-2]|0?[1-9])\.([0-5]\d)(?= ?(?i:[ap]\.?m\b))")
def _dotted_time(match: re.Match[str]) -> str:
    return f"{match[1]}:{match[2]}"


@_rule(rf"{_START}(2[0-4]|[01]?\d)(?::([0-5]\d)(?::([0-5]\d))?(?!\d)|(?= ?(?i:[ap]m\b)))(?: ?((?i:[ap]m))\b)?")
def _time(match: re.Match[str]) -> str:
    hours, minutes, seconds, half = match.groups()
    words = [quantity(hours)]
    if minutes and minutes != "00":
        words.append("oh " * minutes.startswith("0") + quantity(minutes))
    elif not half and not _AFTER_AN_HOUR.match(match.string, match.end()):
        words.append("o'clock" if 1 <= int(hours) <= 12 else "hundred")
    if seconds and seconds != "00":
        words.append(f"and {quantity(seconds)} second{'s' * (seconds != '01')}")
    return " ".join([*words, half.upper()] if half else words)


@_rule(rf"(?:(?<!\w)['’])?{_START}(\d{{2,4}})['’]?s\b")
def _plural(match: re.Match[str]) -> str:
    words = year(match[1]) if len(match[1]) == 4 else quantity(match[1])
    return plural(words.removeprefix("one ") if match[1] in ("100", "1000") else words)


@_rule(rf"{_START}([3-7])['’] ?(1[01]|\d)[\"”]")
def _height(match: re.Match[str]) -> str:
    return f"{quantity(match[1])} foot {quantity(match[2])}"


@_rule(rf"{_START}(\d{{1,3}}(?:,\d{{3}}){{1,4}}|\d{{1,15}})(?i:st|nd|rd|th)\b")
def _ordinal(match: re.Match[str]) -> str:
    return ordinal(match[1])


@_rule(rf"(\b[Tt]he )?{_START}\b({_DAY}) ({'|'.join(_MONTHS)})\b")
def _day_and_month(match: re.Match[str]) -> str:
    return f"{match[1] or 'the '}{ordinal(match[2])} of {match[3]}"


@_rule(rf"{_START}(?<!/)(?:(\d+) )?([1-9])/([2-9]|10|16)(?![\d/])")
def _fraction(match: re.Match[str]) -> str:
    whole, above, below = match.groups()
    one, many = {"2": ("half", "halves"), "4": ("quarter", "quarters")}.get(below) or (ordinal(below), "")
    part = f"{quantity(above)} {one if above == '1' else many or plural(one)}"
    return f"{quantity(whole)} and {part}" if whole else part


@_rule(r"(?<=\d)[:/](?=\d)")
def _ratio(match: re.Match[str]) -> str:
    return "to" if match[0] == ":" else ""


@_rule(rf"{_START}({_AMOUNT}) ?({'|'.join(_UNITS)})(?![^\W\d])")
def _measure(match: re.Match[str]) -> str:
    unit = _UNITS[match[2]]
    is_singular = match[1] == "1" or _follows_article(match)
    unit = unit.replace("|s", "").replace("feet", "foot") if is_singular else unit.replace("|", "")
    return f"{quantity(match[1])} {unit}"


@_rule(rf"{_START}\d+(?:\.\d+){{2,}}")
def _version(match: re.Match[str]) -> str:
    return " point ".join(map(quantity, match[0].split(".")))


@_rule(r"(?:#|\bNo\. ?)(?=\d)")
def _number_sign(_: re.Match[str]) -> str:
    return "number"


@_rule(rf"{_START}(?:1[5-9]|20)\d\d(?![.,]?\d)|(?<=\b[Ii]n )1\d{{3}}(?![.,]?\d)")
def _year(match: re.Match[str]) -> str:
    return year(match[0])


@_rule(_AMOUNT)
def _number(match: re.Match[str]) -> str:
    written = match[0]
    is_label = written.isdecimal() and (written[0] == "0" or (len(written) > 6 and not written.endswith("000")))
    return digits(written) if is_label else quantity(written)
