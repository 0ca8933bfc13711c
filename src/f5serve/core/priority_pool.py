"""A thread pool that runs the most urgent job first, so that first audio never queues behind a book."""

import itertools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import PriorityQueue
from typing import Any, TypeVar

from f5serve.core.futures import fail, resolve, when_done

T = TypeVar("T")

# To wait for a daemon's last work: a thread that is inside PyTorch when Python exits aborts the process.
CLOSE_SECONDS = 10


class PriorityPool:
    """Its threads are daemons, so it keeps working for other threads after the main one has ended."""

    def __init__(self, threads: int, name: str) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._arrivals = itertools.count()
        self._queue: PriorityQueue[tuple[float, int, Callable[[], None] | None]] = PriorityQueue()
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def run(self, deadline: float, job: Callable[[], T]) -> Future[T]:
        """Cancelling the future drops a job that waits, with all that it holds. Once closed, the caller runs it."""
        future: Future[T] = Future()
        held = [job]
        when_done(future, lambda _: held.clear())
        with self._lock:
            if not self._closed:
                self._queue.put((deadline, next(self._arrivals), lambda: _run(held, future)))
                return future
        _run(held, future)
        return future

    def close(self, wait_seconds: float = 0) -> None:
        """Let the threads end once the jobs already given have run, and wait up to this long for that."""
        with self._lock:
            self._closed = True
        for _ in self._threads:
            self._queue.put((math.inf, next(self._arrivals), None))
        deadline = time.monotonic() + wait_seconds
        for thread in set(self._threads) - {threading.current_thread()}:
            thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        while (job := self._queue.get()[-1]) is not None:
            job()
            del job  # or an idle thread would keep its last result alive


def _run(held: list[Callable[[], Any]], future: Future[Any]) -> None:
    for job in held.copy():
        try:
            resolve(future, job())
        except BaseException as error:
            fail(future, error)
