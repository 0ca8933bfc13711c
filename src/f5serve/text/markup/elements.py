"""What HTML's elements mean to a reader."""

import re
from dataclasses import dataclass, field
from html import unescape
from html.parser import HTMLParser

from f5serve.text.markup.signs import CELL, DROPPED, SECTION, literal

THOUGHTS = {"think", "thinking", "thought", "reasoning"}
UNSPOKEN = {*THOUGHTS, "head", "script", "style", "template", "noscript", "svg", "rt", "rp"}

_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_SECTIONS = {"h1", "h2", "h3", "h4", "h5", "h6", "hr"}
_ROWS = {"table", "caption", "thead", "tbody", "tfoot", "tr"}
_BLOCKS = {
    *_SECTIONS, *_ROWS, "html", "body", "speak", "main", "article", "section", "header", "footer", "nav", "aside",
    "div", "p", "pre", "center", "blockquote", "figure", "figcaption", "details", "ul", "ol", "li", "dl", "dt", "dd",
}  # fmt: skip
_WORDLIKE_BLOCKS = {"address", "summary", "title", "form", "fieldset", "legend", "option", "button", "dialog"}
_STYLES = {"b", "i", "u", "em", "strong", "small", "span", "sub", "sup"}
_OFTEN_UNCLOSED = {"br", "hr", "wbr", "p", "li", "dt", "dd", "tr", "td", "th"}
_FLAGS = {"hidden", "open", "async", "defer", "controls", "checked", "disabled", "selected", "reversed", "nowrap"}
_INVISIBLE = re.compile(r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
_COUNT = re.compile(r"\d{1,9}")

_MARKUP = re.compile("<[^<>]*>")
_CITATION = re.compile(r"\[.*\]|[*†‡§]+|\d+(?:\s*[,–-]\s*\d+)+", re.DOTALL)
_BASE = re.compile(
    r"(?:[\d)米]|(?<![^\W\d])(?:[A-Za-zµΑ-ω]{1,2}|sin|cos|tan|sec|inch(?:es)?|f(?:ee|oo)t|miles?|\w*met(?:er|re)s?))\Z"
)
_EXPONENT = re.compile(r"[-−+]?\d+[-−+]?|[-−+]")
_RAISED = str.maketrans("0123456789-−+", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻⁺")


@dataclass
class Element:
    name: str = ""
    attributes: dict[str, str | None] = field(default_factory=dict)
    closes: bool = False
    is_empty: bool = False  # it is written <so/>

    @classmethod
    def parsed(cls, tag: str) -> "Element":
        parser = _TagParser()
        parser.feed(tag)
        return parser.element

    @property
    def is_bare(self) -> bool:
        return not (self.attributes or self.closes or self.is_empty)

    @property
    def has_loose_words(self) -> bool:
        """As in <your name>, or x<y and z>0."""
        return any(value is None and name not in _FLAGS for name, value in self.attributes.items())

    @property
    def has_content(self) -> bool:
        return not (self.closes or self.is_empty or self.name in _VOID)

    @property
    def is_hidden(self) -> bool:
        style, aria = (self.attributes.get(name) or "" for name in ("style", "aria-hidden"))
        return self.name in UNSPOKEN or "hidden" in self.attributes or aria == "true" or bool(_INVISIBLE.search(style))

    def needs_no_end(self, *, starts_line: bool) -> bool:
        """Whether it is surely HTML when bare, though no end tag has been seen."""
        return self.name in _OFTEN_UNCLOSED or (starts_line and self.name in _BLOCKS | _STYLES | UNSPOKEN)


class _TagParser(HTMLParser):
    element = Element()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.element = Element(tag, dict(attrs))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.element = Element(tag, dict(attrs), is_empty=True)

    def handle_endtag(self, tag: str) -> None:
        self.element = Element(tag, closes=True)


class Layout:
    """Turns elements into breaks and items' numbers. A form feed ends a paragraph."""

    def __init__(self) -> None:
        self.in_page = self.in_code = False
        self._in_row = self._after_br = False
        self._lists: list[int | None] = []  # the next number of each that is open
        self._owed: str | None = None  # before the next words, where spaces do not count until then
        self._number = ""

    def text(self, text: str) -> str:
        if self._owed is not None and (text := text.lstrip()):
            text, self._owed, self._number = self._owed + self._number + text, None, ""
        self._after_br = self._after_br and not text.strip()
        if self.in_code:
            return literal(text).replace(literal("&"), "&")
        return text.replace("\n", f"\n{DROPPED}") if self.in_page else text  # where no line counts as blank

    def element(self, element: Element) -> str:
        name = element.name
        if name == "html":
            self.in_page = not element.closes
        elif name in ("code", "pre"):
            self.in_code = element.has_content
        elif name in ("ol", "ul", "li"):
            self._count(element)
        if name in ("td", "th"):
            self._in_row, self._owed = True, CELL
        elif name == "br" and not self._after_br:
            self._after_br = True
            return f"{DROPPED} "
        elif name in _BLOCKS or name in _WORDLIKE_BLOCKS or name == "br":
            self._in_row = self._in_row and name not in _ROWS
            if self._in_row and name not in _SECTIONS:  # a cell's first and last blocks do not break its row
                self._owed = self._owed or "\f"
                return DROPPED
            self._owed = ""
            return f"\f{SECTION}\f" if name in _SECTIONS else "\f"
        return DROPPED

    def _count(self, element: Element) -> None:
        written = _COUNT.fullmatch(element.attributes.get("start") or element.attributes.get("value") or "")
        self._number = ""
        if element.name != "li":
            if element.has_content:
                self._lists.append(None if element.name == "ul" else int(written[0]) if written else 1)
            elif element.closes:
                del self._lists[-1:]
        elif element.has_content and self._lists and (number := self._lists[-1]) is not None:
            number = int(written[0]) if written else number
            self._number, self._lists[-1] = f"{number}. ", number + 1


def superscript(content: str, before: str, after: str) -> str:
    """What is said for a <sup>: nothing for a citation, and a power in the form that plain text gives it."""
    words, on_base = unescape(_MARKUP.sub("", content)).strip(), _BASE.search(before)
    is_mark = words.isdigit() or (len(words) == 1 and words.isalpha())
    if words.isdigit() and not before[-1:].strip() and (after.isalpha() or after in "/⁄"):  # an isotope or a fraction
        return words
    if not words or _CITATION.fullmatch(words) or (is_mark and (not on_base or "href" in content)):
        return ""
    if _EXPONENT.fullmatch(words):
        return words.translate(_RAISED)
    if words in ("st", "nd", "rd", "th", "er", "re", "e", "me") or not words[0].isalnum():
        return words
    return f"^{words}" if on_base else f" {words}"
