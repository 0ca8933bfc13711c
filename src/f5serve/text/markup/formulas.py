"""Superscripts, MathML and LaTeX's fractions, in the form that plain text gives them."""

import re

from f5serve.text.markup.elements import Attributes
from f5serve.text.markup.signs import BREAK, GAP

_TOKENS = {"mi", "mn", "mo", "ms", "mtext"}
MATHML = {
    *_TOKENS, "math", "semantics", "mrow", "mstyle", "mpadded", "menclose", "merror", "mfenced", "mfrac", "msqrt",
    "mroot", "msup", "msub", "msubsup", "munder", "mover", "munderover", "mmultiscripts", "mtable", "mtr", "mtd",
}  # fmt: skip
UNSHOWN_MATHML = {"annotation", "annotation-xml", "mphantom"}

_ARGUMENT = rf" ?(?:\{{[^{{}}{BREAK}]{{1,40}}\}}|[0-9A-Za-z])"
FRACTION = rf"\\[cdt]?frac(?P<above>{_ARGUMENT})(?P<below>{_ARGUMENT})"
# LaTeX between dollar signs, which would be read as money. Single signs need a command, a power or a sum.
_DISPLAY = r"\$\$(?=[^\s$.,)]|\s[^$]{0,500}[\\^=+])"
_INLINE = r"\$(?=[A-Za-z(\\]|\d{1,9} ?[\\^]|\d{1,9}[a-z] ?[-+=^])"
_SHOWS_MATHS = r"(?=[^$]{0,500}(?:\\[a-z]|\^)|(?![A-Za-z]{2})[^$]{0,500}[=+][^$]|[a-z]\$)"
_BODY = rf"[^${BREAK}]{{1,500}}"
LATEX = rf"(?P<latex>{_DISPLAY}{_BODY}\$\$|{_INLINE}{_SHOWS_MATHS}{_BODY}(?<!\s)\$)"
LATEX_START = rf"\\[a-z]{{0,4}}|\\[cdt]?frac[^{BREAK}]{{0,90}}|\$\$(?:{_BODY}\$?)?|{_INLINE}{_BODY}|\$\d{{0,9}}[a-z]? ?"

_CITATION = re.compile(r"\[.*\]|[*†‡§]+|\d+(?:\s*[,–-]\s*\d+)+", re.DOTALL)
_BASE = re.compile(
    r"(?:[\d)米]|(?<![^\W\d])(?:[A-Za-zµΑ-ω]{1,2}|sin|cos|tan|sec|inch(?:es)?|f(?:ee|oo)t|miles?|\w*met(?:er|re)s?))\Z"
)
_YEAR = r"(?<![\d.,=+×*/−])(?<![=+×*/−] )(?:1[1-9]\d\d|20[0-3]\d)\)?"  # that is not part of a sum
_NO_BASE = re.compile(rf"{_YEAR}\Z|\b(?:i[st]|[hmw]e|[dgns]o|u[ps])\Z")
_PRICE = re.compile(r"[$€£¥₹] ?\d[\d,]*(\.\d*)?\Z")
_EXPONENT = re.compile(r"[-−+]?\d+[-−+]?|[-−+]")
_RAISED = str.maketrans("0123456789-−+", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻⁺")
_UNSEEN_OPERATOR = re.compile("[\u2061-\u2064]")
_NEEDLESS_SPACE = re.compile(r"(?<=[(\[]) | (?=[)\],.!%])|(?<=\d \.) (?=\d)|(?:(?<=^[-−])|(?<=[=(,] [-−])) ")
_COEFFICIENT = re.compile(r"(?<=\d) (?=[a-z](?![A-Za-z]))")  # a space would make a unit of the letter
_ONE_TERM = re.compile(r"[-−]?[\w.,]*|\([^()]*\)")


def superscript(words: str, before: str, *, is_link: bool) -> str:
    """What is said for a <sup>: nothing for a citation, and otherwise a power, an ending or a price's cents."""
    if (price := _PRICE.search(before)) and words.isdigit():
        if is_link or len(words) != 2:
            return ""
        # After a full stop, only round cents are likelier than a footnote.
        return words.translate(_RAISED) if not price[1] else words * (price[1] == "." and words[1] in "059")
    on_base = _BASE.search(before) and not _NO_BASE.search(before)
    is_mark = words.isdigit() or (len(words) == 1 and words.isalpha())
    if not words or _CITATION.fullmatch(words) or (is_mark and (is_link or not on_base)):
        return ""
    if _EXPONENT.fullmatch(words):
        return words.translate(_RAISED)
    if words in ("st", "nd", "rd", "th", "er", "re", "e", "me") or not words[0].isalnum():
        return words
    return f"^{words}" if on_base else f" {words}"


def mathml(name: str, attributes: Attributes, content: str) -> str:
    """An element's reading. In `content`, a GAP comes before each child's."""
    loose, *children = (" ".join(each.split()) for each in _UNSEEN_OPERATOR.sub(" ", content).split(GAP))
    terms = [loose, *children] if loose else children
    match name, terms:
        case "mfrac", [above, below] if not re.fullmatch(r"0[a-z]*", attributes.get("linethickness") or ""):
            return fraction(above, below)
        case "msup", [base, power]:
            return _grouped(base) + _power(power)
        case "msubsup" | "munderover", ["∑" | "∏" | "∫" as series, first, last]:
            return f"{series}({first} … {last})"
        case "msubsup", [base, index, power]:
            return f"{_grouped(f'{base} {index}')}{_power(power)}"
        case "mroot", [base, degree] if not degree.isdigit():
            return f"{_grouped(base)}^(1/{_grouped(degree)})"
        case "mroot", [base, degree]:
            return f"{degree.translate(_RAISED)}√{_grouped(base)}"
        case "msqrt", _:
            return f"√{_grouped(_row(terms))}"
        case "mfenced", _:
            return f"{attributes.get('open', '(') or ''}{', '.join(terms)}{attributes.get('close', ')') or ''}"
        case "mfrac" | "mtable" | "mtr", _:
            return ", ".join(filter(None, terms))
    return _row(terms)


def fraction(above: str, below: str) -> str:
    return f"{_grouped(above)}/{_grouped(below)}"


def _row(terms: list[str]) -> str:
    return _COEFFICIENT.sub("", _NEEDLESS_SPACE.sub("", " ".join(filter(None, terms))))


def _power(power: str) -> str:
    if _EXPONENT.fullmatch(power):
        return power.translate(_RAISED)
    return f"^{_grouped(power)}" if any(map(str.isalnum, power)) else power.replace("∘", "°")


def _grouped(term: str) -> str:
    return term if _ONE_TERM.fullmatch(term) else f"({term})"
