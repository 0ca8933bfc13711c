"""Ticks, crosses and arrows among words. Other emoji are dropped, but "❌ Nut free" would then say its opposite."""

import re
from collections.abc import Iterable, Iterator

from f5serve.text.feed import Signal
from f5serve.text.markup.signs import BREAK, CELL, DROPPED, SECTION
from f5serve.text.markup.wording import Wording
from f5serve.text.tags import Tag

TICKS, CROSSES = "✅✓✔☑🗸🗹", "❌❎✗✘✕✖🗙🚫⛔"

_FALLS = "▼▽🔻⬇📉"
_CONTEXT = 24  # characters on each side
_MARK = re.compile(f"[{TICKS}{CROSSES}{_FALLS}]")
_SPACE = f"[ *\xa0\ufe0f{DROPPED}]*"
_SAYS_YES = re.compile(rf"{_SPACE}(?:[{TICKS}]|(?i:yes)\b|是|はい)")
_SAYS_NO = re.compile(
    rf"{_SPACE}(?:[{CROSSES}]|(?i:no|not|none|never|don['’]t|do not|avoid|wrong)\b|[不否没无]|いいえ)"
)
_ARTICLE = re.compile(rf"\b(?:[Tt]he|an?|red|green) {_SPACE}\Z")  # the mark itself is meant
_LABEL, _IN_LINE = re.compile(rf"[:：=–—]{_SPACE}\Z"), re.compile(r"\w[^\n\v]*\Z")
_WORD, _LINE_END = re.compile(rf"{_SPACE}\w"), re.compile(rf"{_SPACE}[\n\v]")
_OPENED, _CLOSED = re.compile(rf"[(（\[]{_SPACE}\Z"), re.compile(rf"{_SPACE}[.,;:!?。，！？)）\]]")
_LINE_START, _CHANGE = re.compile(rf"[\n\v]{_SPACE}\Z"), re.compile(r"\ufe0f? ?(?:[$€£]\d|\d+(?:[.,]\d| ?%))")
_DIGIT_BEFORE, _DIGIT_AFTER = re.compile(r"\d ?\Z"), re.compile(r"\ufe0f? ?\d")


def with_ticks_said(parts: Iterable[str | Signal | Tag]) -> Iterator[str | Signal | Tag]:
    sayer = _Sayer()
    for part in parts:
        if isinstance(part, str) and part not in (BREAK, SECTION):
            yield from sayer.say(part, is_last=False) if part else [part]
            continue
        if part is not Signal.WAIT:
            yield from sayer.say("", is_last=True)
        yield part


class _Sayer:
    def __init__(self) -> None:
        self._wording = Wording()
        self._behind = self._held = ""  # the second starts with a mark, and waits for what follows it
        self._has_crosses = False

    def say(self, more: str, *, is_last: bool) -> Iterable[str]:
        """BREAK comes by itself."""
        if not (self._held or is_last or _MARK.search(more)):
            self._wording.note(more)
            self._behind = (self._behind + more)[-_CONTEXT:]
            return [more]
        text, start, said = self._behind + self._held + more, len(self._behind), list[str]()
        end = len(text)
        for mark in _MARK.finditer(text, start):
            if not is_last and len(text) - mark.end() < _CONTEXT:
                end = mark.start()
                break
            self._wording.note(text[start : mark.start()])
            behind = text[max(0, mark.start() - _CONTEXT) : mark.start()]
            ahead = text[mark.end() : mark.end() + _CONTEXT]
            is_item = mark[0] not in _FALLS and _LINE_START.search(behind) and _WORD.match(ahead)
            said += [text[start : mark.start()], BREAK * bool(is_item), self._reading(mark[0], behind, ahead)]
            start = mark.end()
        self._wording.note(text[start:end])
        self._behind, self._held = "" if is_last else text[max(0, end - _CONTEXT) : end], text[end:]
        return filter(None, [*said, text[start:end]])

    def _reading(self, mark: str, behind: str, ahead: str) -> str:
        """The mark itself, to have it dropped."""
        if mark in _FALLS:
            return " −" if _CHANGE.match(ahead) else mark
        if mark in "✕✖" and _DIGIT_BEFORE.search(behind) and _DIGIT_AFTER.match(ahead):
            return "×"
        is_cross = mark in CROSSES
        self._has_crosses |= not set(CROSSES).isdisjoint(mark + ahead)
        is_answer = _LABEL.search(behind) and not _WORD.match(ahead)
        ends_line = _IN_LINE.search(behind) and _LINE_END.match(ahead)
        is_ornament = not (self._has_crosses or is_answer or ends_line)
        is_needless = (_SAYS_NO if is_cross else _SAYS_YES).match(ahead) or _ARTICLE.search(behind)
        if is_needless or is_ornament:
            return mark
        self._wording.note(ahead)  # a text may open with a mark
        words = self._wording.words()
        word = words.no if is_cross else words.yes
        return CELL * (not _OPENED.search(behind)) + word + CELL * (not _CLOSED.match(ahead))
