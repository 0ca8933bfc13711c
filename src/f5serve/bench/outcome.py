"""What became of each request, and the figures that follow from many."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from f5serve.bench.wer import BY_CHARACTER

PERCENTILES = (50, 90, 95, 99)

Summary = dict[str, float]  # a figure that was not measured is absent


@dataclass
class Outcome:
    """Times are in seconds from when the request was due to be sent."""

    id: str
    text: str
    started: float = 0.0  # since its level began
    latency: float = 0.0  # until its last audio, or its failure
    first_audio: float | None = None  # of a stream
    audio_seconds: float = 0.0
    underruns: int = 0
    stalled_seconds: float = 0.0
    cause: str | None = None  # of its failure
    error: str | None = None
    audio: str | None = None  # files, relative to the report
    prompt: str | None = None
    language: str | None = None  # scoring fills in the rest
    heard: str | None = None
    errors: int | None = None
    units: int | None = None  # words, or characters, in `text`
    similarity: float | None = None

    def play(self, arrived: float, seconds: float) -> None:
        """Take a stream's next piece, for a listener who starts at the first and pauses whenever audio runs out."""
        if self.first_audio is None:
            self.first_audio = arrived
        if arrived > self.played_until:
            self.underruns += 1
            self.stalled_seconds += arrived - self.played_until
        self.audio_seconds += seconds

    @property
    def played_until(self) -> float:
        return (self.first_audio or 0.0) + self.stalled_seconds + self.audio_seconds

    @property
    def error_rate(self) -> float | None:
        return None if self.errors is None else self.errors / (self.units or 1)


def summarise(outcomes: Sequence[Outcome], seconds: float) -> Summary:
    """Speed is that of the requests that succeeded, over `seconds` of wall time that the failures shared."""
    good = [outcome for outcome in outcomes if outcome.cause is None]
    audio_seconds = sum(outcome.audio_seconds for outcome in good)
    summary: Summary = {
        "requests": len(outcomes),
        "failures": len(outcomes) - len(good),
        "seconds": seconds,
        "audio_seconds": audio_seconds,
    }
    if audio_seconds:
        summary |= {"rtf": seconds / audio_seconds, "audio_seconds_per_second": audio_seconds / seconds}
    summary |= _spread("latency", [outcome.latency for outcome in good])
    if waits := [outcome.first_audio for outcome in outcomes if outcome.first_audio is not None]:
        summary |= _spread("first_audio", waits)
        summary["underruns"] = sum(outcome.underruns for outcome in outcomes)
        summary["stalled_seconds"] = sum(outcome.stalled_seconds for outcome in outcomes)
    return summary | _quality(outcomes)


def failures_by_cause(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return dict(Counter(outcome.cause for outcome in outcomes if outcome.cause).most_common())


def _spread(name: str, seconds: Sequence[float]) -> Summary:
    if not seconds:
        return {}
    milliseconds = np.array(seconds) * 1000
    percentiles = {f"{name}_p{rank}_ms": float(np.percentile(milliseconds, rank)) for rank in PERCENTILES}
    return {f"{name}_mean_ms": float(milliseconds.mean()), **percentiles}


def _quality(outcomes: Sequence[Outcome]) -> Summary:
    summary: Summary = {}
    for name, by_character in (("wer", False), ("cer", True)):
        scored = [outcome for outcome in outcomes if (outcome.language in BY_CHARACTER) == by_character]
        if units := sum(outcome.units or 0 for outcome in scored):
            summary[name] = sum(outcome.errors or 0 for outcome in scored) / units
    if similarities := [outcome.similarity for outcome in outcomes if outcome.similarity is not None]:
        summary["similarity"] = float(np.mean(similarities))
    return summary
