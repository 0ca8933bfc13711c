"""Make separately generated pieces meet without a click."""

from collections.abc import Sequence

import numpy as np

from f5serve.audio.stretch import stretch
from f5serve.core.chunk import Chunk

FADE_SECONDS = 0.01


def join_piece(samples: np.ndarray, chunk: Chunk, rate: int) -> np.ndarray:
    """A chunk's part of the whole: its pause, then its samples at their tempo, falling to zero at a neighbour.

    A cross-fade would hold back the end of each piece until the next is ready, and overlap their words.
    """
    if chunk.tempo != 1:
        samples = stretch(samples, round(len(samples) / chunk.tempo), rate)
    start = round(chunk.pause * rate)
    piece = np.zeros(start + len(samples) + round(chunk.padding * rate), np.float32)
    speech = piece[start : start + len(samples)]
    speech[:] = samples
    length = min(round(FADE_SECONDS * rate), len(samples) // 2)
    if chunk.index or chunk.pause:
        _fade_in(speech, length)
    if not chunk.last:
        _fade_in(speech[::-1], length)
    return piece


class PartJoiner:
    """The start of what `join_piece` will give for a chunk of tempo 1, while its parts are still coming.

    Any part may turn out to end the speech, so the length of a fade is held back until more comes.
    """

    def __init__(self, chunk: Chunk, rate: int) -> None:
        self.given = 0  # samples, the pause included
        self._chunk, self._pause, self._fade = chunk, round(chunk.pause * rate), round(FADE_SECONDS * rate)
        self._held = np.zeros(self._pause, np.float32)

    def add(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """The samples that are now certain, which may be none."""
        samples = np.concatenate([self._held, *parts], dtype=np.float32)
        is_too_short = self.given + len(samples) < self._pause + 2 * self._fade  # to know the length of its fades
        end = 0 if is_too_short else len(samples) - self._fade
        self._held = samples[end:].copy()
        if end and not self.given and (self._chunk.index or self._chunk.pause):
            _fade_in(samples[self._pause :], self._fade)
        self.given += end
        return samples[:end]


def _fade_in(speech: np.ndarray, length: int) -> None:
    speech[:length] *= np.sin(np.linspace(0, np.pi / 2, length, dtype=np.float32)) ** 2
