"""Hold the planning of one key's texts to one thread at a time, and to half of the time.

Reading numbers can keep the GIL for a tenth of a second in one call. Every other request needs the GIL dozens of
times, so it gets through only in a pause between such calls.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.005  # of CPU time, after which a planner lets others in
BURST_SECONDS = 0.05  # that an idle key has in hand, so that ordinary requests never rest
LEASE_SECONDS = 0.3  # a turn that lasts longer is not in one call, and need not keep the others waiting


class Turns:
    """One key's. The planner that has had the least time goes first."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[object, float] = {}
        self._free_at = self._rested_at = 0.0

    def take(self, used: float) -> None:
        with self._changed:
            self._waiting[me := object()] = used
            while (left := self._free_at - time.monotonic()) > 0 or self._next() is not me:
                self._changed.wait(left if left > 0 else None)
            del self._waiting[me]
            self._free_at = time.monotonic() + LEASE_SECONDS
            self._changed.notify_all()

    def give(self, spent: float) -> None:
        with self._changed:
            now = time.monotonic()
            rested_at = max(self._rested_at, now - spent - BURST_SECONDS) + 2 * spent
            self._free_at = self._rested_at = min(rested_at, now + LEASE_SECONDS)
            self._changed.notify_all()

    def _next(self) -> object:
        return min(self._waiting, key=self._waiting.__getitem__)


class Planner:
    """One request's place in its key's turns."""

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._is_closed = False
        self._used = self._since = 0.0

    def run(self, work: Callable[[], T]) -> T:
        """Wait for a turn, on a lane's thread. `work` should call `between` often."""
        self._used = 0.0
        self._take()
        try:
            self.between()
            return work()
        finally:
            self._give()

    def between(self) -> None:
        if time.thread_time() - self._since >= SLICE_SECONDS and not self._is_closed:
            self._give()
            self._take()
        if self._is_closed:
            raise CancelledError

    def close(self) -> None:
        """From any thread. Planning that is under way ends at its next `between`."""
        self._is_closed = True

    def _take(self) -> None:
        self._turns.take(self._used)
        self._since = time.thread_time()

    def _give(self) -> None:
        spent = time.thread_time() - self._since
        self._used += spent
        self._turns.give(spent)
