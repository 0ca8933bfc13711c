"""Send a narration to one HTTP client, at the pace at which that client reads."""

import asyncio
import base64
import json
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from f5serve.audio.encode import FORMATS
from f5serve.client.protocol import REQUEST_ID
from f5serve.core.chunk import Chunk
from f5serve.core.errors import cause_of
from f5serve.core.futures import when_done
from f5serve.core.limits import SAMPLE_RATE
from f5serve.core.tracing import end_span
from f5serve.gateway.encoders import Encoding
from f5serve.gateway.headers import escaped, ignored_fields
from f5serve.gateway.recorder import Record
from f5serve.gateway.services import Services
from f5serve.gateway.speech_plan import SpeechPlan
from f5serve.streaming.chunker import Line
from f5serve.streaming.stream import Narration

EVENT_STREAM = "text/event-stream"
_SLICE = 4 * SAMPLE_RATE  # encoded at a time, so that a long chunk delays no other stream
_FIRST_SLICE = SAMPLE_RATE // 4  # which can be on its way while the rest is encoded
_EVENT_BYTES = 48_000  # of audio, since some clients limit the length of a line
_NOTHING = np.zeros(0, np.float32)


class SpeechResponse(Response):
    """The status waits for the first bytes, so that any failure before them is an ordinary error response."""

    def __init__(self, plan: SpeechPlan, record: Record, services: Services) -> None:
        self.background = None
        self._plan, self._record, self._services = plan, record, services
        self._model, self._metrics = plan.model.name, services.metrics
        assert record.caller
        self._usage = services.metrics.usage[record.caller.name, self._model]
        self._started = False
        self._unsent = 0.0  # seconds that the encoder has been given and the client has not
        self._may_plan = asyncio.Event()  # a stream's later chunks would take the GIL from its first audio
        self.raw_headers = []
        self.headers.update(
            {
                "Content-Type": EVENT_STREAM if plan.as_events else FORMATS[plan.output.format].media_type,
                "X-Model": escaped(self._model),
                "X-Seed": str(plan.script.seed),
                "X-Sample-Rate": str(plan.output.rate),
                "Cache-Control": "no-store",
                "X-Accel-Buffering": "no",  # nginx would otherwise hold the stream back
                **ignored_fields(plan.ignored),
            }
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        speaking = asyncio.ensure_future(self._speak(send))
        hang_up = asyncio.ensure_future(receive())  # the body has been read, so only a disconnect is left to come
        with self._metrics.open_streams.labels(self._model).track_inprogress():
            try:
                await asyncio.wait([speaking, hang_up], return_when=asyncio.FIRST_COMPLETED)
            finally:
                speaking.cancel()
                hang_up.cancel()
        if not speaking.done():
            self._metrics.failures.labels(self._model, self._record.explain(ClientDisconnect()).code).inc()
        elif error := speaking.exception():
            await self._fail(send, error)

    async def _speak(self, send: Send) -> None:
        plan, services, loop = self._plan, self._services, asyncio.get_running_loop()
        with ExitStack() as held:
            buffer = services.budget.buffer(plan.owner, "The whole reply", "A stream needs no room")
            held.enter_context(buffer)(plan.whole_bytes)
            held.callback(plan.planner.stop)
            later = partial(self._plan_later, loop) if plan.output.streamed else None  # or all is planned already
            narration = Narration(plan.script, self._submit, plan=later)
            held.callback(narration.cancel)
            encoding = held.enter_context(services.encoders.open(plan.output))
            while (piece := await asyncio.wrap_future(narration.next_piece())) is not None:
                await self._send_piece(send, encoding, piece)
                del piece  # megabytes, and the next may be many seconds away
            await self._send_rest(send, encoding)

    def _submit(self, chunk: Chunk) -> Future[np.ndarray]:
        span = self._record.span.call("chunk")
        traced = replace(chunk, trace={REQUEST_ID: self._record.id, **span.carrier()})
        audio = self._plan.model.balancer.submit(self._plan.clip, traced)
        when_done(audio, partial(end_span, span, chunk=chunk.index, characters=len(chunk.text)))
        return audio

    def _plan_later(self, loop: asyncio.AbstractEventLoop, work: Callable[[], Line]) -> Future[Line]:
        async def plan() -> Line:
            await self._may_plan.wait()
            return await self._services.lanes.run(self._plan.owner, "later", partial(self._plan.planner.run, work))

        return asyncio.run_coroutine_threadsafe(plan(), loop)

    async def _send_piece(self, send: Send, encoding: Encoding, piece: np.ndarray) -> None:
        encoding_seconds = 0.0
        for samples in np.split(piece, range(_SLICE if self._started else _FIRST_SLICE, len(piece), _SLICE)):
            begun = time.perf_counter()
            data, left = await encoding.write(samples)
            encoding_seconds += time.perf_counter() - begun
            self._unsent += len(samples) / SAMPLE_RATE
            if data and not self._started:
                self._metrics.first_audio.labels(self._model).observe(self._record.elapsed())
            await self._send_audio(send, encoding, data, left)
            self._may_plan.set()
        self._record.span.stage("encode", encoding_seconds)

    async def _send_rest(self, send: Send, encoding: Encoding) -> None:
        """What the codec held back, or all of a whole file."""
        data, left = await encoding.write(_NOTHING, last=True)
        if not (self._started or self._plan.as_events):
            self.headers["Content-Length"] = str(len(data) + left)
        done = _event(type="speech.audio.done") if self._plan.as_events else b""  # LiveKit retries on a null "usage"
        await self._send_audio(send, encoding, data, left, ending=done)

    async def _send_audio(
        self, send: Send, encoding: Encoding, data: bytes, left: int, ending: bytes | None = None
    ) -> None:
        while left:
            await self._send(send, self._framed(data))
            data, left = await encoding.read()
        if data or ending is not None:
            await self._send(send, self._framed(data) + (ending or b""), last=ending is not None)

    def _framed(self, data: bytes) -> bytes:
        if not self._plan.as_events:
            return data
        parts = (base64.b64encode(data[start : start + _EVENT_BYTES]) for start in range(0, len(data), _EVENT_BYTES))
        return b"".join(_event(type="speech.audio.delta", audio=part.decode()) for part in parts)

    async def _send(self, send: Send, data: bytes, *, last: bool = False) -> None:
        record, seconds, self._unsent = self._record, self._unsent, 0.0
        if not self._started:
            self._started, record.first_audio = True, record.elapsed()
            self._usage["requests"] += 1
            self._usage["characters"] += record.characters or 0
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": data, "more_body": not last})
        record.audio_seconds = (record.audio_seconds or 0.0) + seconds
        self._usage["audio_seconds"] += seconds
        self._metrics.audio.labels(self._model).inc(seconds)

    async def _fail(self, send: Send, error: BaseException) -> None:
        """Once audio has gone out, the response is left unfinished, and the server breaks the connection.

        That is the one signal that no client takes for a clean end. The balancer has already retried the chunk.
        """
        self._metrics.failures.labels(self._model, cause_of(error)).inc()
        if not self._started:
            raise error
        explained, self._unsent = self._record.explain(error).body(), 0.0
        if self._plan.as_events:
            await self._send(send, _event(type="error", **explained))


def _event(**fields: Any) -> bytes:
    return f"data: {json.dumps(fields)}\n\n".encode()
