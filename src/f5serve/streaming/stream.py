"""Chunks to one stream of audio: submit ahead, await the next, yield it."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from f5serve.audio.join import join_piece
from f5serve.audio.speech import TimedWord
from f5serve.core.chunk import Chunk
from f5serve.core.errors import UnavailableError
from f5serve.core.futures import resolved
from f5serve.streaming.word_times import time_words

Synthesize = Callable[[Chunk], Future[np.ndarray]]  # cancelling the future drops the work, wherever it is
Plan = Callable[[Callable[[], Chunk | None]], Awaitable[Chunk | None]]  # runs a function off the event loop
Join = Callable[[Callable[[], np.ndarray]], Awaitable[np.ndarray]]  # likewise

STREAM_AHEAD = 2  # chunks submitted and not yet read
WHOLE_AHEAD = 8


@dataclass(frozen=True, eq=False)
class Piece:
    """A chunk's part of a stream's audio, its pause included."""

    samples: np.ndarray = field(repr=False)
    chunk: Chunk
    rate: int
    start: float  # seconds of the stream before it

    def words(self) -> tuple[TimedWord, ...]:
        """Timed from the start of the stream. Each call does the work.

        It gives up the GIL hundreds of times, so call it directly or in another process, not on a thread of a busy one.
        """
        return time_words(self.samples, self.chunk, self.rate, self.start)


class AudioStream:
    """Building it submits the first chunk, on whichever thread planned it, since each change of thread delays audio.

    Read `pieces` next, or call `close`.
    """

    def __init__(
        self,
        first: Chunk,
        synthesize: Synthesize,
        rate: int,
        *,
        streaming: bool,
        in_parts: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._synthesize, self._rate, self._streaming, self._clock = synthesize, rate, streaming, clock
        self._in_parts = in_parts and streaming
        self._id = uuid.uuid4().hex
        self._in_flight: deque[tuple[Chunk, Future[np.ndarray]]] = deque()
        self._heard_until = 0.0  # when the listener will have played every piece so far
        self._samples_made = 0
        self._has_more = not first.last
        self._submit(first)

    async def pieces(self, later: AsyncIterator[Chunk], join: Join = asyncio.to_thread) -> AsyncGenerator[Piece, None]:
        """A piece of audio for each chunk. A failure comes after the pieces before it, and is never taken for the end.

        Closing the generator, or cancelling the task that reads it, cancels every chunk in flight.
        """
        room = asyncio.Semaphore(0 if self._streaming else WHOLE_AHEAD - 1)  # later chunks would slow a stream's first
        submitted = asyncio.Semaphore(1)

        async def submit_ahead() -> None:
            while self._has_more and await room.acquire() and (chunk := await anext(later, None)):
                self._submit(chunk)
                self._has_more = not chunk.last
                submitted.release()

        submitter = asyncio.create_task(submit_ahead())
        submitter.add_done_callback(lambda _: submitted.release())
        try:
            while await submitted.acquire() and self._in_flight:
                chunk = self._in_flight[0][0]
                piece = await self._piece(*self._in_flight[0], join)
                self._in_flight.popleft()
                self._heard_until = max(self._heard_until, self._clock()) + chunk.total_seconds
                for _ in range(STREAM_AHEAD if self._streaming and chunk.index == 0 else 1):
                    room.release()
                yield piece
                del piece  # megabytes, and the next may be many seconds away
            await submitter  # to raise whatever stopped it
        finally:
            if not submitter.cancel() and not submitter.cancelled():
                submitter.exception()  # an earlier chunk's failure has been raised in its place
            self.close()

    def seconds_ahead(self) -> float:
        """Of audio that is made or being made, and that a listener would not have played yet."""
        return max(0.0, self._heard_until - self._clock()) + sum(chunk.total_seconds for chunk, _ in self._in_flight)

    def close(self) -> None:
        """Cancel the chunks in flight, from any thread."""
        for _, audio in self._in_flight.copy():
            audio.cancel()

    async def _piece(self, chunk: Chunk, audio: Future[np.ndarray], join: Join) -> Piece:
        """A stretch takes milliseconds, which the loop's other streams cannot spare."""
        work = partial(join_piece, await audio_of(audio), chunk, self._rate)
        samples = work() if chunk.tempo == 1 else await join(work)
        start = self._samples_made / self._rate
        self._samples_made += len(samples)
        return Piece(samples, chunk, self._rate, start)

    def _submit(self, chunk: Chunk) -> None:
        live = self._streaming and chunk.options.priority == "live"
        due_in = self.seconds_ahead() if live else chunk.seconds
        chunk = replace(chunk, stream=self._id, due_in=due_in, first=live and chunk.index == 0)
        self._in_flight.append((chunk, self._synthesize(chunk) if chunk.text else resolved(np.zeros(0, np.float32))))


async def planned(chunks: Iterator[Chunk], plan: Plan) -> AsyncIterator[Chunk]:
    """Planning a chunk may take long, so each goes through `plan`."""
    while chunk := await plan(partial(next, chunks, None)):
        yield chunk


async def audio_of(audio: Future[np.ndarray]) -> np.ndarray:
    """Await a chunk. If its model drops it, that is a failure, and not the cancellation of the task that waits."""
    waited = asyncio.wrap_future(audio)
    try:
        await asyncio.wait([waited])
    finally:
        waited.cancel()
    if waited.cancelled():
        raise UnavailableError("the request was cancelled before its speech was finished")
    return waited.result()
