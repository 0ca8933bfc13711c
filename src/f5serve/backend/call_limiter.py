"""Which calls a model takes in, decided on arrival and before any work is done for them."""

import threading
from collections import Counter
from concurrent.futures import Future
from typing import Any

from cachetools import LRUCache

from f5serve.backend import capacity
from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError
from f5serve.core.futures import link, when_done
from f5serve.runtime.admission import Admission

_STREAMS_KEPT = 4_096


class CallLimiter:
    """Bounds the open calls, those that still wait for a thread included. Thread-safe.

    A later chunk is let in beside a full queue, but not without end, since any call can claim to be one. Half of the
    room for those is kept for the streams that began here.
    """

    def __init__(self, max_queue: int) -> None:
        self._admission = Admission(max_queue)
        self._max_calls = capacity.max_calls(max_queue)
        self._lock = threading.Lock()
        self._calls: Counter[str] = Counter()  # that are open, by stream
        self._total = 0
        self._began_here: LRUCache[str, None] = LRUCache(max_queue + _STREAMS_KEPT)

    def admit(self, chunk: Chunk, until: Future[Any]) -> None:
        """Hold a place until the future is done, or raise. A whole request counts as the chunk 0 of its own stream."""
        with self._lock:
            is_ours = chunk.index == 0 or chunk.stream in self._began_here
            limit = self._max_calls if is_ours else self._max_calls // 2
            if self._total >= limit:
                raise BusyError(f"The queue is full, at its limit of {limit} open calls. Try again shortly")
            if self._calls[chunk.stream] >= capacity.CALLS_A_STREAM:
                raise BusyError(f"This stream is at its limit of {capacity.CALLS_A_STREAM} open calls")
            place = self._admission.admit(chunk)
            self._calls[chunk.stream] += 1
            self._total += 1
            if is_ours:
                self._began_here[chunk.stream] = None
        link(until, place)
        when_done(until, lambda _: self._leave(chunk.stream))

    def drain(self) -> None:
        self._admission.drain()

    def _leave(self, stream: str) -> None:
        with self._lock:
            self._total -= 1
            self._calls[stream] -= 1
            if not self._calls[stream]:
                del self._calls[stream]
