"""The audio of a job's chunks in order, from the store where it can be and from the model where it must."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from f5serve.core.errors import BusyError, F5ServeError
from f5serve.core.futures import first_done
from f5serve.jobs.store import ChunkStore

BUSY_PAUSE_SECONDS = 0.2
_WINDOW = 4  # times the chunks in flight: how far work may run ahead of the slowest chunk

Make = Callable[[], Future[np.ndarray]]


@dataclass(eq=False)
class _Slot:
    key: str
    make: Make
    outcome: np.ndarray | BaseException | None = None


class Prefetcher:
    """Used from one thread. `wanted` has each chunk's key, and the call that makes it. It is stored once it is back."""

    def __init__(
        self, wanted: Iterable[tuple[str, Make]], store: ChunkStore, rate: int, ahead: int, check: Callable[[], None]
    ) -> None:
        self.made = self.reused = 0
        self._slots = (_Slot(key, make, store.get(key)) for key, make in wanted)
        self._store, self._rate, self._ahead, self._check = store, rate, ahead, check
        self._window: deque[_Slot] = deque()
        self._waiting: deque[_Slot] = deque()
        self._in_flight: dict[Future[np.ndarray], _Slot] = {}

    def next(self) -> np.ndarray | BaseException:
        """The next chunk's samples, or the reason why it has none."""
        self._check()
        while len(self._window) < _WINDOW * self._ahead and (slot := next(self._slots, None)):
            self._window.append(slot)
            if slot.outcome is None:
                self._waiting.append(slot)
            else:
                self.reused += 1
        oldest = self._window.popleft()
        self._send()
        while oldest.outcome is None:
            self._receive()
            self._send()
        return oldest.outcome

    def close(self) -> None:
        """Cancel the chunks in flight, and keep any that have just finished."""
        finished = [audio for audio in self._in_flight if not audio.cancel()]  # all of them, though the disk be full
        for audio in finished:
            if audio.exception() is None:
                self._store.put(self._in_flight[audio].key, audio.result(), self._rate)

    def _send(self) -> None:
        while self._waiting and len(self._in_flight) < self._ahead:
            slot = self._waiting.popleft()
            try:
                audio = slot.make()
            except F5ServeError as error:
                audio = Future()
                audio.set_exception(error)
            self._in_flight[audio] = slot

    def _receive(self) -> None:
        refused = []
        for audio in first_done(self._in_flight, self._check):
            slot = self._in_flight.pop(audio)
            if isinstance(error := audio.exception(), BusyError):
                refused.append(slot)
            elif error:
                slot.outcome = error
            else:
                self._store.put(slot.key, audio.result(), self._rate)
                # Read back, so that a resumed job writes the very samples that an unbroken one does.
                stored = self._store.get(slot.key)
                slot.outcome = audio.result() if stored is None else stored
                self.made += 1
        if refused:
            self._waiting.extendleft(refused)
            time.sleep(BUSY_PAUSE_SECONDS)
