"""A request's `loudness`. Whole speech is measured. A stream cannot wait for that, so its gains come from its clips."""

import asyncio
import threading
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache, cached

from f5serve.audio.limiter import Limiter, amplitude
from f5serve.audio.loudness import MAX_TRUE_PEAK, fit_gain, loudness_of, voice_gains
from f5serve.audio.reference import reference_key
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError

if TYPE_CHECKING:
    from f5serve.streaming.stream import Join, Piece

Pieces = AsyncGenerator["Piece", None]
VoiceLoudness = Callable[[Chunk], float]  # the `clip_loudness` of a chunk's voice. It is called off the event loop

CEILING = MAX_TRUE_PEAK - 1  # a reply may yet pass through a lossy codec, which is not measured
_CLIPS_KEPT = 8_192


@cached(LRUCache(_CLIPS_KEPT), reference_key, threading.Lock())
def clip_loudness(clip: Clip) -> float:
    """A model speaks about as loud as its clip. It is measured at full scale, since a faint one is under the gate."""
    peak = float(np.abs(clip.samples).max())
    if not peak or (loudness := loudness_of([clip.samples / peak], clip.rate)) is None:
        raise InputError("The reference audio is silent")
    return loudness + 20 * float(np.log10(peak))


def unknown_loudness(chunk: Chunk) -> float:
    raise InputError("loudness needs the clip of a stream's voice, so prepare the voice in this process")


async def at_steady_gain(pieces: Pieces, target: float, first: Chunk, measure: VoiceLoudness, join: "Join") -> Pieces:
    """The first voice is measured while the model makes its first chunk. No piece waits for a later one."""
    measuring = asyncio.ensure_future(join(partial(measure, first)))
    voices: dict[str | None, float] = {}
    limiter, held = None, 0  # samples of an unfinished chunk
    measuring.add_done_callback(lambda done: done.cancelled() or done.exception())  # the stream may fail first
    async with aclosing(pieces):
        async for piece in pieces:
            chunk, earlier = piece.chunk, piece.earlier
            if chunk.voice not in voices:
                voices[chunk.voice] = await (join(partial(measure, chunk)) if voices else measuring)
            gain, limiter = amplitude(target - voices[chunk.voice]), limiter or Limiter(piece.rate, CEILING)
            samples = await join(partial(limiter.add, piece.samples * gain, piece.ends_chunk))
            if earlier is not None:
                earlier = earlier[: len(earlier) - held] * gain
            start, held = piece.start - held / piece.rate, held + len(piece.samples) - len(samples)
            if len(samples) or piece.ends_chunk:
                yield replace(piece, samples=samples, start=start, earlier=earlier)
            del piece, samples, earlier  # megabytes, and the next may be many seconds away


async def at_measured_gain(pieces: Pieces, target: float, join: "Join") -> Pieces:
    """Nothing comes until all is made. Each piece is a whole chunk."""
    async with aclosing(pieces):
        made = deque([piece async for piece in pieces])
    is_over = threading.Event()
    try:
        gains = await join(partial(_fitted_gains, made, target, is_over))
    finally:
        is_over.set()
    while made:
        piece = made.popleft()
        raised = piece.samples * gains.get(piece.chunk.voice, 1.0)
        yield replace(piece, samples=await join(partial(Limiter(piece.rate, CEILING).add, raised, True)))


def _fitted_gains(made: "deque[Piece]", target: float, is_over: threading.Event) -> dict[str | None, float]:
    rate, spoken = made[0].rate, defaultdict(list)
    for piece in made:
        spoken[piece.chunk.voice].append(piece.samples)
    gains = voice_gains(spoken, rate, target)

    def blocks() -> Iterator[np.ndarray]:
        return (piece.samples * gains.get(piece.chunk.voice, 1.0) for piece in made if not is_over.is_set())

    drive = amplitude(fit_gain(blocks, rate, target, CEILING)[0]) if gains else 1.0
    return {voice: gain * drive for voice, gain in gains.items()}
