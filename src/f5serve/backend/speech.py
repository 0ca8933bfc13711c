"""`f5_tts`: the pipeline behind Triton's tensors. A request is a whole text, or one chunk of a stream."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from f5serve.backend import capacity
from f5serve.backend.calls import Call
from f5serve.backend.handler import RequestHandler
from f5serve.backend.metrics import Metrics
from f5serve.backend.vocoder import VocoderClient, limit_threads
from f5serve.backend.watchdog import STALL_SECONDS, Watchdog
from f5serve.core import limits
from f5serve.core.chunk import Chunk
from f5serve.core.memory_budget import MemoryBudget
from f5serve.core.observer import Observer
from f5serve.core.settings import Settings
from f5serve.nn.device import resolve_device
from f5serve.runtime.pipeline import Pipeline
from f5serve.streaming.stream import audio_of


class SpeechModel(RequestHandler):
    kinds = ("whole", "chunk")

    def open(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        limit_threads(settings)
        self._audio = MemoryBudget("The replies to long requests", capacity.WHOLE_AUDIO_MB, capacity.SMALL_AUDIO_MB)
        self._vocode = VocoderClient(self.control.fail)
        monitor = _Monitor(self.metrics, self.control.fail)
        self._pipeline = Pipeline.load(settings, vocode=self._vocode, observer=monitor)
        self.info = self._pipeline.info
        monitor.watchdog.start(lambda: self._pipeline.pending, STALL_SECONDS[resolve_device(settings).type])
        self.metrics.gauge("queue_depth", lambda: self._pipeline.pending)
        self.metrics.declare(["first_audio_seconds"], kind="chunk")
        self.metrics.declare(["audio_seconds_total", "voice_cache_hits_total", "voice_cache_misses_total"])
        self.metrics.declare(["batch_frames_sum", "batch_frames_count"])

    def warm(self) -> None:
        for frames in (limits.MIN_SPEECH_FRAMES, limits.MAX_FRAMES):
            self._vocode(np.zeros((self._pipeline.mel.channels, frames), np.float32))

    def execute(self, requests: list[Any]) -> None:
        super().execute(requests)
        self.control.took_a_call()

    async def answer(self, call: Call) -> None:
        samples = await (self._chunk(call, call.chunk) if call.chunk else self._whole(call))
        await self.send(call, samples, final=True)
        self.metrics.note("audio_seconds_total", len(samples) / self.info.sample_rate)
        if call.chunk and call.chunk.first and call.direct:
            self.metrics.note("first_audio_seconds", time.monotonic() - call.reply.arrived, kind="chunk")

    async def _chunk(self, call: Call, chunk: Chunk) -> np.ndarray:
        def start() -> Future[np.ndarray]:  # one job, since each return to the loop adds to a stream's first audio
            voice = self._pipeline.voice(call.take_clip(), span=call.span)
            return self._pipeline.synthesize(voice, chunk, span=call.span)

        return await audio_of(self.pools.start(call, start))

    async def _whole(self, call: Call) -> np.ndarray:
        voice = await self.pools.run(call, lambda: self._pipeline.voice(call.take_clip(), span=call.span))

        def synthesize(chunk: Chunk) -> Future[np.ndarray]:
            return self.pools.start(call, partial(self._pipeline.synthesize, voice, chunk, span=call.span))

        async with self.speak(call, voice.pace, synthesize, streaming=False) as stream:
            seconds = voice.pace.seconds_for(call.text, call.options)
            self._audio.hold(round(seconds * self.info.sample_rate * capacity.SAMPLE_BYTES), call.reply.closing)
            pieces = [piece async for piece in stream]
        return pieces[0] if len(pieces) == 1 else await asyncio.to_thread(np.concatenate, pieces)

    def finalize(self) -> None:
        super().finalize()
        self._pipeline.close()


class _Monitor(Observer):
    def __init__(self, metrics: Metrics, fail: Callable[[BaseException], None]) -> None:
        self._metrics, self._fail = metrics, fail
        self.watchdog = Watchdog(fail)

    def stepped(self, frames: int, chunks: int) -> None:
        self.watchdog.moved()
        self._metrics.note("batch_frames_sum", frames)
        self._metrics.note("batch_frames_count")

    def staged(self, stage: str, seconds: float) -> None:
        self._metrics.note("stage_seconds_sum", seconds, stage=stage)
        self._metrics.note("stage_seconds_count", stage=stage)

    def voice_looked_up(self, hit: bool) -> None:
        self._metrics.note("voice_cache_hits_total" if hit else "voice_cache_misses_total")

    def died(self, error: BaseException) -> None:
        self._fail(error)
