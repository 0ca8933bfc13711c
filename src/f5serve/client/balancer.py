"""Chunks spread over Triton replicas, and retried when one fails. A chunk's seed makes any replica's audio the same."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import replace
from typing import Any

import numpy as np

from f5serve.client.parts import Resumption
from f5serve.client.replicas import Replica, Replicas
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import (
    BusyError,
    EngineDeadError,
    F5ServeError,
    InputError,
    LanguageModelError,
    UnavailableError,
)
from f5serve.core.event_loop import spawn
from f5serve.streaming.model_info import F5_TTS

PAUSE_SECONDS = 0.05  # between rounds of the replicas
ADMISSION_PATIENCE = 1.0  # a new request is better refused soon: its client can retry and has lost nothing
STREAM_PATIENCE = 10.0
BUSY_PATIENCE = 60.0  # for a later chunk: a full server is working, and the chunk's listener is midway
FAULTS_ALLOWED = 1  # a chunk that fails twice on working servers would fail again


class Balancer:
    """A GrpcClient's `synthesize`, over every address that `addresses` resolve to, now or later.

    It is thread-safe. The constructor and `synthesize` never wait on the network, so an event loop may call them.
    """

    def __init__(self, addresses: Sequence[str]) -> None:
        self._replicas = Replicas(addresses)
        self._closed = False

    def synthesize(self, clip: Clip, chunk: Chunk, is_owed: Callable[[], bool] = lambda: False) -> Future[np.ndarray]:
        """The samples of one chunk, from the ready replica with the least work from this process.

        Once a first chunk `is_owed`, it is sent as a later one, which a replica that is draining still takes.
        So is one whose parts have begun. Its next replica makes it from the start, and only what is new is passed on.
        """
        return spawn(self._synthesize(clip, chunk, is_owed))

    @property
    def replicas(self) -> int:
        return max(1, len(self._replicas.by_preference()))

    def ready(self) -> bool:
        self._replicas.resolved.wait()
        return any(probe.exception() is None and probe.result() for probe in as_completed(self._replicas.probe()))

    def describe(self) -> dict[str, Any]:
        self._replicas.resolved.wait()
        error = self._unreachable()
        for replica in self._replicas.by_preference():
            try:
                return replica.client.describe()
            except UnavailableError as latest:
                error = latest
        raise error

    def close(self) -> None:
        """Fail every chunk in flight with UnavailableError."""
        self._closed = True
        spawn(asyncio.sleep(0)).result()  # lets the loop pass on the cancellations so far, while the channels are open
        self._replicas.close()

    def _unreachable(self) -> UnavailableError:
        return UnavailableError(f"No Triton can be found at {self._replicas}")

    async def _synthesize(self, clip: Clip, chunk: Chunk, is_owed: Callable[[], bool]) -> np.ndarray:
        """Try each replica, and go round them again until the chunk's patience ends."""
        work, due = _work(clip, chunk), time.monotonic() + chunk.due_in
        error: F5ServeError = self._unreachable()  # what the caller hears if no replica takes the chunk
        faults, stranded = 0, 0.0
        if parts := Resumption(chunk.on_part) if chunk.on_part else None:
            chunk = replace(chunk, on_part=parts.add)
        while True:
            tried: set[Replica] = set()
            if not chunk.index and is_owed():
                chunk = replace(chunk, index=1)
            while replica := self._replicas.take(work, tried):
                tried.add(replica)
                try:
                    call = replica.client.synthesize(clip, replace(chunk, due_in=due - time.monotonic()))
                    samples = await asyncio.wrap_future(call)
                    if parts:
                        parts.check(samples)
                    return samples
                except F5ServeError as latest:
                    if parts and parts.has_begun:
                        parts.restart()
                        chunk = replace(chunk, index=chunk.index or 1, first=False)
                    if isinstance(latest, UnavailableError | EngineDeadError):
                        replica.ready = False
                    elif not isinstance(latest, BusyError):
                        faults += 1
                    if isinstance(latest, InputError | LanguageModelError) or faults > FAULTS_ALLOWED:
                        raise
                    if not isinstance(error, BusyError):  # a full replica says more than a missing one
                        error = latest
                finally:
                    self._replicas.release(replica, work)
            stranded = stranded or time.monotonic()
            if self._closed or time.monotonic() - stranded >= _patience(chunk, error):
                raise error
            if isinstance(error, BusyError):  # the next round shows whether any is still there
                error = self._unreachable()
            await asyncio.sleep(PAUSE_SECONDS)


def _work(clip: Clip, chunk: Chunk) -> int:
    """Milliseconds of audio times steps. It is whole and above 0, so that only an idle replica has none."""
    steps = chunk.options.steps or F5_TTS.defaults.steps or 1
    return steps * (1 + round(1000 * (len(clip.samples) / clip.rate + chunk.seconds)))


def _patience(chunk: Chunk, error: F5ServeError) -> float:
    """Seconds for which a chunk goes round the replicas again."""
    if isinstance(error, BusyError):
        return BUSY_PATIENCE if chunk.index else 0.0
    return STREAM_PATIENCE if chunk.index else ADMISSION_PATIENCE
