"""Find the speech in a clip. Silence at its ends would count as speaking time, and slow every result."""

import numpy as np

from f5serve.audio.noise import band_powers, levels_above, opening_noise
from f5serve.core.errors import InputError

WINDOWS_A_SECOND = 100
_SILENCE_DBFS = -42.0  # upstream's threshold
_FAINTEST_SPEECH_DBFS = -65.0
_SPEECH_RANGE_DB = 30.0  # how far upstream's threshold lies below the loud parts of a clip at upstream's level
_NOISE_MARGIN_DB = 6.0
_DIGITAL_SILENCE_DBFS = -120.0
_LOUD_WINDOWS = 10  # so that one click does not set a clip's level
_PAUSE_WINDOWS = 100  # kept on each side of a longer pause, as upstream does
_MASKED_WINDOWS = 2  # kept at each end of speech in noise, which hides its softest parts
_LEAST_CUT_WINDOWS = 15  # less noise than this hardly slows the pace, and is left
_CLICK_WINDOWS = 6
_CLICK_DEPTH_DB = 20.0
_CLICK_GAP_WINDOWS = 25  # longer than the silence before the burst of a final "t"


def window_levels(samples: np.ndarray, rate: int) -> np.ndarray:
    """The level of each window in dBFS, leaving out any DC offset."""
    window = rate // WINDOWS_A_SECOND
    windows = np.pad(samples, (0, -len(samples) % window), mode="edge").reshape(-1, window)
    return 20 * np.log10(np.maximum(windows.std(axis=1), 1e-10))


def trim_silence(samples: np.ndarray, rate: int) -> np.ndarray:
    """The samples without the silence, noise and clicks at their ends, and with no pause over 2 s. May be empty."""
    return samples[np.repeat(_kept(samples, rate)[1], rate // WINDOWS_A_SECOND)[: len(samples)]]


def has_noisy_ends(samples: np.ndarray, rate: int) -> bool:
    """Whether `trim_silence` cuts more than silence."""
    return not np.array_equal(*_kept(samples, rate))


def _kept(samples: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """The windows that are left without silence, and those that are left without noise and clicks too."""
    levels = window_levels(samples, rate)
    loud = float(np.sort(levels)[-_LOUD_WINDOWS:][0])
    threshold = _threshold(levels, loud)
    sound = _spanned(np.flatnonzero(levels >= threshold), len(levels))
    if not sound.any():
        return sound, sound
    inside = np.flatnonzero(sound)
    powers = band_powers(samples, rate, rate // WINDOWS_A_SECOND)
    ends = (opening_noise(powers[order], levels[order], threshold, loud) for order in (inside, inside[::-1]))
    if noises := [noise for noise in ends if noise is not None]:
        levels = levels_above(powers, np.max(noises, axis=0))
    sounding = _without_clicks(levels, threshold, loud)
    speech = _spanned(sounding, len(levels))
    if noises:
        speech = np.convolve(speech, np.ones(2 * _MASKED_WINDOWS + 1), "same").astype(bool)
    speech &= sound
    return sound, speech if len(sounding) and sound.sum() - speech.sum() >= _LEAST_CUT_WINDOWS else sound


def _spanned(sounding: np.ndarray, count: int) -> np.ndarray:
    keep = np.zeros(count, dtype=bool)
    if len(sounding):
        keep[sounding[0] : sounding[-1] + 1] = True
    for gap in np.flatnonzero(np.diff(sounding) > 2 * _PAUSE_WINDOWS):
        keep[sounding[gap] + 1 + _PAUSE_WINDOWS : sounding[gap + 1] - _PAUSE_WINDOWS] = False
    return keep


def _without_clicks(levels: np.ndarray, threshold: float, loud: float) -> np.ndarray:
    """The sounding windows from the first sound that could be a word to the last."""
    sounding = np.flatnonzero(levels >= threshold)
    if not len(sounding):
        return sounding
    sounds = np.split(sounding, np.flatnonzero(np.diff(sounding) > _CLICK_GAP_WINDOWS) + 1)
    words = [sound for sound in sounds if not _is_click(levels[sound[0] : sound[-1] + 1])]
    return sounding[(sounding >= words[0][0]) & (sounding <= words[-1][-1])] if words else sounding


def _is_click(levels: np.ndarray) -> bool:
    """It dies away sooner than the shortest vowel."""
    return len(levels) <= _CLICK_GAP_WINDOWS and np.sum(levels > levels.max() - _CLICK_DEPTH_DB) <= _CLICK_WINDOWS


def _threshold(levels: np.ndarray, loud: float) -> float:
    """Upstream's fixed threshold would eat a quiet clip's words, so it falls with the clip, down to its noise."""
    if loud < _FAINTEST_SPEECH_DBFS:
        level = f"peaks at {loud:.0f} dBFS" if loud > _DIGITAL_SILENCE_DBFS else "has no signal"
        raise InputError(
            f"The reference audio is silent: it {level}, and speech must reach {_FAINTEST_SPEECH_DBFS:.0f} dBFS"
        )
    noise = float(np.percentile(levels[levels > _DIGITAL_SILENCE_DBFS], 5))
    return min(_SILENCE_DBFS, max(loud - _SPEECH_RANGE_DB, noise + _NOISE_MARGIN_DB))
