"""The Python API: the server's pipeline, in this process."""

import os
import weakref
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from f5serve import demo
from f5serve.audio.decode import as_mono, decode
from f5serve.audio.speech import Speech
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.fields import check_choice
from f5serve.core.options import OPTIONS, Options
from f5serve.core.settings import Settings
from f5serve.families.base import Voice
from f5serve.runtime.pipeline import Pipeline
from f5serve.streaming.levels import clip_loudness, unknown_loudness
from f5serve.streaming.stream import Piece

Location = str | os.PathLike[str]

# A stream's loudness is set from its clip, which a prepared voice does not hold.
_clip_loudness: weakref.WeakKeyDictionary[Voice, float] = weakref.WeakKeyDictionary()


class Synthesizer:
    """A loaded model. Any number of threads may share it, and their requests are batched together.

    Bad input raises `f5serve.InputError`. The model's memory and threads are freed with the last reference to it.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._bundled_voice: Voice | None = None
        weakref.finalize(self, pipeline.close)

    @classmethod
    def load(
        cls,
        model: Location = Settings.model,
        *,
        variant: str | None = None,
        config: Location | None = None,
        vocab: Location | None = None,
        vocoder: Location | None = None,
        engine: str = Settings.engine,
        precision: str = Settings.precision,
        device: str = Settings.device,
        weights: str = Settings.weights,
        language: str | None = None,
        lexicon: Location | None = None,
        chunk_seconds: int | None = None,
        tokenizer: str | None = None,
    ) -> "Synthesizer":
        """Load a stock model by name, "demo", a checkpoint's path, or hf://org/repo/file.

        A checkpoint's `variant` ("v0" or "v1") is measured, unless it is given or upstream's YAML `config` says.
        `language` says how numbers are read where a request does not.
        """
        settings = Settings(
            model=str(model),
            variant=variant,
            config=_named(config),
            vocab=_named(vocab),
            vocoder=_named(vocoder),
            engine=engine,
            precision=precision,
            device=str(device),
            weights=weights,
            language=language,
            lexicon=_named(lexicon),
            chunk_seconds=chunk_seconds,
            tokenizer=tokenizer,
        )
        return cls(Pipeline.load(settings))

    def voice(self, audio: Location | bytes | tuple[Any, int], transcript: str = "") -> Voice:
        """Prepare a reference clip, given as a path, a file's bytes or (samples, rate), and the words it says.

        Some models can do without those.
        """
        if isinstance(audio, str | os.PathLike | bytes):
            samples, rate = decode(audio)
        elif isinstance(audio, tuple) and len(audio) == 2:
            samples, rate = as_mono(audio[0]), audio[1]
        else:
            raise InputError(f"audio must be a path, bytes or (samples, rate), not {type(audio).__name__}")
        voice = self._pipeline.voice(clip := Clip(samples, rate, transcript))
        _clip_loudness[voice] = clip_loudness(clip)
        return voice

    def speak(self, text: str, voice: Voice | None = None, **options: Any) -> Speech:
        """All of `text` as one clip, with its words' times, in a bundled voice if none is given.

        The options are the gateway's.
        """
        lexicon, chosen = options.pop("lexicon", None), _options(options).seeded()
        assert chosen.seed is not None
        pieces = self._pipeline.speak(text, self._or_bundled(voice), chosen, streaming=False, lexicon=lexicon)
        with closing(pieces):
            made = [(piece.samples, piece.words()) for piece in pieces]
        words = tuple(word for _, timed in made for word in timed)
        return Speech(np.concatenate([samples for samples, _ in made]), chosen.seed, self.sample_rate, words)

    def stream(self, text: str, voice: Voice | None = None, **options: Any) -> Generator[np.ndarray, None, None]:
        """Like `speak`, but in float32 pieces at `sample_rate` as they are made, only a few ahead of the reader.

        The request is checked and started by this call. Closing or dropping the generator cancels the rest.
        """
        lexicon, voice = options.pop("lexicon", None), self._or_bundled(voice)
        made = self._pipeline.speak(
            text, voice, _options(options), streaming=True, lexicon=lexicon, voice_loudness=partial(_loudness, voice)
        )
        pieces = self._keeping(made)
        next(pieces)
        return pieces

    @property
    def sample_rate(self) -> int:
        """Of the model's speech."""
        return self._pipeline.info.sample_rate

    def _keeping(self, pieces: Generator[Piece, None, None]) -> Generator[np.ndarray, None, None]:
        """A method, so that the model outlives its streams."""
        with closing(pieces):
            yield np.empty(0)  # taken by `stream`, since a generator that has not started never cleans up
            yield from (piece.samples for piece in pieces)

    def _or_bundled(self, voice: Voice | None) -> Voice:
        if voice is None:
            voice = self._bundled_voice = self._bundled_voice or self.voice(*demo.clip())
        if not isinstance(voice, Voice):
            raise InputError(f"voice must come from voice(audio, transcript), and this is a {type(voice).__name__}")
        return voice


def _loudness(voice: Voice, chunk: Chunk) -> float:
    return _clip_loudness[voice] if voice in _clip_loudness else unknown_loudness(chunk)


def _options(given: dict[str, Any]) -> Options:
    for name in given:
        check_choice("An option's name", name, tuple(OPTIONS))
    return Options(**given)


def _named(location: Location | None) -> str | None:
    return None if location is None else str(location)
