"""`f5_tts`: the pipeline behind Triton's tensors. A request is a whole text, or one chunk of a stream."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from f5serve.backend import capacity, wire
from f5serve.backend.allowance import Allowance
from f5serve.backend.backlog import BYTES_A_SECOND
from f5serve.backend.front import FrontModel, Request
from f5serve.backend.metrics import Metrics
from f5serve.backend.parameters import VOCODER_MODEL
from f5serve.backend.replies import Reply
from f5serve.backend.threads import limit_threads
from f5serve.backend.watchdog import STALL_SECONDS, Watchdog
from f5serve.core import limits
from f5serve.core.errors import EngineDeadError, SynthesisError
from f5serve.core.futures import when_done
from f5serve.core.observer import Observer
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.nn.device import resolve_device
from f5serve.nn.mel import MelSpec
from f5serve.runtime.pipeline import Pipeline
from f5serve.streaming.chunker import MAX_WHOLE_SECONDS

_VOCODER_FAULTS = 8  # in a row. The tensorrt backend never says that its CUDA context is lost; it only keeps failing


class SpeechModel(FrontModel):
    kinds = ("whole", "chunk")

    def open(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        limit_threads(settings)
        self._vocoder_faults = 0
        self._audio = Allowance("The replies to long requests", capacity.WHOLE_AUDIO_MB, capacity.SMALL_AUDIO_MB)
        watch = _Watch(self.metrics, self.link.fail)
        self._pipeline = Pipeline.load(settings, vocode=self._vocode, observer=watch)
        watch.dog.start(lambda: self._pipeline.pending, STALL_SECONDS[resolve_device(settings).type])
        self.metrics.gauge("queue_depth", lambda: self._pipeline.pending)
        self.metrics.declare(["first_audio_seconds"], kind="chunk")
        self.metrics.declare(["audio_seconds_total", "voice_cache_hits_total", "voice_cache_misses_total"])
        self.metrics.declare(["batch_frames_sum", "batch_frames_count"])

    def execute(self, requests: list[Any]) -> None:
        super().execute(requests)
        self.link.took_a_call()

    def warm(self) -> None:
        for frames in (limits.MIN_SPEECH_FRAMES, limits.MAX_FRAMES):
            self._vocode(np.zeros((MelSpec().channels, frames), np.float32))

    def cancel_stream(self, stream: str) -> None:
        self._pipeline.cancel(stream)

    def finalize(self) -> None:
        super().finalize()
        self._pipeline.close()

    def kind_of(self, parameters: Mapping[str, Any]) -> str:
        return "chunk" if "stream_id" in parameters else "whole"

    def begin(self, request: Request, reply: Reply) -> None:
        text, clip, options, span, opening = request.text, request.clip, request.options, request.span, False
        voice = self._pipeline.voice(clip.samples, clip.rate, clip.transcript, span=span)
        if chunk := request.chunk:
            audio, opening = self._pipeline.submit(voice, chunk, span=span), chunk.opening and request.direct
        else:
            seconds = min(request.expected_seconds(voice.pace), MAX_WHOLE_SECONDS)  # a longer one is refused below
            self._audio.hold(round(seconds * BYTES_A_SECOND), reply.closing)
            audio = self._pipeline.narrate(
                text, voice, options, streaming=False, between=reply.check, span=span
            ).whole()
        reply.on_end(audio.cancel)
        deliver = partial(self._deliver, audio, options, reply, opening)
        when_done(audio, lambda _: self.attempt(reply, deliver))

    def _deliver(self, audio: Future[np.ndarray], options: Options, reply: Reply, opening: bool) -> None:
        if audio.cancelled():
            reply.cancel()
            return
        samples = audio.result()
        reply.send(samples, options, final=True)
        self.metrics.note("audio_seconds_total", len(samples) / limits.SAMPLE_RATE)
        if opening:
            self.metrics.note("first_audio_seconds", time.monotonic() - reply.arrived, kind="chunk")

    def _vocode(self, mel: np.ndarray) -> np.ndarray:
        try:
            samples = wire.call(VOCODER_MODEL, {"mel": mel[None]})
        except SynthesisError as error:
            self._vocoder_faults += error.cause == SynthesisError.cause
            if self._vocoder_faults == _VOCODER_FAULTS:
                self.link.fail(EngineDeadError(f"the vocoder keeps failing: {error}"))
            raise
        self._vocoder_faults = 0
        return samples


class _Watch(Observer):
    def __init__(self, metrics: Metrics, fail: Callable[[BaseException], None]) -> None:
        self._metrics, self._fail = metrics, fail
        self.dog = Watchdog(fail)

    def stepped(self, frames: int, chunks: int) -> None:
        self.dog.moved()
        self._metrics.note("batch_frames_sum", frames)
        self._metrics.note("batch_frames_count")

    def staged(self, stage: str, seconds: float) -> None:
        self._metrics.note("stage_seconds_sum", seconds, stage=stage)
        self._metrics.note("stage_seconds_count", stage=stage)

    def voice_looked_up(self, hit: bool) -> None:
        self._metrics.note("voice_cache_hits_total" if hit else "voice_cache_misses_total")

    def died(self, error: BaseException) -> None:
        self._fail(error)
