"""A job's recordings to chunks, and the voice in which each chunk is spoken."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from f5serve.audio.reference import is_noisy, reference_key
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.jobs.recording import Recording
from f5serve.streaming.budgets import sentence_chunks
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.planner import Planner
from f5serve.streaming.speakers import FindVoice, Speaker
from f5serve.text.pace import Pace

_DEFAULTS = Options(seed=0)  # a random one would match nothing that an earlier run had made


class ClipMarks(NamedTuple):
    """What the keys of a clip's chunks need to know of it."""

    key: str
    is_noisy: bool


class JobPlanner:
    """`lexicon` lies over the model's own. A loudness is for the finished file, so no chunk carries one."""

    def __init__(self, info: ModelInfo, options: Options, lexicon: Mapping[str, str], find_voice: FindVoice) -> None:
        self.info = info.with_lexicon(lexicon)
        self._options = replace(info.applicable(options).over(_DEFAULTS), priority="bulk")
        self._find_voice = cache(find_voice)
        self._measured: dict[tuple[Path | bytes, str], tuple[Pace, ClipMarks]] = {}
        self._measure_stored = cache(lambda name: _measure(info, self._find_voice(name)[0]))

    def check(self, recording: Recording) -> None:
        """Refuse a text that could otherwise fail midway."""
        planner = self._planner(recording)
        planner.check(recording.book.text)
        self.info.normaliser.warn_of_dropped(recording.book.text, planner.options.language)

    def chunks(self, recording: Recording) -> Iterator[Chunk]:
        """A sentence a chunk, each planned as it is asked for. All have one seed, so that an edit changes no other."""
        chapter = 0
        for chunk in self._planner(recording).chunks(recording.book.feed()):
            if isinstance(chunk, Chunk):
                chapter = chunk.chapter if chunk.text else chapter  # a closing pause stays with the last words
                yield replace(chunk, chapter=chapter)

    def measures(self, recording: Recording, voice: str | None) -> tuple[Pace, ClipMarks]:
        """Of a stored voice, or else of the recording's own. They are taken once, so the plan outlasts the file."""
        if name := voice or recording.voice:
            return self._measure_stored(name)
        if (source := (recording.reference_audio, recording.reference_text)) not in self._measured:
            self._measured[source] = _measure(self.info, recording.clip)
        return self._measured[source]

    def clip(self, recording: Recording, voice: str | None) -> Clip:
        """As it was measured, with its cleaned transcript. A recording's own may have to be read again."""
        name, (pace, marks) = voice or recording.voice, self.measures(recording, voice)
        clip = replace(self._find_voice(name)[0] if name else recording.clip, transcript=pace.transcript)
        if not name and reference_key(clip) != marks.key:
            raise InputError(f"{recording.reference_audio!s} has changed since the job began. Run it again")
        return clip

    def _planner(self, recording: Recording) -> Planner:
        def options(voice: str | None) -> Options:
            defaults = self._find_voice(voice)[1] if voice else Options()
            return self.info.options_for(self._options, defaults).without(["loudness"])

        speaker = cache(lambda name: Speaker(self._find_voice(name)[0], self._measure_stored(name)[0], options(name)))
        pace, _ = self.measures(recording, None)
        return Planner(pace, options(recording.voice), self.info, sentence_chunks, speakers=speaker)


def numbered(chunks: Iterable[Chunk], before: int) -> Iterator[tuple[int, Chunk]]:
    """Each with its cue, counted on from `before`. One that subtitles do not show has the cue before it."""
    for chunk in chunks:
        before += bool(chunk.written)
        yield before, chunk


def _measure(info: ModelInfo, clip: Clip) -> tuple[Pace, ClipMarks]:
    """The clip's pace and marks. The key is of the cleaned transcript, so that a stray space makes nothing again."""
    pace = info.pace(clip)
    return pace, ClipMarks(reference_key(replace(clip, transcript=pace.transcript)), is_noisy(clip, info.sample_rate))
