"""Rewrite a sentence for speech, and keep each spoken word's link to the words as written."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from f5serve.core.chunk import Word
from f5serve.text.alphabets import HAN, KANA, UNSPACED

# Where there are no spaces, a character is a word, with the punctuation after it.
_WORD_START = re.compile(rf"(?<= )[^ ]|[{HAN}{KANA}]|(?<=[{UNSPACED}])[\w“‘「『（《]")


class Edit(NamedTuple):
    """`text` in place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class LinkedText:
    """`text[i]` stands for `written[starts[i]:ends[i]]`."""

    written: str
    text: str
    starts: Sequence[int]
    ends: Sequence[int]

    @classmethod
    def of(cls, written: str) -> "LinkedText":
        return cls(written, written, range(len(written)), range(1, len(written) + 1))

    def sub(self, pattern: re.Pattern[str], read: Callable[[re.Match[str]], str]) -> "LinkedText":
        """Like `re.sub`. A match that is read as it stands is left alone."""
        matches = pattern.finditer(self.text)
        return self.edited(Edit(*match.span(), words) for match in matches if (words := read(match)) != match[0])

    def edited(self, edits: Iterable[Edit]) -> "LinkedText":
        """The edits are in order and do not overlap. Words that an edit only repeats at its ends keep their links."""
        parts, starts, ends, at = [], list[int](), list[int](), 0
        for start, end, words in map(self._narrowed, edits):
            parts += [self.text[at:start], words]
            first, last = self._written_span(start, end)
            starts += [*self.starts[at:start], *[first] * len(words)]
            ends += [*self.ends[at:start], *[last] * len(words)]
            at = end
        if not parts:
            return self
        return LinkedText(
            self.written, "".join(parts) + self.text[at:], [*starts, *self.starts[at:]], [*ends, *self.ends[at:]]
        )

    def is_as_written(self, start: int, end: int) -> bool:
        """Whether no edit, such as the lexicon's, has made these characters."""
        return all(
            self.ends[at] - self.starts[at] == 1 and self.written[self.starts[at]] == self.text[at]
            for at in range(start, end)
        )

    def words(self) -> Iterator[Word]:
        """They add up to both texts. Written words that are read together, as in "$5 million", are one."""
        written_at = spoken_at = at = 0
        for word in _WORD_START.finditer(self.written, 1):
            while at < len(self.text) and self.ends[at] <= word.start():
                at += 1
            if spoken_at < at < len(self.text) and self.starts[at] >= word.start():
                yield Word(self.written[written_at : word.start()], self.text[spoken_at:at])
                written_at, spoken_at = word.start(), at
        if self.written:
            yield Word(self.written[written_at:], self.text[spoken_at:])

    def _narrowed(self, edit: Edit) -> Edit:
        old, new = self.text[edit.start : edit.end], edit.text
        head = _same_words(old, new)
        tail = _same_words(old[head:][::-1], new[head:][::-1])
        return Edit(edit.start + head, edit.end - tail, new[head : len(new) - tail])

    def _written_span(self, start: int, end: int) -> tuple[int, int]:
        """Words that are only inserted belong to the character after them, or else to the last."""
        if not self.text:
            return 0, len(self.written)
        start = min(start, len(self.text) - 1)
        return self.starts[start], self.ends[max(start, end - 1)]


def take_words(words: deque[Word], length: int) -> tuple[Word, ...]:
    """Remove the words of so many spoken characters. A respelt word that is cut is written with its first part."""
    taken = []
    while length > 0:
        written, spoken = words.popleft()
        if len(spoken) > length:
            cut = length if written == spoken else len(written)
            words.appendleft(Word(written[cut:], spoken[length:]))
            written, spoken = written[:cut], spoken[:length]
        taken.append(Word(written, spoken))
        length -= len(spoken)
    return tuple(taken)


def _same_words(one: str, other: str) -> int:
    """How many characters the whole words that begin both take, with their spaces."""
    same = next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
    return one.rfind(" ", 0, same) + 1
