"""Make separately generated pieces meet without a click."""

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
    ramp = np.sin(np.linspace(0, np.pi / 2, length, dtype=np.float32)) ** 2
    if chunk.index or chunk.pause:
        speech[:length] *= ramp
    if not chunk.last:
        speech[::-1][:length] *= ramp
    return piece
