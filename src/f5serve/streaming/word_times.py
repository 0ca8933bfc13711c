"""When each written word of a chunk is heard, estimated from its audio and its text.

The text becomes a row of landmarks: the middle of each sound, and the gap between two words. They are laid along the
audio in order. A layout is likelier the nearer each step is to its share of the time, and the better each landmark
suits the frame that it falls on. The numbers were chosen on the tuning texts of benchmarks/word_times.py.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from f5serve.audio.contour import Contour, contour
from f5serve.audio.speech import TimedWord
from f5serve.core.chunk import Chunk, Word
from f5serve.streaming.letter_sounds import BREATH, HISS, HUM, MUTE, STOP, UNKNOWN, VOWEL, sounds_of

_GAP, _PHRASE_GAP = _GAPS = " ,"
_PHRASE_END = re.compile(r"(?:[.,;:!?…—–)。，、；：！？،؛؟।॥።፣။։]|--|(?<!\S)-)\W{0,8}$")

# A landmark's length, and its log odds for each unit of a frame's level, dip, hiss and pause.
_LANDMARKS = {
    VOWEL: (1.1, (0, -3, -3, 0)),
    HISS: (1.3, (2, 0, 4, 0)),
    STOP: (1.1, (-2, 3, 0, 0)),
    BREATH: (1.0, (1, 3, 1, 0)),
    HUM: (0.9, (0, 0, -2, 0)),
    MUTE: (0.3, (0, 0, 0, 0)),
    UNKNOWN: (1.0, (0, 0, 0, 0)),
    _GAP: (0.2, (0, 4, 0, 4)),
    _PHRASE_GAP: (0.2, (0, 4, 0, 8)),
}
_WEIGHTS = np.array([weights for _, weights in _LANDMARKS.values()], float)
_FRAME_SECONDS = 0.02  # at speed 1. Frames stretch with the speech, so that a count of them holds at any speed
_LONG_PAUSE_FRAMES = 10  # a longer one says no more
_DRAWL, _DRAWN_SOUNDS = 1.5, 3  # the end of a phrase is spoken more slowly
_SPREAD = 0.7  # of the logarithm of a step's length
_QUICK_TAPS = 11  # numpy convolves with so many or fewer several times faster
_RESCALE_STEPS = 16  # often enough that no odds overflow
_LEAST_ODDS = 1e-100  # so that audio which suits no layout still gets one


def time_words(piece: np.ndarray, chunk: Chunk, rate: int, start: float = 0.0) -> tuple[TimedWord, ...]:
    """The words of `chunk` as written, in order. `piece` is from `join_piece`, and begins at `start` seconds.

    No two overlap, and a pause belongs to neither of its neighbours. A word that is not spoken takes no time.
    """
    first = min(round(chunk.pause * rate), len(piece))
    speech = piece[first : max(first, len(piece) - round(chunk.padding * rate))]
    hop = _FRAME_SECONDS * rate / chunk.tempo / (chunk.options.speed or 1.0)
    seconds = (start + (first + _spans(speech, chunk.words, hop, rate)) / rate).tolist()
    return tuple(timed for word, span in zip(chunk.words, seconds, strict=True) for timed in _written(word, *span))


def _spans(speech: np.ndarray, words: Sequence[Word], usual_hop: float, rate: int) -> np.ndarray:
    """The samples at which each word starts and ends."""
    sounds = sounds_of(word.spoken for word in words)
    if not any(sounds) or not len(speech):
        return np.zeros((len(words), 2))
    marks, lengths = _landmarks(words, sounds)
    hop = max(1, min(round(usual_hop), len(speech) // len(marks)))  # hurried speech still has room for every word
    heard = contour(speech, hop, rate)
    edges = _gap_edges(marks, lengths, heard)[[0, *accumulate(map(bool, sounds))]]
    ends = heard.ends[edges[1:]]
    return hop * np.stack([np.minimum(heard.starts[edges[:-1]], ends), ends], axis=1)


def _landmarks(words: Sequence[Word], sounds: Sequence[str]) -> tuple[str, np.ndarray]:
    """A character for each, with a gap at both ends, and their lengths."""
    marks = _GAP
    for word, own in zip(words, sounds, strict=True):
        if own:
            marks += own + _GAP
        if _PHRASE_END.search(word.spoken):
            marks = marks[:-1] + _PHRASE_GAP
    marks = marks[:-1] + _PHRASE_GAP
    lengths = np.array([_LANDMARKS[mark][0] for mark in marks])
    for drawn in re.finditer(f"[^{_GAPS}]{{1,{_DRAWN_SOUNDS}}}(?={_PHRASE_GAP})", marks):
        lengths[drawn.start() : drawn.end()] *= _DRAWL
    return marks, lengths


def _gap_edges(marks: str, lengths: np.ndarray, heard: Contour) -> np.ndarray:
    """The edge of `heard` that each gap falls on: its median over all layouts, by the forward-backward algorithm."""
    frames, inner = len(heard.level) - 1, marks[1:-1]
    if not (gaps := [mark for mark in inner if mark in _GAPS]):
        return np.array([0, frames])
    pause = np.minimum((heard.starts - heard.ends) / _LONG_PAUSE_FRAMES, 1)
    fits = np.exp(np.einsum("ij,jk->ik", _WEIGHTS, np.array([heard.level, heard.dip, heard.hiss, pause])))
    onward, back = (dict(zip(_LANDMARKS, each, strict=True)) for each in (fits, fits[:, ::-1].copy()))
    steps = _steps(lengths, frames)
    odds = _reach(inner, steps[:-1], onward) * _reach(inner[::-1], steps[:0:-1], back)[::-1, ::-1]
    below = np.cumsum(odds * [onward[gap] for gap in gaps], axis=1)
    return np.maximum.accumulate([0, *(below < below[:, -1:] / 2).sum(axis=1), frames])


def _steps(lengths: np.ndarray, frames: int) -> np.ndarray:
    """From each landmark to the next, the odds of a step of 0 frames, 1 frame and so on: a log-normal curve."""
    shares = lengths[:-1] + lengths[1:]
    taken = 1 + np.arange(max(_QUICK_TAPS, 3 * frames // len(shares)))
    ratios = np.log(taken) - np.log(1 + shares * frames / shares.sum())[:, None]
    return np.exp(-0.5 * (ratios / _SPREAD) ** 2) / taken


def _reach(marks: str, steps: np.ndarray, fits: Mapping[str, np.ndarray]) -> np.ndarray:
    """For each gap, the odds that it falls on each edge, given only the landmarks before it."""
    odds, reached = np.zeros(edges := len(fits[_GAP])), []
    odds[0] = 1
    for index, (mark, step) in enumerate(zip(marks, steps, strict=True)):
        odds = np.convolve(odds, step)[:edges]
        if index % _RESCALE_STEPS == 0:
            odds = odds / odds.max() + _LEAST_ODDS
        if mark in _GAPS:
            reached.append(odds)
        odds = odds * fits[mark]
    return np.array(reached)


def _written(word: Word, start: float, end: float) -> Iterator[TimedWord]:
    """Written words that are read together, as in "$5 million", divide their time by their lengths."""
    texts = word.written.split()
    if len(texts) == 1:
        yield TimedWord(texts[0], start, end)
    elif texts:
        *shares, whole = accumulate(map(len, sounds_of(texts)))
        inner = (min(end, start + (end - start) * share / (whole or 1)) for share in shares)
        for text, span in zip(texts, pairwise([start, *inner, end]), strict=True):
            yield TimedWord(text, *span)
