"""Times of day, lengths of time, and other numbers with a colon."""

from f5serve.text.english.rules import START, Match, Rules, after, before
from f5serve.text.english.spelling import pair, quantity

rules = Rules()

_SCRIPTURE = (
    r"\b(?:Genesis|Exodus|Leviticus|Deuteronomy|Samuel|Kings|Job|Psalms?|Proverbs|Ecclesiastes|Isaiah|Jeremiah|Matthew"
    r"|Mark|Luke|John|Acts|Romans|Corinthians|Galatians|Ephesians|Philippians|Hebrews|James|Peter|Revelation|Quran) "
)


def _counted(number: str, unit: str) -> str:
    return f"{quantity(number)} {unit}{'s' * (float(number) != 1)}"


@rules.add(rf"{START}(\d{{1,3}}):(\d{{1,3}})(?![\d:]| ?(?i:[ap]\.?m\b))", then=":")
def _verse(match: Match) -> str | None:
    return f"{quantity(match[1])}, {quantity(match[2])}" if before(match, _SCRIPTURE) else None


@rules.add(rf"{START}(\d{{1,3}}):([0-5]\d):([0-5]\d(?:\.\d+)?)(?![\d:])", then=":")
def _length(match: Match) -> str | None:
    is_clock = before(match, r"(?i:\b(?:at|by|until|from|to|since)|,|\w-\w+) ") or after(
        match, r" ?(?i:[ap]\.?m\b)| ?[A-Z]"
    )
    if is_clock and int(match[1]) <= 24 and "." not in match[3]:
        return None
    return f"{_counted(match[1], 'hour')}, {_counted(match[2], 'minute')} and {_counted(match[3], 'second')}"


@rules.add(rf"{START}(1[0-2]|0?[1-9])\.([0-5]\d)(?= ?(?i:[ap]\.?m\b)| to \d\d?\.\d\d ?(?i:[ap]\.?m\b))", then=".")
def _dotted_time(match: Match) -> str:
    return f"{match[1]}:{match[2]}"


@rules.add(
    rf"{START}(2[0-4]|[01]?\d)(?::([0-5]\d)(?::([0-5]\d))?(?!\.?\d)|(?= ?(?i:[ap]\.?m\b)))(?: ?((?ai:[ap]m))\b)?",
    then=":apAP",
)
def _time(match: Match) -> str | None:
    hours, minutes, seconds, half = match.groups()
    if not half and (before(match, r"(?i:\b(?:ratio|scale|odds)(?: of| is)?:? )") or after(match, " (?:ratio|scale)")):
        return None
    words = [quantity(hours)]
    if minutes and int(minutes):
        words.append(pair(minutes))
    elif not half and not after(match, r"(?i: ?[ap]\.m\b| o['’]clock| noon| midnight)"):
        words.append("o'clock" if 1 <= int(hours) <= 12 else "hundred")
    if seconds and int(seconds):
        words.append(f"and {_counted(seconds, 'second')}")
    return " ".join([*words, half.upper()] if half else words)


@rules.add(rf"{START}(\d\d?):(0\d|[1-5]\d(?=\.\d))(?!\d)(\.\d+)?", then=":")
def _minutes_and_seconds(match: Match) -> str:
    return f"{_counted(match[1], 'minute')} and {_counted(match[2] + (match[3] or ''), 'second')}"


@rules.add(r"(?<=\d):(?=\d)", then=":")
def _ratio(match: Match) -> str:
    is_edition = before(match, r"\d{3}") and after(match, r"(?:19|20)\d\d\b")  # ISO 9001:2015
    return ", " if is_edition else "to"
