"""From HTML to words, tags, and signs for the breaks between them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from html import unescape
from html.parser import HTMLParser
from itertools import chain
from typing import Any

from f5serve.text.feed import Signal
from f5serve.text.markup import elements, formulas
from f5serve.text.markup.builder import REACH, Builder
from f5serve.text.markup.draft import Draft
from f5serve.text.markup.elements import COMMENT
from f5serve.text.markup.segments import html_of
from f5serve.text.markup.signs import BREAK, DROPPED, GAP, SECTION, literal, restored
from f5serve.text.markup.source import in_steps, opening
from f5serve.text.tags import BRACKETED, BRACKETED_START, Tag, bracketed_tag, break_tag

_SOURCE = rf"【\d[\d:]{{0,9}}†[^【】{BREAK}]{{0,200}}"  # the start of a language model's citation
_PARTS = re.compile(
    rf"{BRACKETED.pattern}|{formulas.FRACTION}|{formulas.LATEX}|(?P<source>{_SOURCE}】)|"
    rf"[{BREAK}{SECTION}>\n]|.[^\[【$\\{BREAK}{SECTION}>\n]*"
)
_UNFINISHED = re.compile(rf"(?:{BRACKETED_START}|{formulas.LATEX_START}|{_SOURCE}|【[\d:]{{0,10}})\Z")
_MATHML_PREFIX = re.compile(r"\A(?:m|mml):")


def read(pieces: Iterable[str | Signal], kept: Mapping[str, str] | None = None) -> Iterator[str | Signal | Tag]:
    """BREAK and SECTION come by themselves. Outside a whole page, each tag in `kept` becomes its sign."""
    steps, waiting = in_steps(pieces), ""
    start, is_page = yield from opening(steps)
    reader, text = _Reader(is_page, kept if kept and not is_page else {}), chain([start], steps)
    for html in text if is_page else html_of(text):
        if html is Signal.CUT:
            reader.feed(waiting)
            waiting = ""
            reader.cut()
            yield from reader.builder.settled()
        if isinstance(html, Signal) or not html:
            yield html
        elif len(waiting := waiting + html) > (len(reader.rawdata) - REACH) // 16:  # it rereads an unfinished tag
            reader.feed(waiting)
            waiting = ""
            yield from reader.builder.settled()
    reader.feed(waiting)
    reader.close()
    yield from reader.builder.settled()


class _Reader(HTMLParser):
    def __init__(self, is_page: bool, kept: Mapping[str, str]) -> None:
        super().__init__()
        self._is_page, self._draft, self._unfinished = is_page, Draft(), ""
        self._kept, self._open_kept = kept, set[str]()
        self.builder = Builder(self._draft, is_page)

    def close(self) -> None:
        super().close()  # later releases of Python hold back some of what they are fed
        self._text(unescape(self.rawdata) + BREAK, is_whole=True)
        self.builder.close()

    def cut(self) -> None:
        self._text("", is_whole=True)

    def goahead(self, end: bool) -> None:
        super().goahead(False)  # releases of Python differ on a tag that never ends, so it is left for `close`

    def set_cdata_mode(self, *args: Any, **kwargs: Any) -> None:
        if self._is_page:  # elsewhere, <script> may be a mere mention
            super().set_cdata_mode(*args, **kwargs)

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        return self.parse_bogus_comment(i)  # as browsers do, where the standard library may raise an error

    def handle_data(self, data: str) -> None:
        self._text(data, is_whole=False)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs, is_empty=True)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]], *, is_empty: bool = False) -> None:
        self._text("", is_whole=True)
        name, attributes, draft = _MATHML_PREFIX.sub("", tag), dict(attrs), self._draft
        written = "<!--" if name == COMMENT else self.get_starttag_text() or ""
        if written.lower() in self._kept:
            draft.write(self._kept[written.lower()])
            self._open_kept.add(name)
        elif not self._is_page and elements.is_prose(written, attributes, draft.now.recent):
            draft.write(written)
        elif name == "break":
            draft.parts.append(partial(break_tag, attributes))
        else:
            self.builder.start_tag(name, attributes, written, is_empty=is_empty or name in elements.VOID)

    def handle_endtag(self, tag: str) -> None:
        self._text("", is_whole=True)
        if tag in self._open_kept:
            self._open_kept.remove(tag)
            self._draft.write(self._kept.get(f"</{tag}>", ""))
        else:
            self.builder.end_tag(_MATHML_PREFIX.sub("", tag))

    def _text(self, data: str, *, is_whole: bool) -> None:
        text, self._unfinished, draft = self._unfinished + data, "", self._draft
        for part in _PARTS.finditer(text):
            now = draft.now
            if not is_whole and _UNFINISHED.match(text, part.start()):
                self._unfinished = text[part.start() :]
                return
            if part[0] == BREAK:
                now.in_code &= self._is_page
                self.builder.end_block()
            elif part[0] == "\n" == now.recent[-1:] and now.in_code:
                now.in_code &= self._is_page
                draft.lay_out("p")
            elif part[0] == SECTION:
                draft.parts.append(SECTION)
            elif now.in_code or not part.lastindex:
                draft.write(literal(part[0]) if now.in_code else part[0])
            elif part["source"]:
                draft.parts.append(DROPPED)
            elif part["latex"]:
                self._text(GAP * now.recent[-1:].isdigit() + part[0].strip("$"), is_whole=True)
            elif part["above"]:
                draft.write(GAP + formulas.fraction(part["above"].strip(" {}"), part["below"].strip(" {}")) + GAP)
            else:
                draft.parts.append(partial(bracketed_tag, part[1], restored(part[2])))
            if part[0] == ">" and (end := elements.RAW_END.search(now.recent)):  # even in what Markdown took for code
                self.builder.end(end[1] or COMMENT)
