"""The result of a request, or one piece of a stream."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from f5serve.audio.files import save_audio


class TimedWord(NamedTuple):
    """A word as it was written, with its punctuation, and the seconds at which it starts and ends."""

    text: str
    start: float
    end: float


@dataclass(frozen=True, eq=False)
class Speech:
    """Mono float32 samples, the seed that makes them again, and when each word is heard, if that is known."""

    samples: np.ndarray = field(repr=False)
    seed: int
    sample_rate: int
    words: tuple[TimedWord, ...] = field(default=(), repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .wav, .flac, .mp3, .ogg, .opus, .m4a or .m4b file, as the name says."""
        save_audio(path, self.samples, self.sample_rate)
