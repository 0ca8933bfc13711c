"""From a text as it was written to its plain paragraphs and its tags."""

from collections.abc import Iterable, Iterator, Mapping
from io import StringIO
from itertools import groupby

from f5serve.text.feed import Signal
from f5serve.text.marks import has_words, split_settled, strip_marks, unwrapped
from f5serve.text.markup.signs import BREAK, GAP, SECTION, SPELT
from f5serve.text.tags import Tag


def paragraphs(text: str) -> Iterator[str]:
    """Each paragraph that has words, without markup or tags. A heading, a list item or a table's row counts as one."""
    words = []
    for part in paragraph_parts([text]):
        if isinstance(part, str):
            words.append(part)
        elif part is Signal.END:
            yield "".join(words).replace(SPELT, "")
            words.clear()


def paragraph_parts(
    pieces: Iterable[str | Signal], kept: Mapping[str, str] | None = None
) -> Iterator[str | Signal | Tag]:
    """The same, each followed by END, with tags in their places and SECTION at headings and scene breaks.

    Before a WAIT comes as much of an unfinished paragraph as is settled. "" comes during long work, so that the
    caller never waits long for the next item. `kept` has a sign for each HTML tag that is to stay.
    """
    for is_between, run in groupby(pieces, lambda piece: piece is Signal.CHAPTER):
        parts = iter(run)
        yield from parts if is_between else _chapter_parts(parts, kept)


def _chapter_parts(pieces: Iterable[str | Signal], kept: Mapping[str, str] | None) -> Iterator[str | Signal | Tag]:
    from f5serve.text.markup.cells import with_cells_said  # no command should spend time on these while starting
    from f5serve.text.markup.reader import read
    from f5serve.text.markup.ticks import with_ticks_said

    paragraph = _Paragraph()
    for part in with_ticks_said(with_cells_said(read(pieces, kept))):
        if part is Signal.WAIT:
            yield from paragraph.settled()
            yield part
        elif not isinstance(part, str):
            yield from paragraph.up_to_tag()
            yield part
        elif part == SECTION:
            if not paragraph.is_begun:  # an underline comes too late for a heading that has been given
                yield Signal.SECTION
        elif part == BREAK:
            yield from paragraph.rest()
            if paragraph.is_begun:
                yield Signal.END
            paragraph = _Paragraph()
        elif part:
            paragraph.held.write(part)
        else:
            yield part


class _Paragraph:
    def __init__(self) -> None:
        self.held = StringIO()  # once it is begun, this starts with a letter that stands for what has been given
        self.is_begun = False
        self._retry_at = 0

    def settled(self) -> Iterator[str]:
        if self.held.tell() > self._retry_at:
            settled, rest = split_settled(self.held.getvalue())
            self._hold(rest)
            self._retry_at = len(rest) * 65 // 64  # so that what stays unsettled is not scanned for every piece
            yield from self._given(settled)

    def up_to_tag(self) -> Iterator[str]:
        """Marks before the first word wait for it, and a few of them are enough."""
        yield from self.rest()
        self._hold(f"a{GAP}" if self.is_begun else strip_marks(unwrapped(self.held.getvalue()))[-10:])

    def rest(self) -> Iterator[str]:
        return self._given(self.held.getvalue())

    def _hold(self, text: str) -> None:
        self.held, self._retry_at = StringIO(), 0
        self.held.write(text)

    def _given(self, text: str) -> Iterator[str]:
        if has_words(text := strip_marks(unwrapped(text))):
            words, self.is_begun = text[self.is_begun :], True
            if words:
                yield words
