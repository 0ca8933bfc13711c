"""Ctrl-C and SIGTERM, for a command that has files to tidy and calls to cancel."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TIDY_SECONDS = 5.0


@contextmanager
def stoppable() -> Iterator[Callable[[], None]]:
    """Give a function that raises SystemExit once a signal has come. Call it often, wherever stopping is safe.

    The handler itself must not raise. Its exception could be lost in a callback from libsndfile, cut a cleanup short,
    or leave one of gRPC's locks held for good. A second signal, or TIDY_SECONDS, ends the process as it stands.
    """
    status = 0

    def note(number: int, _: object) -> None:
        nonlocal status
        if status:
            os._exit(status)
        status = 128 + number
        backstop = threading.Timer(TIDY_SECONDS, os._exit, [status])
        backstop.daemon = True
        backstop.start()

    def check() -> None:
        if status:
            raise SystemExit(status)

    heeded = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, note) for number in heeded}
    try:
        yield check
    finally:
        if not status:  # or a second signal would raise, in whatever is being closed by then
            for number, handler in previous.items():
                signal.signal(number, handler)
