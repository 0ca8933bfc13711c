"""A limit on the audio that Triton holds for gRPC streams.

It gives a stream no backpressure, and holds each piece until it is read; release 2.51 does so until the stream ends.
Nothing tells a model what has been read. So a long stream is admitted only if all of its audio would fit.
"""

import os
import re
import threading
from collections.abc import Callable
from pathlib import Path

from f5serve.backend.capacity import SAMPLE_BYTES
from f5serve.core.errors import BusyError, InputError

SHORT_SECONDS = 60  # a stream this short is always let in, so that books cannot shut out conversations

_REMEDY = "The gateway and `f5serve say --file` have no such limit"


def triton_memory() -> int:
    """In bytes. The model's parent is the tritonserver process."""
    status = Path(f"/proc/{os.getppid()}/status").read_text()
    found = re.search(r"^RssAnon:\s*(\d+)", status, re.M) or re.search(r"^VmRSS:\s*(\d+)", status, re.M)
    return 1024 * int(found[1]) if found else 0


class StreamBuffer:
    """Counts what long streams have added to Triton's memory, and what open streams have yet to send. Thread-safe."""

    def __init__(self, megabytes: int, rate: int, memory: Callable[[], int] = triton_memory) -> None:
        self._megabytes, self._memory, self._at_rest = megabytes, memory, memory()
        self._bytes_a_second = SAMPLE_BYTES * rate
        self._limit = megabytes * 2**20 / self._bytes_a_second  # in seconds of audio, like the rest
        self._lock = threading.Lock()
        self._streams: dict[object, tuple[float, float]] = {}  # expected, and sent
        self._unread = 0.0  # the most that Triton can still hold of finished long streams

    def admit(self, stream: object, seconds: float) -> None:
        self._check_alone(seconds)
        with self._lock:
            if seconds > SHORT_SECONDS and self._held() + seconds > self._limit:
                raise BusyError(
                    f"Other long streams, open or ended, fill Triton's buffer, whose limit is {self._megabytes:,} MB. "
                    f"Try again when one has been read, or raise --stream-buffer-mb. {_REMEDY}"
                )
            self._streams[stream] = seconds, 0.0

    def sending(self, stream: object, seconds: float) -> None:
        """Raises only if the stream has outgrown the whole limit, as one of little but numbers or pauses could."""
        with self._lock:
            if stream in self._streams:
                expected, sent = self._streams[stream]
                self._check_alone(sent + seconds)
                self._streams[stream] = expected, sent + seconds

    def release(self, stream: object) -> None:
        with self._lock:
            expected, sent = self._streams.pop(stream)
            if max(expected, sent) > SHORT_SECONDS:
                self._unread += sent

    def _held(self) -> float:
        unsent = sum(max(0.0, expected - sent) for expected, sent in self._streams.values())
        memory = self._memory()
        grown = max(0, memory - self._at_rest) / self._bytes_a_second
        if all(max(stream) <= SHORT_SECONDS for stream in self._streams.values()):
            # Triton's heap also grows with other requests, and no reading would ever free that part.
            grown = self._unread = min(self._unread, grown)
            self._at_rest = memory - round(grown * self._bytes_a_second)
        return unsent + grown

    def _check_alone(self, seconds: float) -> None:
        if seconds > max(self._limit, SHORT_SECONDS):
            raise InputError(
                f"the speech would last {seconds:,.0f} s, and the limit for one gRPC stream is {self._limit:,.0f} s "
                f"({self._megabytes:,} MB). {_REMEDY}"
            )
