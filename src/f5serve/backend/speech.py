"""`f5_tts`: the pipeline behind Triton's tensors. A request is a whole text, or one chunk of a stream."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from f5serve.audio.digest import glance_at
from f5serve.backend import capacity
from f5serve.backend.calls import Call, PartedReply
from f5serve.backend.handler import Pieces, RequestHandler
from f5serve.backend.metrics import Metrics
from f5serve.backend.vocoder import limit_threads
from f5serve.backend.vocoder_route import VocoderRoute
from f5serve.backend.watchdog import STALL_SECONDS, Watchdog
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.futures import link, resolved, then
from f5serve.core.memory_budget import MemoryBudget
from f5serve.core.observer import Observer
from f5serve.core.settings import Settings
from f5serve.families.base import Voice
from f5serve.nn.device import resolve_device
from f5serve.runtime.pipeline import Pipeline
from f5serve.streaming.chunker import estimated_seconds
from f5serve.streaming.stream import Synthesize, audio_of


class SpeechModel(RequestHandler):
    kinds = ("whole", "chunk")

    def open(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        limit_threads(settings)
        self._audio = MemoryBudget("The replies to long requests", capacity.WHOLE_AUDIO_MB, capacity.SMALL_AUDIO_MB)
        self._vocode = VocoderRoute(parameters, self.control.fail)
        monitor = _Monitor(self.metrics, self.control.fail)
        self._pipeline = Pipeline.load(settings, vocode=self._vocode, observer=monitor)
        self._vocode.open(settings, lambda: self._pipeline.pending)
        self.info = self._pipeline.info
        self._voices: WeakValueDictionary[int, Voice] = WeakValueDictionary()  # for as long as the pipeline keeps them
        monitor.watchdog.start(lambda: self._pipeline.pending, STALL_SECONDS[resolve_device(settings).type])
        self.metrics.gauge("queue_depth", lambda: self._pipeline.pending)
        self.metrics.gauge("load", lambda: self._pipeline.load_share)
        self.metrics.declare(["first_audio_seconds"], kind="chunk")
        self.metrics.declare(["audio_seconds_total", "voice_cache_hits_total", "voice_cache_misses_total"])
        self.metrics.declare(["batch_frames_sum", "batch_frames_count"])

    def warm(self) -> None:
        self._vocode.warm(self._pipeline.mel.channels)

    def execute(self, requests: list[Any]) -> None:
        super().execute(requests)
        self.control.took_a_call()

    def has_voice(self, clip: Clip) -> bool:
        return glance_at(clip) in self._voices

    def begin(self, call: Call) -> Future[np.ndarray] | Pieces:
        glance = glance_at(call.clip)
        voice = self._voices[glance] = self._pipeline.voice(call.take_clip(), span=call.span)
        synthesize = partial(self._pipeline.synthesize, voice, span=call.span)
        if call.chunk:
            return self._begin_chunk(call, call.chunk, synthesize)

        def off_the_loop(chunk: Chunk) -> Future[np.ndarray]:
            return self.pools.start(call, partial(synthesize, chunk)) if chunk.index else synthesize(chunk)

        chunks = self.plan(call, voice.pace, streaming=False)
        seconds = estimated_seconds(call.text, voice.pace, call.options, call.check)
        self._audio.hold(round(seconds * self.info.sample_rate * capacity.SAMPLE_BYTES), call.reply.closing)
        return self.start(call, chunks, off_the_loop, streaming=False)

    async def answer(self, call: Call, begun: Future[np.ndarray] | Pieces) -> None:
        if isinstance(begun, Future):
            await audio_of(begun)
            if not call.reply.closing.done():  # its last part has yet to be fetched, and can still be cancelled
                await asyncio.wait([asyncio.wrap_future(call.reply.closing)])
            return
        async with aclosing(begun):
            pieces = [piece.samples async for piece in begun]
        samples = pieces.pop() if len(pieces) == 1 else await asyncio.to_thread(np.concatenate, pieces)
        pieces.clear()
        await self.send(call, samples, final=True)
        self.metrics.note("audio_seconds_total", len(samples) / self.info.sample_rate)

    def _begin_chunk(self, call: Call, chunk: Chunk, synthesize: Synthesize) -> Future[np.ndarray]:
        """Its audio is sent from the vocoder's thread, which brings it."""
        sent = 0

        def send(samples: np.ndarray, *, final: bool = False) -> None:
            nonlocal sent
            is_first, sent = not sent, sent + len(samples)
            call.reply.send(self.outputs(call, samples), final=final)
            self.metrics.note("audio_seconds_total", len(samples) / self.info.sample_rate)
            if is_first and chunk.first and call.direct:
                self.metrics.note("first_audio_seconds", time.monotonic() - call.reply.arrived, kind="chunk")

        def send_the_rest(samples: np.ndarray) -> Future[np.ndarray]:
            send(samples[sent:], final=True)
            return resolved(samples)

        audio = synthesize(replace(chunk, on_part=send) if isinstance(call.reply, PartedReply) else chunk)
        link(call.reply.closing, audio)
        return then(audio, send_the_rest)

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

    def decoded(self) -> None:
        self.watchdog.moved()

    def staged(self, stage: str, seconds: float) -> None:
        self._metrics.note("stage_seconds_sum", seconds, stage=stage)
        self._metrics.note("stage_seconds_count", stage=stage)

    def voice_looked_up(self, hit: bool) -> None:
        self._metrics.note("voice_cache_hits_total" if hit else "voice_cache_misses_total")

    def died(self, error: BaseException) -> None:
        self._fail(error)
