"""Keep prepared voices within a byte limit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from cachetools import LRUCache

_ENTRY_BYTES = 1_024  # the key and the objects round a value, so that tiny values are bounded too


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)


class VoiceCache(Generic[T]):
    """Drops the least recently used first. Thread-safe."""

    def __init__(self, max_bytes: int, looked_up: Callable[[bool], None] = lambda hit: None) -> None:
        self._looked_up = looked_up
        self._lock = threading.Lock()
        self._kept: LRUCache[str, T] = LRUCache(max_bytes, lambda value: value.nbytes + _ENTRY_BYTES)
        self._preparing: dict[str, Future[T]] = {}

    @property
    def nbytes(self) -> int:
        return int(self._kept.currsize)

    def get(self, key: str, prepare: Callable[[], T]) -> T:
        """The value for `key`. Threads that miss it together share one call of `prepare`, and its error."""
        mine: Future[T] = Future()
        with self._lock:
            if key in self._kept:
                self._looked_up(True)
                return self._kept[key]
            first = self._preparing.setdefault(key, mine)
        self._looked_up(first is not mine)
        if first is mine:
            try:
                value = prepare()
                with self._lock, suppress(ValueError):  # it is larger than the whole cache
                    self._kept[key] = value
                mine.set_result(value)
            except BaseException as error:
                mine.set_exception(error)
            with self._lock:
                del self._preparing[key]
        return first.result()
