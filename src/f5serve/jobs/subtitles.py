"""SubRip and WebVTT files."""

import html
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from f5serve.audio.speech import TimedWord
from f5serve.core.writing import explained, replacing

SUBTITLE_FORMATS = ("srt", "vtt")
_SUBRIP_MARKUP = re.compile(r"<(?=[/A-Za-z])|\{(?=\\)|--(?=>)")


class Cue(NamedTuple):
    start: float  # seconds
    end: float
    text: str
    words: tuple[TimedWord, ...] = ()  # those of `text`, if their times are to be written


@contextmanager
def subtitle_writer(path: Path, first: int = 1) -> Iterator[Callable[[Cue], None]]:
    """Give a function that appends a cue, in the format that the suffix names. The file appears when the block ends."""
    web, numbers = path.suffix.lower() == ".vtt", count(first)
    with replacing(path) as file:

        def put(block: str) -> None:
            with explained(path):
                file.write(block.encode(errors="backslashreplace"))

        def write(whole: Cue) -> None:
            for cue in () if not whole.text else [whole] if web else _by_word(whole):
                number, times = next(numbers), f"{_clock(cue.start)} --> {_clock(cue.end)}"
                # SubRip has no escapes, so an invisible word joiner breaks up what a player would take for markup.
                text = _with_timestamps(cue) if web else _SUBRIP_MARKUP.sub("\\g<0>\u2060", cue.text.strip())
                put("\n" * (web or number > first) + f"{number}\n{times if web else times.replace('.', ',')}\n{text}\n")

        put("WEBVTT\n" * web)
        yield write


def _by_word(cue: Cue) -> Iterator[Cue]:
    """Their texts add up to the cue's. A word that takes no time, such as a dash, stays with its neighbour."""
    starts, lasting, at = [], [], 0
    for word in cue.words:
        at = cue.text.index(word.text, at)
        if _milliseconds(word.start) < _milliseconds(word.end):
            starts.append(at)
            lasting.append(word)
        at += len(word.text)
    if not lasting:
        yield cue
    for word, start, end in zip(lasting, [0, *starts[1:]], [*starts[1:], len(cue.text)], strict=False):
        yield Cue(word.start, word.end, cue.text[start:end])


def _with_timestamps(cue: Cue) -> str:
    """WebVTT allows a timestamp only after its cue's start, so a word that starts with the cue has none."""
    parts = []
    for word in _by_word(cue):
        if _milliseconds(word.start) > _milliseconds(cue.start):
            parts.append(f"<{_clock(word.start)}>")
        parts.append(html.escape(word.text, quote=False))
    return "".join(parts)


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(_milliseconds(seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
