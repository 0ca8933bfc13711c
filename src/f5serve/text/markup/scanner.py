"""The first stage: all that can hide other markup or span paragraphs. That is HTML, code, escapes and our own tags."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from f5serve.text.feed import Signal
from f5serve.text.markup.elements import THOUGHTS, UNSPOKEN, Element, Layout, superscript
from f5serve.text.markup.front_matter import skip_front_matter
from f5serve.text.markup.signs import DROPPED, FENCE, TAG, literal, without_signs
from f5serve.text.markup.source import DATA_REACH, LONG_REACH, Reading, Source, in_steps
from f5serve.text.tags import TAG_LIKE, Tag, bracketed_tag, break_tag

_MARK = re.compile(r"[<\[\\`~]")
_SPACE = re.compile(r"\s")
_NEWLINE = re.compile("\n")
_ESCAPABLE = "*_[]()<>{}#+-=.!|~`&$"
_WORD_IN_BRACKET = re.compile(r"\[ *([A-Za-z]{0,5}) *")
_BRACKET_END = re.compile(r"[\[\]\f]|\n\n")

_FENCE = f"\f{FENCE}\f"
_RUN = re.compile("`+|~+")
_REST_OF_LINE = re.compile(".*")
_FENCE_INFO = re.compile(r"\s*(?:[A-Za-z][\w+#.:/-]*\s*)?(?:(?:(?<= )\w+=|\{)[^`]*)?")  # other words are prose
_FENCE_END = re.compile(r"[ \t>]*(`+|~+|)[ \t]*")

_NAME = re.compile(r"<(?:!--?|[!?/]| *)([A-Za-z][\w:.-]{0,40})?")
_DECLARATION_END = re.compile("[<>]")
_COMMENT_END = re.compile("--!?>")
_VALUE = r"""\s*=\s*(?:"[^"]*"?|'[^']*'?|[^\s<>]*)"""
_ATTRIBUTE = r"""(?:\s+|(?<=["']))[A-Za-z_:@][\w:.@-]*"""
# Prose after a stray < soon shows itself, by words that have no values.
_ATTRIBUTES = re.compile(rf"(?:(?:{_ATTRIBUTE}){{1,5}}{_VALUE})*(?:{_ATTRIBUTE}){{0,5}}\s*/?\s*")
_QUOTED_VALUE = re.compile(r"""=\s*["']""")
_EMBEDDED = re.compile(r"""["']data:""")
_ANY_TAG = re.compile(r"<(/?)([A-Za-z][\w:.-]{0,40})(?:\s{0,20}>|(?=/|\s{1,20}[^\s>]))")
_MOST_UNCLOSED = 8  # kinds of hidden element for whose end the rest of a text is searched in vain


