"""The bounded queue: which requests are let in, and what each still has in flight."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError, UnavailableError

_LIVE_SHARE = 4  # one place in this many is kept for live requests


@dataclass
class _Request:
    bulk: bool
    chunks: set[Future[Any]] = field(default_factory=set)


class Admission:
    """A request holds a place while it has a chunk in flight, so one that is abandoned leaves nothing behind.

    Only chunk 0 can be refused. A stream that resumes after waiting for its reader may therefore overfill the
    queue, and new requests are refused until it has shrunk again. Thread-safe.
    """

    def __init__(self, max_queue: int) -> None:
        self._max_queue = max_queue
        self._max_bulk = max(1, max_queue - max(1, max_queue // _LIVE_SHARE))
        self._lock = threading.Lock()
        self._requests: dict[str, _Request] = {}
        self._bulk = 0
        self._draining = False

    def __len__(self) -> int:
        return len(self._requests)

    def admit(self, chunk: Chunk) -> Future[Any]:
        """A future that holds the place of `chunk`'s request until it is done or cancelled."""
        result: Future[Any] = Future()
        bulk = chunk.options.priority == "bulk"
        with self._lock:
            if chunk.index == 0:
                self._check_room(chunk.stream, bulk)
            if chunk.stream not in self._requests:
                self._requests[chunk.stream] = _Request(bulk)
                self._bulk += bulk
            self._requests[chunk.stream].chunks.add(result)
        result.add_done_callback(lambda done: self._release(chunk.stream, done))
        return result

    def drain(self) -> None:
        self._draining = True

    def _check_room(self, stream: str, bulk: bool) -> None:
        if self._draining:
            raise UnavailableError("The server is stopping, and takes no new requests")
        early = self._requests.get(stream)  # a later chunk can arrive first, and must not count against its own
        if len(self._requests) - (early is not None) >= self._max_queue:
            raise BusyError(f"The queue is full, at its limit of {self._max_queue} requests. Try again shortly")
        if bulk and self._bulk - (early is not None and early.bulk) >= self._max_bulk:
            raise BusyError(
                f"The queue is full for bulk work, at its limit of {self._max_bulk} bulk requests. Try again shortly"
            )

    def _release(self, stream: str, done: Future[Any]) -> None:
        with self._lock:
            request = self._requests[stream]
            request.chunks.remove(done)
            if not request.chunks:
                del self._requests[stream]
                self._bulk -= request.bulk
