"""End a level of load at once: on Ctrl-C, at a time limit, or when it has already missed its target."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from f5serve.bench.report import Outcome
from f5serve.core.errors import UnavailableError

INTERRUPTED, OUT_OF_TIME, ABANDONED = "interrupted", "out_of_time", "abandoned"
MESSAGES = {
    INTERRUPTED: "The benchmark was stopped",
    OUT_OF_TIME: "The benchmark reached its time limit",
    ABANDONED: "Cancelled, since this load had already missed its target",
}


class Halt:
    """`close` closes the level's own connections, which cancels all its requests, on the server too."""

    def __init__(self, close: Callable[[], None]) -> None:
        self._close = close
        self._first = threading.Lock()
        self.stop = threading.Event()
        self.cause: str | None = None

    def __call__(self, cause: str) -> None:
        if self._first.acquire(blocking=False):
            self.cause = cause
            self.stop.set()
            self._close()

    def explain(self, outcome: Outcome) -> None:
        """A request that the halt cut short did not fail by the server's fault."""
        if outcome.cause == UnavailableError.cause and self.cause:
            outcome.cause, outcome.error = self.cause, MESSAGES[self.cause]

    @contextmanager
    def armed(self, seconds: float | None) -> Iterator[None]:
        """Halt on Ctrl-C, and after `seconds`."""
        timer = threading.Timer(threading.TIMEOUT_MAX if seconds is None else seconds, self, [OUT_OF_TIME])
        timer.start()
        # On a thread, since the handler may have cut in on code that holds one of gRPC's locks.
        previous = signal.signal(signal.SIGINT, lambda *_: threading.Thread(target=self, args=[INTERRUPTED]).start())
        try:
            yield
        finally:
            timer.cancel()
            signal.signal(signal.SIGINT, previous)
