"""Triton's output: held back while it starts, so that a failure is one message, and passed on once it serves."""

import os
import sys
import threading
from collections import deque

MODEL_LOG_PREFIX = "f5serve: "
_LINES_SHOWN = 20


class Output:
    """Give `descriptor` to the process as its stdout and stderr, then close it."""

    def __init__(self) -> None:
        self.holding = True
        self._last: deque[str] = deque(maxlen=_LINES_SHOWN)
        source, self.descriptor = os.pipe()
        self._thread = threading.Thread(target=self._pump, args=(source,), name="triton-output", daemon=True)
        self._thread.start()

    def held(self) -> str:
        """The last lines that were not shown, for a process that has ended."""
        self._thread.join(1)  # a model's process may outlive Triton, and keep the pipe open
        return "".join(dict.fromkeys(self._last.copy())).rstrip()  # Triton repeats a traceback many times

    def _pump(self, source: int) -> None:
        with os.fdopen(source, errors="replace") as lines:
            for line in lines:
                if self.holding and not line.startswith(MODEL_LOG_PREFIX):
                    self._last.append(line)
                    continue
                try:
                    print(line.removeprefix(MODEL_LOG_PREFIX), end="", file=sys.stderr, flush=True)
                except OSError:  # nobody reads our stderr any more, but Triton must not block on a full pipe
                    continue

    def release(self) -> None:
        self.holding = False
        self._last.clear()
