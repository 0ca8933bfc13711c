"""Chunks to one stream of audio: submit ahead, await the next, yield it."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from f5serve.audio.join import PartJoiner, join_piece
from f5serve.audio.speech import TimedWord
from f5serve.core.chunk import Chunk
from f5serve.core.errors import UnavailableError
from f5serve.core.futures import resolve, resolved, when_done
from f5serve.streaming.levels import VoiceLoudness, at_measured_gain, at_steady_gain, unknown_loudness
from f5serve.streaming.word_times import time_words

Synthesize = Callable[[Chunk], Future[np.ndarray]]  # cancelling the future drops the work, wherever it is
Plan = Callable[[Callable[[], Chunk | None]], Awaitable[Chunk | None]]  # runs a function off the event loop
Join = Callable[[Callable[[], Any]], Awaitable[Any]]  # likewise

STREAM_AHEAD = 2  # chunks submitted and not yet read
WHOLE_AHEAD = 8


@dataclass(frozen=True, eq=False)
class Piece:
    """A chunk's share of a stream's audio, its pause included, or some of that if the chunk comes in parts."""

    samples: np.ndarray = field(repr=False)
    chunk: Chunk
    rate: int
    start: float  # seconds of the stream before it
    ends_chunk: bool = True
    earlier: np.ndarray | None = field(default=None, repr=False)  # if it ends a chunk, the chunk's other pieces

    def words(self) -> tuple[TimedWord, ...]:
        """A chunk's words come with its last piece, timed from the start of the stream. Each call does the work.

        It gives up the GIL hundreds of times, so call it directly or in another process, not on a thread of a busy one.
        """
        if not self.ends_chunk:
            return ()
        if self.earlier is None:
            return time_words(self.samples, self.chunk, self.rate, self.start)
        whole = np.concatenate([self.earlier, self.samples])
        return time_words(whole, self.chunk, self.rate, self.start - len(self.earlier) / self.rate)


class _Parts:
    """Those of one chunk, on their way from the model's thread to the event loop."""

    def __init__(self) -> None:
        self.samples = 0  # in all, so far
        self._unread: deque[np.ndarray] = deque()
        self._news: Future[None] = Future()

    def add(self, part: np.ndarray) -> None:
        self.samples += len(part)
        self._unread.append(part)
        self.wake()

    def wake(self, _: object = None) -> None:
        resolve(self._news, None)

    async def read(self, audio: Future[np.ndarray]) -> list[np.ndarray]:
        """Wait for some, and give all that are new. It gives none once the chunk has ended."""
        while True:
            self._news = Future()
            if audio.done():
                return []
            if self._unread:
                return [self._unread.popleft() for _ in range(len(self._unread))]
            await asyncio.wrap_future(self._news)


class _Submitted(NamedTuple):
    chunk: Chunk
    audio: Future[np.ndarray]
    parts: _Parts | None  # if they were asked for
    joiner: PartJoiner | None


