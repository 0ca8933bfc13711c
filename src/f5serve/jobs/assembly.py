"""Put a track's chunks together, with its chapters, tags and subtitles."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from f5serve.audio.files import Write, audio_writer
from f5serve.audio.join import join_piece
from f5serve.audio.mastering import Mastering
from f5serve.audio.tags import Tags
from f5serve.core.chunk import Chunk
from f5serve.jobs.recording import Recording, Track
from f5serve.jobs.subtitles import Cue, subtitle_writer
from f5serve.streaming.word_times import time_words

HEAD_SECONDS, TAIL_SECONDS = 1.0, 2.0  # of silence around each chapter of an audiobook
_MAX_WAV_SAMPLES = 2**31


@dataclass(frozen=True)
class Finish:
    """What all the files of a job have in common."""

    rate: int  # the model's
    mastering: Mastering
    timestamps: bool  # subtitles hold the time of each word

    def overflow(self, track: Track, seconds: float) -> str | None:
        limit = _MAX_WAV_SAMPLES // (self.mastering.sample_rate or self.rate)
        if seconds <= limit or track.output.suffix.lower() != ".wav":
            return None
        return (
            f"The speech would last {seconds / 3600:.0f} hours, and a WAV file holds {limit / 3600:.1f}. "
            "Write .flac, .mp3 or .opus"
        )


class Assembly:
    def __init__(
        self,
        recording: Recording,
        track: Track,
        finish: Finish,
        tags: Tags | None,
        write: Write,
        write_cue: Callable[[Cue], None] | None,
    ) -> None:
        self._recording, self._track, self._finish = recording, track, finish
        self._tags, self._write, self._write_cue = tags, write, write_cue
        self._written = 0  # samples
        self._last: Chunk | None = None

    @property
    def seconds(self) -> float:
        return self._written / self._finish.rate

    def add(self, chunk: Chunk, samples: np.ndarray) -> Cue:
        if self._tags:
            if not self._last or self._last.chapter != chunk.chapter:
                chunk = self._begin_chapter(chunk, self._tags)
            chunk = replace(chunk, last=False)  # silence follows, so it fades
        rate, before, self._last = self._finish.rate, self._written, chunk
        piece = join_piece(samples, chunk, rate)
        self._append(piece, chunk.voice)
        words = time_words(piece, chunk, rate, before / rate) if self._finish.timestamps else ()
        start, end = before + round(chunk.pause * rate), self._written - round(chunk.padding * rate)
        cue = Cue(start / rate, end / rate, chunk.written, words)
        if self._write_cue:
            self._write_cue(cue)
        return cue

    def end_chapter(self) -> None:
        if self._tags and self._last:
            self._append(np.zeros(round(TAIL_SECONDS * self._finish.rate), np.float32), self._last.voice)

    def _begin_chapter(self, chunk: Chunk, tags: Tags) -> Chunk:
        self.end_chapter()
        if not self._recording.is_folder:
            tags.chapters.append((self.seconds, self._recording.book.chapter_title(chunk.chapter)))
        return replace(chunk, pause=max(HEAD_SECONDS, chunk.pause * chunk.is_pause_asked))

    def _append(self, samples: np.ndarray, voice: str | None) -> None:
        self._written += len(samples)
        if not self._finish.overflow(self._track, self.seconds):  # the plan may be an estimate
            self._write(samples, voice or self._recording.voice)


@contextmanager
def assembling(
    recording: Recording, chapter: int, cues: int, finish: Finish, check: Callable[[], None]
) -> Iterator[Assembly]:
    """The track that begins at this chapter, after so many cues. Its files appear if the block ends well."""
    track, tags = recording.track_of(chapter), _tags(recording, chapter)
    with ExitStack() as stack:
        write_cue = None
        if track.subtitles:
            is_by_word = finish.timestamps and track.subtitles.suffix.lower() == ".srt"
            first = cues + 1 if recording.is_folder and not is_by_word else 1
            write_cue = stack.enter_context(subtitle_writer(track.subtitles, first))
        write = stack.enter_context(audio_writer(track.output, finish.rate, finish.mastering, tags, check))
        yield Assembly(recording, track, finish, tags, write, write_cue)


def _tags(recording: Recording, chapter: int) -> Tags | None:
    book = recording.book
    tags = Tags(book.title, book.author, album=book.title, cover=book.cover)
    if recording.is_folder:
        return replace(tags, title=book.chapter_title(chapter), track=chapter + 1)
    return tags if recording.is_audiobook else None
