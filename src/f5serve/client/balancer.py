"""Chunks spread over Triton replicas, and retried when one fails. A chunk's seed makes any replica's audio the same."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from f5serve.client.replicas import Replica, Replicas
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import BusyError, EngineDeadError, F5ServeError, InputError, UnavailableError
from f5serve.core.futures import fail, link, resolve

PAUSE_SECONDS = 0.05  # between rounds of the replicas
ADMISSION_PATIENCE = 1.0  # a new request is better refused soon: its client can retry and has lost nothing
STREAM_PATIENCE = 10.0
BUSY_PATIENCE = 60.0  # for a later chunk: a full server is working, and the chunk's listener is midway
FAULTS_ALLOWED = 1  # a chunk that fails twice on working servers would fail again


@dataclass
class _Job:
    clip: Clip
    chunk: Chunk
    error: BaseException  # what the caller hears if no replica takes the chunk
    future: Future[np.ndarray] = field(default_factory=Future)
    submitted: float = field(default_factory=time.monotonic)
    stranded: float | None = None  # when every replica had first been tried
    tried: set[Replica] = field(default_factory=set)
    faults: int = 0

    @property
    def work(self) -> int:
        """In proportion to the frames and steps to come, since frames follow the bytes of text."""
        return self.chunk.options.steps * (1 + len((self.clip.transcript + self.chunk.text).encode(errors="replace")))

    @property
    def patience(self) -> float:
        """Seconds for which it goes round the replicas again."""
        if isinstance(self.error, BusyError):
            return BUSY_PATIENCE if self.chunk.index else 0.0
        return STREAM_PATIENCE if self.chunk.index else ADMISSION_PATIENCE


class Balancer:
    """A GrpcClient's `submit`, over every address that `addresses` resolve to, now or later.

    It is thread-safe. The constructor and `submit` never wait on the network, so an event loop may call them.
    """

    def __init__(self, addresses: Sequence[str]) -> None:
        self._replicas = Replicas(addresses)
        self._closed = False

    def submit(self, clip: Clip, chunk: Chunk) -> Future[np.ndarray]:
        """The samples of one chunk, from the ready replica with the least work from this process."""
        job = _Job(clip, chunk, self._unreachable())
        self._send(job)
        return job.future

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
        self._replicas.close()

    def _unreachable(self) -> UnavailableError:
        return UnavailableError(f"No Triton can be found at {self._replicas}")

    def _send(self, job: _Job) -> None:
        if job.future.done():
            return
        replica = self._replicas.take(job.work, job.tried)
        if replica is None:
            self._wait_or_give_up(job)
            return
        job.tried.add(replica)
        chunk = replace(job.chunk, due_in=job.chunk.due_in - (time.monotonic() - job.submitted))
        try:
            call = replica.client.submit(job.clip, chunk)
        except F5ServeError as error:
            call = Future()
            call.set_exception(error)
        link(job.future, call)
        call.add_done_callback(partial(self._finish, job, replica))

    def _finish(self, job: _Job, replica: Replica, call: Future[np.ndarray]) -> None:
        self._replicas.release(replica, job.work)
        if call.cancelled():
            return
        error = call.exception()
        if error is None:
            resolve(job.future, call.result())
            return
        if isinstance(error, UnavailableError | EngineDeadError):
            replica.ready = False
        elif not isinstance(error, BusyError):
            job.faults += 1
        if isinstance(error, InputError) or job.faults > FAULTS_ALLOWED:
            fail(job.future, error)
            return
        if not isinstance(job.error, BusyError):  # a full replica says more than a missing one
            job.error = error
        self._send(job)

    def _wait_or_give_up(self, job: _Job) -> None:
        job.stranded = job.stranded or time.monotonic()
        if self._closed or time.monotonic() - job.stranded >= job.patience:
            fail(job.future, job.error)
            return
        job.tried.clear()
        if isinstance(job.error, BusyError):  # the next round shows whether any is still there
            job.error = self._unreachable()
        timer = threading.Timer(PAUSE_SECONDS, self._send, [job])
        timer.daemon = True
        timer.start()