class AudioStream:
    """Building it submits the first chunk, on whichever thread planned it, since each change of thread delays audio.

    Read `pieces` next, or call `close`. `in_parts` says that the model can stream inside a chunk. A stream
    with a `loudness` needs `voice_loudness`. If an encoder holds back the end of each piece, its listener needs the
    next one `held_back` seconds sooner.
    """

    def __init__(
        self,
        first: Chunk,
        synthesize: Synthesize,
        rate: int,
        *,
        streaming: bool,
        in_parts: bool = False,
        voice_loudness: VoiceLoudness = unknown_loudness,
        held_back: float = 0.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._synthesize, self._rate, self._streaming, self._clock = synthesize, rate, streaming, clock
        self._in_parts = in_parts and streaming
        self._first, self._voice_loudness, self._held_back = first, voice_loudness, held_back
        self._id = uuid.uuid4().hex
        self._in_flight: deque[_Submitted] = deque()
        self._heard_until = 0.0  # when the listener will have played every piece so far
        self._samples_made = 0
        self._has_more = not first.last
        self._submit(first)

    def pieces(self, later: AsyncIterator[Chunk], join: Join = asyncio.to_thread) -> AsyncGenerator[Piece, None]:
        """A piece of audio for each chunk, or for each of its parts. Parts that have had to wait share a piece.

        A failure comes after the pieces before it, and is never taken for the end.
        Closing the generator, or cancelling the task that reads it, cancels every chunk in flight.
        """
        made, loudness = self._as_made(later, join), self._first.options.loudness
        if loudness is None:
            return made
        if self._streaming:
            return at_steady_gain(made, loudness, self._first, self._voice_loudness, join)
        return at_measured_gain(made, loudness, join)

    async def _as_made(self, later: AsyncIterator[Chunk], join: Join) -> AsyncGenerator[Piece, None]:
        room = asyncio.Semaphore(0 if self._streaming else WHOLE_AHEAD - 1)  # later chunks would slow a stream's first
        submitted = asyncio.Semaphore(1)

        async def submit_ahead() -> None:
            while self._has_more and await room.acquire() and (chunk := await anext(later, None)):
                self._submit(chunk)
                self._has_more = not chunk.last
                submitted.release()

        submitter = asyncio.create_task(submit_ahead())
        submitter.add_done_callback(lambda _: submitted.release())
        withheld = STREAM_AHEAD - 1 if self._streaming else 0  # room, until the first audio
        try:
            while await submitted.acquire() and self._in_flight:
                has_ended = False
                while not has_ended:
                    piece = await self._piece(self._in_flight[0], join)
                    if has_ended := piece.ends_chunk:
                        self._in_flight.popleft()
                    seconds = len(piece.samples) / self._rate if self._in_parts else piece.chunk.total_seconds
                    self._heard_until = max(self._heard_until, self._clock()) + seconds
                    for _ in range(withheld + has_ended):
                        room.release()
                    withheld = 0
                    yield piece
                    del piece  # megabytes, and the next may be many seconds away
            await submitter  # to raise whatever stopped it
        finally:
            if not submitter.cancel() and not submitter.cancelled():
                submitter.exception()  # an earlier chunk's failure has been raised in its place
            self.close()

    def seconds_ahead(self) -> float:
        """Of audio that is made or being made, and that a listener would not have played yet."""
        return max(0.0, self._heard_until - self._clock()) + sum(map(self._seconds_left, self._in_flight))

    def close(self) -> None:
        """Cancel the chunks in flight, from any thread."""
        for each in self._in_flight.copy():
            each.audio.cancel()

    def _seconds_left(self, submitted: _Submitted) -> float:
        """Of a chunk's audio that is in no piece yet. A model that streams chooses its own lengths."""
        chunk, audio, parts, joiner = submitted
        seconds = max(chunk.seconds, parts.samples / self._rate if parts else 0.0)
        if self._in_parts and audio.done() and not audio.cancelled() and not audio.exception():
            seconds = len(audio.result()) / self._rate / chunk.tempo
        return chunk.pause + seconds + chunk.padding - (joiner.given / self._rate if joiner else 0.0)

    async def _piece(self, submitted: _Submitted, join: Join) -> Piece:
        """A stretch takes milliseconds, which the loop's other streams cannot spare."""
        chunk, audio, parts, joiner = submitted
        while parts and joiner and (new := await parts.read(audio)):
            if len(samples := joiner.add(new)):
                return self._placed(samples, chunk, ends_chunk=False)
        work = partial(join_piece, await audio_of(audio), chunk, self._rate)
        samples = work() if chunk.tempo == 1 else await join(work)
        if joiner and joiner.given:
            return self._placed(samples[joiner.given :], chunk, earlier=samples[: joiner.given])
        return self._placed(samples, chunk)

    def _placed(
        self, samples: np.ndarray, chunk: Chunk, *, ends_chunk: bool = True, earlier: np.ndarray | None = None
    ) -> Piece:
        start = self._samples_made / self._rate
        self._samples_made += len(samples)
        return Piece(samples, chunk, self._rate, start, ends_chunk, earlier)

    def _submit(self, chunk: Chunk) -> None:
        live = self._streaming and chunk.options.priority == "live"
        due_in = max(0.0, self.seconds_ahead() - self._held_back) if live else chunk.seconds
        first, continues = live and chunk.index == 0, live and not chunk.last
        if chunk.options.loudness is not None:  # it is set here, so a server need not know the option
            chunk = replace(chunk, options=replace(chunk.options, loudness=None))
        held_back = self._held_back if first else 0.0
        chunk = replace(chunk, stream=self._id, due_in=due_in, first=first, continues=continues, held_back=held_back)
        if self._in_parts and chunk.text and chunk.tempo == 1:  # a stretch needs the whole chunk
            parts = _Parts()
            when_done(audio := self._synthesize(replace(chunk, on_part=parts.add)), parts.wake)
            self._in_flight.append(_Submitted(chunk, audio, parts, PartJoiner(chunk, self._rate)))
        else:
            audio = self._synthesize(chunk) if chunk.text else resolved(np.zeros(0, np.float32))
            self._in_flight.append(_Submitted(chunk, audio, None, None))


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
