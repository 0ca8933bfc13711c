"""The audio of a job's chunks in order, from the store where it can be and from the model where it must."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError, F5ServeError
from f5serve.core.futures import first_done
from f5serve.jobs.recording import Take, prepare_clip
from f5serve.jobs.speaker import Speaker
from f5serve.jobs.store import ChunkStore

BUSY_PAUSE_SECONDS = 0.2
_WINDOW = 4  # times the chunks in flight: how far work may run ahead of the slowest chunk


@dataclass(eq=False)
class _Slot:
    take: Take
    outcome: np.ndarray | BaseException | None = None


class Supply:
    """Used from one thread. Each chunk is its own request, stored as soon as it is back."""

    def __init__(self, takes: Iterable[Take], speaker: Speaker, store: ChunkStore, check: Callable[[], None]) -> None:
        self.made = 0
        self.reused = 0
        self._takes, self._speaker, self._store, self._check = iter(takes), speaker, store, check
        self._window: deque[_Slot] = deque()
        self._waiting: deque[_Slot] = deque()
        self._flying: dict[Future[np.ndarray], _Slot] = {}

    def next(self) -> np.ndarray | BaseException:
        """The next take's samples, or the reason why it has none."""
        self._check()
        while len(self._window) < _WINDOW * self._speaker.in_flight and (take := next(self._takes, None)):
            self._look_up(take)
        slot = self._window.popleft()
        self._send()
        while slot.outcome is None:
            self._receive()
            self._send()
        return slot.outcome

    def close(self) -> None:
        """Cancel the chunks in flight, and keep any that have just finished."""
        finished = [audio for audio in self._flying if not audio.cancel()]  # all of them, though the disk be full
        for audio in finished:
            if audio.exception() is None:
                self._store.put(self._flying[audio].take.key, audio.result())

    def _look_up(self, take: Take) -> None:
        slot = _Slot(take, self._store.get(take.key) if take.line.text else np.zeros(0, np.float32))
        self._window.append(slot)
        if slot.outcome is None:
            self._waiting.append(slot)
        elif take.line.text:
            self.reused += 1

    def _send(self) -> None:
        while self._waiting and len(self._flying) < self._speaker.in_flight:
            slot = self._waiting.popleft()
            line, recording = slot.take.line, slot.take.recording
            chunk = Chunk(line.text, line.options, uuid.uuid4().hex, index=0, due_in=line.seconds)
            try:
                clip = prepare_clip(recording.reference_audio, recording.reference_text).clip
                audio = self._speaker.submit(clip, chunk)
            except F5ServeError as error:
                audio = Future()
                audio.set_exception(error)
            self._flying[audio] = slot

    def _receive(self) -> None:
        refused = []
        for audio in first_done(self._flying, self._check):
            slot = self._flying.pop(audio)
            if isinstance(error := audio.exception(), BusyError):
                refused.append(slot)
            elif error:
                slot.outcome = error
            else:
                self._store.put(slot.take.key, audio.result())
                # Read back, so that a resumed job writes the very samples that an unbroken one does.
                stored = self._store.get(slot.take.key)
                slot.outcome = audio.result() if stored is None else stored
                self.made += 1
        if refused:
            self._waiting.extendleft(refused)
            time.sleep(BUSY_PAUSE_SECONDS)
