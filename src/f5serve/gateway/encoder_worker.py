"""The encoders of many responses, in a thread of the gateway or, run as a module, in a process of their own."""

import gc
import pickle
import struct
import sys
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np

from f5serve.audio.encode import Encoder, encode
from f5serve.core.allocator import keep_freed_memory
from f5serve.core.limits import SAMPLE_RATE

HEADER = struct.Struct("<I")  # the length of a pickled answer
PART_BYTES = 256 << 10  # of a whole file at a time, so that nothing on its way copies all of it


class Output(NamedTuple):
    """What a response is encoded as."""

    format: str
    rate: int
    streamed: bool


class Table:
    def __init__(self) -> None:
        self._encoders: dict[int, Encoder] = {}
        self._unread: dict[int, memoryview] = {}

    def open(self, id: int, output: Output) -> None:
        self._encoders[id] = Encoder(output.format, output.rate, streamed=output.streamed)

    def write(self, id: int, samples: np.ndarray, last: bool) -> tuple[bytes, int]:
        """The first part of the bytes that are ready, and how many are left for `read`."""
        self._unread[id] = memoryview(self._encoders[id].write(samples, last=last))
        return self.read(id)

    def read(self, id: int) -> tuple[bytes, int]:
        part, self._unread[id] = self._unread[id][:PART_BYTES], self._unread[id][PART_BYTES:]
        return bytes(part), len(self._unread[id])

    def close(self, id: int) -> None:
        self._encoders.pop(id, None)
        self._unread.pop(id, None)


def serve(calls: BinaryIO, answers: BinaryIO) -> None:
    """Answer each call to a method of `Table`, until the gateway has gone."""
    table = Table()
    while True:
        method, arguments = pickle.load(calls)
        try:
            answer = pickle.dumps((getattr(table, method)(*arguments), None))
        except Exception as error:
            answer = pickle.dumps((None, repr(error)))
        answers.write(HEADER.pack(len(answer)) + answer)
        answers.flush()


if __name__ == "__main__":
    keep_freed_memory()
    encode(np.zeros(SAMPLE_RATE, np.float32), "mp3")  # loads FFmpeg, and fills LAME's tables
    gc.freeze()
    with suppress(EOFError, pickle.UnpicklingError, ConnectionError):
        serve(sys.stdin.buffer, sys.stdout.buffer)
