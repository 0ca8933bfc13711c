"""Make speech longer or shorter, and keep its pitch."""

import math
from fractions import Fraction

import numpy as np

from f5serve.core.errors import SetupError

_WINDOW_SECONDS = 0.04  # of the pieces that atempo overlaps, before it rounds them up to a power of two samples
_WINDOWS_A_SECOND = 24  # atempo has no setting for its window, but takes it from the rate that it is told
_SMALLEST_WINDOW = 16
_MARGIN_WINDOWS = 6  # of silence at each end, since atempo drops or holds back what lies near them
_MARK = 1e-6  # too faint to bear on where atempo joins its pieces
_TRIES = 4
_FADE_SECONDS = 0.003


def stretch(samples: np.ndarray, length: int, rate: int) -> np.ndarray:
    """Exactly `length` float32 samples that say the same. If the length changes, they start and end at zero."""
    samples = np.asarray(samples, dtype=np.float32)
    if length == len(samples):
        return samples
    if not length or not len(samples):
        return np.zeros(length, np.float32)
    fade = round(_FADE_SECONDS * rate)
    samples = _faded(samples, fade)  # or an abrupt end would be repeated as a click
    window = max(_SMALLEST_WINDOW, min(round(_WINDOW_SECONDS * rate), len(samples) // 2, length // 2))
    # atempo misses its aim by up to a window. A little silence does no harm, but a cut would lose a consonant.
    aim = max(1, length - window // 2)
    for _ in range(_TRIES):
        speech = _roughly(samples, len(samples) / aim, window)
        if len(speech) <= length:
            break
        aim = max(1, aim - (len(speech) - length) - window // 8)
    speech = _faded(speech[:length], fade)
    return np.pad(speech, (0, length - len(speech)))


def _roughly(samples: np.ndarray, tempo: float, window: int) -> np.ndarray:
    """A second channel marks the samples, and so shows where they lie in what comes out."""
    margin = round(_MARGIN_WINDOWS * window * max(tempo, 1.0))
    marked = np.pad(np.stack([samples, np.full_like(samples, _MARK)], axis=1), ((margin, margin), (0, 0)))
    speech, mark = _atempo(marked, tempo, window * _WINDOWS_A_SECOND).T
    inside = np.flatnonzero(mark >= mark.max() / 2)
    return speech[inside[0] : inside[-1] + 1]


def _atempo(stereo: np.ndarray, tempo: float, rate: int) -> np.ndarray:
    try:
        import av
    except ModuleNotFoundError as error:
        raise SetupError("Speech this fast or slow needs PyAV. Run: pip install av") from error

    # Beyond a factor of 2, one filter refuses to slow down, and skips sound to speed up.
    passes = max(1, math.ceil(abs(math.log2(tempo))))
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_abuffer(sample_rate=rate, format="flt", layout="stereo", time_base=Fraction(1, rate)),
        *(graph.add("atempo", f"{tempo ** (1 / passes):.9f}") for _ in range(passes)),
        graph.add("abuffersink"),
    ).configure()
    frame = av.AudioFrame.from_ndarray(stereo.reshape(1, -1), format="flt", layout="stereo")
    frame.sample_rate, frame.pts = rate, 0
    graph.push(frame)
    graph.push(None)
    pieces = []
    while True:
        try:
            pieces.append(graph.pull().to_ndarray())
        except EOFError:
            return np.concatenate(pieces, axis=1).reshape(-1, 2)


def _faded(samples: np.ndarray, length: int) -> np.ndarray:
    from_an_end = np.minimum(np.arange(len(samples)), np.arange(len(samples))[::-1])
    return samples * np.minimum(from_an_end / max(1, min(length, len(samples) // 4)), 1).astype(np.float32)
