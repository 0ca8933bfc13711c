"""Look ahead in a text that is still arriving. What is found never depends on where its pieces end."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

from f5serve.text.feed import Signal

REACH = 500  # characters, within which a mark must be closed
LONG_REACH = 2_000  # for a link's address and the like
DATA_REACH = 10_000_000  # for a file that is embedded in the text

_STEP = 1_000  # characters
_BEHIND = 2  # characters that a pattern may look back on
_LONGEST_END = 100  # characters, of what `skip` looks for

_Result = TypeVar("_Result")
Reading = Generator[str | Signal, None, _Result]  # it passes on each WAIT and "" that it meets


def in_steps(text: str) -> Iterator[str]:
    """Short slices, with "" between them."""
    for start in range(0, len(text), _STEP):
        if start:
            yield ""
        yield text[start : start + _STEP]


class Source:
    """`text` has what is not yet read from `at` on. Both may change whenever a method waits for more."""

    def __init__(self, pieces: Iterable[str | Signal]) -> None:
        self._pieces = iter(pieces)
        self._ended = False
        self.text, self.at = "", 0

    @property
    def before(self) -> str:
        return self.text[self.at - 1 : self.at]

    def take(self, end: int) -> str:
        taken, self.at = self.text[self.at : end], end
        return taken

    def take_until(self, pattern: re.Pattern[str]) -> str:
        """What has arrived before the next match."""
        found = pattern.search(self.text, self.at)
        return self.take(found.start() if found else len(self.text))

    def peek(self, offset: int = 0) -> Reading[str]:
        """A character, or "" past the text's end."""
        while self.at + offset >= len(self.text) and not self._ended:
            yield from self._more()
        return self.text[self.at + offset : self.at + offset + 1]

    def look(self, pattern: re.Pattern[str], reach: int = REACH, offset: int = 0) -> Reading[re.Match[str]]:
        """The match here, once it has stopped growing. `pattern` must match every start of what it is to find."""
        while True:
            start = self.at + offset
            found = pattern.match(self.text, start, start + reach)
            assert found
            if found.end() < len(self.text) or found.end() == start + reach or self._ended:
                return found
            yield from self._more(max(0, found.end() - start - LONG_REACH) // 16)  # a long match is tried less often

    def find(self, pattern: re.Pattern[str], reach: int = REACH, offset: int = 0) -> Reading[re.Match[str] | None]:
        """The first match within reach. No text that follows a match of `pattern` may be able to undo it."""
        while True:
            start = self.at + offset
            found = pattern.search(self.text, start, start + reach)
            if found or len(self.text) >= start + reach or self._ended:
                return found
            yield from self._more()

    def skip(self, pattern: re.Pattern[str], is_last: Callable[[re.Match[str]], bool] = bool) -> Reading[bool]:
        """Move past the match that `is_last`, however far on. If the text has none, stay here."""
        skipped = []
        while True:
            for found in pattern.finditer(self.text, self.at):
                skipped.append(self.take(found.end()))
                if is_last(found):
                    return True
            if self._ended:
                self._pieces, self._ended = in_steps("".join(skipped) + self.text[self.at :]), False
                self.text, self.at = "", 0
                return False
            skipped.append(self.take(max(self.at, len(self.text) - _LONGEST_END)))
            yield from self._more()

    def _more(self, wanted: int = 0) -> Reading[None]:
        start = max(0, self.at - _BEHIND)
        parts = [self.text[start:]]
        for piece in self._pieces:
            if isinstance(piece, Signal) or not piece:
                yield piece
                continue
            parts.append(piece)
            if (wanted := wanted - len(piece)) <= 0:
                break
        else:
            self._ended = True
        self.text, self.at = "".join(parts), self.at - start
