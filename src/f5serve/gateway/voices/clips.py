"""A clip's way from a file to a model: decoded, checked, and brought to the model's rate once."""

import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from f5serve.audio.cache import VoiceCache
from f5serve.audio.decode import decode, resample
from f5serve.audio.reference import find_speech, prepare_reference
from f5serve.core.clip import Clip
from f5serve.core.limits import MAX_REFERENCE_SECONDS
from f5serve.streaming.model_info import ModelInfo
from f5serve.text.pace import Pace

MAX_STORED_RATE = 48_000

_decoding = threading.Semaphore(2)  # a small file may decode to 100 MB


def read_upload(source: bytes | Path, transcript: str = "", rate: int | None = None) -> Clip:
    """Any audio file, unchecked. Unless `rate` is given, it keeps its own, up to MAX_STORED_RATE."""
    with _decoding:
        samples, own = decode(source)
        rate = rate or min(own, MAX_STORED_RATE)
        return Clip(resample(samples, own, rate), rate, transcript)


def check_clip(clip: Clip, *, needs_transcript: bool = True) -> Clip:
    """As it will be stored: with its transcript cleaned, and trimmed if silence makes it long."""
    clip = _trimmed(clip)
    speech, _ = prepare_reference(clip, clip.rate, needs_transcript=needs_transcript)
    return replace(clip, transcript=speech.transcript)


def _trimmed(clip: Clip) -> Clip:
    """A clip travels with every chunk, so its silence must not make it longer than any speech may be."""
    is_long = len(clip.samples) > MAX_REFERENCE_SECONDS * clip.rate
    return replace(clip, samples=find_speech(clip.samples, clip.rate, clip.rate)) if is_long else clip


class _Cached(NamedTuple):
    clip: Clip
    pace: Pace

    @property
    def nbytes(self) -> int:
        return self.clip.nbytes


class ClipCache:
    """Checked clips at the rates of the models that have asked for them, each with its pace. Thread-safe."""

    def __init__(self, max_bytes: int) -> None:
        self._cache: VoiceCache[_Cached] = VoiceCache(max_bytes)

    def get(self, key: str, info: ModelInfo, read: Callable[[], Clip]) -> tuple[Clip, Pace]:
        def prepare() -> _Cached:
            given, rate = read(), info.sample_rate
            clip = _trimmed(Clip(resample(given.samples, given.rate, rate), rate, given.transcript))
            pace = info.pace(clip)
            return _Cached(replace(clip, transcript=pace.transcript), pace)

        return self._cache.get(f"{info.sample_rate} {info.hop_length} {info.needs_transcript} {key}", prepare)
