"""The second stage: lines to paragraphs, undoing hard wrapping. Each comes on one line."""

import re
from collections.abc import Iterable, Iterator

from f5serve.text.alphabets import UNSPACED
from f5serve.text.feed import Signal
from f5serve.text.markup.inline import FOOTNOTE, markdown
from f5serve.text.markup.signs import CELL, DROPPED, FENCE, SECTION, TAG, without_signs
from f5serve.text.markup.source import LONG_REACH, Reading, Source

_PAST_MARGIN = re.compile(rf"[^\s{DROPPED}{TAG}]|[\n\f]")
_START = re.compile(r"(?:[^\w\n\f]|[\d_]|(?<=\[)[xX])*")  # all before the first letter, but for the x of a ticked box
_QUOTED = re.compile(r"(?:>\s*)+(?!\d)")
_HEADING = re.compile(r"#{1,6}\s+")
_ITEM = re.compile(r"(?P<bullet>[-*+•])\s+(?:\[[ xX]\]\s+)?|(?=(?P<number>\d{1,3})[.)]\s)")  # a number is spoken
_RULE = re.compile(rf"([-*_=~#•])(?:\s*\1){{2,}}|==|[⁂{SECTION}]")
_UNDERLINE = re.compile("=+|-+")
_WRAPPED_WITHOUT_SPACE = re.compile(rf"\w--?\n\w|[{UNSPACED}]\n|\n[{UNSPACED}]")
_INTRODUCTION = re.compile(r"[:：][*_]*\Z|\*\*\Z")
_SENTENCE_END = re.compile(r"(?:[^\W\d]{4}\.|[!?。！？])\Z")
_NEXT_LINE = re.compile(r"\n(?=[^ \t\n>]..|\n\n)|\f", re.DOTALL)  # that is not indented

_STOP = re.compile(r"[|\n\f]")
_LINE = re.compile(r"[^\n\f]*")
_LINE_AND_RULER = re.compile(r"[^\n\f]*(?:\n([-|: \t>]*))?")
_RULER = re.compile(r"(?=.*\|)[ \t>]*(?:\|[ \t]*)?:?-+:?(?:[ \t]*\|[ \t]*:?-+:?)*[ \t|]*")
_LABEL = re.compile(r"(\[[^\[\]\n\f]*\]?)(?:(?<=\]):[ \t]*\n?[ \t]*(\S*))?")
_ADDRESS = re.compile(r"<?(?:\w+://|mailto:|data:|\.{0,2}/|#|[\w./-]+\w\.[a-z]{2,4}\b)")


