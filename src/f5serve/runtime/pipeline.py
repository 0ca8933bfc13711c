"""A chunk's way through one loaded model: admission, speech tokens, flow task, flow steps, vocoder."""

import asyncio
import math
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from f5serve.audio.cache import VoiceCache
from f5serve.audio.reference import reference_key
from f5serve.checkpoint.digest import digest_of
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import NonFiniteError
from f5serve.core.event_loop import iterate
from f5serve.core.futures import link, resolved, then, when_done
from f5serve.core.observer import Observer
from f5serve.core.options import Options
from f5serve.core.priority_pool import CLOSE_SECONDS, PriorityPool
from f5serve.core.settings import Settings
from f5serve.core.tracing import Span
from f5serve.engine.registry import open_decoder, open_engine
from f5serve.families.base import Family, FlowTask, TokenPlan, Voice
from f5serve.families.registry import open_family
from f5serve.nn.device import resolve_device
from f5serve.nn.mel import log_mel
from f5serve.nn.sampling import TokenTask
from f5serve.runtime.admission import Admission
from f5serve.runtime.block_cache import Sentence
from f5serve.runtime.generator import Generator as TokenGenerator
from f5serve.runtime.load import Load, Owed
from f5serve.runtime.sampler import Sampler
from f5serve.runtime.tally import Tally
from f5serve.runtime.utterance import Hops, speech_tokens
from f5serve.runtime.worker import UNTRACED, Worker
from f5serve.streaming.chunker import plan_chunks, warm_up
from f5serve.streaming.levels import VoiceLoudness, unknown_loudness
from f5serve.streaming.stream import AudioStream, Piece, planned
from f5serve.text.lexicon_file import read_lexicon
from f5serve.vocoders.base import Vocode

_VOCODER_THREADS = 4
_CHUNKER_THREADS = 2
_WARM_FRAMES = 64


class _Way(NamedTuple):
    """What every stage of one chunk must know."""

    voice: Voice
    span: Span
    due: float  # by the monotonic clock
    start: float  # likewise, from which its later frames' deadlines count
    first: bool
    bulk: bool
    tally: Tally | None  # unless it is bulk


