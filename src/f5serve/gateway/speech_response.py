"""Encode speech and send it to one HTTP client, at the pace at which that client reads."""

import asyncio
import base64
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from f5serve.audio.encode import FORMATS
from f5serve.gateway.encoder_worker import Output
from f5serve.gateway.encoders import Encoding
from f5serve.gateway.meter import Meter
from f5serve.streaming.stream import Piece

EVENT_STREAM = "text/event-stream"
_SLICE_SECONDS = 4  # encoded at a time, so that a long chunk delays no other stream
_FIRST_SLICE_SECONDS = 0.25  # which can be on its way while the rest is encoded
_EVENT_BYTES = 48_000  # of audio, since some clients limit the length of a line


class UntilHangUp(Response):
    """Runs `respond` as a task, and cancels it if the client hangs up. The request's body must have been read."""

    def __init__(self, respond: Callable[[Send], Awaitable[None]]) -> None:
        super().__init__()
        self._respond = respond

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        responding, hang_up = asyncio.ensure_future(self._respond(send)), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([responding, hang_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hang_up.cancel()
            responding.cancel()
        if responding.done():
            responding.result()
        else:
            scope["state"]["record"].explain(ClientDisconnect())


class AudioSender:
    """The status waits for the first bytes, so that any failure before them is an ordinary error response.

    After them, a failure in the `sending` block leaves the response unfinished, and the server breaks the
    connection. That is the one signal that no client takes for a clean end.
    """

    def __init__(
        self, send: Send, headers: dict[str, str], output: Output, meter: Meter, *, as_events: bool, with_words: bool
    ) -> None:
        self._send, self._meter, self._record, self._rate = send, meter, meter.record, output.source_rate
        self._as_events, self._with_words = as_events, as_events and with_words
        self._headers = headers | {
            "Content-Type": EVENT_STREAM if as_events else FORMATS[output.format].media_type,
            "X-Sample-Rate": str(output.rate),
            "Cache-Control": "no-store",
            "X-Accel-Buffering": "no",  # nginx would otherwise hold the stream back
        }
        self._started = False
        self._unsent = 0.0  # seconds that the encoder has been given and the client has not
        self.under_way = asyncio.Event()  # set once the first slice has been encoded and sent

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        try:
            with self._meter:
                yield
        except Exception as error:
            if not self._started:
                raise
            explained, self._unsent = self._record.explain(error).body(), 0.0
            if self._as_events:
                await self._send_bytes(_event(type="error", **explained))

    async def send_piece(self, encoding: Encoding, piece: Piece) -> None:
        """Its words follow its first slice, so that they delay no audio."""
        first = round((_SLICE_SECONDS if self._started else _FIRST_SLICE_SECONDS) * self._rate)
        encoding_seconds = 0.0
        slices = np.split(piece.samples, range(first, len(piece.samples), _SLICE_SECONDS * self._rate))
        for index, samples in enumerate(slices):
            begun = time.perf_counter()
            data, left = await encoding.write(samples)
            encoding_seconds += time.perf_counter() - begun
            self._unsent += len(samples) / self._rate
            if data and not self._started:
                self._meter.first_audio(self._record.elapsed())
            await self._send_audio(encoding, data, left)
            self.under_way.set()
            if self._with_words and not index and (words := piece.words()):
                timed = [{"text": text, "start": round(start, 3), "end": round(end, 3)} for text, start, end in words]
                await self._send_bytes(_event(type="speech.audio.words", words=timed))
        self._record.span.stage("encode", encoding_seconds)

    async def finish(self, encoding: Encoding) -> None:
        """Send what the codec held back, or all of a whole file."""
        data, left = await encoding.write(np.zeros(0, np.float32), last=True)
        if not (self._started or self._as_events):
            self._headers["Content-Length"] = str(len(data) + left)
        done = _event(type="speech.audio.done") if self._as_events else b""  # LiveKit retries on a null "usage"
        await self._send_audio(encoding, data, left, ending=done)

    async def _send_audio(self, encoding: Encoding, data: bytes, left: int, ending: bytes | None = None) -> None:
        while left:
            await self._send_bytes(self._framed(data))
            data, left = await encoding.read()
        if data or ending is not None:
            await self._send_bytes(self._framed(data) + (ending or b""), last=ending is not None)

    def _framed(self, data: bytes) -> bytes:
        if not self._as_events:
            return data
        parts = (base64.b64encode(data[start : start + _EVENT_BYTES]) for start in range(0, len(data), _EVENT_BYTES))
        return b"".join(_event(type="speech.audio.delta", audio=part.decode()) for part in parts)

    async def _send_bytes(self, data: bytes, *, last: bool = False) -> None:
        seconds, self._unsent = self._unsent, 0.0
        if not self._started:
            self._started = True
            self._meter.answered()
            self._meter.sent(0.0)  # its characters count even if the client never reads
            await self._send({"type": "http.response.start", "status": 200, "headers": Headers(self._headers).raw})
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})
        self._meter.sent(seconds)


def _event(**fields: Any) -> bytes:
    return f"data: {json.dumps(fields)}\n\n".encode()
