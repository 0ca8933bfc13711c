"""Run a batch job. A recording that cannot be made is reported, and the others go on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from f5serve.audio.files import audio_writer
from f5serve.core.errors import InputError, NonFiniteError
from f5serve.core.limits import SAMPLE_RATE
from f5serve.core.options import Options
from f5serve.jobs.captions import captions
from f5serve.jobs.recording import Recording, Take, plan_takes
from f5serve.jobs.speaker import Speaker
from f5serve.jobs.store import ChunkStore
from f5serve.jobs.subtitles import Cue, write_subtitles
from f5serve.jobs.supply import Supply

Progress = Callable[[int, int], None]  # chunks finished, and chunks in all


@dataclass
class Summary:
    made: int = 0  # chunks
    reused: int = 0
    seconds: float = 0.0  # of audio written
    failures: dict[Path, str] = field(default_factory=dict)  # by the file that was not written


class _ChunkError(Exception):
    """One chunk cannot be spoken, which says nothing about the rest."""


def run_job(
    recordings: Sequence[Recording],
    options: Options,
    speaker: Speaker,
    store: ChunkStore,
    progress: Progress,
    check: Callable[[], None],
) -> Summary:
    """A fault that would meet every recording, such as a lost server or a full disk, is raised.

    `check` is called wherever the job can stop cleanly, and stops it by raising.
    """
    summary, plans = Summary(), []
    for recording in recordings:
        check()
        try:
            plans.append(plan_takes(recording, options, speaker))
        except InputError as error:
            summary.failures[recording.output] = str(error)
    total = sum(map(len, plans))
    with closing(Supply(chain.from_iterable(plans), speaker, store, check)) as supply:
        outcomes = _counted(supply, total, progress)
        for takes in plans:
            recording = takes[0].recording
            try:
                spans = _write_audio(takes, outcomes)
            except _ChunkError as error:
                summary.failures[recording.output] = str(error)
                continue
            summary.seconds += spans[-1][1] + takes[-1].line.pause
            if recording.subtitles:
                texts = captions(recording.text, [take.line.text for take in takes], speaker.reading, options.language)
                write_subtitles(
                    recording.subtitles, (Cue(*span, text) for span, text in zip(spans, texts, strict=True))
                )
    summary.made, summary.reused = supply.made, supply.reused
    return summary


def _counted(supply: Supply, total: int, progress: Progress) -> Iterator[np.ndarray | BaseException]:
    progress(0, total)
    for finished in range(1, total + 1):
        outcome = supply.next()
        progress(finished, total)
        yield outcome


def _write_audio(takes: list[Take], outcomes: Iterator[np.ndarray | BaseException]) -> list[tuple[float, float]]:
    """When each chunk's speech starts and ends. Chunks after a bad one are still made, for the run that mends it."""
    spans, faults, written = [], [], 0
    with audio_writer(takes[0].recording.output) as write:
        for take in takes:
            outcome = next(outcomes)
            if isinstance(outcome, InputError | NonFiniteError):
                faults.append(f"{take.line.text!r:.80}: {outcome}")
            elif isinstance(outcome, BaseException):
                raise outcome
            else:
                piece = take.line.piece(outcome)
                write(piece)
                spans.append((written / SAMPLE_RATE, (written + len(outcome)) / SAMPLE_RATE))
                written += len(piece)
        if faults:
            raise _ChunkError(faults[0] + (f" ({len(faults) - 1} more chunks failed)" if faults[1:] else ""))
    return spans
