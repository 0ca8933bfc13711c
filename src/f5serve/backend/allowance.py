"""A limit on the memory that large requests hold between them."""

import threading
from concurrent.futures import Future
from typing import Any

from f5serve.core.errors import BusyError
from f5serve.core.futures import when_done


class Allowance:
    """Requests of up to `small_mb` are bounded by their number alone, so that large ones cannot shut them out."""

    def __init__(self, what: str, limit_mb: int, small_mb: int) -> None:
        self._what, self._limit_mb, self._small_mb = what, limit_mb, small_mb
        self._lock = threading.Lock()
        self._held = 0

    def hold(self, size: int, until: Future[Any]) -> None:
        """Count `size` bytes until the future is done, or raise BusyError. Thread-safe."""
        if size <= self._small_mb * 2**20:
            return
        with self._lock:
            if self._held + size > self._limit_mb * 2**20:
                raise BusyError(f"{self._what} are at their limit of {self._limit_mb:,} MB. Try again shortly")
            self._held += size
        when_done(until, lambda _: self._free(size))

    def _free(self, size: int) -> None:
        with self._lock:
            self._held -= size
