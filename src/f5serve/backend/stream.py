"""`f5_tts_stream`: a chunker in front of f5_tts, which answers with each piece of audio as it is made."""

import time
import uuid
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from threading import Lock

from cachetools import LRUCache, cached

from f5serve.audio.reference import reference_key
from f5serve.backend import capacity
from f5serve.backend.calls import Call
from f5serve.backend.handler import Pieces, RequestHandler
from f5serve.backend.parameters import STREAM_BUFFER, read_model_info, read_value
from f5serve.backend.relay import Relay
from f5serve.backend.stream_buffer import StreamBuffer
from f5serve.core.futures import when_done
from f5serve.core.settings import Settings
from f5serve.streaming.chunker import estimated_seconds, warm_up

_PACES_KEPT = 8_192


class StreamModel(RequestHandler):
    kinds = ("stream",)

    def open(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        self.info = read_model_info(parameters).deployed(settings)
        # A pace is all that the chunker needs of a voice. f5_tts keeps the rest.
        self._pace = cached(LRUCache(_PACES_KEPT), reference_key, Lock())(self.info.pace)
        self._relay = Relay(settings.max_queue)
        megabytes = read_value(parameters, STREAM_BUFFER, int, capacity.STREAM_BUFFER_MB)
        self._buffer = StreamBuffer(megabytes, self.info.sample_rate)
        self.metrics.gauge("open_streams", lambda: len(self.calls))
        self.metrics.declare(["first_audio_seconds"], kind="stream")
        warm_up(self.info)

    def warm(self) -> None:
        self._relay.cancel(uuid.uuid4().hex).result()

    def places(self, settings: Settings) -> int:
        return capacity.max_streams(settings.max_queue)

    def begin(self, call: Call) -> Pieces:
        began = time.monotonic()
        pace = self._pace(call.clip)
        call.span.stage("voice", time.monotonic() - began)
        chunks = self.plan(call, pace, streaming=True)
        self._buffer.admit(call, estimated_seconds(call.text, pace, call.options, call.check))
        when_done(call.reply.closing, lambda _: self._buffer.release(call))
        return self.start(call, chunks, partial(self._relay.synthesize, call.clip, call.span), streaming=True)

    async def answer(self, call: Call, begun: Pieces) -> None:
        first_audio = call.options.priority == "live"
        async with aclosing(begun):
            async for piece in begun:
                self._buffer.sending(call, len(piece.samples) / self.info.sample_rate)
                await self.send(call, piece.samples, final=False)
                del piece  # megabytes, and the next may be many seconds away
                if first_audio:
                    self.metrics.note("first_audio_seconds", time.monotonic() - call.reply.arrived, kind="stream")
                    first_audio = False
        call.reply.send(None, final=True)
