"""Keep prepared voices within a byte limit."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, Protocol, TypeVar

_ENTRY_BYTES = 1_024  # the key and the objects round a value, so that tiny values are bounded too


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)


class VoiceCache(Generic[T]):
    """Drops the least recently used first. Thread-safe."""

    def __init__(self, max_bytes: int, looked_up: Callable[[bool], None] = lambda hit: None) -> None:
        self._max_bytes = max_bytes
        self._looked_up = looked_up
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, T] = OrderedDict()
        self._preparing: dict[str, Future[T]] = {}
        self.nbytes = 0

    def get(self, key: str, prepare: Callable[[], T]) -> T:
        """The value for `key`. Threads that miss it together share one call of `prepare`, and its error."""
        mine: Future[T] = Future()
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                self._looked_up(True)
                return self._kept[key]
            first = self._preparing.setdefault(key, mine)
        self._looked_up(first is not mine)
        if first is mine:
            try:
                value = prepare()
                self._keep(key, value)
                mine.set_result(value)
            except BaseException as error:
                mine.set_exception(error)
            with self._lock:
                del self._preparing[key]
        return first.result()

    def _keep(self, key: str, value: T) -> None:
        if value.nbytes + _ENTRY_BYTES > self._max_bytes:
            return
        with self._lock:
            self._kept[key] = value
            self.nbytes += value.nbytes + _ENTRY_BYTES
            while self.nbytes > self._max_bytes:
                self.nbytes -= self._kept.popitem(last=False)[1].nbytes + _ENTRY_BYTES
