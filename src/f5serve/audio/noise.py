"""Tell steady noise at the ends of a clip from speech, by how its spectrum stays the same."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_BANDS_HZ = (0, 400, 1_000, 2_200, 3_600, 6_000)  # where each begins
_RUMBLE_HZ = 200  # the moving mean's first null; it halves what lies at 120 Hz
_BLOCK = 10  # windows, judged by their median so that a click does not count
_BELOW_SPEECH_DB = 14.0
_FAINT_DB = 9.0  # below the threshold, where a band may vary as it likes
_ALIKE_DB = 3.5
_STEADY_BLOCKS = 5  # longer than a speech sound is held
_OPENING_BLOCKS = 3  # in which the noise may fade in
_HEADROOM = 2.5  # over the ninth decile of the noise, which it then seldom passes


def band_powers(samples: np.ndarray, rate: int, window: int) -> np.ndarray:
    """A row for each window, which adds up to the power around it, without any rumble."""
    padding = (window // 2, -len(samples) % window + window - window // 2)
    padded = np.pad(_without_rumble(samples, rate), padding)
    frames, taper = sliding_window_view(padded, 2 * window)[::window], np.hanning(2 * window).astype(np.float32)
    spectra = np.abs(np.fft.rfft(frames * taper)) ** 2
    starts = [hertz * 2 * window // rate for hertz in _BANDS_HZ if hertz < rate / 2]
    return np.add.reduceat(spectra, starts, axis=1) / (window * np.sum(taper**2))


def opening_noise(powers: np.ndarray, levels: np.ndarray, threshold: float, loud: float) -> np.ndarray | None:
    """The most power, in each band, of any noise that these windows begin with and that could pass the threshold."""
    whole = len(powers) // _BLOCK * _BLOCK
    grouped = powers[:whole].reshape(-1, _BLOCK, powers.shape[1])
    blocks, levels = np.median(grouped, axis=1), np.median(levels[:whole].reshape(-1, _BLOCK), axis=1)
    spectra = _decibels(blocks + 10 ** ((threshold - _FAINT_DB) / 10))
    for start in range(min(_OPENING_BLOCKS, len(blocks) - _STEADY_BLOCKS)):
        if levels[start] > loud - _BELOW_SPEECH_DB:
            return None
        if levels[start] < threshold - _FAINT_DB:
            continue
        # Noise lasts. Or else it is the quietest thing in the clip, and is heard again in the pauses.
        is_floor = threshold - _ALIKE_DB < levels[start] < levels.min() + _ALIKE_DB
        for count in (_STEADY_BLOCKS, 2) if is_floor else (_STEADY_BLOCKS,):
            run = slice(start, start + count)
            alike = (np.abs(spectra - spectra[run].mean(axis=0)) < _ALIKE_DB).all(axis=1)
            if alike[run].all() and alike.sum() >= _STEADY_BLOCKS:
                return _HEADROOM * np.median(np.sort(grouped[alike], axis=1)[:, -2], axis=0)
    return None


def levels_above(powers: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each window's level in dBFS without the noise. Band by band, so that a soft "s" is heard over a hum."""
    return _decibels(np.where(powers > noise, powers, 0).sum(axis=1))


def _without_rumble(samples: np.ndarray, rate: int) -> np.ndarray:
    """Less their moving mean. What lies below a voice's pitch is too slow to be steady within a window."""
    reach = rate // _RUMBLE_HZ // 2
    sums = np.cumsum(np.pad(samples, (reach + 1, reach), mode="edge"), dtype=np.float64)
    return samples - ((sums[2 * reach + 1 :] - sums[: len(samples)]) / (2 * reach + 1)).astype(np.float32)


def _decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(power, 1e-20))
