"""From HTML to words, tags, and signs for the breaks between them."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from html import unescape
from html.parser import HTMLParser
from itertools import chain
from typing import Any, NamedTuple

from f5serve.text.feed import Signal
from f5serve.text.markup import elements
from f5serve.text.markup.elements import COMMENT
from f5serve.text.markup.segments import html_of
from f5serve.text.markup.signs import BREAK, CELL, DROPPED, SECTION, literal, restored
from f5serve.text.markup.source import in_steps, opening
from f5serve.text.tags import BRACKETED, Tag, bracketed_tag, break_tag

REACH = 500  # characters, within which an end tag must show that a bare tag is more than a mention
_HIDDEN_REACH = 2_000
_MOST_OPEN = 50
_PARTS = re.compile(rf"{BRACKETED.pattern}|[{BREAK}{SECTION}>\n]|.[^\[{BREAK}{SECTION}>\n]*")
_UNFINISHED_TAG = re.compile(
    rf"(?i)\[ {{0,9}}(?:[a-z]{{0,5}} {{0,9}}|(?:pause|voice) *[:：][^\[\]{BREAK}]{{0,500}})\Z|\Z"
)


def read(pieces: Iterable[str | Signal]) -> Iterator[str | Signal | Tag]:
    """BREAK and SECTION come by themselves."""
    steps, waiting = in_steps(pieces), ""
    start, is_page = yield from opening(steps)
    reader, text = _Reader(is_page), chain([start], steps)
    for html in text if is_page else html_of(text):
        if isinstance(html, Signal) or not html:
            yield html
        elif len(waiting := waiting + html) > (len(reader.rawdata) - REACH) // 16:  # it rereads an unfinished tag
            reader.feed(waiting)
            waiting = ""
            yield from reader.settled()
    reader.feed(waiting)
    reader.close()
    yield from reader.settled()


class _Open(NamedTuple):
    """An element whose end tag will change what has been written since its start."""

    name: str
    is_hidden: bool
    place: int  # of its start tag, among the parts
    until: float  # the length of text at which it is given up
    before: tuple[int, str, str | None, bool]  # the reader's state, for when its content is taken back


class _Reader(HTMLParser):
    def __init__(self, is_page: bool) -> None:
        super().__init__()
        self._is_page, self._in_row, self._in_code = is_page, False, False
        self._parts: list[str | Callable[[], Tag]] = []  # a bad tag is refused only if it is not hidden
        self._open: list[_Open] = []
        self._given = self._length = 0  # parts, and characters
        self._recent = self._unfinished = self._last_start = ""
        self._owed: str | None = ""  # before the next words, where spaces do not count until then
        self._number = self._raised = ""  # of an item, and of what may be an isotope or a fraction
        self._lists: list[int | None] = []  # the next number of each

    def settled(self) -> Iterator[str | Tag]:
        start, self._given = self._given, next((each.place for each in self._still_open()), len(self._parts))
        return (part if isinstance(part, str) else part() for part in self._parts[start : self._given] if part)

    def close(self) -> None:
        """What is never closed is spoken, except reasoning that was cut off before its answer."""
        super().close()  # later releases of Python hold back some of what they are fed
        self.handle_data(unescape(self.rawdata) + BREAK)
        for each in self._still_open():
            if each.name in elements.THOUGHTS and not each.before[0]:
                del self._parts[each.place :]
        self._open.clear()
        self._parts.append(BREAK)

    def goahead(self, end: bool) -> None:
        super().goahead(False)  # releases of Python differ on a tag that never ends, so it is left for `close`

    def set_cdata_mode(self, *args: Any, **kwargs: Any) -> None:
        if self._is_page:  # elsewhere, <script> may be a mere mention
            super().set_cdata_mode(*args, **kwargs)

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        return self.parse_bogus_comment(i)  # as browsers do, where the standard library may raise an error

    def handle_data(self, data: str) -> None:
        text = self._unfinished + data
        self._unfinished = next(_UNFINISHED_TAG.finditer(text))[0]
        for part in _PARTS.finditer(text, 0, len(text) - len(self._unfinished)):
            if part[0] == BREAK or (part[0] == "\n" == self._recent[-1:] and self._in_code):
                self._in_code &= self._is_page
                self._lay_out("p")
            elif part[0] == SECTION:
                self._parts.append(SECTION)
            elif part[1] and not self._in_code:
                self._parts.append(partial(bracketed_tag, part[1], restored(part[2])))
            else:
                self._write(literal(part[0]) if self._in_code else part[0])
            if part[0] == ">" and (end := elements.RAW_END.search(self._recent)):  # even in what Markdown took for code
                self._end(end[1] or COMMENT)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs, is_empty=True)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]], *, is_empty: bool = False) -> None:
        self._finish_text()
        attributes, written = dict(attrs), "<!--" if tag == COMMENT else self.get_starttag_text() or ""
        if not self._is_page and elements.is_prose(written, attributes, self._recent):
            self._write(written)
        elif tag == "break":
            self._parts.append(partial(break_tag, attributes))
        elif is_empty or tag in elements.VOID:
            self._parts.append(DROPPED)
            self._lay_out(tag)
        else:
            self._start(tag, attributes, written)

    def handle_endtag(self, tag: str) -> None:
        self._finish_text()
        self._in_code &= tag not in ("code", "pre")
        if tag in ("ol", "ul"):
            del self._lists[-1:]
        if not self._end(tag):
            self._parts.append(DROPPED)
            self._lay_out(tag)

    def _start(self, name: str, attributes: dict[str, str | None], written: str) -> None:
        """A bare tag may be a mere mention, so it is written as text until its end tag comes."""
        self._last_start = name
        if name == "body":
            self._end("head")
        starts_line = not self._recent.rpartition("\n")[2].strip()
        is_sure = self._is_page or bool(attributes) or elements.needs_no_end(name, starts_line=starts_line)
        is_hidden = elements.is_hidden(name, attributes) or (name == "title" and self._is_page)
        is_nested = any(each.name == name and each.is_hidden for each in self._still_open())
        has_no_limit = (is_sure or starts_line or name == COMMENT) if is_hidden else is_nested
        reach = math.inf if has_no_limit else _HIDDEN_REACH if is_hidden else REACH
        before = (self._length, self._recent, self._owed, self._in_code)
        self._in_code |= name in ("code", "pre")
        self._count(name, attributes)
        if is_sure:
            self._parts.append(DROPPED)
        else:
            self._write(written)
        if (is_hidden or is_nested or not is_sure or name == "sup") and len(self._open) < _MOST_OPEN:
            self._open.append(_Open(name, is_hidden, len(self._parts) - 1, before[0] + reach, before))
        if is_sure and not is_hidden:
            self._lay_out(name)

    def _end(self, name: str) -> bool:
        """Close an open element, and say whether that took its content back."""
        if not (found := [each for each in self._still_open() if each.name == name]):
            return False
        element = found[0 if name in elements.UNSPOKEN else -1]
        self._open.remove(element)
        content = self._parts[element.place + 1 :] if name == "sup" else []
        if not element.is_hidden and (
            name != "sup" or any(callable(part) or part in (BREAK, SECTION, CELL) for part in content)
        ):
            self._parts[element.place] = BREAK if name in elements.BLOCKS and not self._in_row else ""
            return False
        self._open = [each for each in self._open if each.place < element.place]
        self._parts[element.place :] = [DROPPED]
        self._length, self._recent, self._owed, self._in_code = element.before
        if not element.is_hidden:
            words = "".join(map(str, content)).replace(DROPPED, "").strip()
            self._write(elements.superscript(words, self._recent, is_link=self._last_start == "a"))
            self._raised = words if words.isdigit() and not element.before[1][-1:].strip() else ""
        return True

    def _still_open(self) -> list[_Open]:
        self._open = [each for each in self._open if self._length <= each.until]
        return self._open

    def _finish_text(self) -> None:
        self._write(self._unfinished)
        self._unfinished = ""

    def _write(self, text: str) -> None:
        if text and self._raised:
            text, self._raised = self._raised * (text[0].isalpha() or text[0] in "/⁄") + text, ""
        if self._owed is not None and (text := text.lstrip()):
            self._parts += [self._owed, self._number]
            self._owed, self._number = None, ""
        self._parts.append(text)
        self._length, self._recent = self._length + len(text), (self._recent + text)[-20:]

    def _lay_out(self, name: str) -> None:
        if name in ("td", "th"):
            self._in_row, self._owed, self._recent = True, CELL, ""
        elif name == "br" and not self._recent.rstrip(" \n").endswith("\v"):  # two in a row end a paragraph
            self._write("\v")
        elif name in elements.BLOCKS or name == "br":
            self._in_row, self._recent = self._in_row and name not in elements.ROWS, ""
            if self._in_row and name not in elements.SECTIONS:  # a cell's first and last blocks do not break its row
                self._owed = self._owed or BREAK
            else:
                self._parts += [BREAK, SECTION] if name in elements.SECTIONS else [BREAK]
                self._owed = ""

    def _count(self, name: str, attributes: dict[str, str | None]) -> None:
        written = re.fullmatch(r"\d{1,9}", attributes.get("start") or attributes.get("value") or "")
        if name in ("ol", "ul"):
            self._lists.append(None if name == "ul" else int(written[0]) if written else 1)
        elif name == "li" and self._lists and (number := self._lists[-1]) is not None:
            number = int(written[0]) if written else number
            self._number, self._lists[-1] = f"{number}. ", number + 1
