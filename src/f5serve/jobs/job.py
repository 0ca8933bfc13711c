"""Run a batch job. A file that cannot be made is reported, and the others go on."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, tee
from pathlib import Path
from typing import Any

import numpy as np

from f5serve.audio.mastering import Mastering
from f5serve.core.errors import InputError, NonFiniteError
from f5serve.core.options import Options
from f5serve.core.writing import remove_leftovers
from f5serve.jobs.assembly import Finish, assembling
from f5serve.jobs.orders import Orders, Synthesize
from f5serve.jobs.planning import JobPlanner
from f5serve.jobs.prefetcher import Prefetcher, Taken
from f5serve.jobs.progress import Countdown, Progress, Status
from f5serve.jobs.recording import Recording, Track
from f5serve.jobs.report import Doubtful
from f5serve.jobs.store import ChunkStore
from f5serve.jobs.survey import Line, Survey
from f5serve.jobs.verify import Verifier
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.speakers import FindVoice, no_speakers

log = logging.getLogger(__name__)

_SILENCE = Taken(np.zeros(0, np.float32))
_AS_SPOKEN = Mastering()


@dataclass
class Summary:
    made: int = 0  # chunks
    reused: int = 0
    redone: int = 0  # whose take has changed
    files: int = 0  # written
    seconds: float = 0.0  # of their audio
    failures: dict[Path, str] = field(default_factory=dict)  # by the file or folder that was not written
    doubtful: list[Doubtful] = field(default_factory=list)


class _ChunkError(Exception):
    """One file cannot be finished, which says nothing about the rest."""


class Job:
    """Speaks through the model that `description` describes, in this process or on a number of `replicas`."""

    def __init__(
        self,
        synthesize: Synthesize,
        description: Mapping[str, Any],
        replicas: int,
        options: Options,
        store: ChunkStore,
        *,
        lexicon: Mapping[str, str] | None = None,
        find_voice: FindVoice = no_speakers,
        timestamps: bool = False,
        mastering: Mastering = _AS_SPOKEN,
        verifier: Verifier | None = None,
        retakes: Collection[int] = (),
    ) -> None:
        """With `timestamps`, subtitles hold the time of each word. `retakes` are the cues to make again."""
        planner = JobPlanner(ModelInfo.described(description), options, lexicon or {}, find_voice)
        self._orders = Orders(synthesize, description, planner, store)
        self._finish = Finish(planner.info.sample_rate, mastering, timestamps)
        self._verifier, self._retakes = verifier, retakes
        # A GPU needs many chunks to fill its steps. A CPU gains nothing, and would lose them all if interrupted.
        self._ahead = replicas * (2 if description["device"] == "cpu" else 32)

    def run(self, recordings: Sequence[Recording], progress: Progress, check: Callable[[], None]) -> Summary:
        """A fault that would meet every file, such as a lost server or a full disk, is raised.

        `check` is called wherever the job can stop cleanly, and stops it by raising.
        """
        summary, survey = Summary(), Survey(self._orders, self._finish, self._retakes, self._verifier)
        for recording in recordings:
            try:
                survey.add(recording, check)
            except InputError as error:
                summary.failures[recording.output] = str(error)
        survey.check_retakes()
        for cue, retake in survey.retakes.items():
            log.info("Retaking cue %d: %r", cue, retake.text)
        remove_leftovers(*(path for each in recordings for path in chain(*each.tracks) if path))
        (lines, ahead), retakes = tee(survey.lines()), {retake.key for retake in survey.retakes.values()}
        orders = (self._orders.order(line.recording, line.chunk, retakes) for line in ahead if line.chunk.text)
        prefetcher = Prefetcher(orders, self._orders.store, self._finish.rate, self._ahead, check, self._verifier)
        with closing(prefetcher):
            run = _Run(self._finish, prefetcher, Countdown(survey.is_slow), summary, progress, check)
            for track, its_lines in groupby(lines, lambda line: line.recording.track_of(line.chunk.chapter)):
                try:
                    run.write(track, its_lines)
                except _ChunkError as error:
                    summary.failures[track.output] = str(error)
        return replace(summary, made=prefetcher.made, reused=prefetcher.reused, redone=prefetcher.redone)


@dataclass
class _Run:
    finish: Finish
    prefetcher: Prefetcher
    countdown: Countdown
    summary: Summary
    progress: Progress
    check: Callable[[], None]

    def write(self, track: Track, lines: Iterator[Line]) -> None:
        """Chunks after a bad one are still made, for the run that mends it."""
        recording, cue, chunk = first = next(lines)
        fault, failed, doubtful = "", 0, []
        if not self.countdown.finished:
            self._report(first)
        with assembling(recording, chunk.chapter, cue - bool(chunk.written), self.finish, self.check) as assembly:
            for line in chain([first], lines):
                outcome, doubt = self.prefetcher.next() if line.chunk.text else _SILENCE
                self.countdown.tick()
                self._report(line)
                if isinstance(outcome, InputError | NonFiniteError):
                    fault, failed = fault or f"{line.chunk.text!r:.80}: {outcome}", failed + 1
                elif isinstance(outcome, BaseException):
                    raise outcome
                else:
                    placed = assembly.add(line.chunk, outcome)
                    if doubt:
                        doubtful.append(Doubtful(track.output, line.cue, placed.start, placed.text, doubt))
            if failed:
                raise _ChunkError(fault + (f" ({failed - 1} more chunks failed)" if failed > 1 else ""))
            assembly.end_chapter()
            if overflow := self.finish.overflow(track, assembly.seconds):
                raise _ChunkError(overflow)
            if recording.is_audiobook or self.finish.mastering != _AS_SPOKEN:
                self._report(line, encoding=track.output)
        self.summary.files += 1
        self.summary.seconds += assembly.seconds
        self.summary.doubtful += doubtful

    def _report(self, line: Line, encoding: Path | None = None) -> None:
        book, index = line.recording.book, line.chunk.chapter
        counts = self.countdown.finished, self.countdown.total, self.countdown.seconds_left()
        self.progress(Status(*counts, index + 1, len(book.chapters), book.chapter_title(index), encoding))
