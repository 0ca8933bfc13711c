"""Make separately generated pieces meet without a click."""

import numpy as np

from f5serve.core.limits import SAMPLE_RATE

FADE_SAMPLES = SAMPLE_RATE // 100


def joinable(samples: np.ndarray, *, fade_in: bool, fade_out: bool, pause: float) -> np.ndarray:
    """A copy of `samples` that falls to zero where it meets a neighbour, followed by `pause` seconds of silence.

    A cross-fade would hold back the end of each piece until the next is ready, and overlap their words.
    """
    piece = np.zeros(len(samples) + round(pause * SAMPLE_RATE), np.float32)
    speech = piece[: len(samples)]
    speech[:] = samples
    length = min(FADE_SAMPLES, len(samples) // 2)
    ramp = np.sin(np.linspace(0, np.pi / 2, length, dtype=np.float32)) ** 2
    if fade_in:
        speech[:length] *= ramp
    if fade_out:
        speech[::-1][:length] *= ramp
    return piece
