"""What the launcher's children print, passed on in the log's format."""

import json
import logging
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from f5serve.core.logs import Logs, Throttle, fields

log = logging.getLogger(__name__)
log.addFilter(Throttle(burst=200, a_second=5))  # a client can make Triton complain at will

_LINES_SHOWN = 20
_READ_CHARACTERS = 2**16
_FOREIGN_CHARACTERS = 2_000  # of one line that is not ours
_TRITONS_HEADER = re.compile(r"([IWE])\d{4} [\d:.]+ \d+ (?=\S+\] )")
_LEVELS = {"I": logging.INFO, "W": logging.WARNING, "E": logging.ERROR}


class ChildOutput:
    """Give `descriptor` to a process as its stdout or stderr, then close it.

    Lines that start with `prefix` are our own log's. The rest can be held back, so that a failure is one message.
    """

    def __init__(self, source: str, prefix: str = "", *, holding: bool = False) -> None:
        self.holding = holding
        self._source, self._prefix, self._as_json = source, prefix, Logs.inherited().as_json
        self._last: deque[str] = deque(maxlen=_LINES_SHOWN)
        pipe, self.descriptor = os.pipe()
        self._thread = threading.Thread(target=self._pump, args=(pipe,), name=f"{source}-output", daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """For the last lines of a process that has ended."""
        self._thread.join(1)  # its own children may outlive it, and keep the pipe open

    def held(self) -> str:
        """The last lines that were not shown, for a process that has ended."""
        self.wait()
        return "".join(dict.fromkeys(self._last.copy())).rstrip()  # Triton repeats a traceback many times

    def release(self) -> None:
        self.holding = False
        self._last.clear()

    def _pump(self, pipe: int) -> None:
        with os.fdopen(pipe, errors="replace") as lines:
            for line in iter(partial(lines.readline, _READ_CHARACTERS), ""):
                ours = line.removeprefix(self._prefix)
                if line.startswith(self._prefix) and (not self._as_json or _is_record(ours)):
                    with suppress(OSError):  # nobody reads our stderr any more, but the child must not block
                        sys.stderr.write(ours.rstrip("\n") + "\n")  # in one piece, as other threads write too
                elif self.holding:
                    self._last.append(line)
                elif line.strip():
                    self._log(line.rstrip())

    def _log(self, line: str) -> None:
        header = _TRITONS_HEADER.match(line)
        level, message = (_LEVELS[header[1]], line[header.end() :]) if header else (logging.WARNING, line)
        log.log(level, "%s", message[:_FOREIGN_CHARACTERS], extra=fields(source=self._source))


@contextmanager
def standard_error(source: str) -> Iterator[int | None]:
    """The stderr for another f5serve command. In a JSON log, whatever else it prints there is made JSON too."""
    if not Logs.inherited().as_json:
        yield None
        return
    output = ChildOutput(source)
    try:
        yield output.descriptor
    finally:
        os.close(output.descriptor)
        output.wait()


def _is_record(line: str) -> bool:
    try:
        return line.startswith('{"time": ') and isinstance(json.loads(line), dict)
    except ValueError:
        return False
