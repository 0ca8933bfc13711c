"""Signs before and after a number."""

from f5serve.text.english.rules import Match, Rules, after, before
from f5serve.text.english.units import CURRENCY, SIGN

rules = Rules()

_NUMBER = rf"(?=(?:{CURRENCY})?\.?\d)"
_SIGNS = {"+": "plus", "±": "plus or minus", "+/-": "plus or minus", "+/−": "plus or minus"}
COMPARISONS = {
    "<": "less than", ">": "greater than", "≤": "less than or equal to", "≥": "greater than or equal to",
    "<=": "less than or equal to", ">=": "greater than or equal to", "~": "about", "≈": "approximately",
    "≠": "is not equal to", "!=": "is not equal to", "@": "at",
}  # fmt: skip


@rules.add(rf"(?=[<>!≤≥~≈≠@])(?<![-<>=~])([<>!]=|[<>≤≥~≈≠@]) ?(?=[-−–]?(?:{CURRENCY})?\.?\d)", "<>≤≥~≈≠@=")
def _comparison(match: Match) -> str | None:
    is_heart = match[0] == "<" and after(match, r"3(?:$|[!)]| you\b)")
    is_tag = match[1] == ">" and before(match, r"<[^<>]*[^<> ]")
    return None if is_heart or is_tag else COMPARISONS[match[1]] + " "


@rules.add(rf"({SIGN})([-−–])(?=\.?\d)", "-−–")
def _sign_inside_money(match: Match) -> str | None:
    return None if before(match, r"\w ?(?<![a-z] )") else f"minus {match[1]}"


@rules.add(
    rf"(?:(?:\+/[-−]|[±−]) ?|[+]|(?<![\w%°)\].\"'”’+–-])[-‐‑–]|(?<![^\s(][\"'])(?<=[\"'])[-–]){_NUMBER}", "-‐‑–−+±"
)
def _sign(match: Match) -> str:
    return _SIGNS.get(match[0].strip(), "minus") + " "


@rules.add(r"(?<=UTC|GMT)[-–](?=\d)", "-–")
def _behind_universal_time(_: Match) -> str:
    return "minus"


@rules.add(r"(?<=[\dkKM%])\+(?![+\d])", "+")
def _or_more(match: Match) -> str | None:
    number = before(match, r"\d[kKM%]?")
    return " plus" if number else None
