"""A limit on the memory that large requests hold between them."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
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
        held = self._grow(0, size)
        when_done(until, lambda _: self._free(held))

    @contextmanager
    def buffer(self, owner: str, what: str, remedy: str) -> Iterator[Reserve]:
        """Give a function that raises the buffer's reservation to a size in bytes, or refuses."""
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            held = self._grow(held, size, owner, what, f". {remedy}")

        try:
            yield reserve
        finally:
            self._free(held, owner)

    def _grow(self, held: int, size: int, owner: str = "", what: str = "The request", advice: str = "") -> int:
        """Gives the bytes that the buffer now holds."""
        if size <= max(held, self._small):
            return held
        if size > self._share:
            raise InputError(f"{what} would take {size >> 20:,} MB, and the limit is {self._share >> 20:,}{advice}")
        with self._lock:
            if self._held.total() + size - held <= self._limit and self._held[owner] + size - held <= self._share:
                self._held[owner] += size - held
                return size
        of_one = f", or {self._share >> 20:,} MB for one key" if self._share < self._limit else ""
        limit = f"{self._limit >> 20:,} MB{of_one}"
        raise BusyError(f"{self._what} are at their limit of {limit}. Try again shortly{advice}")

    def _free(self, held: int, owner: str = "") -> None:
        with self._lock:
            self._held[owner] -= held
