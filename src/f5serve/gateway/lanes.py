"""Threads for blocking work, of which no key can take more than a few."""

import asyncio
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Lane = Literal["short", "long", "clip", "later", "voices", "upload"]

# Threads for one key. Its slow work has lanes of its own, since without keys every client is the same caller.
WIDTHS: dict[Lane, int] = {"short": 4, "long": 1, "clip": 2, "later": 2, "voices": 2, "upload": 4}
THREADS = 256  # started as they are needed


class Lanes:
    """Thread-safe. Work waits its turn behind that of the same key in the same lane, and may be cancelled till then."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "f5serve-lane")
        self._lock = threading.Lock()
        self._running: Counter[tuple[str, Lane]] = Counter()
        self._waiting: defaultdict[tuple[str, Lane], deque[tuple[Future[Any], Callable[[], Any]]]] = defaultdict(deque)

    def submit(self, owner: str, lane: Lane, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._waiting[owner, lane].append((future, work))
            if self._running[owner, lane] < WIDTHS[lane]:
                self._running[owner, lane] += 1
                self._threads.submit(self._drain, (owner, lane))
        return future

    async def run(self, owner: str, lane: Lane, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.submit(owner, lane, work))

    def close(self) -> None:
        self._threads.shutdown()

    def _drain(self, queue: tuple[str, Lane]) -> None:
        while True:
            with self._lock:
                if not self._waiting[queue]:
                    self._running[queue] -= 1
                    return
                job = self._waiting[queue].popleft()
            _run(*job)


def _run(future: Future[T], work: Callable[[], T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        result = work()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)
