"""Find the speech in a clip. Silence at its ends would count as speaking time, and slow every result."""

import numpy as np

from f5serve.core.errors import InputError

WINDOWS_A_SECOND = 100
_SILENCE_DBFS = -42.0  # upstream's threshold
_FAINTEST_SPEECH_DBFS = -65.0
_SPEECH_RANGE_DB = 30.0  # how far upstream's threshold lies below the loud parts of a clip at upstream's level
_NOISE_MARGIN_DB = 6.0
_DIGITAL_SILENCE_DBFS = -120.0
_LOUD_WINDOWS = 10  # so that one click does not set a clip's level
_PAUSE_WINDOWS = 100  # kept on each side of a longer pause, as upstream does


def window_levels(samples: np.ndarray, rate: int) -> np.ndarray:
    """The level of each window in dBFS, leaving out any DC offset."""
    window = rate // WINDOWS_A_SECOND
    windows = np.pad(samples, (0, -len(samples) % window), mode="edge").reshape(-1, window)
    return 20 * np.log10(np.maximum(windows.std(axis=1), 1e-10))


def trim_silence(samples: np.ndarray, rate: int) -> np.ndarray:
    """The samples without the silence at their ends, and with no pause longer than 2 s. May be empty."""
    levels = window_levels(samples, rate)
    sounding = np.flatnonzero(levels >= _threshold(levels))
    if not len(sounding):
        return samples[:0]
    keep = np.zeros(len(levels), dtype=bool)
    keep[sounding[0] : sounding[-1] + 1] = True
    for gap in np.flatnonzero(np.diff(sounding) > 2 * _PAUSE_WINDOWS):
        keep[sounding[gap] + 1 + _PAUSE_WINDOWS : sounding[gap + 1] - _PAUSE_WINDOWS] = False
    return samples[np.repeat(keep, rate // WINDOWS_A_SECOND)[: len(samples)]]


def _threshold(levels: np.ndarray) -> float:
    """Upstream's fixed threshold would eat a quiet clip's words, so it falls with the clip, down to its noise."""
    loud = float(np.sort(levels)[-_LOUD_WINDOWS:][0])
    if loud < _FAINTEST_SPEECH_DBFS:
        level = f"peaks at {loud:.0f} dBFS" if loud > _DIGITAL_SILENCE_DBFS else "has no signal"
        raise InputError(
            f"The reference audio is silent: it {level}, and speech must reach {_FAINTEST_SPEECH_DBFS:.0f} dBFS"
        )
    noise = float(np.percentile(levels[levels > _DIGITAL_SILENCE_DBFS], 5))
    return min(_SILENCE_DBFS, max(loud - _SPEECH_RANGE_DB, noise + _NOISE_MARGIN_DB))
