"""Where each response is encoded.

FFmpeg's codecs are called once for every 20 to 40 ms of audio, and each call gives up the GIL and waits to get it
back. Threads that do so mostly wait for each other and for the event loop, so those codecs run in child processes.
So does the timing of a socket's words, for the same reason.
"""

import asyncio
import itertools
import os
import pickle
import socket
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from f5serve.audio.encode import FORMATS
from f5serve.audio.speech import TimedWord
from f5serve.core.errors import F5ServeError
from f5serve.core.process import Child
from f5serve.gateway import encoder_worker
from f5serve.gateway.encoder_worker import HEADER, OpenEncoders, Output
from f5serve.streaming.stream import Piece

MAX_PROCESSES = 16  # and no more than there are cores
STREAMS_A_PROCESS = 32  # once each has so many, another is started
_WAITING_CALLS = 2  # and likewise once each has more than these


class _Thread:
    """For the formats without a codec, which cost less than the trip to a process."""

    def __init__(self) -> None:
        self.streams = 0
        self._table, self._thread = OpenEncoders(), ThreadPoolExecutor(1, "f5serve-encode")

    def call(self, method: str, *arguments: Any) -> asyncio.Future[Any]:
        return asyncio.wrap_future(self._thread.submit(getattr(self._table, method), *arguments))

    def close(self) -> None:
        self._thread.shutdown()


class _Process:
    def __init__(self) -> None:
        self.streams = 0
        ours, theirs = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)  # so that a slice goes in one write
        with theirs:
            variables = {"OPENBLAS_NUM_THREADS": "1"}
            self._child = Child.python(encoder_worker.__name__, variables=variables, stdin=theirs, stdout=theirs)
        self._unsent: list[bytes] = []
        self._writer: asyncio.StreamWriter | None = None
        self._answers: deque[asyncio.Future[Any]] = deque()
        self.listening = asyncio.ensure_future(self._listen(ours))
        self.started = self.call("close", 0)

    def call(self, method: str, *arguments: Any) -> asyncio.Future[Any]:
        answer = asyncio.get_running_loop().create_future()
        self._answers.append(answer)
        if self.listening.done():
            self._fail_all()
        else:
            write = self._writer.write if self._writer else self._unsent.append
            write(pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL))
        return answer

    def has_room(self) -> bool:
        """Slow codecs, and streams that have just begun, fill a process with fewer."""
        return self.streams < STREAMS_A_PROCESS and (len(self._answers) <= _WAITING_CALLS or not self.started.done())

    def burden(self) -> int:
        """In streams. A new one does best where nothing is being encoded just now, and worst where nothing can be."""
        return self.streams + STREAMS_A_PROCESS * (min(1, len(self._answers)) + 2 * (not self.started.done()))

    def close(self) -> None:
        self.listening.cancel()
        self._child.stop()

    async def _listen(self, connection: socket.socket) -> None:
        reader, self._writer = await asyncio.open_connection(sock=connection, limit=1 << 20)
        self._writer.write(b"".join(self._unsent))
        self._unsent.clear()
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    (size,) = HEADER.unpack(await reader.readexactly(HEADER.size))
                    self._answer(*pickle.loads(await reader.readexactly(size)))
        finally:
            self._writer.close()
            self._fail_all()

    def _answer(self, result: object, fault: str | None) -> None:
        if (answer := self._answers.popleft()).cancelled():
            return
        if fault:
            answer.set_exception(F5ServeError(f"The audio could not be encoded: {fault}"))
            answer.exception()  # nobody waits for the answer to a close, and asyncio would complain of that
        else:
            answer.set_result(result)

    def _fail_all(self) -> None:
        while self._answers:
            self._answer(None, "its process has ended")


class Encoding:
    """One response's encoder. Each call gives some bytes, and the count of those that are left for `read`."""

    def __init__(self, worker: _Thread | _Process, id: int, output: Output) -> None:
        self._worker, self._id = worker, id
        self._opened = worker.call("open", id, output)  # while the first chunk is being made

    async def write(self, samples: np.ndarray, *, last: bool = False) -> tuple[bytes, int]:
        await self._opened
        written: tuple[bytes, int] = await self._worker.call("write", self._id, samples, last)
        return written

    def read(self) -> asyncio.Future[tuple[bytes, int]]:
        return self._worker.call("read", self._id)


class Encoders:
    """For the event loop alone."""

    def __init__(self) -> None:
        self._thread = _Thread()
        self._processes: list[_Process] = []
        self._ids = itertools.count(1)
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        self._most = min(MAX_PROCESSES, cores)

    async def warm_up(self) -> None:
        """Start the first process, for which the first request would wait."""
        await self._process().started

    @contextmanager
    def open(self, output: Output) -> Iterator[Encoding]:
        worker, id = self._process() if FORMATS[output.format].muxer else self._thread, next(self._ids)
        worker.streams += 1
        try:
            yield Encoding(worker, id, output)
        finally:
            worker.streams -= 1
            worker.call("close", id)

    async def render(self, piece: Piece, output: Output, *, with_words: bool) -> tuple[bytes, tuple[TimedWord, ...]]:
        """Its audio and its words. A stream's first piece is short, and cannot wait behind a long one."""
        if not piece.chunk.index:
            return OpenEncoders.render(piece, output, with_words)
        rendered: tuple[bytes, tuple[TimedWord, ...]] = await self._process().call("render", piece, output, with_words)
        return rendered

    def words(self, piece: Piece) -> asyncio.Future[tuple[TimedWord, ...]]:
        return self._process().call("words", piece)

    def close(self) -> None:
        self._thread.close()
        for process in self._processes:
            process.close()

    def _process(self) -> _Process:
        """A stream stays with its process."""
        for dead in [each for each in self._processes if each.listening.done()]:
            dead.close()
            self._processes.remove(dead)
        has_room = any(each.has_room() for each in self._processes)
        if len(self._processes) < self._most and not has_room:
            self._processes.append(_Process())
        return min(self._processes, key=_Process.burden)
