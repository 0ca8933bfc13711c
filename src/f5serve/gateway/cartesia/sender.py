"""One context's audio and word times, as messages."""

import asyncio
import base64
import json
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import anyio
import numpy as np

from f5serve.audio.encode import Encoder, encode
from f5serve.audio.speech import TimedWord
from f5serve.gateway.encoder_worker import Output
from f5serve.gateway.encoders import Encoders
from f5serve.gateway.errors import ApiError
from f5serve.gateway.meter import Meter
from f5serve.streaming.stream import Piece
from f5serve.text.alphabets import UNSPACED

QUIET_SECONDS = 1.0  # Pipecat gives a context up after 3 s with no audio, and takes all its text for spoken
FIRST_QUIET_SECONDS = 2.0  # Pipecat times words from the first sample, so that should be speech if it can be
LONGEST_FIRST_QUIET_SECONDS = 8.0  # text that is still coming keeps Pipecat waiting, but LiveKit only for 10 s
STALL_SECONDS = 0.2  # in all, which is less than a word

_SLICE_BYTES = 96_000  # of audio in a message. Pipecat closes the socket at 1 MiB
_KEPT_SAMPLES = 32  # of a chunk that has more to come, since a silent sample in its speech would click
_SENTENCE_END = re.compile(r"[.!?…।॥؟۔]\W*\Z")
_UNSPACED_END = re.compile(rf"[{UNSPACED}]\W*\Z")


class Peer(NamedTuple):
    send: Callable[[str], Awaitable[None]]
    user_agent: str
    stopping: asyncio.Event  # the gateway is, and so has no time to hold anything back


def done_message(context_id: str) -> str:
    return _message("done", context_id, done=True, status_code=200)


def error_message(context_id: str | None, error: ApiError) -> str:
    """It has no `done`, with which LiveKit would take it for a normal end."""
    return _message("error", context_id, error=error.detail, status_code=error.status_code, error_code=error.code)


def _message(type: str, context_id: str | None, **fields: Any) -> str:
    return json.dumps({"type": type, "context_id": context_id, **fields})


