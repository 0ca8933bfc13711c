"""Symbols that are words even where there is no number."""

from f5serve.text.english.rules import Match, Rules, after, before
from f5serve.text.english.units import SIGNS, named

rules = Rules()

_NAMES = {"%": "percent", "@": "at", "§": "section"} | {sign: named(SIGNS[sign].name, singular=False) for sign in SIGNS}


@rules.add(r"\+\+(?<=\b[A-Za-z]\+\+)(?!\+)", "+")
def _plus_plus(_: Match) -> str:
    return " plus plus"


@rules.add(r"#(?<=\b[A-G]#)(?![\w#])", "#")
def _sharp(_: Match) -> str:
    return " sharp"


@rules.add(r"(?<![^\s(])([@#])(?=[A-Za-z]\w)", "@#")
def _handle_or_tag(match: Match) -> str:
    return (
        "at " if match[1] == "@" else "hash " if after(match, r"(?i:[a-f\d]{6}|fff)\b|include|define") else "hashtag "
    )


@rules.add(rf"[{''.join(_NAMES)}](?<![^ (].)(?![^ ,.;:!?)]|[.,] ?\d)", "".join(_NAMES))
def _lone_sign(match: Match) -> str | None:
    """Beside an amount, it is part of that. At the start, a dollar sign is a shell's prompt."""
    is_lone = not (before(match, r"^|[\d¼-¾](?: ?[A-Za-z]{1,8})? ") or after(match, r" [-−.]?\d"))
    return _NAMES[match[0]] if is_lone else None


@rules.add(r"[²³](?:(?<=\b[abcnrxyz].)|(?<=mc.)|(?<=\).))", "²³")
def _power(match: Match) -> str:
    return " squared" if match[0] == "²" else " cubed"


@rules.add(r"√ ?(?=[\w(])", "√")
def _root(match: Match) -> str:
    return "times the square root of " if before(match, r"[\d)]") else "the square root of "


@rules.add(r"± ?(?=[A-Za-z(])", "±")
def _plus_or_minus(_: Match) -> str:
    return "plus or minus "


@rules.add(r"(?<=[\w)%]) ?==? ?(?=[-−(]?[\w$€£.])", "=")
def _equals(match: Match) -> str | None:
    """Beside a number or a lone letter."""
    is_sum = before(match, r"[\d%²³]\)?|\b[A-Za-z]") or after(match, r"[-−(]?(?:[$€£.]?\d|[A-Za-z]\b)")
    return " equals " if is_sum else None
