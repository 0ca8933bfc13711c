"""How loud and how sharp speech is from frame to frame, with its pauses taken out."""

from typing import NamedTuple

import numpy as np

_SILENCE_DB = 30.0  # below the loud frames
_PAUSE_FRAMES = 4  # a shorter silence is the closure of a consonant
_HISS_HZ = 2_500
_DIP_FRAMES = 3  # on each side


class Contour(NamedTuple):
    """Each array has an entry for each edge of a frame, so one more than there are frames."""

    starts: np.ndarray  # where the frame after the edge starts, in frames of the whole
    ends: np.ndarray  # and where the one before it ends, which is earlier if a pause was taken out
    level: np.ndarray  # of the frame after it, from -1 for silent to 0 for loud
    dip: np.ndarray  # how far that is below its neighbours'
    hiss: np.ndarray  # from 0 for a vowel to 1 for an "s"


def contour(samples: np.ndarray, hop: int, rate: int) -> Contour:
    """`samples` are finite, and at least `hop`. Levels are relative, so audio that never changes is all loud."""
    frames = samples[: len(samples) // hop * hop].reshape(-1, hop)
    energy = np.einsum("ij,ij->i", frames, frames).astype(float) + 1e-10
    decibels = 10 * np.log10(energy)
    level = (decibels - np.sort(decibels)[len(frames) * 9 // 10]) / _SILENCE_DB
    kept = _without_pauses(level > -1)
    edges = np.append(kept, kept[-1])
    level = level[edges].clip(-1, 0)
    around = np.convolve(np.pad(level, _DIP_FRAMES, "edge"), np.ones(2 * _DIP_FRAMES + 1), "valid")
    # The likeness of neighbouring samples gives a frame's mean frequency, for far less than a spectrum costs.
    likeness = np.einsum("ij,ij->i", frames[:, 1:], frames[:, :-1]) + (frames[:, 0] ** 2 + frames[:, -1] ** 2) / 2
    sharpness = (np.arccos((likeness / energy)[edges].clip(-1, 1)) * rate / (2 * np.pi * _HISS_HZ)) ** 4
    return Contour(
        starts=np.append(kept, kept[-1] + 1),
        ends=np.append(kept[0], kept + 1),
        level=level,
        dip=around / (2 * _DIP_FRAMES + 1) - level,
        hiss=sharpness / (1 + sharpness),
    )


def _without_pauses(is_sound: np.ndarray) -> np.ndarray:
    """The frames from the first sound to the last."""
    sounding = np.flatnonzero(is_sound)
    is_kept = np.zeros(len(is_sound), bool)
    is_kept[sounding[0] : sounding[-1] + 1] = True
    for gap in np.flatnonzero(np.diff(sounding) > _PAUSE_FRAMES):
        is_kept[sounding[gap] + 1 : sounding[gap + 1]] = False
    return np.flatnonzero(is_kept)
