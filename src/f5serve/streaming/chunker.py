"""Text to chunks: what each says, how long it takes and what pause comes before it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

from f5serve.core import limits
from f5serve.core.chunk import Chunk
from f5serve.core.errors import InputError
from f5serve.core.options import MAX_SEED, MIN_DURATION, OPTIONS, Options
from f5serve.streaming.budgets import FIRST_CHUNK_SECONDS, Budgeting, fewest_chunks, growing_chunks, sentence_chunks
from f5serve.streaming.model_info import ModelInfo
from f5serve.text.breaks import Break
from f5serve.text.marks import has_words
from f5serve.text.normaliser import Sentence
from f5serve.text.pace import Pace, size
from f5serve.text.prompt import join_prompt
from f5serve.text.splitting import Budget, split

PAUSE_SECONDS = {Break.CLAUSE: 0.05, Break.SENTENCE: 0.15, Break.PARAGRAPH: 0.6}  # at speed 1
SILENCE_SECONDS = 0.5  # the answer to a text with no words

Between = Callable[[], None]


def plan_chunks(
    text: str, pace: Pace, options: Options, info: ModelInfo, *, streaming: bool, between: Between = lambda: None
) -> Iterator[Chunk]:
    """A whole request's chunks, at least one. The limits are checked and the first is planned before this returns.

    `options` are complete and seeded. `between` is called after each sentence and each chunk. It may wait, or raise
    to give the plan up.
    """
    _check_text(text, streaming)
    if not streaming:
        _check_whole_length(options.duration or pace.seconds_for(text, options))
    budgeting = growing_chunks if streaming and options.priority == "live" else fewest_chunks
    chunks = _seeded(_Planner(pace, options, info, budgeting, between).chunks(text), streaming)
    return chain([next(chunks)], chunks)


def plan_job_chunks(text: str, pace: Pace, options: Options, info: ModelInfo) -> list[Chunk]:
    """A sentence a chunk, for a text of any length. All have one seed, so that an edit changes no other chunk."""
    return list(_Planner(pace, options, info, sentence_chunks).chunks(text))


def _seeded(chunks: Iterable[Chunk], streaming: bool) -> Iterator[Chunk]:
    seconds = 0.0
    for chunk in chunks:
        seconds += chunk.total_seconds
        if not streaming:
            _check_whole_length(seconds)
        yield replace(
            chunk, options=replace(chunk.options, seed=((chunk.options.seed or 0) + chunk.index) % (MAX_SEED + 1))
        )


@dataclass(frozen=True)
class _Planner:
    pace: Pace
    options: Options
    info: ModelInfo
    budgeting: Budgeting
    between: Between = lambda: None

    def chunks(self, text: str) -> Iterator[Chunk]:
        normaliser, options, rate = self.info.normaliser, self.options, self.info.sample_rate
        normaliser.check(text, normaliser.language_for(options.language))
        language = normaliser.chunk_language(text, options.language)
        pause, chunk = 0.0, None
        for chunk in self._untimed(text) if options.duration is None else self._timed(text, options.duration):
            padding = 0.0 if chunk.index else min(chunk.padding, max(0.0, FIRST_CHUNK_SECONDS[0] - chunk.seconds))
            yield replace(chunk, options=replace(chunk.options, language=language), pause=pause, padding=padding)
            pause = (round(chunk.padding * rate) - round(padding * rate)) / rate
        if chunk is None:
            if options.duration is not None:
                self._check_room(round(options.duration * self.info.frame_rate), options.duration)
            yield Chunk("", options, padding=options.duration or SILENCE_SECONDS)

    def _untimed(self, text: str) -> Iterator[Chunk]:
        for index, (found, following) in enumerate(pairwise(chain(self._split(text), [None]))):
            assert found is not None
            words, ending = found
            pause = PAUSE_SECONDS.get(ending, 0.0) / (self.options.speed or 1.0) if following else 0.0
            seconds = self.pace.seconds_for(words, self.options)
            if index == 0 and following:
                pause = max(pause, FIRST_CHUNK_SECONDS[0] - seconds)
            yield Chunk(words, self.options, index, seconds, padding=pause, last=following is None)

    def _split(self, text: str) -> Iterator[tuple[str, Break]]:
        normaliser, speed = self.info.normaliser, self.options.speed or 1.0
        language, before = normaliser.language_for(self.options.language), 0.0

        def budget() -> Budget:
            allowed = self.budgeting(self.info, self.pace, speed, before)
            if normaliser.chunk_seconds is None:
                return allowed
            return allowed.aiming_within(self.pace.size_for(normaliser.chunk_seconds * speed))

        def spoken(sentence: Sentence) -> str:
            self.between()
            return sentence.spoken

        for paragraph in normaliser.read(text, language):
            for words, ending in split(map(spoken, paragraph), budget, language):
                self.between()
                if has_words(words):
                    before += self.pace.seconds_for(words.strip(), self.options)
                    yield words.strip(), ending

    def _timed(self, text: str, duration: float) -> list[Chunk]:
        usual, rate = replace(self.options, duration=None, speed=1.0), self.info.frame_rate
        natural = sum(
            each.total_seconds for each in replace(self, options=usual, budgeting=fewest_chunks)._untimed(text)
        )
        slowest, fastest = OPTIONS["speed"].within or (1.0, 1.0)
        speed = min(max(natural / duration, slowest), fastest)
        chunks = list(replace(self, options=replace(usual, speed=speed))._untimed(text))
        planned = sum(chunk.total_seconds for chunk in chunks)
        timed, owed = [], 0.0
        for chunk in chunks:
            stretch = duration / planned
            owed += chunk.seconds * stretch * rate + (0 if chunk.last else self.info.lost_frames)
            frames = round(owed)
            owed -= frames
            self._check_room(frames, duration)
            characters = len(join_prompt(self.pace.transcript, chunk.text))
            if characters >= round(self.pace.seconds * rate) + frames or frames < int(MIN_DURATION * rate):
                raise InputError(
                    f"a duration of {duration:g} s is too short for this text: "
                    f"the limit is {rate:.0f} characters a second, and {MIN_DURATION} s a chunk"
                )
            share = replace(self.options, duration=max(frames / rate, MIN_DURATION))
            timed.append(replace(chunk, options=share, seconds=frames / rate, padding=chunk.padding * stretch))
        return timed

    def _check_room(self, frames: int, duration: float) -> None:
        rate, limit = self.info.frame_rate, self.info.max_frames
        if (total := round(self.pace.seconds * rate) + frames) > limit:
            raise InputError(
                f"a duration of {duration:g} s is too long for so little text: one chunk and the reference would "
                f"take {total:,} frames, and the limit is {limit:,} ({limit / rate:.1f} s)"
            )


def _check_text(text: str, streaming: bool) -> None:
    if not isinstance(text, str):
        raise InputError(f"text must be a string, not {type(text).__name__}")
    limit = limits.MAX_STREAMED_CHARACTERS if streaming else limits.MAX_TEXT_CHARACTERS
    if len(text) > limit:
        remedy = "" if streaming else f", or {limits.MAX_STREAMED_CHARACTERS:,} when streamed"
        raise InputError(f"text has {len(text):,} characters, and the limit is {limit:,}{remedy}")
    if not text.strip():
        raise InputError("text is empty")
    try:
        size(text)
    except UnicodeEncodeError as error:
        raise InputError(f"text is not valid Unicode: character {error.start + 1} is half of a pair") from None


def _check_whole_length(seconds: float) -> None:
    if seconds > limits.MAX_WHOLE_SECONDS:
        raise InputError(
            f"the speech would last {seconds:,.0f} s or more, "
            f"and the limit is {limits.MAX_WHOLE_SECONDS:,} s unless it is streamed"
        )
