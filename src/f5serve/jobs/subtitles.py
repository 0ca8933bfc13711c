"""SubRip and WebVTT files."""

import html
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from f5serve.core.writing import write_file

SUBTITLE_FORMATS = ("srt", "vtt")
_SUBRIP_MARKUP = re.compile(r"<(?=[/A-Za-z])|\{(?=\\)|--(?=>)")


class Cue(NamedTuple):
    start: float  # seconds
    end: float
    text: str


def write_subtitles(path: Path, cues: Iterable[Cue]) -> None:
    """Write the format that the suffix names."""
    web = path.suffix.lower() == ".vtt"
    blocks = ["WEBVTT\n"] if web else []
    for number, cue in enumerate((cue for cue in cues if cue.text), 1):
        times = f"{_clock(cue.start)} --> {_clock(cue.end)}"
        # SubRip has no escapes, so an invisible word joiner breaks up what a player would take for markup.
        text = html.escape(cue.text, quote=False) if web else _SUBRIP_MARKUP.sub("\\g<0>\u2060", cue.text)
        blocks.append(f"{number}\n{times if web else times.replace('.', ',')}\n{text}\n")
    write_file(path, "\n".join(blocks))


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
