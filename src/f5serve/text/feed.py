"""A text that arrives in pieces. A chain of generators reads it: paragraphs, sentences, spoken words and chunks."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import groupby, pairwise


class Signal(Enum):
    """What passes down the chain between pieces of text."""

    WAIT = auto()  # nothing more can be settled yet, so give out what is. A text that has ended brings none
    CUT = auto()  # the text so far can wait no longer, so read it as if its sentence ended here
    END = auto()  # of a paragraph
    SECTION = auto()  # between paragraphs, where a heading or a scene break calls for a longer pause
    CHAPTER = auto()  # between two chapters of a book. No markup or paragraph runs across it


class Feed:
    def __init__(self) -> None:
        self._pieces: list[str] = []  # an empty one is a cut
        self.length = 0
        self.ended = False
        self.cuts = 0  # that its reader has yet to reach
        self.awaited = False  # its reader has sent a WAIT, and nothing has come since

    @classmethod
    def whole(cls, text: str) -> "Feed":
        feed = cls()
        feed.add(text)
        feed.end()
        return feed

    def add(self, piece: str) -> None:
        if piece:
            self._pieces.append(piece)
            self.length += len(piece)
            self.awaited = False

    def cut(self) -> None:
        if self._pieces and self._pieces[-1]:
            self._pieces.append("")
            self.cuts, self.awaited = self.cuts + 1, False

    def end(self) -> None:
        self.ended, self.awaited = True, False

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def start(self, length: int) -> str:
        return "".join(self._pieces[: 2 * length])[:length]

    def pieces(self) -> Iterator[str | Signal]:
        """Whatever has arrived since the last piece, as one between cuts, or WAIT."""
        read = 0
        while read < len(self._pieces) or not self.ended:
            unread, read = self._pieces[read:], len(self._pieces)
            for _, run in groupby(unread, bool):
                yield "".join(run) or Signal.CUT
            if not unread:
                self.awaited = True
                yield Signal.WAIT

    def wait_for(self, length: float, *, or_cut: bool = False) -> Iterator[Signal]:
        """WAIT, until the text has so many characters or has ended."""
        while self.length < length and not (self.ended or (or_cut and self.cuts)):
            self.awaited = True
            yield Signal.WAIT


class BookFeed(Feed):
    """A whole text, whose chapters begin at `starts`. The first of them is 0."""

    def __init__(self, text: str, starts: Sequence[int]) -> None:
        super().__init__()
        self.add(text)
        self.end()
        self._starts = starts

    def pieces(self) -> Iterator[str | Signal]:
        for start, end in pairwise([*self._starts, self.length]):
            if start:
                yield Signal.CHAPTER
            yield self.text[start:end]
