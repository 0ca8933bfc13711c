"""The encoders of many responses, in a thread of the gateway or, run as a module, in a process of their own."""

import gc
import os
import pickle
import struct
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np

from f5serve.audio.encode import FORMATS, Encoder, encode
from f5serve.audio.speech import TimedWord
from f5serve.core.allocator import keep_freed_memory
from f5serve.streaming.stream import Piece

HEADER = struct.Struct("<I")  # the length of a pickled answer
PART_BYTES = 256 << 10  # of a whole file at a time, so that nothing on its way copies all of it


class Output(NamedTuple):
    """What a response is encoded as."""

    format: str
    source_rate: int  # the model's
    rate: int
    streamed: bool
    volume: float = 1.0

    def encoder(self) -> Encoder:
        return Encoder(self.format, self.source_rate, self.rate, streamed=self.streamed, volume=self.volume)

    def size(self, seconds: float) -> int:
        return round(seconds * FORMATS[self.format].bytes_a_second(self.rate))


class OpenEncoders:
    def __init__(self) -> None:
        self._encoders: dict[int, Encoder] = {}
        self._unread: dict[int, memoryview] = {}

    def open(self, id: int, output: Output) -> None:
        self._encoders[id] = output.encoder()

    def write(self, id: int, samples: np.ndarray, last: bool) -> tuple[bytes, int]:
        """The first part of the bytes that are ready, and how many are left for `read`."""
        self._unread[id] = memoryview(self._encoders[id].write(samples, last=last))
        return self.read(id)

    def read(self, id: int) -> tuple[bytes, int]:
        part, self._unread[id] = self._unread[id][:PART_BYTES], self._unread[id][PART_BYTES:]
        return bytes(part), len(self._unread[id])

    @staticmethod
    def render(piece: Piece, output: Output, with_words: bool) -> tuple[bytes, tuple[TimedWord, ...]]:
        """A piece by itself, since a resampler would hold back its last sound until the next one came."""
        return output.encoder().write(piece.samples, last=True), piece.words() if with_words else ()

    @staticmethod
    def words(piece: Piece) -> tuple[TimedWord, ...]:
        return piece.words()

    def close(self, id: int) -> None:
        self._encoders.pop(id, None)
        self._unread.pop(id, None)


def serve(calls: BinaryIO, answers: BinaryIO) -> None:
    """Answer each call to a method of `OpenEncoders`, until the gateway has gone."""
    table = OpenEncoders()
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
    encode(np.zeros(16_000, np.float32), 16_000, "mp3")  # loads FFmpeg, and fills LAME's tables
    gc.freeze()
    with suppress(EOFError, pickle.UnpicklingError, ConnectionError):
        serve(os.fdopen(0, "rb"), os.fdopen(1, "wb"))
