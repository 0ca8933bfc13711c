"""Dates, and years with an era."""

from f5serve.text.english.rules import DASH, DASHES, PLURAL_NOUN, START, Match, Rules, after, any_of, before, full_stop
from f5serve.text.english.spelling import ordinal, quantity, year
from f5serve.text.english.units import SURE_UNIT

rules = Rules()

_MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SHORT = {"Sept", *(month[:3] for month in _MONTHS)} - {"May"}
_MONTH = rf"(?=[ADFJMNOSadfjmnos])(?<![^\W\d])(?ai:{any_of(_MONTHS)}\b|{any_of(_SHORT)}\b\.?)"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_TH = r"(?i:st|nd|rd|th)?"
_YEAR = r"(?:1\d|20)\d\d"
_ALONE = r"(?<![^\W_][-/])(?<![^\W_])"  # not part of an identifier
_DATE = (
    rf"(?:{_MONTH} (?:{_YEAR}|{_DAY}{_TH}(?:,? {_YEAR})?)|{START}(?:{_DAY}{_TH} {_MONTH}(?: {_YEAR})?"
    rf"|{_YEAR}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]{_YEAR}))"
)
DATED = r"(?i:\b(?:on|due|due by|until|since|dated|date:|deadline(?: is|:)|[a-z]{3,6}day,?) )"
_ALSO_WORDS = ("may", "march", "mar", "august", "sep", "dec", "oct")


def _month(written: str) -> str:
    return next(month for month in _MONTHS if month.startswith(written[:3].title()))


def _is_month(match: Match, month: str) -> bool:
    """The verb in "these 5 may fail" is none."""
    return month.rstrip(".") not in _ALSO_WORDS or bool(after(match, rf",? {_YEAR}\b"))


def _article(match: Match) -> str:
    return "" if before(match, r"\b(?i:the|an?|his|her|its|their) ") else "the "


def _days(*days: str | None) -> str:
    return " to ".join(ordinal(day) for day in days if day)


@rules.add(rf"(?<=[\w.]) ?[{DASHES}—] ?(?={_DATE}(?!\d))", DASHES + "—")
def _span(match: Match) -> str | None:
    return " to " if before(match, _DATE) else None


@rules.add(rf"\b(Mon|Tues?|Wed|Thu(?:rs?)?|Fri|Sat|Sun)\b\.?(?=,? {_DATE})", "MTWFS")
def _weekday(match: Match) -> str | None:
    return None if before(match, r"\b[Tt]he ") else next(day for day in _WEEKDAYS if day.startswith(match[1]))


@rules.add(rf"{START}{_ALONE}(\d{{4}})([-/.])(0?[1-9]|1[0-2])\2({_DAY})(?![-/.]?\d)(T(?=\d\d:))?", then="-/.")
def _year_first(match: Match) -> str | None:
    if before(match, r"(?i:\bversion )"):
        return None
    return f"{_MONTHS[int(match[3]) - 1]} {ordinal(match[4])}, {year(match[1])}" + " at" * bool(match[5])


@rules.add(rf"{START}{_ALONE}({_DAY})([/.-])({_DAY})\2({_YEAR}|(?<=/)\d\d)(?![-/.]?\d)", then="-/.")
def _year_last(match: Match) -> str | None:
    """Where either number could be the month, they are read as they stand."""
    first, second = int(match[1]), int(match[3])
    if first <= 12 < second:
        return f"{_MONTHS[first - 1]} {ordinal(match[3])}, {year(match[4])}"
    if second <= 12 < first:
        return f"{_article(match)}{ordinal(match[1])} of {_MONTHS[second - 1]}, {year(match[4])}"
    return f"{quantity(match[1])}, {quantity(match[3])}, {year(match[4])}"


@rules.add(rf"{START}{_ALONE}(0[1-9]|1[0-2])/((?:19|20)\d\d)(?![-/.]?\d)", then="/")
def _month_and_year(match: Match) -> str:
    return f"{_MONTHS[int(match[1]) - 1]} {year(match[2])}"


@rules.add(rf"{START}{_ALONE}(20[1-9]\d)-(0[1-9]|1[0-2])(?![-/.]?\w)", then="-")
def _year_and_month(match: Match) -> str | None:
    """2010-11 is two years."""
    is_month = int(match[2]) < int(match[1]) % 100 and not before(match, r"(?i:number|no\.|#|order|invoice|ticket) ?")
    return f"{_MONTHS[int(match[2]) - 1]} {year(match[1])}" if is_month else None


@rules.add(rf"{START}(0?[1-9]|1[0-2])/(1[3-9]|2\d|3[01])(?![/.,]?\d| of\b)", then="/")
def _day_with_no_year(match: Match) -> str | None:
    is_date = before(match, DATED) and not after(match, PLURAL_NOUN)
    return f"{_MONTHS[int(match[1]) - 1]} {ordinal(match[2])}" if is_date else None


@rules.add(rf"{START}{_ALONE}({_DAY})([-/])({_MONTH})\2({_YEAR}|\d\d)(?!\d)", then="-/")
def _joined_day_first(match: Match) -> str:
    return f"{_article(match)}{ordinal(match[1])} of {_month(match[3])}, {year(match[4])}"


@rules.add(rf"({_MONTH})-({_DAY})(?:-({_YEAR}))?(?![-.,]?\w)", "-")
def _joined_month_first(match: Match) -> str:
    return f"{_month(match[1])} {ordinal(match[2])}" + (f", {year(match[3])}" if match[3] else "")


@rules.add(
    rf"{START}(?<![\w:/$€£])({_DAY}){_TH}(?: ?{DASH} ?({_DAY}){_TH})? (?:of )?({_MONTH})"
    rf"(?!\.? {_DAY}{_TH}\b(?![:.]\d| ?[ap]\.?m))"
)
def _day_and_month(match: Match) -> str | None:
    if not _is_month(match, match[3]):
        return None
    return f"{_article(match)}{_days(match[1], match[2])} of {_month(match[3])}{full_stop(match)}"


@rules.add(rf"({_MONTH}) ({_DAY}){_TH}(?:(?:{DASH}| {DASH} (?!\d+ [a-z]))({_DAY}){_TH})?\b(?![.,:]\d| ?[ap]\.?m\b)")
def _month_and_day(match: Match) -> str | None:
    if not _is_month(match, match[1]) or after(match, rf"{SURE_UNIT}"):
        return None
    return f"{_month(match[1])} {_days(match[2], match[3])}"


@rules.add(rf"({_MONTH})(?= {_YEAR}\b)")
def _short_month(match: Match) -> str | None:
    return _month(match[1]) if match[1].rstrip(".").title() in _SHORT else None


@rules.add(rf"{START}(\d{{3,4}})(?:{DASH}(\d{{1,4}}))?(?= ?(?:A\.?D|B\.?C\.?E?|C\.?E)\b)", then="ABC")
def _year_of_an_era(match: Match) -> str:
    return " to ".join(year(each) if len(each) > 2 else quantity(each) for each in match.groups() if each)
