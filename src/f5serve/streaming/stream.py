"""Speak a script: keep a few chunks in flight, and hand over their audio in order."""

import asyncio
import threading
import time
import uuid
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from functools import partial

import numpy as np

from f5serve.core.chunk import Chunk
from f5serve.core.errors import UnavailableError
from f5serve.core.futures import fail, resolve, when_done
from f5serve.streaming.chunker import Line, Script

Submit = Callable[[Chunk], Future[np.ndarray]]
Plan = Callable[[Callable[[], Line]], Future[Line]]
Piece = Future[np.ndarray | None]

STREAM_AHEAD = 2  # chunks sent and not yet read
WHOLE_AHEAD = 8


class Narration:
    """One request on its way to audio, for one reader. Its methods may be called from any thread.

    It has no thread of its own: whichever thread brings news, a finished chunk or a reader's call, moves it on.
    That thread also plans the next line, unless `plan` runs that elsewhere.
    A failure reaches the reader after the pieces that come before it, and is never taken for the end.
    """

    def __init__(
        self, script: Script, submit: Submit, clock: Callable[[], float] = time.monotonic, plan: Plan | None = None
    ) -> None:
        self.seed = script.seed
        self.stream = uuid.uuid4().hex
        self._script, self._submit, self._clock, self._plan = script, submit, clock, plan
        self._planning: Future[Line] | None = None
        self._sent: deque[tuple[Line, Future[np.ndarray]]] = deque()
        self._readers: deque[Piece] = deque()
        self._count = 0  # of chunks sent
        self._all_sent = False
        self._heard_until = 0.0  # when the listener will have played every piece handed over
        self._error: BaseException | None = None
        self._cancelled = False
        self._lock = threading.Lock()
        self._news = 1  # calls to _advance not yet acted on; the thread that raised it from zero does the work
        self._send(next(script.lines))
        self._work()

    def next_piece(self) -> Piece:
        """The next piece of audio, or None after the last. Cancelling the future cancels the narration."""
        return self._ask(lambda piece: self.cancel() if piece.cancelled() else None)

    def whole(self) -> Future[np.ndarray]:
        """All the audio in one array. Cancelling the future cancels the narration."""
        result: Future[np.ndarray] = Future()
        when_done(result, lambda _: self.cancel())
        self._ask(partial(self._collect, result, []))
        return result

    def cancel(self) -> None:
        """Drop all unfinished work. Readers' futures, present and to come, are cancelled."""
        self._cancelled = True
        self._advance()

    def __iter__(self) -> Iterator[np.ndarray]:
        try:
            while (samples := self.next_piece().result()) is not None:
                yield samples
        finally:
            self.cancel()

    async def __aiter__(self) -> AsyncIterator[np.ndarray]:
        try:
            while (samples := await asyncio.wrap_future(self.next_piece())) is not None:
                yield samples
        finally:
            self.cancel()

    def _collect(self, result: Future[np.ndarray], pieces: list[np.ndarray], piece: Piece) -> None:
        if piece.cancelled():
            result.cancel()
        elif error := piece.exception():
            fail(result, error)
        elif (samples := piece.result()) is not None:
            pieces.append(samples)
            self._ask(partial(self._collect, result, pieces))
        else:
            resolve(result, pieces[0] if len(pieces) == 1 else np.concatenate(pieces))

    def _ask(self, then: Callable[[Piece], None]) -> Piece:
        piece: Piece = Future()
        when_done(piece, then)
        self._readers.append(piece)
        self._advance()
        return piece

    def _advance(self) -> None:
        """Act on news, or leave it to the thread that is acting already, which may be this one further up."""
        with self._lock:
            self._news += 1
            if self._news > 1:
                return
        self._work()

    def _work(self) -> None:
        while True:
            news = self._news
            try:
                while self._hand_over() or self._send_next():
                    pass
            except Exception as error:  # this thread is not the reader's, who would otherwise wait for ever
                self._error = error
                continue
            with self._lock:
                self._news -= news
                if not self._news:
                    return

    def _hand_over(self) -> bool:
        if self._cancelled or self._error:
            self._stop()
            return False
        if not self._readers:
            return False
        if self._sent and self._sent[0][1].done():
            line, audio = self._sent.popleft()
            if audio.cancelled():
                raise UnavailableError("the request was cancelled before its speech was finished")
            samples = line.piece(audio.result())
            self._heard_until = max(self._heard_until, self._clock()) + line.seconds + line.pause
            resolve(self._readers.popleft(), samples)
            return True
        if self._all_sent and not self._sent:
            resolve(self._readers.popleft(), None)
            return True
        return False

    def _stop(self) -> None:
        self._all_sent = True
        if self._planning:
            self._planning.cancel()
        while self._sent:
            self._sent.pop()[1].cancel()
        while self._readers:
            reader = self._readers.popleft()
            if self._error:
                fail(reader, self._error)
            else:
                reader.cancel()

    def _send_next(self) -> bool:
        if self._all_sent or len(self._sent) >= (STREAM_AHEAD if self._script.streaming else WHOLE_AHEAD):
            return False
        if self._sent:
            line, audio = self._sent[0]
            # Later chunks would slow a stream's first, and are of no use behind one that has failed.
            if _has_failed(audio) or (line.first and self._script.streaming and not audio.done()):
                return False
        try:
            if (following := self._next_line()) is None:
                return False
            self._send(following)
        except Exception as error:
            self._all_sent = True
            if not self._sent:
                raise
            refused: Future[np.ndarray] = Future()
            fail(refused, error)
            self._sent.append((self._sent[-1][0], refused))
        return True

    def _next_line(self) -> Line | None:
        """None while it is being planned."""
        if self._plan is None:
            return next(self._script.lines)
        if self._planning is None:
            self._planning = self._plan(partial(next, self._script.lines))
            when_done(self._planning, lambda _: self._advance())
        if not self._planning.done():
            return None
        planned, self._planning = self._planning, None
        return planned.result()

    def _send(self, line: Line) -> None:
        if line.text:
            opening = self._script.live and line.first
            audio = self._submit(Chunk(line.text, line.options, self.stream, self._count, self._due_in(line), opening))
        else:
            audio = Future()
            audio.set_result(np.zeros(0, np.float32))
        self._sent.append((line, audio))
        self._count += 1
        self._all_sent = line.last
        when_done(audio, lambda _: self._advance())

    def _due_in(self, line: Line) -> float:
        if not self._script.live:
            return line.seconds
        unheard = max(0.0, self._heard_until - self._clock())
        return unheard + sum(ahead.seconds + ahead.pause for ahead, _ in self._sent)


def _has_failed(audio: Future[np.ndarray]) -> bool:
    return audio.done() and (audio.cancelled() or audio.exception() is not None)
