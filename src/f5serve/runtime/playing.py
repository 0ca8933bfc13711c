"""Work that is spread over the time in which its audio is heard. A pace is work for each second of audio."""

from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field
from heapq import heappop, heappush

SILENT_SECONDS = 40.0  # a stream that sends no chunk for so long has ended elsewhere, or is far ahead


class Playing:
    """All audio."""

    def __init__(self) -> None:
        self._changes: list[tuple[float, float, int]] = []
        self._pace, self._pieces = 0.0, 0

    def add(self, now: float, start: float, end: float, pace: float) -> None:
        heappush(self._changes, (start, pace, 1))
        heappush(self._changes, (end, -pace, -1))
        self.pace(now)  # or changes would gather while nobody asks

    def pace(self, now: float) -> float:
        while self._changes and self._changes[0][0] <= now:
            _, pace, pieces = heappop(self._changes)
            self._pieces += pieces
            self._pace = self._pace + pace if self._pieces else 0.0
        return self._pace


@dataclass
class _Stream:
    seen: float = 0.0
    pieces: deque[tuple[float, float, float]] = field(default_factory=deque)  # start, end and pace


class Ongoing:
    """The audio of streams that have more to come."""

    def __init__(self) -> None:
        self._streams: dict[str, _Stream] = {}

    def add(self, name: str, now: float, start: float, end: float, pace: float) -> None:
        stream = self._streams.setdefault(name, _Stream())
        stream.seen = now
        stream.pieces.append((start, end, pace))

    def end(self, name: str) -> None:
        self._streams.pop(name, None)

    def pace(self, now: float, waiting: Container[str]) -> float:
        """Streams that are `waiting` for a chunk are not silent. Call it often, since it also forgets the past."""
        total = 0.0
        for name, stream in list(self._streams.items()):
            while stream.pieces and stream.pieces[0][1] <= now:
                stream.pieces.popleft()
            if not stream.pieces or (stream.seen < now - SILENT_SECONDS and name not in waiting):
                del self._streams[name]
            elif stream.pieces[0][0] <= now:
                total += stream.pieces[0][2]
        return total
