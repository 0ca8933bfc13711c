"""The report with which a verified job ends."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from f5serve.jobs.verify import Doubt


class Doubtful(NamedTuple):
    output: Path
    cue: int
    seconds: float  # from the start of `output`
    text: str
    doubt: Doubt


def report_lines(doubtful: Sequence[Doubtful]) -> list[str]:
    if not doubtful:
        return ["Verified: no chunk is doubtful"]
    count = "1 chunk is" if len(doubtful) == 1 else f"{len(doubtful):,} chunks are"
    lines = [f"Verified: {count} still doubtful. Listen there, and redo a bad one with --retake CUE"]
    for output, cue, seconds, text, doubt in doubtful:
        minutes, second = divmod(int(seconds), 60)
        lines += [
            f"Cue {cue} at {minutes // 60}:{minutes % 60:02}:{second:02} in {output}: {doubt.reason}",
            f"  text:  {text}",
            f"  heard: {doubt.heard or '(nothing)'}",
        ]
    return ["".join(c if c.isprintable() else " " for c in line) for line in lines]  # a book may hold escape codes
