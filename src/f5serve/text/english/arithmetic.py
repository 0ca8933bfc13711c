"""Operators, powers and dimensions."""

import unicodedata

from f5serve.text.english.rules import AMOUNT, START, Match, Rules, after, before
from f5serve.text.english.units import SIGN, SURE_UNIT

rules = Rules()

_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_OPERATORS = {"+": "plus", "×": "times", "*": "times", "·": "times", "÷": "divided by", "−": "minus"}
_IN_A_SUM = r"[-−–+×x*/÷^\d.,() ]*(?:=| equals)"


def _power(exponent: str) -> str:
    exponent = exponent.replace("−", "-").removeprefix("+")
    return {"2": " squared", "3": " cubed"}.get(exponent) or f" to the power of {exponent}"


@rules.add(rf"{START}(?<![^\W_])({AMOUNT})[eE]([-−+]?\d{{1,3}})(?![\w-])", then="eE")
def _exponent(match: Match) -> str:
    return f"{match[1]} times ten to the power of {match[2]}"


@rules.add(rf"(?<=[\w)])\^([-−]?{AMOUNT})|(?<=\d)(⁻?[{_RAISED}]+)", "^" + _RAISED)
def _raised(match: Match) -> str | None:
    if match[1] in ("2", "3") and before(match, r"\d ?[kcm]?m"):
        return "²" if match[1] == "2" else "³"
    return _power(match[1] or unicodedata.normalize("NFKC", match[2]))


@rules.add(r"(?<=[\d)]) ?[-–/] ?(?=[\d(])", "-–/")
def _minus_or_divided(match: Match) -> str | None:
    """Only an equals sign tells these from a range and a fraction."""
    if match[0] in ("/", " -") or not after(match, _IN_A_SUM):
        return None
    return " divided by " if "/" in match[0] else " minus "


@rules.add(r"(?<=[\w\"”']) ?[xX×] ?(?=\.?\d)", "xX×")
def _times_or_by(match: Match) -> str | None:
    if not before(match, rf"\d(?:{SURE_UNIT}|[\"”']| ?in)?") or match[0] in ("x ", "X ", " x", " X"):
        return None
    is_size = (
        " " not in match[0]
        or not before(match, r"\d")
        or after(match, r"[\d. x×]*\d(?: ?(?:[kcm]?m|ft|in|px)[23²³]?\b| inch| feet|[\"”])")
    )
    return " by " if is_size and not after(match, rf"{_IN_A_SUM}|10 to the") else " times "


@rules.add(rf"(?<=[\w)%])( ?)([+×*·÷−])( ?)(?=\(?{SIGN}?\.?\d|[a-z]\b)", "".join(_OPERATORS))
def _operator(match: Match) -> str | None:
    left, sign, right = match.groups()
    is_lopsided = left != right and not after(match, _IN_A_SUM) and not before(match, r"\b[b-z]")
    if is_lopsided or (sign in "*·−" and not before(match, r"[\d)]|\b[a-z]")):
        return None
    if (sign == "·" and left) or (sign == "−" and not left and not after(match, _IN_A_SUM)):
        return None
    return f" {_OPERATORS[sign]} " if before(match, r"[\d%]") or after(match, r"\D?\D?\d") else None