class Blocks:
    """A line feed ends each paragraph. A SECTION at the end of a line belongs before it: that is an underline."""

    def __init__(self, pieces: Iterable[str | Signal]) -> None:
        self._source = Source(pieces)
        self._above = ""  # the end of the last line
        self._lines = 0  # in the paragraph so far
        self._in_list = self._in_table = self._in_code = False

    def __iter__(self) -> Iterator[str | Signal]:
        source = self._source
        while first := (yield from source.peek()):
            if first.isalpha() and not self._in_table:
                yield from self._words(first)
            else:
                yield from self._line(indented=first == "\u3000")
            if source.take(source.at + 1) == "\f":
                yield self._end()
        yield "\n"

    def _end(self) -> str:
        self._lines = 0
        return "\n"

    def _margin(self) -> Reading[bool]:
        """Pass a line's indent, and say whether there was markup in it."""
        had_markup = False
        while (yield from self._source.peek()) and (margin := self._source.take_until(_PAST_MARGIN)):
            had_markup = had_markup or not margin.isspace()
            if TAG in margin:
                yield TAG * margin.count(TAG)
        return had_markup

    def _line(self, *, indented: bool) -> Reading[None]:
        """Read up to the line's end. Chinese and Japanese books mark a paragraph by an indent."""
        source, had_markup = self._source, (yield from self._margin())
        written = (yield from source.look(_START))[0]
        following = yield from source.peek(len(written))
        is_whole = following in "\n\f"
        start = written.rstrip() if is_whole else written + following
        end = source.at + len(written)
        if quoted := _QUOTED.match(start):
            start = start[quoted.end() :]
            source.take(source.at + quoted.end())
        if is_whole and (found := self._wordless(start.replace(DROPPED, "").strip(), had_markup)) is not None:
            source.take(end)
            if found:
                yield found
            return
        if start.startswith("[") and not self._in_code and (yield from self._definition()):
            return
        if (self._in_table or start.startswith("|")) and (yield from self._is_row()):
            yield self._end()
            yield from self._row()
            return
        self._in_table = False
        heading, item = _HEADING.match(start), _ITEM.match(start)
        if item and not (self._in_list or not self._lines or (yield from self._starts_list(item))):
            item = None
        section = SECTION if heading and not self._in_code else ""
        if heading or item or indented:
            self._in_list = bool(item)
            yield self._end() + section
        if prefix := heading or item:
            source.take(source.at + prefix.end())
        yield from self._words(start[:1], is_heading=bool(heading))
        if heading:
            yield self._end() + section

    def _wordless(self, line: str, had_markup: bool) -> str | None:
        """What stands for a blank line, a fence or a rule."""
        if not line and had_markup:
            return ""
        if line and line != FENCE and not _RULE.fullmatch(line):
            return None
        self._in_code ^= line == FENCE
        section = SECTION if line not in ("", FENCE) and not self._in_code else ""
        is_heading = self._lines == 1 and not self._in_list and _UNDERLINE.fullmatch(line)
        self._in_list = self._in_table = False
        return (section if is_heading else "") + self._end() + section

    def _words(self, first: str = "", *, is_heading: bool = False) -> Reading[None]:
        spaced = self._lines and not _WRAPPED_WITHOUT_SPACE.search(f"{self._above[-3:]}\n{first}")
        source, spaces, self._above = self._source, " " if spaced else "", ""
        self._lines += 1
        while (character := (yield from source.peek())) not in "\n\f":
            if character == "|" and not is_heading and (yield from self._is_row()):
                yield from self._row()
                return
            text = source.take_until(_STOP) or source.take(source.at + 1)
            kept = text.rstrip(" \t#") if is_heading else text.rstrip()
            if kept:
                yield spaces + kept
                self._above, spaces = (self._above + without_signs(spaces + kept))[-40:], ""
            spaces += text[len(kept) :]
        if spaces.startswith("#"):  # as in C#, where a heading's closing marks come after a space
            yield spaces.split()[0]
        self._above = self._above.rstrip()

    def _starts_list(self, item: re.Match[str]) -> Reading[bool]:
        """Wrapping can put a dash or a number at the start of any line, so a list needs more to show for itself."""
        if _INTRODUCTION.search(self._above):
            return True
        after_sentence = _SENTENCE_END.search(self._above)
        if item["number"] == "1" and after_sentence:
            return True
        if item["number"] != "1" and not (item["bullet"] and (after_sentence or self._lines == 1)):
            return False
        below = yield from self._source.find(_NEXT_LINE)
        second = (f"{item['bullet']} ",) if item["bullet"] else ("2. ", "2) ")
        return bool(below and below[0] == "\n" and below.string.startswith(second, below.end()))

    def _is_row(self) -> Reading[bool]:
        """Whether the rest of the line is in a table. A ruler under its first row shows that one begins."""
        if self._in_table:
            stop = yield from self._source.find(_STOP, LONG_REACH)
            return bool(stop and stop[0] == "|")
        ahead = yield from self._source.look(_LINE_AND_RULER)
        return bool(ahead[1] and ahead.string.startswith(("\n", "\f"), ahead.end()) and _RULER.fullmatch(ahead[1]))

    def _row(self) -> Reading[None]:
        source, self._in_table = self._source, True
        while (yield from source.peek()) not in "\n\f":
            yield source.take_until(_STOP) or source.take(source.at + 1).replace("|", CELL)
        yield self._end()

    def _definition(self) -> Reading[bool]:
        """Drop a line that gives a link's address. A footnote's text is spoken, as a paragraph of its own."""
        source = self._source
        label = yield from source.look(_LABEL)
        if label[2] is None:
            return False
        if FOOTNOTE.fullmatch(label[1]):
            source.take(label.start(2))
            yield self._end()
            yield from self._words()
            return True
        if not _ADDRESS.match(label[2]):  # "[Ann]: Yes" would pass with the parser
            return False
        line = yield from source.look(_LINE, LONG_REACH, len(label[0]))
        if TAG in (written := label[0] + line[0]) or markdown().parse(written):
            return False
        source.take(line.end())
        return True
