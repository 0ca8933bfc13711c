"""A limit on the memory that large requests hold between them."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

from f5serve.core.errors import BusyError, InputError
from f5serve.core.futures import when_done

Reserve = Callable[[int], None]


class MemoryBudget:
    """Thread-safe. Buffers of up to `small_mb` are not counted, so that large ones cannot shut them out.

    `what` names the buffers in a refusal, and `share` is the part of the limit that one API key may take.
    """

    def __init__(self, what: str, limit_mb: int, small_mb: int, share: float = 1.0) -> None:
        self._what, self._limit, self._small = what, limit_mb << 20, small_mb << 20
        self._share = int(self._limit * share)
        self._lock = threading.Lock()
        self._held: Counter[str] = Counter()

    @property
    def used(self) -> int:
        with self._lock:
            return self._held.total()

    def hold(self, size: int, until: Future[Any]) -> None:
        """Count `size` bytes until the future is done, or refuse."""
        with ExitStack() as held:
            held.enter_context(self.buffer())(size)
            release = held.pop_all().close
        when_done(until, lambda _: release())

    @contextmanager
    def buffer(self, owner: str = "", what: str = "The request", remedy: str = "") -> Iterator[Reserve]:
        """Give a function that raises the buffer's reservation to a size in bytes, or refuses."""
        held, advice = 0, f". {remedy}" if remedy else ""

        def reserve(size: int) -> None:
            nonlocal held
            if size <= max(held, self._small):
                return
            if size > self._share:
                raise InputError(f"{what} would take {size >> 20:,} MB, and the limit is {self._share >> 20:,}{advice}")
            more = size - held
            with self._lock:
                if self._held.total() + more > self._limit or self._held[owner] + more > self._share:
                    raise BusyError(f"{self._what} are at their limit of {self._limits()}. Try again shortly{advice}")
                self._held[owner] += more
            held = size

        try:
            yield reserve
        finally:
            with self._lock:
                self._held[owner] -= held

    def _limits(self) -> str:
        of_one = f", or {self._share >> 20:,} MB for one key" if self._share < self._limit else ""
        return f"{self._limit >> 20:,} MB{of_one}"
