"""One context's audio and word times, as messages."""

import asyncio
import base64
import json
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import numpy as np

from f5serve.audio.encode import Encoder, encode
from f5serve.audio.speech import TimedWord
from f5serve.gateway.encoder_worker import Output
from f5serve.gateway.errors import ApiError
from f5serve.gateway.meter import Meter
from f5serve.streaming.stream import Piece
from f5serve.text.alphabets import UNSPACED

SendText = Callable[[str], Awaitable[None]]

QUIET_SECONDS = 1.0  # Pipecat gives a context up after 3 s with no audio, and takes all its text for spoken
FIRST_QUIET_SECONDS = 2.0  # Pipecat times words from the first sample, so that should be speech if it can be
LONGEST_FIRST_QUIET_SECONDS = 8.0  # text that is still coming keeps Pipecat waiting, but LiveKit only for 10 s

_FIRST_SLICE_SECONDS = 0.25  # which can be on its way while the rest is encoded
_SLICE_BYTES = 96_000  # of audio in a message. Pipecat closes the socket at 1 MiB
_SENTENCE_END = re.compile(r"[.!?…।॥؟۔]\W*\Z")
_UNSPACED_END = re.compile(rf"[{UNSPACED}]\W*\Z")


def done_message(context_id: str) -> str:
    return _message("done", context_id, done=True, status_code=200)


def error_message(context_id: str | None, error: ApiError) -> str:
    """It has no `done`, with which LiveKit would take it for a normal end."""
    return _message("error", context_id, error=error.detail, status_code=error.status_code, error_code=error.code)


def _message(type: str, context_id: str | None, **fields: Any) -> str:
    return json.dumps({"type": type, "context_id": context_id, **fields})


class ContextSender:
    """Each piece is resampled by itself, since a resampler would hold back its last sound until more text came."""

    def __init__(self, send: SendText, context_id: str, meter: Meter, *, with_words: bool) -> None:
        self._send, self._id, self._meter, self._with_words = send, context_id, meter, with_words
        self._sending = asyncio.Lock()  # silence goes between pieces, never inside one
        self._silence = self._speech = 0.0  # seconds sent
        self._sent_at = time.monotonic()

    async def send_piece(self, piece: Piece, output: Output) -> None:
        """Its words follow its first slice, so that they delay no audio."""
        encoder, length = Encoder(output.format, piece.rate, output.rate), len(piece.samples)
        step = _SLICE_BYTES * piece.rate // output.size(1)
        first = step if self._speech else round(_FIRST_SLICE_SECONDS * piece.rate)
        slices = np.split(piece.samples, range(first, length, step))
        async with self._sending:
            start = self._speech + self._silence
            for index, samples in enumerate(slices):
                if data := encoder.write(samples * output.volume, last=index == len(slices) - 1):
                    await self._send_audio(data)
                self._meter.sent(len(samples) / piece.rate)
                if self._with_words and not index:
                    await self._send_words(replace(piece, start=start).words())
                await asyncio.sleep(0)  # for the other contexts
            self._speech += round(length * output.rate / piece.rate) / output.rate

    async def keep_alive(self, output: Output, heard_at: Callable[[], float]) -> None:
        """Send a silent sample whenever the context has been quiet too long. `heard_at` is its last message's time."""
        sample = encode(np.zeros(1, np.float32), output.rate, output.format, output.rate)
        while True:
            await asyncio.sleep(min(QUIET_SECONDS, self._quiet_until(heard_at()) - time.monotonic()))
            async with self._sending:
                if time.monotonic() >= self._quiet_until(heard_at()):
                    self._silence += 1 / output.rate
                    await self._send_audio(sample)

    def _quiet_until(self, heard_at: float) -> float:
        if self._speech or self._silence:
            return self._sent_at + QUIET_SECONDS
        return min(heard_at + FIRST_QUIET_SECONDS, self._sent_at + LONGEST_FIRST_QUIET_SECONDS)

    async def _send_audio(self, data: bytes) -> None:
        # json.dumps would scan the base64 for characters to escape.
        head = _message("chunk", self._id, done=False, status_code=206)[:-1]
        await self._send(f'{head}, "data": "{base64.b64encode(data).decode()}"}}')
        self._sent_at = time.monotonic()

    async def _send_words(self, words: tuple[TimedWord, ...]) -> None:
        if words:
            times = {
                "words": [_spaced(word.text, is_last=word is words[-1]) for word in words],
                "start": [round(word.start, 3) for word in words],
                "end": [round(word.end, 3) for word in words],
            }
            await self._send(_message("timestamps", self._id, done=False, status_code=206, word_timestamps=times))


def _spaced(word: str, *, is_last: bool) -> str:
    """Without a space after a sentence, LiveKit joins it to the next."""
    return word + " " * bool((is_last or _SENTENCE_END.search(word)) and not _UNSPACED_END.search(word))
