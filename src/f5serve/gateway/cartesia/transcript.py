"""A context's text as it arrives, and the moments at which it can wait no longer for the end of its sentence."""

import asyncio
import math
import re
import time
from collections.abc import Callable

import anyio

from f5serve.gateway.errors import ApiError
from f5serve.text.clauses import last_word_end
from f5serve.text.feed import Signal

IDLE_SECONDS = 60.0  # for more text, once nothing more can be spoken without it
WORD_SECONDS = 0.25  # for the rest of a word or a number, however short the delay
LEAD_SECONDS = 1.0  # a listener who has more audio than this loses nothing while the text waits

_TAIL = 40  # characters, enough to hold a word
# A clause or a sentence is settled by a mark or a line end, or by the word after one. Other text need not be read yet.
_MARK, _AFTER_MARK = re.compile(r"[^\w ]"), re.compile(r"[^\w ] *\w{0,20}\Z")

Part = str | Signal  # text, CUT, or END for the end of the input


class Transcript:
    """For the event loop alone. `seconds_ahead` gives the audio that the listener has yet to play."""

    def __init__(self, seconds_ahead: Callable[[], float], clock: Callable[[], float] = time.monotonic) -> None:
        self._seconds_ahead, self._clock = seconds_ahead, clock
        self._parts: list[Part] = []
        self._arrived, self._is_worth_reading = asyncio.Event(), False
        self._tail = ""  # of the text since the last cut
        self._delay = self._wakes_at = 0.0
        self._since = self.heard_at = clock()  # when the oldest text that waits came, and when the last message did
        self.length = 0
        self.ended = asyncio.Event()
        self.timeout: ApiError | None = None  # for the context to raise, once it has spoken all that came

    @property
    def has_ended(self) -> bool:
        return self.ended.is_set()

    def add(self, text: str, delay: float) -> None:
        """It is spoken within `delay` seconds, or when a word ends after that."""
        self.heard_at, self._delay, self.length = self._clock(), delay, self.length + len(text)
        if not self._tail.strip():
            self._since = self.heard_at
        if not delay:
            self._put(text)
            self.cut()
            return
        if self.heard_at >= self._due() and (end := last_word_end(self._tail + text[:_TAIL]) - len(self._tail)) >= 0:
            self._put(text[:end])
            self.cut()
            text, self._since = text[end:], self.heard_at
        self._put(text)

    def cut(self) -> None:
        if self._tail:
            self._put(Signal.CUT)
            self._tail = ""

    def end(self) -> None:
        if self._parts[-1:] == [Signal.CUT]:
            self._parts.pop()
        self._put(Signal.END)
        self.ended.set()

    def take(self) -> list[Part]:
        parts, self._parts, self._is_worth_reading = self._parts, [], False
        return parts

    def note_chunk(self) -> None:
        """Only the latest text can be left waiting."""
        self._since = self.heard_at

    async def wait(self) -> None:
        """Until there is something to `take` that may settle a chunk."""
        while not self._is_worth_reading:
            self._arrived.clear()
            now, cut_at = self._clock(), self._cut_at()
            if now >= cut_at:
                self.cut()
            elif now >= self.heard_at + IDLE_SECONDS and cut_at == math.inf:
                cause = f'had no message for {IDLE_SECONDS:g} s, which is the limit. End one with "continue": false'
                self.timeout = ApiError(408, f"The context {cause}", "timeout")
                self._put(Signal.END)
            else:
                self._wakes_at = cut_at if cut_at < math.inf else self.heard_at + IDLE_SECONDS
                with anyio.move_on_after(self._wakes_at - now):
                    await self._arrived.wait()

    def _put(self, part: Part) -> None:
        if part:
            self._parts.append(part)
            may_settle = not isinstance(part, str) or _MARK.search(part) or _AFTER_MARK.search(self._tail)
            self._is_worth_reading |= bool(may_settle)
        if isinstance(part, str):
            self._tail = (self._tail + part)[-_TAIL:]
        if self._is_worth_reading or self._cut_at() < self._wakes_at:
            self._arrived.set()

    def _due(self) -> float:
        return max(self._since + self._delay, self._clock() + self._seconds_ahead() - LEAD_SECONDS)

    def _cut_at(self) -> float:
        if not self._tail:
            return math.inf
        is_whole = not self._tail[last_word_end(self._tail) :].strip()
        return max(self._due(), 0.0 if is_whole else self.heard_at + WORD_SECONDS)