class Scanner:
    """Gives the text with signs in the place of what it has read. For each TAG, one is added to `tags` first."""

    def __init__(self, pieces: Iterable[str | Signal]) -> None:
        self.tags: deque[Tag] = deque()
        self._source = Source(_with_plain_line_ends(pieces))
        self._layout = Layout()
        self._last = ""  # characters of text
        self._starts_line = True
        self._has_spoken = self._in_path = False
        self._unclosed: set[str] = set()

    def __iter__(self) -> Iterator[str | Signal]:
        source = self._source
        if (yield from source.peek()) in "-+\n\ufeff":
            yield from skip_front_matter(source)
        while mark := (yield from source.peek()):
            if text := source.take_until(_MARK):
                found: str | None = self._text(text)
            elif mark == "<":
                found = yield from self._angle_bracket()
            elif mark == "[":
                found = yield from self._square_bracket()
            elif self._layout.in_page or self._layout.in_code:
                found = None
            elif mark == "\\":
                found = yield from self._escape()
            else:
                found = yield from self._code()
            if found := self._text(source.take(source.at + 1)) if found is None else found:
                yield found

    def _text(self, text: str) -> str:
        _, line_end, line = text.rpartition("\n")
        self._starts_line = (self._starts_line or bool(line_end)) and not line.strip(" \t>\ufeff")
        self._in_path = self._in_path and not _SPACE.search(text)
        self._has_spoken = self._has_spoken or bool(text.strip())
        self._last = (self._last + text)[-20:]
        return self._layout.text(text)

    def _tag(self, tag: Tag, end: int) -> str:
        self._source.take(end)
        self.tags.append(tag)
        return TAG

    def _square_bracket(self) -> Reading[str | None]:
        source = self._source
        start = yield from source.look(_WORD_IN_BRACKET)
        kind, offset = start[1].lower(), len(start[0])
        if self._layout.in_code or kind not in ("pause", "voice") or (yield from source.peek(offset)) not in ":：":
            return None
        end = yield from source.find(_BRACKET_END, LONG_REACH, offset)
        if not end or end[0] != "]":
            return None
        return self._tag(bracketed_tag(kind, source.text[source.at + offset + 1 : end.start()]), end.end())

    def _escape(self) -> Reading[str | None]:
        source = self._source
        escaped = yield from source.peek(1)
        self._in_path = self._in_path or source.before == ":" or escaped not in _ESCAPABLE
        if escaped not in _ESCAPABLE:
            return None
        source.take(source.at + 2)
        return self._text(("\\" if self._in_path else "\u200b") + literal(escaped))  # so that it starts no item

    def _code(self) -> Reading[str]:
        source = self._source
        run = (yield from source.look(_RUN))[0]
        if len(run) >= 3 and self._starts_line and (yield from self._opens_fence(run)):
            yield from self._fenced(run)
            return _FENCE
        if run[0] == "`" and not (source.before.isascii() and source.before.isalnum()):
            end = yield from source.find(re.compile(rf"(?<!`){run}(?=[^`])|\n\s*\n|\f"), offset=len(run))
            # An old way to quote is `so', where the next mark opens another quotation.
            if (
                end
                and end[0] == run
                and not (end.string[end.start() - 1].isspace() and end.string[end.end()].isalnum())
            ):
                return self._text(literal(source.take(end.end())))
        return self._text(source.take(source.at + len(run)))

    def _opens_fence(self, run: str) -> Reading[bool]:
        source = self._source
        info = (yield from source.look(_REST_OF_LINE, offset=len(run)))[0]
        if not _FENCE_INFO.fullmatch(info):
            return False
        may_break_scene = run[0] == "~" and not info.strip()
        if may_break_scene and not (yield from source.find(re.compile(rf"\n[ \t>]*{run}"), offset=len(run))):
            return False
        source.take(source.at + len(run) + len(info))
        return True

    def _fenced(self, run: str) -> Reading[None]:
        source = self._source
        yield _FENCE
        while character := (yield from source.peek()):
            if character != "\n":
                yield literal(source.take_until(_NEWLINE))
                continue
            yield source.take(source.at + 1)
            start = yield from source.look(_FENCE_END)
            if start[1].startswith(run) and start.string.startswith("\n", start.end()):
                source.take(start.end())
                return

    def _angle_bracket(self) -> Reading[str | None]:
        source = self._source
        start = yield from source.look(_NAME)
        opening, name = start[0].lower(), (start[1] or "").lower()
        if opening.startswith("<!--"):
            return (yield from self._comment())
        if opening in ("<!doctype", "<?xml"):
            end = yield from source.find(_DECLARATION_END, offset=1)
            if not end or end[0] != ">":
                return None
            source.take(end.end())
            self._layout.in_page |= name == "doctype"
            return DROPPED
        if not name or opening[1] in "!?" or (opening[1] == " " and name != "break"):
            return None
        attributes = yield from source.look(_ATTRIBUTES, LONG_REACH, len(opening))
        if len(attributes[0]) == LONG_REACH and (self._layout.in_page or _EMBEDDED.search(attributes[0])):
            attributes = yield from source.look(_ATTRIBUTES, DATA_REACH, len(opening))
        length = len(opening) + len(attributes[0])
        if (yield from source.peek(length)) != ">":
            return None
        return (yield from self._element(start[0] + attributes[0] + ">"))

    def _comment(self) -> Reading[str | None]:
        if "!" not in self._unclosed and (yield from self._source.skip(_COMMENT_END)):
            return DROPPED
        self._unclosed.add("!")
        yield from self._source.peek()
        return None

    def _element(self, written: str) -> Reading[str | None]:
        source, layout = self._source, self._layout
        element = Element.parsed(f"<{written[1:-1].strip()}>")
        if not (yield from self._is_html(element, written)):
            return None
        if element.name == "break" and not element.closes and not layout.in_code:
            return self._tag(break_tag(element.attributes), source.at + len(written))
        source.take(source.at + len(written))
        if element.has_content and (element.is_hidden or (element.name == "title" and layout.in_page)):
            return (yield from self._hidden(element, written))
        if element.has_content and element.name == "sup" and (end := (yield from source.find(_end_of("sup")))):
            content = source.text[source.at : end.start()]
            if not TAG_LIKE.search(content) and "<!--" not in content:
                source.take(end.end())
                return self._text(literal(superscript(content, self._last, (yield from source.peek())))) or DROPPED
        found = layout.element(element)
        if "\f" in found:
            self._starts_line, self._last = True, ""
        return found

    def _is_html(self, element: Element, written: str) -> Reading[bool]:
        source = self._source
        if not element.name or self._layout.in_page:
            return bool(element.name)
        if not element.is_bare:
            return bool(_QUOTED_VALUE.search(written)) or not element.has_loose_words
        if element.name == "break" or element.needs_no_end(starts_line=self._starts_line):
            return True
        if element.name in UNSPOKEN:
            if (yield from source.peek(len(written))) == "\n":
                return True
            return bool((yield from source.find(_end_of(element.name), LONG_REACH)))
        if source.before.isalnum() and written.istitle() and len(element.name) > 1:  # List<String>
            return False
        return bool((yield from source.find(_end_of(element.name))))

    def _hidden(self, element: Element, written: str) -> Reading[str]:
        """Skip its content. If it is never closed, it may well have been a mere mention, so no words are lost."""
        name, depth = element.name, 1

        def is_last(tag: re.Match[str]) -> bool:
            nonlocal depth
            found = tag[2].lower()
            if found == name:
                depth += -1 if tag[1] else name not in UNSPOKEN
            return not depth or (name, tag[0].lower()) == ("head", "<body>")

        worth_a_search = name not in self._unclosed and (name in UNSPOKEN or len(self._unclosed) < _MOST_UNCLOSED)
        if worth_a_search and (yield from self._source.skip(_ANY_TAG, is_last)):
            return DROPPED
        if worth_a_search:
            self._unclosed.add(name)
        if name in THOUGHTS and not self._has_spoken:  # a reply that was cut off before its answer
            while (yield from self._source.peek()):
                self._source.take(len(self._source.text))
            return DROPPED
        return self._text(written) if element.is_bare and name != "head" else DROPPED


def _end_of(name: str) -> re.Pattern[str]:
    return re.compile(rf"</{re.escape(name)}\s*>", re.IGNORECASE)


def _with_plain_line_ends(pieces: Iterable[str | Signal]) -> Iterator[str | Signal]:
    """A line feed ends every line, the last too, or a form feed where it ends a paragraph as well."""
    after_return = False
    for piece in pieces:
        if isinstance(piece, Signal):
            yield piece
            continue
        for step in in_steps(piece):
            text = step.removeprefix("\n") if after_return else step
            after_return = step.endswith("\r") if step else after_return
            yield without_signs(text.replace("\r\n", "\n").replace("\r", "\n").replace("\u2029", "\f"))
    yield "\n"
