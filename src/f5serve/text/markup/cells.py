"""Words for what has none: a cell that is empty or holds only a tick or a cross, and a task that is ticked."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from f5serve.text.alphabets import HAN, KANA
from f5serve.text.feed import Signal
from f5serve.text.marks import LETTER_OR_DIGIT, strip_marks
from f5serve.text.markup.signs import BREAK, CELL, ROW, SECTION, TABLE, TICKED
from f5serve.text.tags import Tag


class _Words(NamedTuple):
    yes: str
    no: str
    blank: str
    done: str


_LATIN, _OTHER = _Words("yes", "no", "blank", "done"), _Words("+", "−", "—", "+")
_CHINESE, _JAPANESE = _Words("是", "否", "空白", "已完成"), _Words("はい", "いいえ", "なし", "ずみ")
_LETTERS = {
    _LATIN: re.compile("[A-Za-z]"),
    _CHINESE: re.compile(f"[{HAN}]"),
    _JAPANESE: re.compile(f"[{KANA}]"),
    _OTHER: re.compile(rf"[^\W\d_\x00-\u02ff\u1e00-\u2bff{HAN}{KANA}]"),
}
_TICK_OR_CROSS = re.compile("([✅✓✔☑🗸🗹])|[❌❎✗✘✕✖🗙🚫⛔☐]")
_SIGN = re.compile(f"([{CELL}{ROW}{TABLE}{TICKED}])")


def with_ticks_said(parts: Iterable[str | Signal | Tag]) -> Iterator[str | Signal | Tag]:
    """The same parts, without ROW, TABLE and TICKED."""
    sayer = _Sayer()
    for part in parts:
        if isinstance(part, Signal) or not part:
            yield part
        elif isinstance(part, str) and part not in (BREAK, SECTION):
            yield from filter(None, map(sayer.say, _SIGN.split(part)))
        else:
            yield from filter(None, [sayer.release(), sayer.end_task() if part in (BREAK, SECTION) else "", part])


class _Sayer:
    def __init__(self) -> None:
        self._letters, self._uncounted = Counter[_Words](), list[str]()
        self._held: list[str] | None = None  # the start of a cell, until it has words
        self._column = self._blanks = 0  # the second are said only if a later cell of the row has something
        self._used: set[int] = set()  # columns. One that has had nothing is only there for spacing
        self._is_ticked = False

    def say(self, text: str) -> str:
        if text == TICKED:
            self._is_ticked = True
            return ""
        if text in (CELL, ROW, TABLE):
            return self._border(text)
        if self._held is None:
            self._uncounted.append(text)
            return text
        if not (letter := LETTER_OR_DIGIT.search(text)):
            self._held.append(text)
            return ""
        self._held.append(text[: letter.start()])
        has_remark = "".join(self._held).endswith(("(", "（"))  # other words, as in "❌ No", say what the mark does
        return self.release(says_marks=has_remark) + self.say(text[letter.start() :])

    def release(self, *, says_marks: bool = False) -> str:
        """The start of a cell that is not empty, after any blanks before it."""
        if self._held is None:
            return ""
        text, blanks, self._held, self._blanks = "".join(self._held), self._blanks, None, 0
        self._used.add(self._column)
        if not (blanks or says_marks):
            return text
        words = self._words()
        if says_marks:
            text = _TICK_OR_CROSS.sub(lambda mark: f"{words.yes if mark[1] else words.no} ", text)
        return (words.blank + CELL) * blanks + text

    def end_task(self) -> str:
        """The word comes last, when the task's own words have shown their script."""
        was_ticked, self._is_ticked = self._is_ticked, False
        return CELL + self._words().done if was_ticked else ""

    def _border(self, sign: str) -> str:
        cell = "".join(self._held or ())
        said = self.release(says_marks=True) if _TICK_OR_CROSS.search(cell) or strip_marks(cell) else ""
        self._blanks += self._held is not None and self._column in self._used
        if sign == CELL:
            self._held, self._column = [], self._column + 1
            return said + CELL
        self._held, self._column, self._blanks = None, 0, 0
        if sign == TABLE:
            self._used.clear()
        return said

    def _words(self) -> _Words:
        """For the script of the text so far. Every script borrows Latin words, and Japanese uses Chinese characters."""
        if text := "".join(self._uncounted):
            self._letters.update({words: len(letter.findall(text)) for words, letter in _LETTERS.items()})
        self._uncounted.clear()
        latin, han, kana, other = map(self._letters.__getitem__, _LETTERS)
        if latin > 10 * (han + kana) + 4 * other or not han + kana + other:
            return _LATIN
        return _OTHER if other > han + kana else _JAPANESE if 20 * kana >= han + kana else _CHINESE
