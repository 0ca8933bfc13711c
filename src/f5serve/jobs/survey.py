"""Check and count a job's chunks before any is made.

They are planned again as they are spoken, so that they are never all in memory.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from f5serve.core.chunk import Chunk
from f5serve.core.errors import InputError
from f5serve.jobs.assembly import Finish
from f5serve.jobs.orders import Orders
from f5serve.jobs.planning import numbered
from f5serve.jobs.recording import Recording, Track
from f5serve.jobs.verify import Verifier


class Line(NamedTuple):
    recording: Recording
    cue: int
    chunk: Chunk


class Retake(NamedTuple):
    key: str
    text: str


class Survey:
    def __init__(self, orders: Orders, finish: Finish, retakes: Collection[int], verifier: Verifier | None) -> None:
        self._orders, self._finish, self._wanted, self._verifier = orders, finish, set(retakes), verifier
        self._recordings: list[tuple[Recording, int]] = []  # each with the cues before it
        self._cues = 0
        self.is_slow = bytearray()  # for each chunk, whether it must be made or heard
        self.retakes: dict[int, Retake] = {}  # by cue

    def add(self, recording: Recording, check: Callable[[], None]) -> None:
        """One that is refused leaves no trace."""
        self._orders.planner.check(recording)
        cue, is_slow, retakes, seconds = self._cues, bytearray(), {}, defaultdict[Track, float](float)
        for cue, chunk in numbered(self._orders.chunks(recording), self._cues):
            check()
            if cue in self._wanted and chunk.written:
                retakes[cue] = Retake(self._orders.key(recording, chunk), chunk.written)
            is_ready = not chunk.text or self._orders.is_ready(recording, chunk, self._verifier)
            is_slow.append(cue in retakes or not is_ready)
            seconds[recording.track_of(chunk.chapter)] += chunk.total_seconds
        for track, planned in seconds.items():
            if fault := self._finish.overflow(track, planned):
                raise InputError(fault)
        self._recordings.append((recording, self._cues))
        self._cues = cue
        self.is_slow += is_slow
        self.retakes |= retakes

    def check_retakes(self) -> None:
        if self._recordings and (unknown := self._wanted - self.retakes.keys()):
            raise InputError(f"--retake {min(unknown)} names no cue: this job has {self._cues:,}")

    def lines(self) -> Iterator[Line]:
        for recording, before in self._recordings:
            for cue, chunk in numbered(self._orders.chunks(recording), before):
                yield Line(recording, cue, chunk)
