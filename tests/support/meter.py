"""ITU-R BS.1770 from its published coefficients, as a second opinion on the meter that the product uses."""

import numpy as np
from scipy.signal import lfilter, resample_poly

_SHELF = [1.53512485958697, -2.69169618940638, 1.19839281085285], [1, -1.69065929318241, 0.73248077421585]
_HIGH_PASS = [1, -2, 1], [1, -1.99004745483398, 0.99007225036621]


def lufs(samples, rate):
    weighted = lfilter(*_HIGH_PASS, lfilter(*_SHELF, resample_poly(samples.astype(float), 48_000, rate)))
    tenths = np.square(weighted[: len(weighted) // 4_800 * 4_800]).reshape(-1, 4_800).mean(axis=1)
    blocks = np.convolve(tenths, np.ones(4) / 4, "valid")
    blocks = blocks[blocks > 10 ** (-6.931)]
    return 10 * np.log10(blocks[blocks > blocks.mean() / 10].mean()) - 0.691


def true_peak(samples):
    return 20 * np.log10(np.abs(resample_poly(samples.astype(float), 4, 1)).max())


def rms(samples):
    return 10 * np.log10(np.mean(np.square(samples, dtype=float)) + 1e-20)
