"""Chunks to one stream of audio: submit ahead, await the next, yield it."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import numpy as np

from f5serve.audio.join import join_piece
from f5serve.core.chunk import Chunk
from f5serve.core.errors import UnavailableError
from f5serve.core.futures import resolved

Synthesize = Callable[[Chunk], Future[np.ndarray]]  # cancelling the future drops the work, wherever it is
Plan = Callable[[Callable[[], Chunk | None]], Awaitable[Chunk | None]]  # runs a function off the event loop

STREAM_AHEAD = 2  # chunks submitted and not yet read
WHOLE_AHEAD = 8


async def planned(chunks: Iterator[Chunk], plan: Plan) -> AsyncIterator[Chunk]:
    """The chunks of `plan_chunks`, whose first is ready. Each of the others may take long, and goes through `plan`."""
    chunk: Chunk | None = next(chunks)
    while chunk:
        yield chunk
        chunk = None if chunk.last else await plan(partial(next, chunks, None))


async def stream_audio(
    chunks: AsyncIterator[Chunk],
    synthesize: Synthesize,
    rate: int,
    *,
    streaming: bool,
    clock: Callable[[], float] = time.monotonic,
) -> AsyncGenerator[np.ndarray, None]:
    """A piece of audio for each chunk. A failure comes after the pieces before it, and is never taken for the end.

    Closing the generator, or cancelling the task that reads it, cancels every chunk in flight.
    """
    stream = uuid.uuid4().hex
    in_flight: deque[tuple[Chunk, Future[np.ndarray]]] = deque()
    room = asyncio.Semaphore(1 if streaming else WHOLE_AHEAD)  # later chunks would slow a stream's first
    submitted = asyncio.Semaphore(0)
    heard_until = 0.0  # when the listener will have played every piece so far

    async def submit_ahead() -> None:
        while await room.acquire() and (chunk := await anext(chunks, None)):
            live = streaming and chunk.options.priority == "live"
            unheard = max(0.0, heard_until - clock()) + sum(ahead.total_seconds for ahead, _ in in_flight)
            due_in = unheard if live else chunk.seconds
            chunk = replace(chunk, stream=stream, due_in=due_in, first=live and chunk.index == 0)
            in_flight.append((chunk, synthesize(chunk) if chunk.text else resolved(np.zeros(0, np.float32))))
            submitted.release()

    submitter = asyncio.create_task(submit_ahead())
    submitter.add_done_callback(lambda _: submitted.release())
    try:
        while await submitted.acquire() and in_flight:
            chunk = in_flight[0][0]
            piece = join_piece(await audio_of(in_flight[0][1]), chunk, rate)
            in_flight.popleft()
            heard_until = max(heard_until, clock()) + chunk.total_seconds
            for _ in range(STREAM_AHEAD if streaming and chunk.index == 0 else 1):
                room.release()
            yield piece
            del piece  # megabytes, and the next may be many seconds away
        await submitter  # to raise whatever stopped it
    finally:
        if not submitter.cancel() and not submitter.cancelled():
            submitter.exception()  # an earlier chunk's failure has been raised in its place
        for _, audio in in_flight:
            audio.cancel()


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
