"""Words for what has none: a cell that is empty or holds only a picture, and a task that is ticked."""

import re
from collections.abc import Iterable, Iterator

from f5serve.text.feed import Signal
from f5serve.text.marks import LETTER_OR_DIGIT, has_words, strip_marks
from f5serve.text.markup.signs import BREAK, CELL, ROW, SECTION, TABLE, TICKED
from f5serve.text.markup.ticks import CROSSES, TICKS
from f5serve.text.markup.wording import Wording, Words
from f5serve.text.tags import Tag

_PICTURES = {
    "yes": TICKS, "no": CROSSES + "☐", "warning": "⚠",
    "green": "🟢🟩", "yellow": "🟡🟨", "orange": "🟠🟧", "red": "🔴🟥",
}  # fmt: skip
_PICTURE = re.compile("|".join(f"(?P<{name}>[{each}])" for name, each in _PICTURES.items()) + "|(?:[⭐★]\ufe0f? ?)+")
_SIGN = re.compile(f"([{CELL}{ROW}{TABLE}{TICKED}])")


def with_cells_said(parts: Iterable[str | Signal | Tag]) -> Iterator[str | Signal | Tag]:
    """The same parts, without ROW, TABLE and TICKED."""
    sayer = _Sayer()
    for part in parts:
        if part is Signal.WAIT or not part:
            yield part
        elif isinstance(part, str) and part not in (BREAK, SECTION):
            yield from filter(None, map(sayer.say, _SIGN.split(part)))
        else:
            yield from filter(None, [sayer.release(), sayer.end_task() if part in (BREAK, SECTION) else "", part])


class _Sayer:
    def __init__(self) -> None:
        self._wording = Wording()
        self._held: list[str] | None = None  # the start of a cell, until it has words
        self._column = self._blanks = 0  # the second are said only if a later cell of the row has something
        self._used: set[int] = set()  # columns. One that has had nothing is only there for spacing
        self._is_ticked = self._has_words = False  # the second, since the tick

    def say(self, text: str) -> str:
        if text == TICKED:
            self._is_ticked, self._has_words = True, False
            return ""
        if text in (CELL, ROW, TABLE):
            return self._border(text)
        if self._held is None:
            self._wording.note(text)
            self._has_words |= self._is_ticked and has_words(text)
            return text
        if not (letter := LETTER_OR_DIGIT.search(text)):
            self._held.append(text)
            return ""
        self._held.append(text[: letter.start()])
        has_remark = "".join(self._held).endswith(("(", "（"))  # a mark before other words is left to `ticks`
        return self.release(says_marks=has_remark) + self.say(text[letter.start() :])

    def release(self, *, says_marks: bool = False) -> str:
        """The start of a cell that is not empty, after any blanks before it."""
        if self._held is None:
            return ""
        text, blanks, self._held, self._blanks = "".join(self._held), self._blanks, None, 0
        self._used.add(self._column)
        if not (blanks or says_marks):
            return text
        words = self._wording.words()
        if says_marks:
            text = _PICTURE.sub(lambda picture: _name(picture, words), text)
        return (words.blank + CELL) * blanks + text

    def end_task(self) -> str:
        """The word comes last, when the task's own words have shown their script."""
        was_ticked, self._is_ticked = self._is_ticked, False
        return CELL + self._wording.words().done if was_ticked and self._has_words else ""

    def _border(self, sign: str) -> str:
        cell = "".join(self._held or ())
        said = self.release(says_marks=True) if _PICTURE.search(cell) or strip_marks(cell) else ""
        self._blanks += self._held is not None and self._column in self._used
        if sign == CELL:
            self._held, self._column = [], self._column + 1
            return said + CELL
        self._held, self._column, self._blanks = None, 0, 0
        if sign == TABLE:
            self._used.clear()
        return said


def _name(picture: re.Match[str], words: Words) -> str:
    if picture.lastgroup:
        return f"{getattr(words, picture.lastgroup)} "
    stars = len(re.findall("[⭐★]", picture[0]))
    return f"{stars}{words.star if stars == 1 else words.stars} "
