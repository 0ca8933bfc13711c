"""Symbols that are words even where there is no number."""

import unicodedata

from f5serve.text.english.arithmetic import OPERATORS
from f5serve.text.english.rules import RAISED, Match, Rules, after, before
from f5serve.text.english.signs import COMPARISONS
from f5serve.text.english.spelling import ordinal
from f5serve.text.english.units import SIGNS, named

rules = Rules()

_NAMES = {"%": "percent", "@": "at", "§": "section"} | {sign: named(SIGNS[sign].name, singular=False) for sign in SIGNS}
_OPERATORS = {
    **{sign: OPERATORS[sign] for sign in "−×÷"},
    **{sign: f"is {COMPARISONS[sign].removeprefix('is ')}" for sign in "≠≈≤≥"},
}
_SERIES = {"∑": "the sum", "∏": "the product", "∫": "the integral"}
_ROOTS = {"√": "2", "∛": "3", "∜": "4"}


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


@rules.add(r"[²³](?:(?<=(?<![A-Za-z])[abcnrtxyz].)|(?<=mc.)|(?<=\).))", "²³")
def _power(match: Match) -> str:
    return " squared" if match[0] == "²" else " cubed"


@rules.add(r"\^(?<=(?:[\d)]|\b[a-z])\^)(?=[a-z]\b|\()", "^")
def _unknown_power(_: Match) -> str:
    return " to the power of "


@rules.add(rf"((?<![\w)])[{RAISED}]{{1,2}})?([√∛∜]) ?(?=[\w(])", "√∛∜")
def _root(match: Match) -> str:
    degree = unicodedata.normalize("NFKC", match[1] or _ROOTS[match[2]])
    name = {"2": "square", "3": "cube"}.get(degree) or ordinal(degree)
    return "times " * bool(before(match, r"[\d)]")) + f"the {name} root of "


@rules.add(r"([∑∏∫])(?:\((.{1,40}?) … (.{1,40}?)\))? ?(?=[\w(])", "∑∏∫")
def _series(match: Match) -> str:
    return f"{_SERIES[match[1]]} from {match[2]} to {match[3]} of " if match[2] else f"{_SERIES[match[1]]} of "


@rules.add("∞", "∞")
def _infinity(_: Match) -> str:
    return "infinity"


@rules.add(
    rf"([{''.join(_OPERATORS)}]) ?(?=−?(?:[b-zB-HJ-Z]\b|[aA]\b(?! [a-z]{{2}})|\(|infinity))", "".join(_OPERATORS)
)
def _operator(match: Match) -> str:
    """Before a letter. Those before a number are read with it."""
    return _OPERATORS[match[1]] + " "


@rules.add(r"± ?(?=[A-Za-z(])", "±")
def _plus_or_minus(_: Match) -> str:
    return "plus or minus "


@rules.add(r"(?<=[\w)%]) ?==? ?(?=[-−(]?[\w$€£.])", "=")
def _equals(match: Match) -> str | None:
    """Beside a number or a lone letter."""
    is_sum = before(match, r"[\d%²³]\)?|\b[A-Za-z]") or after(match, r"[-−(]?(?:[$€£.]?\d|[A-Za-z]\b)")
    return " equals " if is_sum else None
