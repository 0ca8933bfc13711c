"""How far a job has come, and how long the rest will take."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_REMEMBERED = 1_000  # chunks of each kind, by whose pace the rest are judged


class Status(NamedTuple):
    finished: int  # chunks
    total: int
    seconds_left: float | None  # unknown until there is a pace to go by
    chapter: int  # from 1
    chapters: int
    title: str  # of that chapter
    encoding: Path | None  # a file that has all its speech, and is being mastered and encoded


Progress = Callable[[Status], None]


class Countdown:
    """`is_slow` has a byte for each chunk: 1 if it must be made or heard. The rest fly by, so they are timed apart."""

    def __init__(self, is_slow: bytearray, clock: Callable[[], float] = time.monotonic) -> None:
        self.finished, self.total = 0, len(is_slow)
        self._is_slow, self._clock, self._last = is_slow, clock, clock()
        self._left = [is_slow.count(kind) for kind in (0, 1)]
        self._took = [deque[float](maxlen=_REMEMBERED) for _ in self._left]

    def tick(self) -> None:
        """The next chunk is finished."""
        kind, now = self._is_slow[self.finished], self._clock()
        self._took[kind].append(now - self._last)
        self._left[kind] -= 1
        self.finished, self._last = self.finished + 1, now

    def seconds_left(self) -> float | None:
        if not self.finished or (self._left[1] and not self._took[1]):
            return None
        return sum(left * sum(took) / len(took) for left, took in zip(self._left, self._took, strict=True) if took)
