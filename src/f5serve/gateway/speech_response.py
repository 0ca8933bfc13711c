"""Send a narration to one HTTP client, at the pace at which that client reads."""

import asyncio
import base64
import json
import time
from typing import Any

import numpy as np
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from f5serve.audio.encode import Encoder
from f5serve.core.errors import F5ServeError
from f5serve.core.limits import SAMPLE_RATE
from f5serve.gateway.errors import api_error
from f5serve.gateway.services import Services
from f5serve.narrator.narration import Narration

EVENT_STREAM = "text/event-stream"
_SLICE = SAMPLE_RATE  # encoded at a time, so that a long chunk delays no other stream, and events stay small


class SpeechResponse(Response):
    """The status waits for the first bytes, so that any failure before them is an ordinary error response."""

    def __init__(self, narration: Narration, encoder: Encoder, media_type: str, model: str, services: Services) -> None:
        self.background = None
        self._narration = narration
        self._encoder = encoder
        self._model = model
        self._threads = services.encoders
        self._metrics = services.metrics
        self._as_events = media_type == EVENT_STREAM
        self._started = False
        self.raw_headers = []
        self.headers.update(
            {
                "Content-Type": media_type,
                "X-Seed": str(narration.seed),
                "X-Sample-Rate": str(encoder.rate),
                "Cache-Control": "no-store",
                "X-Accel-Buffering": "no",  # nginx would otherwise hold the stream back
            }
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        speaking = asyncio.ensure_future(self._speak(send, scope["state"]["arrived"]))
        hang_up = asyncio.ensure_future(receive())  # the body has been read, so only a disconnect is left to come
        with self._metrics.open_streams.labels(self._model).track_inprogress():
            try:
                await asyncio.wait([speaking, hang_up], return_when=asyncio.FIRST_COMPLETED)
            finally:
                speaking.cancel()
                hang_up.cancel()
                self._narration.cancel()
        if not speaking.done():
            self._metrics.failures.labels(self._model, "hung_up").inc()
        elif error := speaking.exception():
            await self._fail(send, error)

    async def _speak(self, send: Send, arrived: float) -> None:
        while (piece := await asyncio.wrap_future(self._narration.next_piece())) is not None:
            for start in range(0, len(piece), _SLICE):
                if data := await self._encode(piece[start : start + _SLICE]):
                    if not self._started:
                        self._metrics.first_audio.labels(self._model).observe(time.perf_counter() - arrived)
                    await self._send(send, data)
            self._metrics.audio.labels(self._model).inc(len(piece) / SAMPLE_RATE)
        data = await self._encode(np.zeros(0, np.float32), last=True)
        if self._as_events:
            data += _event(type="speech.audio.done")  # with no "usage": LiveKit retries on a null one
        if not self._started:
            self.headers["Content-Length"] = str(len(data))
        await self._send(send, data, last=True)

    async def _encode(self, samples: np.ndarray, *, last: bool = False) -> bytes:
        def encode() -> bytes:
            data = self._encoder.write(samples, last=last)
            if data and self._as_events:
                return _event(type="speech.audio.delta", audio=base64.b64encode(data).decode())
            return data

        return await asyncio.get_running_loop().run_in_executor(self._threads, encode)

    async def _send(self, send: Send, data: bytes, *, last: bool = False) -> None:
        if not self._started:
            self._started = True
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": data, "more_body": not last})

    async def _fail(self, send: Send, error: BaseException) -> None:
        """Once audio has gone out, the response is left unfinished, and the server breaks the connection.

        That is the one signal that no client takes for a clean end. The balancer has already retried the chunk.
        """
        self._metrics.failures.labels(self._model, getattr(error, "cause", F5ServeError.cause)).inc()
        if not self._started:
            raise error
        explained = api_error(error).body()
        if self._as_events:
            await self._send(send, _event(type="error", **explained))


def _event(**fields: Any) -> bytes:
    return f"data: {json.dumps(fields)}\n\n".encode()
