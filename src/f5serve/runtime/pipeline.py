"""A request's way through one loaded model: voice, text, admission, worker, vocoder."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from f5serve import demo
from f5serve.audio.cache import VoiceCache
from f5serve.audio.decode import decode
from f5serve.audio.reference import prepare_reference, reference_key
from f5serve.checkpoint.digest import digest_of
from f5serve.core.chunk import Chunk
from f5serve.core.errors import InputError, NonFiniteError
from f5serve.core.futures import fail, link, resolve, when_done
from f5serve.core.observer import Observer
from f5serve.core.options import Options
from f5serve.core.priority_pool import PriorityPool
from f5serve.core.settings import Settings
from f5serve.core.tracing import Span
from f5serve.engine.registry import open_engine
from f5serve.families.f5.load import Checkpoint, load_checkpoint
from f5serve.families.f5.locate import locate
from f5serve.families.f5.variant import settle_variant
from f5serve.families.f5.voice import Voice
from f5serve.nn.device import resolve_device
from f5serve.nn.mel import log_mel
from f5serve.runtime.admission import Admission
from f5serve.runtime.sampler import Sampler, Task
from f5serve.runtime.worker import UNTRACED, Worker
from f5serve.streaming.chunker import write_script
from f5serve.streaming.stream import Narration
from f5serve.text.coverage import check_kanji
from f5serve.text.japanese import KANJI, is_japanese
from f5serve.text.normaliser import Normaliser
from f5serve.text.pace import speech_frames
from f5serve.text.prompt import join_prompt
from f5serve.vocoders.torch_vocoder import TorchVocoder
from f5serve.vocoders.vocos_checkpoint import load_vocoder

Vocode = Callable[[np.ndarray], np.ndarray]  # a mel [channels, frames] to samples

_VOCODER_THREADS = 4
# To wait for the vocoder's last calls: a thread that is inside PyTorch when Python exits aborts the process.
_CLOSE_SECONDS = 10


class Pipeline:
    """Every method may be called from any thread. Checks and text work run on the caller's."""

    def __init__(
        self,
        settings: Settings,
        checkpoint: Checkpoint,
        reading: Normaliser,
        worker: Worker,
        vocode: Vocode,
        observer: Observer,
        fingerprint: str,
    ) -> None:
        self._fingerprint = fingerprint
        self._mel_spec, self._vocabulary = checkpoint.spec.mel, checkpoint.vocabulary
        self._reading, self._worker, self._vocode, self._observer = reading, worker, vocode, observer
        self._voices: VoiceCache[Voice] = VoiceCache(settings.voice_cache_mb * 2**20, observer.voice_looked_up)
        self._admission = Admission(settings.max_queue)
        self._pool = PriorityPool(_VOCODER_THREADS, "f5serve-vocoder")

    @classmethod
    def load(
        cls,
        settings: Settings,
        *,
        vocode: Vocode | None = None,
        observer: Observer | None = None,
    ) -> "Pipeline":
        """`vocode` replaces the model's own vocoder. It is called from several threads, and never while loading."""
        observer = observer or Observer()
        device, reading = resolve_device(settings), Normaliser.from_settings(settings)
        locate(settings)  # so that one message lists every file that is missing
        settings = settle_variant(settings)
        checkpoint, vocoder = load_checkpoint(settings), load_vocoder(settings)
        vocode = vocode or TorchVocoder(vocoder, device)
        reading = replace(reading, alphabet=checkpoint.vocabulary.alphabet)
        fingerprint = digest_of(checkpoint.fingerprint, vocoder.fingerprint)
        worker = Worker(lambda: Sampler(checkpoint, open_engine(checkpoint, settings)), observer)
        pipeline = cls(settings, checkpoint, reading, worker, vocode, observer, fingerprint)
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

    def voice(self, samples: np.ndarray, rate: int, transcript: str, *, span: Span = UNTRACED) -> Voice:
        def prepare() -> Voice:
            return Voice.of(prepare_reference(samples, rate, transcript), self._mel_spec, self._vocabulary)

        with self._stage("voice", span):
            return self._voices.get(reference_key(samples, rate, transcript), prepare)

    def narrate(
        self,
        text: str,
        voice: Voice,
        options: Options,
        *,
        streaming: bool,
        between: Callable[[], None] = lambda: None,
        span: Span = UNTRACED,
    ) -> Narration:
        """Start speaking text of any length. `between` is as for `write_script`."""
        began = time.monotonic()
        script = write_script(text, voice.pace, options, self._reading, streaming=streaming, between=between)
        span.stage("text", time.monotonic() - began)
        return Narration(script, partial(self.submit, voice, span=span))

    def submit(self, voice: Voice, chunk: Chunk, *, span: Span = UNTRACED) -> Future[np.ndarray]:
        """One chunk's samples. Chunk 0 raises BusyError or UnavailableError if its request is not admitted."""
        result = self._admission.admit(chunk)
        if result.cancelled():
            return result
        try:
            with self._stage("text", span):
                task = self._task(voice, chunk)
            mel = self._worker.submit(task, due_in=chunk.due_in, opening=chunk.opening, span=span)
        except BaseException:
            result.cancel()
            raise
        link(result, mel)
        urgency = _urgency(chunk)
        when_done(mel, lambda _: self._pool.submit(urgency, partial(self._finish, voice, mel, result, span)))
        return result

    def cancel(self, stream: str) -> None:
        """Drop every chunk of a stream, for a caller that does not hold their futures."""
        self._admission.cancel(stream)

    def drain(self) -> None:
        """Refuse new requests from now on. Those already admitted go on to their end."""
        self._admission.drain()

    def describe(self) -> dict[str, Any]:
        """What a batch job needs to know, under the keys of a server's description."""
        engine = self._worker.sampler.engine
        model = {"fingerprint": self._fingerprint, "precision": engine.precision, "device": str(engine.device)}
        return model | {"engine": engine.name} | self._reading.describe()

    def close(self) -> None:
        """Fail what is pending with UnavailableError, and let the threads end."""
        self.drain()
        self._worker.close()
        self._pool.close(_CLOSE_SECONDS)

    def _task(self, voice: Voice, chunk: Chunk) -> Task:
        text = self._vocabulary.plain(chunk.text)
        if not text.strip():
            raise InputError("text is empty")
        tokens = self._tokens(voice.transcript, text, self._reading.language_for(chunk.options.language))
        frames = voice.pace.frames + speech_frames(voice.pace, text, chunk.options)
        # As upstream does, give every token a frame, however short the time asked for.
        return Task(voice.mel, tokens, max(frames, len(tokens) + 1), chunk.options)

    def _tokens(self, transcript: str, text: str, language: str) -> list[int]:
        """The two are judged apart, since a Chinese voice may speak Japanese, and the reverse."""
        try:
            kanji_before = self._has_kanji(transcript, language)
        except InputError as error:
            raise InputError(f"In the reference transcript, {error}") from error
        kanji, encode = self._has_kanji(text, language), self._vocabulary.encode
        if kanji != kanji_before and KANJI.search(transcript) and KANJI.search(text):
            return encode(join_prompt(transcript, ""), japanese=kanji_before) + encode(text, japanese=kanji)
        return encode(join_prompt(transcript, text), japanese=kanji_before or kanji)

    def _has_kanji(self, text: str, language: str) -> bool:
        """Whether `text` has Chinese characters that are to be read as Japanese.

        A chunk of a Japanese text comes with the language "ja", and is refused if the model lacks any of them.
        """
        if not (is_japanese(text, language) and KANJI.search(text)):
            return False
        try:
            check_kanji(text, self._vocabulary.alphabet)
        except InputError:
            if language == "ja":
                raise
            return False
        return True

    def _finish(self, voice: Voice, mel: Future[Tensor], result: Future[np.ndarray], span: Span) -> None:
        if result.done():
            return
        try:
            speech = np.ascontiguousarray(mel.result().numpy()[voice.pace.frames :].T)
            with self._stage("vocoder", span):
                samples = np.multiply(self._vocode(speech), voice.gain, dtype=np.float32)
            if not np.isfinite(samples).all():
                raise NonFiniteError(f"The vocoder's audio for {speech.shape[1]} frames is not finite")
        except Exception as error:
            fail(result, error)
        else:
            resolve(result, samples)

    def _warm_up(self) -> None:
        """Load the grammars, dictionaries and kernels that the first request would otherwise wait for."""
        self._reading.warm_up()
        path, transcript = demo.clip()
        reference = prepare_reference(*decode(path), transcript)
        lenient = replace(self._reading, alphabet=None)  # the model may know no English
        write_script(transcript, reference.pace, Options(), lenient, streaming=True)
        tokens = self._vocabulary.encode("Hi, 你好。")
        mel = log_mel(torch.from_numpy(reference.samples), self._mel_spec)[: len(tokens)]
        self._worker.submit(Task(mel, tokens, 2 * len(tokens), Options(steps=1))).exception()
        if self._worker.error:
            raise self._worker.error

    @contextmanager
    def _stage(self, stage: str, span: Span) -> Iterator[None]:
        began = time.monotonic()
        yield
        seconds = time.monotonic() - began
        self._observer.staged(stage, seconds)
        span.stage(stage, seconds)


def _urgency(chunk: Chunk) -> float:
    """A place in the vocoder's queue: openings first, and the rest by when they are needed."""
    return -math.inf if chunk.opening else time.monotonic() + chunk.due_in