class Pipeline:
    """Every method may be called from any thread. Checks and a chunk's text work run on the caller's."""

    def __init__(self, family: Family, vocode: Vocode | None, observer: Observer) -> None:
        settings = family.settings
        self.info, self.mel = family.info.deployed(settings), family.vocoder.mel
        self._family, self._observer = family, observer
        self._fingerprint = digest_of(family.fingerprint, family.vocoder.fingerprint)
        self._vocode = vocode or family.vocoder.open(resolve_device(settings))
        self._voices: VoiceCache[Voice] = VoiceCache(settings.voice_cache_mb * 2**20, observer.voice_looked_up)
        self._admission = Admission(settings.max_queue)
        open_generator = partial(_open_generator, family) if family.has_language_model else None
        self._worker = Worker(partial(_open_sampler, family), observer, open_generator)
        refuses = settings.overload == "refuse" and _is_gpu(self._worker.sampler.engine.device)
        self._load = Load(self._worker.times, refuses=refuses)
        self._vocoders = PriorityPool(_VOCODER_THREADS, "f5serve-vocoder")
        self._chunkers = PriorityPool(_CHUNKER_THREADS, "f5serve-chunker")

    @classmethod
    def load(cls, settings: Settings, *, vocode: Vocode | None = None, observer: Observer | None = None) -> "Pipeline":
        """`vocode` replaces the model's own vocoder. It is called from several threads, and never while loading."""
        resolve_device(settings)  # a wrong device or lexicon shows before any download
        if settings.lexicon:
            read_lexicon(settings.lexicon)
        pipeline = cls(open_family(settings).resolved(), vocode, observer or Observer())
        try:
            pipeline._warm_up()
        except BaseException:
            pipeline.close()
            raise
        return pipeline

    @property
    def pending(self) -> int:
        """How many requests have a chunk in flight."""
        return len(self._admission)

    @property
    def load_share(self) -> float:
        """The share of the device's time that the live audio now being heard takes to make. Bulk work is left out."""
        return self._load.share(time.monotonic())

    def voice(self, clip: Clip, *, span: Span = UNTRACED) -> Voice:
        with self._stage("voice", span):
            return self._voices.get(reference_key(clip), partial(self._family.prepare_voice, clip))

    def synthesize(self, voice: Voice, chunk: Chunk, *, span: Span = UNTRACED) -> Future[np.ndarray]:
        """One chunk's samples. Chunk 0 raises BusyError or UnavailableError if its request is not admitted.

        Cancelling the future drops the chunk at whatever stage it has reached.
        """
        chunk = replace(chunk, options=self.info.options_for(chunk.options).seeded())
        due = time.monotonic() + chunk.due_in

        place, bulk = self._admission.admit(chunk), chunk.options.priority == "bulk"
        try:
            tally = None if bulk else self._count(voice, chunk, place)
            with self._stage("text", span):
                made: Any = self._family.flow_task(voice, chunk)
        except BaseException:
            place.cancel()
            raise
        way = _Way(voice, span, due, due - chunk.held_back, chunk.first, bulk, tally)
        on_part = partial(tally.pass_on, chunk.on_part) if tally and chunk.on_part else chunk.on_part
        audio = then(made if isinstance(made, Future) else resolved(made), partial(self._begin, way, on_part))
        if tally:
            when_done(audio, tally.finish)
        link(audio, place)
        return audio

    def speak(
        self,
        text: str,
        voice: Voice,
        options: Options,
        *,
        streaming: bool,
        lexicon: object = None,
        voice_loudness: VoiceLoudness = unknown_loudness,
    ) -> Generator[Piece, None, None]:
        """A text of any length, piece by piece. This call checks, admits and starts it, and closing cancels it."""
        options, info = self.info.options_for(options).seeded(), self.info.for_request(lexicon, text)
        chunks = plan_chunks(text, voice.pace, options, info, streaming=streaming)
        info.normaliser.warn_of_dropped(text, options.language)

        def off_the_loop(work: Callable[[], Any]) -> asyncio.Future[Any]:
            """The loop's own threads take no work once the main thread has ended."""
            return asyncio.wrap_future(self._chunkers.run(time.monotonic(), work))

        synthesize, rate = partial(self.synthesize, voice), info.sample_rate
        stream = AudioStream(
            next(chunks),
            synthesize,
            rate,
            streaming=streaming,
            in_parts=info.streams_in_chunk,
            voice_loudness=voice_loudness,
        )
        return iterate(stream.pieces(planned(chunks, off_the_loop), off_the_loop))

    def drain(self) -> None:
        """Refuse new requests from now on. Those already admitted go on to their end."""
        self._admission.drain()

    def describe(self) -> dict[str, Any]:
        """What a batch job needs to know, under the keys of a server's description."""
        engine = self._worker.sampler.engine
        runs = {"engine": engine.name, "precision": engine.precision, "device": str(engine.device)}
        return {"fingerprint": self._fingerprint, **runs, **self.info.describe()}

    def close(self) -> None:
        """Fail what is pending with UnavailableError, and let the threads end."""
        self.drain()
        self._worker.close()
        self._chunkers.close(CLOSE_SECONDS)
        self._vocoders.close(CLOSE_SECONDS)

    def _count(self, voice: Voice, chunk: Chunk, place: Future[Any]) -> Tally:
        """As load, until its place is given up."""
        in_parts = bool(chunk.on_part) and self.info.streams_in_chunk
        owed = Owed.of(chunk, voice.pace, len(voice.mel), time.monotonic(), in_parts=in_parts)
        tally = Tally(self._load, owed, self.info.sample_rate * chunk.tempo, is_new=chunk.first and not chunk.index)
        when_done(place, tally.close)
        return tally

    def _begin(
        self, way: _Way, on_part: Callable[[np.ndarray], None] | None, made: FlowTask | TokenPlan
    ) -> Future[np.ndarray]:
        if isinstance(made, FlowTask):
            return self._whole(way, made)
        if on_part and self.info.streams_in_chunk:
            return self._in_hops(way, made, on_part)
        tokens = speech_tokens(made, partial(self._generate, way, urgent=made.task.most))
        return then(tokens, lambda written: self._whole(way, made.flow_task(written)))

    def _whole(self, way: _Way, task: FlowTask) -> Future[np.ndarray]:
        return then(self._solve(way, task), lambda mel: self._vocode_later(way, mel[task.speech_start :]))

    def _in_hops(self, way: _Way, plan: TokenPlan, on_part: Callable[[np.ndarray], None]) -> Future[np.ndarray]:
        prompt, held_back = len(way.voice.mel), self._family.vocoder.lookahead
        sentence = Sentence(way.voice, prompt - plan.lookahead * plan.frames_per_token)
        engine, solved = self._worker.sampler.engine, 0  # frames of speech

        def from_frame(frame: int) -> _Way:
            """Later hops are due when the listener reaches them."""
            return way._replace(due=way.start + frame / self.info.frame_rate, first=False) if frame > 0 else way

        def solve(task: FlowTask, last: bool) -> Future[Tensor]:
            nonlocal solved
            own, new, solved = from_frame(solved - held_back), task.frames - prompt - solved, task.frames - prompt
            if way.tally and not engine.cache_slots:
                way.tally.hop_begun(task, new * self.info.hop_length, last=last)
            mel = self._solve(own, task, sentence=sentence, last=last)
            when_done(mel, partial(note_hop, new))
            return mel

        def note_hop(new: int, mel: Future[Tensor]) -> None:
            if not (mel.cancelled() or mel.exception()):
                self._load.hopped(len(mel.result()), new)

        def vocode(speech: Tensor, start: int, end: int) -> Future[np.ndarray]:
            return self._vocode_later(from_frame(start), speech, start, end)

        hops = Hops(plan, prompt, engine.block, held_back, solve, vocode, on_part)
        audio = hops.run(partial(self._generate, way))
        when_done(audio, lambda _: self._worker.release(sentence))
        return audio

    def _generate(self, way: _Way, task: TokenTask, *, on_tokens: Any = None, urgent: int = 0) -> Future[list[int]]:
        assert self._worker.generator
        began, due_in, urgent = time.monotonic(), way.due - time.monotonic(), urgent * way.first
        tokens = self._worker.generator.generate(task, on_tokens=on_tokens, due_in=due_in, bulk=way.bulk, urgent=urgent)
        when_done(tokens, lambda done: None if done.cancelled() else self._end_stage("tokens", way.span, began))
        return tokens

    def _solve(self, way: _Way, task: FlowTask, **hop: Any) -> Future[Tensor]:
        due_in = way.due - time.monotonic()
        return self._worker.solve(task, due_in=due_in, first=way.first, bulk=way.bulk, span=way.span, **hop)

    def _vocode_later(self, way: _Way, speech: Tensor, start: int = 0, end: int | None = None) -> Future[np.ndarray]:
        audio = self._vocoders.run(-math.inf if way.first else way.due, partial(self._audio, way, speech, start, end))
        if not way.bulk:
            self._load.vocoding(1)
            when_done(audio, lambda _: self._load.vocoding(-1))
        return audio

    def _audio(self, way: _Way, speech: Tensor, start: int, end: int | None) -> np.ndarray:
        mel = np.ascontiguousarray(speech.numpy().T)
        with self._stage("vocoder", way.span):
            made = self._vocode(mel, start) if start else self._vocode(mel)
            count = None if end is None else (end - start) * self.info.hop_length
            samples = np.multiply(made[:count], way.voice.gain, dtype=np.float32)
        if not np.isfinite(samples).all():
            raise NonFiniteError(f"The vocoder's audio for {len(speech)} frames is not finite")
        return samples

    def _warm_up(self) -> None:
        """Load the grammars, dictionaries and kernels that the first request would otherwise wait for."""
        warm_up(self.info)
        self._family.warm_up()
        prompt = log_mel(torch.zeros(self.info.sample_rate), self.mel)[: _WARM_FRAMES // 2]
        self._worker.solve(self._family.probe_task(prompt, _WARM_FRAMES)).exception()
        if self._worker.error:
            raise self._worker.error

    @contextmanager
    def _stage(self, stage: str, span: Span) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._end_stage(stage, span, began)

    def _end_stage(self, stage: str, span: Span, began: float) -> None:
        seconds = time.monotonic() - began
        self._observer.staged(stage, seconds)
        span.stage(stage, seconds)


def _is_gpu(device: torch.device) -> bool:
    """A CPU is seldom fast enough for even one listener, so there a new stream only waits."""
    return device.type != "cpu"


def _open_generator(family: Family, wake: Callable[[], None]) -> TokenGenerator:
    return TokenGenerator(open_decoder(family), wake)


def _open_sampler(family: Family) -> Sampler:
    engine = open_engine(family)
    return Sampler(engine, family.load_conditioning(engine.device, engine.precision))
