"""Run a batch job. A recording that cannot be made is reported, and the others go on."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from f5serve.audio.files import audio_writer
from f5serve.audio.join import join_piece
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError, NonFiniteError, SetupError
from f5serve.core.options import Options
from f5serve.jobs.planning import JobPlanner
from f5serve.jobs.prefetcher import Make, Prefetcher
from f5serve.jobs.recording import Recording
from f5serve.jobs.store import ChunkStore, chunk_key, unstretched
from f5serve.jobs.subtitles import Cue, write_subtitles
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.speakers import FindVoice, no_speakers
from f5serve.streaming.word_times import time_words

_MAX_WAV_SAMPLES = 2**31

Synthesize = Callable[[Clip, Chunk], Future[np.ndarray]]
Progress = Callable[[int, int], None]  # chunks finished, and chunks in all
Outcomes = Iterator[np.ndarray | BaseException]


@dataclass
class Summary:
    made: int = 0  # chunks
    reused: int = 0
    seconds: float = 0.0  # of audio written
    failures: dict[Path, str] = field(default_factory=dict)  # by the file that was not written


class _ChunkError(Exception):
    """One recording cannot be finished, which says nothing about the rest."""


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
    ) -> None:
        """With `timestamps`, subtitles hold the time of each word."""
        if "fingerprint" not in description:
            raise SetupError("A batch job needs a server that says which model it runs, as `f5serve serve` does")
        self._synthesize, self._store, self._timestamps = synthesize, store, timestamps
        self._planner = JobPlanner(ModelInfo.described(description), options, lexicon or {}, find_voice)
        self._info = self._planner.info
        self._model = f"{description['fingerprint']} {description['precision']}"  # differs whenever the sound could
        self._is_older = "natural_speeds" not in description  # such a server may go by bytes alone, and leave noise in
        # A GPU needs many chunks to fill its steps. A CPU gains nothing, and would lose them all if interrupted.
        self._ahead = replicas * (2 if description["device"] == "cpu" else 32)

    def run(self, recordings: Sequence[Recording], progress: Progress, check: Callable[[], None]) -> Summary:
        """A fault that would meet every recording, such as a lost server or a full disk, is raised.

        `check` is called wherever the job can stop cleanly, and stops it by raising.
        """
        summary, plans, wanted = Summary(), [], []
        for recording in recordings:
            check()
            try:
                chunks, requests = self._plan(recording)
            except InputError as error:
                summary.failures[recording.output] = str(error)
            else:
                plans.append((recording, chunks))
                wanted += requests
        with closing(Prefetcher(wanted, self._store, self._info.sample_rate, self._ahead, check)) as prefetcher:
            outcomes = _counted([chunk for _, chunks in plans for chunk in chunks], prefetcher, progress)
            for recording, chunks in plans:
                check()
                try:
                    summary.seconds += self._write(recording, chunks, outcomes)
                except _ChunkError as error:
                    summary.failures[recording.output] = str(error)
        return replace(summary, made=prefetcher.made, reused=prefetcher.reused)

    def _plan(self, recording: Recording) -> tuple[list[Chunk], list[tuple[str, Make]]]:
        """Its chunks, and what the prefetcher needs for each that has words."""
        chunks = [self._as_stored(recording, chunk) for chunk in self._planner.chunks(recording)]
        if fault := self._overflow(recording, sum(chunk.total_seconds for chunk in chunks)):
            raise InputError(fault)
        return chunks, [
            (self._key(recording, each), partial(self._make, recording, each)) for each in chunks if each.text
        ]

    def _overflow(self, recording: Recording, seconds: float) -> str | None:
        limit = _MAX_WAV_SAMPLES // self._info.sample_rate
        if seconds <= limit or recording.output.suffix.lower() != ".wav":
            return None
        return (
            f"The speech would last {seconds / 3600:.0f} hours, and a WAV file holds {limit / 3600:.1f}. "
            "Write .flac, .mp3 or .opus"
        )

    def _as_stored(self, recording: Recording, chunk: Chunk) -> Chunk:
        """So that an upgrade does not make a finished book again."""
        older = unstretched(chunk)
        return older if older and self._key(recording, older) in self._store else chunk

    def _key(self, recording: Recording, chunk: Chunk) -> str:
        (_, pace, _), clip = self._planner.speaker(recording, chunk.voice)
        pacing: object = None
        if clip.is_noisy or not pace.is_upstreams(chunk.text, chunk.options):
            pacing = "unknown" if self._is_older else [pace.seconds, pace.seconds_for(chunk.text, chunk.options)]
        return chunk_key(chunk, clip.key, self._model, self._info.normaliser, pacing)

    def _make(self, recording: Recording, chunk: Chunk) -> Future[np.ndarray]:
        """Each chunk is a request of its own, so that a full server may refuse any of them."""
        (clip, pace, _), _ = self._planner.speaker(recording, chunk.voice)
        request = replace(chunk, index=0, last=True, stream=uuid.uuid4().hex, due_in=chunk.seconds)
        return self._synthesize(replace(clip, transcript=pace.transcript), request)

    def _write(self, recording: Recording, chunks: list[Chunk], outcomes: Outcomes) -> float:
        """The seconds that it lasts. Chunks after a bad one are still made, for the run that mends it."""
        rate, cues, faults, written = self._info.sample_rate, [], [], 0
        with audio_writer(recording.output, rate) as write:
            for chunk, outcome in zip(chunks, outcomes, strict=False):
                if isinstance(outcome, InputError | NonFiniteError):
                    faults.append(f"{chunk.text!r:.80}: {outcome}")
                elif isinstance(outcome, BaseException):
                    raise outcome
                else:
                    piece = join_piece(outcome, chunk, rate)
                    if not self._overflow(recording, (written + len(piece)) / rate):  # the plan may be an estimate
                        write(piece)
                    words = time_words(piece, chunk, rate, written / rate) if self._timestamps else ()
                    start, written = written + round(chunk.pause * rate), written + len(piece)
                    end = written - round(chunk.padding * rate)
                    cues.append(Cue(start / rate, end / rate, chunk.written, words))
            if faults:
                raise _ChunkError(faults[0] + (f" ({len(faults) - 1} more chunks failed)" if faults[1:] else ""))
            if fault := self._overflow(recording, written / rate):
                raise _ChunkError(fault)
        if recording.subtitles:
            write_subtitles(recording.subtitles, cues)
        return written / rate


def _counted(chunks: list[Chunk], prefetcher: Prefetcher, progress: Progress) -> Outcomes:
    progress(0, len(chunks))
    for finished, chunk in enumerate(chunks, 1):
        outcome = prefetcher.next() if chunk.text else np.zeros(0, np.float32)
        progress(finished, len(chunks))
        yield outcome
