"""What HTML's elements mean to a reader."""

import re

COMMENT = "markdown-comment"  # the element that stands for <!--
THOUGHTS = {"think", "thinking", "thought", "reasoning"}
UNSPOKEN = {*THOUGHTS, COMMENT, "head", "script", "style", "template", "noscript", "svg", "rt", "rp"}
RAW_END = re.compile(rf"(?:--!?|</({'|'.join(UNSPOKEN)}))>\Z")
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
SECTIONS = {"h1", "h2", "h3", "h4", "h5", "h6", "hr"}
ROWS = {"table", "caption", "thead", "tbody", "tfoot", "tr"}
_PLAIN_BLOCKS = {
    *SECTIONS, *ROWS, "html", "body", "speak", "main", "article", "section", "header", "footer", "nav", "aside",
    "div", "p", "pre", "center", "blockquote", "figure", "figcaption", "details", "ul", "ol", "li", "dl", "dt", "dd",
}  # fmt: skip
BLOCKS = {*_PLAIN_BLOCKS, "address", "summary", "title", "form", "fieldset", "legend", "option", "button", "dialog"}
_OPEN_LINES = {*_PLAIN_BLOCKS, "b", "i", "u", "em", "strong", "small", "span", "sub", "sup"}
_OFTEN_UNCLOSED = {"p", "li", "dt", "dd", "tr", "td", "th"}
_FLAGS = {"hidden", "open", "async", "defer", "controls", "checked", "disabled", "selected", "reversed", "nowrap"}
_INVISIBLE = re.compile(r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)

_CITATION = re.compile(r"\[.*\]|[*†‡§]+|\d+(?:\s*[,–-]\s*\d+)+", re.DOTALL)
_BASE = re.compile(
    r"(?:[\d)米]|(?<![^\W\d])(?:[A-Za-zµΑ-ω]{1,2}|sin|cos|tan|sec|inch(?:es)?|f(?:ee|oo)t|miles?|\w*met(?:er|re)s?))\Z"
)
_EXPONENT = re.compile(r"[-−+]?\d+[-−+]?|[-−+]")
_RAISED = str.maketrans("0123456789-−+", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻⁺")


def needs_no_end(name: str, *, starts_line: bool) -> bool:
    return name in _OFTEN_UNCLOSED or (starts_line and name in _OPEN_LINES)


def is_prose(tag: str, attributes: dict[str, str | None], before: str) -> bool:
    """As in <your name>, x<y and z>0, or List<String>."""
    if not attributes:
        return before[-1:].isalnum() and tag.istitle() and len(tag) > 5 and tag[1:-1].lower() not in UNSPOKEN
    return all(value is None for value in attributes.values()) and bool(attributes.keys() - _FLAGS)


def is_hidden(name: str, attributes: dict[str, str | None]) -> bool:
    style, aria = attributes.get("style") or "", attributes.get("aria-hidden")
    return name in UNSPOKEN or "hidden" in attributes or aria == "true" or bool(_INVISIBLE.search(style))


def superscript(words: str, before: str, *, is_link: bool) -> str:
    """What is said for a <sup>: nothing for a citation, and a power in the form that plain text gives it."""
    on_base = _BASE.search(before)
    is_mark = words.isdigit() or (len(words) == 1 and words.isalpha())
    if not words or _CITATION.fullmatch(words) or (is_mark and (is_link or not on_base)):
        return ""
    if _EXPONENT.fullmatch(words):
        return words.translate(_RAISED)
    if words in ("st", "nd", "rd", "th", "er", "re", "e", "me") or not words[0].isalnum():
        return words
    return f"^{words}" if on_base else f" {words}"
