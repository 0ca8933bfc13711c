"""Operators, powers and dimensions."""

import unicodedata

from f5serve.text.english.rules import AMOUNT, PLURAL_NOUN, RAISED, START, Match, Rules, after, before
from f5serve.text.english.units import SIGN, SURE_UNIT

rules = Rules()

OPERATORS = {"+": "plus", "×": "times", "*": "times", "·": "times", "÷": "divided by", "−": "minus"}
_IN_A_SUM = r"[-−–+×x*/÷^\d.,() ]*(?:=| equals)"
_ASKED = r"(?i:\b(?:what is|what['’]s|how much is|calculate|compute|evaluate|solve):? )[-−–+×x*/÷^\d.,() ]+"


def _power(exponent: str) -> str:
    exponent = exponent.replace("−", "-").removeprefix("+")
    return {"2": " squared", "3": " cubed"}.get(exponent) or f" to the power of {exponent}"


def _is_range(match: Match) -> bool:
    """Some journals print a range with a minus sign."""
    low, high = before(match, r"[\d.,]*\d"), after(match, AMOUNT)
    if not (low and high) or after(match, _IN_A_SUM):
        return False
    is_counted = after(match, f"{AMOUNT}(?:{SURE_UNIT}|{PLURAL_NOUN})") or before(match, r"\bpages [\d,]+")
    return bool(is_counted) or (len(low[0]) == 4 and low[0] < high[0])


@rules.add(rf"{START}(?<![^\W_])({AMOUNT})[eE]([-−+]?\d{{1,3}})(?![\w-])", then="eE")
def _exponent(match: Match) -> str:
    return f"{match[1]} times ten to the power of {match[2]}"


@rules.add(rf"(?<=[\w)])\^([-−]?{AMOUNT})|(?<=\d)(⁻?[{RAISED}]+)", "^" + RAISED)
def _raised(match: Match) -> str | None:
    if match[1] in ("2", "3") and before(match, r"\d ?[kcm]?m"):
        return "²" if match[1] == "2" else "³"
    return _power(match[1] or unicodedata.normalize("NFKC", match[2]))


@rules.add(r"(?:(?<=[\d)])|(?<=(?<![A-Za-z])[b-z])) ?[-–/] ?(?=[\d(])", "-–/")
def _minus_or_divided(match: Match) -> str | None:
    """Only an equals sign or a question tells these from a range and a fraction."""
    is_asked = before(match, _ASKED) and after(match, r"[\d.]+(?:[?.]?$|\?| ?[+×*÷])")
    if match[0] == " -" or not (is_asked or after(match, _IN_A_SUM)):
        return None
    if match[0] == "/":
        above, below = before(match, r"(?<![\d/.,])\d+"), after(match, r"\d+(?![/.,]?\d)")
        if not (above and below and 0 < int(below[0]) < int(above[0]) and int(above[0]) % int(below[0]) == 0):
            return None
    return " divided by " if "/" in match[0] else " minus "


@rules.add(r" ?[-–] ?(?=[\d(]|[xyzn]\b)", "-–")
def _minus_in_algebra(match: Match) -> str | None:
    """Beside an unknown, in an equation."""
    has_unknown = before(match, r"(?<![A-Za-z])[xyzn](?: squared| cubed)?") or after(match, r"\d*[xyzn]\b")
    is_equation = before(match, r"\bequals\b[^,;:]*") or after(match, r"[^,;:]* equals")
    is_prose = before(match, r"\b(?!equals|squared|cubed)[A-Za-z]{2,}") or after(match, r"\d+x [a-z]+er\b")
    return " minus " if has_unknown and is_equation and not is_prose else None


@rules.add(r"(?<=\))/(?=[\d(])|(?<=\d)/(?=\()", "/")
def _over(_: Match) -> str:
    return " over "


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


@rules.add(rf"(?<=[\w)%])( ?)([+×*·÷−])( ?)(?=\(?{SIGN}?\.?\d|[a-z]\b)", "".join(OPERATORS))
def _operator(match: Match) -> str | None:
    left, sign, right = match.groups()
    is_lopsided = left != right and not after(match, _IN_A_SUM) and not before(match, r"\b[b-z]")
    if is_lopsided or (sign in "*·−" and not before(match, r"[\d)]|\b[a-z]")):
        return None
    if (sign == "·" and left) or (sign == "−" and not left and _is_range(match)):
        return None
    return f" {OPERATORS[sign]} " if before(match, r"[\d%]") or after(match, r"\D?\D?\d") else None
