"""The result of a request, or one piece of a stream."""

import os
from dataclasses import dataclass, field

import numpy as np

from f5serve.audio.files import save_audio


@dataclass(frozen=True, eq=False)
class Speech:
    """Mono float32 samples, and the seed that makes them again."""

    samples: np.ndarray = field(repr=False)
    seed: int
    sample_rate: int

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .wav, .flac, .mp3, .ogg or .opus file, as the name says."""
        save_audio(path, self.samples, self.sample_rate)
