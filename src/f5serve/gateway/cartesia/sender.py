"""One context's audio and word times, as messages."""

import asyncio
import base64
import json
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from f5serve.audio.encode import encode
from f5serve.audio.speech import TimedWord
from f5serve.gateway.encoder_worker import Output
from f5serve.gateway.encoders import Encoders
from f5serve.gateway.errors import ApiError
from f5serve.gateway.meter import Meter
from f5serve.streaming.stream import Piece
from f5serve.text.alphabets import UNSPACED

SendText = Callable[[str], Awaitable[None]]

QUIET_SECONDS = 1.0  # Pipecat gives a context up after 3 s with no audio, and takes all its text for spoken
FIRST_QUIET_SECONDS = 2.0  # Pipecat times words from the first sample, so that should be speech if it can be
LONGEST_FIRST_QUIET_SECONDS = 8.0  # text that is still coming keeps Pipecat waiting, but LiveKit only for 10 s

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
    def __init__(
        self, send: SendText, context_id: str, output: Output, meter: Meter, encoders: Encoders, *, with_words: bool
    ) -> None:
        self._send, self._id, self._output, self._meter = send, context_id, output, meter
        self._render = partial(encoders.render, output=output, with_words=with_words)
        self._sending = asyncio.Lock()  # silence goes between pieces, never inside one
        self._sample = encode(np.zeros(1, np.float32), output.rate, output.format, output.rate)
        self._seconds = 0.0  # sent
        self._sent_at = time.monotonic()

    async def send_piece(self, piece: Piece) -> None:
        """Its words follow its first message, so that a client which times them from its first audio has that."""
        audio, words = await self._render(replace(piece, start=0.0))
        async with self._sending:
            start = self._seconds
            for at in range(0, len(audio), _SLICE_BYTES):
                self._meter.sent(await self._send_audio(audio[at : at + _SLICE_BYTES]))
                if words and not at:
                    await self._send_words(words, start)
                await asyncio.sleep(0)  # for the other contexts

    async def keep_alive(self, heard_at: Callable[[], float]) -> None:
        """Send a silent sample whenever the context has been quiet too long. `heard_at` is its last message's time."""
        while True:
            await asyncio.sleep(min(QUIET_SECONDS, self._quiet_until(heard_at()) - time.monotonic()))
            async with self._sending:
                if time.monotonic() >= self._quiet_until(heard_at()):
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
        seconds = len(data) / len(self._sample) / self._output.rate
        self._sent_at, self._seconds = time.monotonic(), self._seconds + seconds
        return seconds

    async def _send_words(self, words: tuple[TimedWord, ...], start: float) -> None:
        times = {
            "words": [_spaced(word.text, is_last=word is words[-1]) for word in words],
            "start": [round(start + word.start, 3) for word in words],
            "end": [round(start + word.end, 3) for word in words],
        }
        await self._send(_message("timestamps", self._id, done=False, status_code=206, word_timestamps=times))


def _spaced(word: str, *, is_last: bool) -> str:
    """Without a space after a sentence, LiveKit joins it to the next."""
    return word + " " * bool((is_last or _SENTENCE_END.search(word)) and not _UNSPACED_END.search(word))
