"""One XHTML file to the HTML that is spoken, without notes or page numbers, and the places that can begin a chapter."""

import re
from html import escape
from io import StringIO
from xml.etree.ElementTree import Element

from f5serve.books.epub.xml import words_in
from f5serve.books.headings import Heading
from f5serve.text.markup import elements
from f5serve.text.paragraphs import paragraphs

_UNSPOKEN = {  # in epub:type, or after "doc-" in role
    "footnote", "footnotes", "endnote", "endnotes", "rearnote", "rearnotes", "noteref", "backlink",
    "toc", "landmarks", "page-list", "pagelist",
}  # fmt: skip
# EPUB 2 has no types.
_UNSPOKEN_CLASSES = {"footnote", "footnotes", "footnote-ref", "footnoteref", "noteref", "fnanchor"}
_PAGE_MARKS = {"pagebreak", "pagenum", "pageno", "x-ebookmaker-pageno"}
_LONGEST_PAGE_MARK = 30  # characters. Some books put a whole page inside its mark
_NOTE_MARK = re.compile(r"\[\w{1,4}\]|[*†‡§]{1,3}")
_RAISED_NOTE_MARK = re.compile(r"[(\[]?\w{1,3}[)\]]?")
_ONLY_STYLE = {"span", "a", "em", "i", "b", "strong", "small", "big", "u", "cite", "abbr", "font", "img", "html"}
_READ_ATTRIBUTES = {"start", "value", "reversed", "type", "time", "strength", "open", "close", "linethickness"}
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
START = "<html>"  # of a text that is read as HTML alone


class Page:
    """Places are offsets in `html`."""

    def __init__(self, root: Element) -> None:
        self.anchors: dict[str, int] = {}
        self.headings: list[Heading] = []
        self._written = StringIO()
        self._add(root)
        self.html = self._written.getvalue()

    def _add(self, element: Element, in_heading: bool = False) -> None:
        tag, start, write = element.tag, self._written.tell(), self._written.write
        is_heading, is_unspoken = tag in _HEADINGS and not in_heading, _is_unspoken(element)
        if not in_heading:  # a link to any part of a heading is to its start
            for each in element.iter() if is_heading or is_unspoken else [element]:
                for anchor in filter(None, (each.get("id"), each.get("name") if each.tag == "a" else None)):
                    self.anchors.setdefault(anchor, start)
        if is_unspoken:
            return
        if tag == "img" and len(initial := element.get("alt", "").strip("“‘\"' ")) == 1:  # a drop capital
            write(escape(initial))
        if tag not in _ONLY_STYLE:
            kept = (f' {name}="{escape(value)}"' for name, value in element.items() if name in _READ_ATTRIBUTES)
            write(f"<{tag}{''.join(kept)}>")
        write(escape(element.text or "", quote=False))
        for child in element:
            self._add(child, in_heading or is_heading)
            write(escape(child.tail or "", quote=False))
        if tag not in _ONLY_STYLE and tag not in elements.VOID:
            write(f"</{tag}>")
        if is_heading:
            self._written.seek(start)
            self.headings.append(Heading(start, _HEADINGS[tag], " ".join(paragraphs(START + self._written.read()))))


def is_mostly_links(root: Element) -> bool:
    body = next(root.iter("body"), root)
    return 2 * sum(len(words_in(link)) for link in body.iter("a") if link.get("href")) > len(words_in(body))


def _is_unspoken(element: Element) -> bool:
    kinds = {kind.removeprefix("doc-") for name in ("type", "role") for kind in element.get(name, "").split()}
    classes = set(element.get("class", "").lower().split())
    if kinds & _UNSPOKEN or classes & _UNSPOKEN_CLASSES or elements.is_hidden(element.tag, dict(element.attrib)):
        return True
    if (kinds | classes) & _PAGE_MARKS:
        return len(words_in(element)) <= _LONGEST_PAGE_MARK
    return _is_note_mark(element)


def _is_note_mark(element: Element) -> bool:
    """A link that reads [1] or *, or is a raised number."""
    if element.tag not in ("a", "sup") or not any("#" in link.get("href", "") for link in element.iter("a")):
        return False
    is_raised = next(element.iter("sup"), None) is not None
    return bool(_NOTE_MARK.fullmatch(words := words_in(element)) or (is_raised and _RAISED_NOTE_MARK.fullmatch(words)))
