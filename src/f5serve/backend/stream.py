"""`f5_tts_stream`: a chunker in front of f5_tts, which answers with each piece of audio as it is made."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from threading import Lock

from cachetools import LRUCache, cached

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.reference import reference_key
from f5serve.backend import capacity
from f5serve.backend.calls import Call
from f5serve.backend.handler import RequestHandler
from f5serve.backend.parameters import STREAM_BUFFER, read_model_info, read_value
from f5serve.backend.relay import Relay
from f5serve.backend.stream_buffer import StreamBuffer
from f5serve.core.clip import Clip
from f5serve.core.settings import Settings
from f5serve.streaming.chunker import plan_chunks
from f5serve.text.normaliser import Normaliser
from f5serve.text.pace import Pace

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
        self.info.normaliser.warm_up()
        path, transcript = demo.clip()
        lenient = replace(self.info, normaliser=Normaliser())  # the model may know no English
        pace = self._pace(Clip(*decode(path), transcript))
        plan_chunks(transcript, pace, self.info.defaults.seeded(), lenient, streaming=True)

    def warm(self) -> None:
        self._relay.cancel(uuid.uuid4().hex).result()

    def places(self, settings: Settings) -> int:
        return capacity.max_streams(settings.max_queue)

    async def answer(self, call: Call) -> None:
        pace = await self.pools.run(call, partial(self._measure, call))
        synthesize = partial(self._relay.synthesize, call.clip, call.span)
        first_audio = call.options.priority == "live"
        async with self.speak(call, pace, synthesize, streaming=True) as stream:
            self._buffer.admit(call, pace.seconds_for(call.text, call.options))
            try:
                async for piece in stream:
                    self._buffer.sending(call, len(piece) / self.info.sample_rate)
                    await self.send(call, piece, final=False)
                    del piece  # megabytes, and the next may be many seconds away
                    if first_audio:
                        self.metrics.note("first_audio_seconds", time.monotonic() - call.reply.arrived, kind="stream")
                        first_audio = False
            finally:
                self._buffer.release(call)
        await self.send(call, None, final=True)

    def _measure(self, call: Call) -> Pace:
        began = time.monotonic()
        pace = self._pace(call.clip)
        call.span.stage("voice", time.monotonic() - began)
        return pace
