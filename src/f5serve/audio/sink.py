"""Let a C library write to a Python file, and lose neither its errors nor a signal."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import soundfile

from f5serve.core.writing import explained


class Sink:
    """The file that a codec writes to. libsndfile ignores some failed writes, and hides why others failed.

    An exception cannot pass through callbacks, so the first failure is kept until the codec's call has returned.
    """

    def __init__(self, file: BinaryIO, target: Path) -> None:
        self._file, self._target = file, target
        self._failure: OSError | None = None

    def write(self, data: bytes) -> int:
        self._attempt(lambda: self._file.write(data))
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._attempt(lambda: self._file.seek(offset, whence))

    def tell(self) -> int:
        return self._attempt(self._file.tell)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Wrap each call of the codec."""
        with _signals_held(), explained(self._target):
            try:
                yield
            except soundfile.LibsndfileError as error:
                raise self._failure or OSError(error.error_string) from error
            if self._failure:
                raise self._failure

    def _attempt(self, action: Callable[[], int]) -> int:
        try:
            return 0 if self._failure else action()
        except OSError as error:
            self._failure = error
            return 0


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off the handlers of Ctrl-C and SIGTERM. In a callback their exception would be lost, and a write with it."""
    heeded = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in heeded if callable(handler := signal.getsignal(number))}
    came: list[signal.Signals] = []
    for number in handlers:
        signal.signal(number, lambda which, _: came.append(signal.Signals(which)))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in came:
            handlers[number](number, None)
