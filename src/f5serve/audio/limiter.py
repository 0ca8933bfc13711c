"""Hold true peaks under a ceiling. Nothing is delayed, and sound that is not near a peak passes unchanged."""

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

_HOPS_A_SECOND = 500
_HOLD_HOPS = 3  # on each side of a peak. That spans a pitch period, so that the gain does not follow the waveform
_CONTEXT_HOPS = 10  # the hold, the ramp that leads to it, and the oversampler's own reach
_OVERSAMPLING = 4  # as in ITU-R BS.1770
_CLEAR = 0.5  # of the ceiling. Between samples that are all below this, speech does not reach it


def amplitude(decibels: float) -> float:
    return float(10 ** (decibels / 20))


class Limiter:
    """For one stream, with a ceiling in dBTP. It holds back the latest 20 ms, since a peak may follow them."""

    def __init__(self, rate: int, ceiling: float) -> None:
        self._hop, self._ceiling = rate // _HOPS_A_SECOND, amplitude(ceiling)
        self._context = _CONTEXT_HOPS * self._hop
        self._kept = np.zeros(self._context, np.float32)  # the end of what has been given out, then what has not

    def add(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        """The samples that are now certain. After the `last`, it starts afresh."""
        known = np.concatenate([self._kept, samples], dtype=np.float32)
        end = len(known) if last else max(self._context, len(known) // self._hop * self._hop - self._context)
        self._kept = np.zeros(self._context, np.float32) if last else known[end - self._context :].copy()
        if np.abs(known).max() > _CLEAR * self._ceiling:
            known *= self._gains(known)
        return known[self._context : end]

    def _gains(self, samples: np.ndarray) -> np.ndarray:
        padded = np.pad(samples, (0, -len(samples) % self._hop + self._hop))
        hops = len(padded) // self._hop
        between = soxr.resample(padded, 1, _OVERSAMPLING)
        peaks = np.maximum(*(np.abs(each).reshape(hops, -1).max(axis=1) for each in (padded, between)))
        needed = np.pad(self._ceiling / np.maximum(peaks, self._ceiling), 2 * _HOLD_HOPS, "edge")
        # An edge's gain is a mean of minima, each of which covers the hops on both sides of that edge.
        held = sliding_window_view(needed, 2 * _HOLD_HOPS + 2).min(axis=1)
        edges = sliding_window_view(held, 2 * _HOLD_HOPS).mean(axis=1)
        edges = np.append(edges, edges[-1])
        ramp = np.arange(self._hop, dtype=np.float32) / self._hop
        return (edges[:-1, None] + np.diff(edges)[:, None] * ramp).ravel()[: len(samples)]
