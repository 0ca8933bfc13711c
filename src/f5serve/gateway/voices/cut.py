"""Find the same place in a long clip and in its transcript."""

import re

import numpy as np

from f5serve.audio.silence import WINDOWS_A_SECOND, window_levels
from f5serve.core.errors import InputError
from f5serve.text.alignment import find_place

KEPT_SECONDS = (4, 12)  # upstream's longest reference is 12 s
_PAUSE_WINDOWS = 15  # longer than the silence inside a word, before a stop consonant
_PAUSE_DEPTH_DB = 15.0
_MIN_LIKENESS = 0.75
_SYLLABLES = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese have no spaces, and may be cut after any character
_WORD = re.compile(rf"[{_SYLLABLES}][^\w\s]*|[^\s{_SYLLABLES}]+")


def find_pause(speech: np.ndarray, rate: int) -> int:
    """The sample in the middle of the longest pause within KEPT_SECONDS, which is most often a sentence's end."""
    first, last = (seconds * WINDOWS_A_SECOND for seconds in KEPT_SECONDS)
    levels = window_levels(speech, rate)
    quiet = levels[first:last] < np.percentile(levels, 75) - _PAUSE_DEPTH_DB
    pauses = np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2)
    start, end = max(pauses.tolist(), key=lambda pause: (pause[1] - pause[0], pause[0]), default=(0, 0))
    if end - start < _PAUSE_WINDOWS:
        raise InputError("it has no pause from {} to {} s".format(*KEPT_SECONDS))
    return int(first + (start + end) // 2) * (rate // WINDOWS_A_SECOND)


def cut_transcript(transcript: str, heard_before: str, heard_after: str) -> str:
    """The start of the user's own transcript, up to the word at which Whisper's two hearings meet.

    Both sides count, so that one word misheard, or a number written in digits, does not move the cut.
    """
    before, after = _letters(heard_before), _letters(heard_after)
    letters, ends = "", {}  # where a word ends in the transcript, by the number of letters up to there
    for word in _WORD.finditer(transcript):
        letters += _letters(word[0])
        if len(letters) <= 2 * len(before):
            ends[len(letters)] = word.end()
    place, likeness = find_place(letters, ends, before, after)
    if not place or likeness < _MIN_LIKENESS:
        raise InputError("its transcript does not match what Whisper hears in it")
    return transcript[: ends[place]].strip()


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