class ContextSender:
    """Pipecat and LiveKit take a word for heard at its time after the first sample, by the clock.

    A stall makes that too early. So after one, each word is held back until it is due to be heard. LiveKit sees a
    word only with the audio after it, so it gets the words at once, with the stall added to their times.
    """

    def __init__(
        self, peer: Peer, context_id: str, output: Output, meter: Meter, encoders: Encoders, *, with_words: bool
    ) -> None:
        self._send, self._id, self._output, self._meter = peer.send, context_id, output, meter
        self._is_livekit, self._stopping = peer.user_agent.startswith("LiveKit"), peer.stopping
        self._render = partial(encoders.render, output=output, with_words=with_words)
        self._time_words = encoders.words if with_words else None
        self._encoder: Encoder | None = None  # of a chunk in parts, which a resampler must take as one sound
        self._chunk_start, self._kept = 0.0, b""
        self._sending = asyncio.Lock()  # silence goes between pieces, never inside one
        self._sample = encode(np.zeros(1, np.float32), output.rate, output.format, output.rate)
        self._seconds = self._stalled = 0.0  # of audio sent, and for which a listener has had none since the first
        self._sent_at = self._played_at = time.monotonic()  # of the last audio: the second is when it will have ended
        self._held: asyncio.Queue[tuple[float, TimedWord]] = asyncio.Queue()  # each with the time when it is due

    @asynccontextmanager
    async def sending(self, heard_at: Callable[[], float]) -> AsyncIterator[None]:
        """It ends once every word has been sent. `heard_at` gives the time of the client's last message."""
        tasks = asyncio.create_task(self._keep_alive(heard_at)), asyncio.create_task(self._send_held_words())
        try:
            yield
            await self._held.join()
        finally:
            for task in tasks:
                task.cancel()

    async def send_piece(self, piece: Piece) -> None:
        if self._encoder or not piece.ends_chunk:
            await self._send_part(piece)
            return
        audio, words = await self._render(replace(piece, start=0.0))
        async with self._sending:
            await self._send_slices(audio, _SLICE_BYTES, words, self._seconds)

    async def _send_part(self, piece: Piece) -> None:
        """It is encoded here, which costs no more than the trip to a process.

        A chunk's words go ahead of nearly all its last piece, so that LiveKit has audio to see them with.
        """
        words: tuple[TimedWord, ...] = ()
        if self._time_words and piece.earlier is not None:
            words = await self._time_words(replace(piece, start=len(piece.earlier) / piece.rate))
        async with self._sending:
            if not self._encoder:
                self._encoder, self._chunk_start = self._output.encoder(), self._seconds
            audio = self._kept + self._encoder.write(piece.samples, last=piece.ends_chunk)
            few = _KEPT_SAMPLES * len(self._sample)
            if piece.ends_chunk:
                self._encoder, self._kept = None, b""
            else:
                audio, self._kept = audio[:-few], audio[-few:]
            await self._send_slices(audio, few if words else _SLICE_BYTES, words, self._chunk_start)

    async def _send_slices(self, audio: bytes, first: int, words: tuple[TimedWord, ...], start: float) -> None:
        """The words, of a chunk that began at `start`, follow the `first` bytes, which show any stall."""
        for at, end in pairwise([0, *range(first, len(audio), _SLICE_BYTES), len(audio)] if audio else []):
            self._meter.sent(await self._send_audio(audio[at:end]))
            if words and not at:
                await self._give(words, start)
            await asyncio.sleep(0)  # for the other contexts

    async def _give(self, words: tuple[TimedWord, ...], start: float) -> None:
        start += self._stalled if self._is_livekit else 0.0
        placed = [_placed(word, start, is_last=word is words[-1]) for word in words]
        if self._is_livekit or self._stalled <= STALL_SECONDS:
            await self._send_words(placed)
            return
        for word in placed:
            self._held.put_nowait((self._played_at - self._seconds + word.start, word))

    async def _send_held_words(self) -> None:
        while True:
            due, word = await self._held.get()
            with anyio.move_on_after(due - time.monotonic()):
                await self._stopping.wait()
            await self._send_words([word])
            self._held.task_done()

    async def _keep_alive(self, heard_at: Callable[[], float]) -> None:
        """Send a sample whenever the context has been quiet too long."""
        while True:
            await asyncio.sleep(min(QUIET_SECONDS, self._quiet_until(heard_at()) - time.monotonic()))
            async with self._sending:
                if time.monotonic() < self._quiet_until(heard_at()):
                    continue
                if self._kept:
                    sample, self._kept = self._kept[: len(self._sample)], self._kept[len(self._sample) :]
                    self._meter.sent(await self._send_audio(sample))
                else:
                    await self._send_audio(self._sample)

    def _quiet_until(self, heard_at: float) -> float:
        if self._seconds:
            return self._sent_at + QUIET_SECONDS
        return min(heard_at + FIRST_QUIET_SECONDS, self._sent_at + LONGEST_FIRST_QUIET_SECONDS)

    async def _send_audio(self, data: bytes) -> float:
        """Gives its seconds."""
        # json.dumps would scan the base64 for characters to escape.
        head = _message("chunk", self._id, done=False, status_code=206)[:-1]
        await self._send(f'{head}, "data": "{base64.b64encode(data).decode()}"}}')
        now, seconds = time.monotonic(), len(data) / len(self._sample) / self._output.rate
        self._stalled += max(0.0, now - self._played_at) if self._seconds else 0.0
        self._sent_at, self._played_at = now, max(now, self._played_at) + seconds
        self._seconds += seconds
        return seconds

    async def _send_words(self, words: list[TimedWord]) -> None:
        times = dict(zip(("words", "start", "end"), zip(*words, strict=True), strict=True))
        await self._send(_message("timestamps", self._id, done=False, status_code=206, word_timestamps=times))


def _placed(word: TimedWord, start: float, *, is_last: bool) -> TimedWord:
    """In a chunk that begins at `start`. Without a space after a sentence, LiveKit joins it to the next."""
    is_spaced = (is_last or _SENTENCE_END.search(word.text)) and not _UNSPACED_END.search(word.text)
    return TimedWord(word.text + " " * bool(is_spaced), round(start + word.start, 3), round(start + word.end, 3))
