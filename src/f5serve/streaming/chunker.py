"""Text to chunks: what each says, how long it takes and what pause comes before it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.core import limits
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import MAX_SEED, MIN_DURATION, OPTIONS, Options
from f5serve.streaming.budgets import FIRST_CHUNK_SECONDS, Budgeting, fewest_chunks, growing_chunks, sentence_chunks
from f5serve.streaming.model_info import ModelInfo
from f5serve.text.feed import Feed, Signal
from f5serve.text.marks import has_words
from f5serve.text.normaliser import Normaliser
from f5serve.text.pace import Pace
from f5serve.text.prompt import join_prompt
from f5serve.text.screening import check_unicode
from f5serve.text.splitting import Break, Budget, split

PAUSE_SECONDS = {Break.CLAUSE: 0.05, Break.SENTENCE: 0.15, Break.PARAGRAPH: 0.6}  # at speed 1
SILENCE_SECONDS = 0.5  # the answer to a text with no words

Between = Callable[[], None]


def plan_chunks(
    text: str, pace: Pace, options: Options, info: ModelInfo, *, streaming: bool, between: Between = lambda: None
) -> Iterator[Chunk]:
    """A whole request's chunks, at least one. The limits are checked and the first is planned before this returns."""
    chunker = Chunker(pace, options, info, streaming=streaming, between=between)
    chunker.feed(text)
    chunker.flush()
    chunks = chunker.ready()
    return chain([next(chunks)], chunks)


def plan_job_chunks(text: str, pace: Pace, options: Options, info: ModelInfo) -> list[Chunk]:
    """A sentence a chunk, for a text of any length. All have one seed, so that an edit changes no other chunk."""
    planner = _Planner(pace, options, info, sentence_chunks)
    info.normaliser.check(text, planner.language)
    return _only_chunks(planner.chunks(Feed.whole(text)))


def warm_up(info: ModelInfo) -> None:
    """Load the grammars and libraries that the first request would otherwise wait for."""
    info.normaliser.warm_up()
    path, transcript = demo.clip()
    lenient = replace(info, normaliser=Normaliser())  # the model may know no English
    plan_chunks(transcript, info.pace(Clip(*decode(path), transcript)), info.defaults.seeded(), lenient, streaming=True)


class Chunker:
    """Takes a text in pieces, and gives the same words in the same order however it is divided.

    `options` are complete and seeded. `between` is called after each sentence and each chunk. It may wait, or raise
    to give the plan up. Only one thread may use a chunker at a time.
    """

    def __init__(
        self, pace: Pace, options: Options, info: ModelInfo, *, streaming: bool, between: Between = lambda: None
    ) -> None:
        budgeting = growing_chunks if streaming and options.priority == "live" else fewest_chunks
        self._planner = _Planner(pace, options, info, budgeting, between)
        self._streaming = streaming
        self._feed = Feed()
        self._chunks = self._planner.chunks(self._feed)
        self._seconds = 0.0

    def feed(self, text: str) -> None:
        """Add a piece, which may end anywhere. No work is done on it until chunks are asked for."""
        if self._feed.ended:
            raise InputError("the text has been flushed, so nothing can be added to it")
        if not isinstance(text, str):
            raise InputError(f"text must be a string, not {type(text).__name__}")
        limit = limits.MAX_STREAMED_CHARACTERS if self._streaming else limits.MAX_TEXT_CHARACTERS
        if (length := self._feed.length + len(text)) > limit:
            remedy = "" if self._streaming else f", or {limits.MAX_STREAMED_CHARACTERS:,} when streamed"
            raise InputError(f"text has {length:,} characters, and the limit is {limit:,}{remedy}")
        check_unicode(text, after=self._feed.length)
        self._feed.add(text)

    def flush(self) -> None:
        """End the text, and judge it as a whole."""
        text, planner = self._feed.text, self._planner
        if not text.strip():
            raise InputError("text is empty")
        self._check_length(planner.options.duration or planner.pace.seconds_for(text, planner.options))
        planner.info.normaliser.check(text, planner.language)
        self._feed.end()

    def ready(self) -> Iterator[Chunk]:
        """The chunks that are settled and have not been given yet, each planned as it is asked for.

        A chunk that is given before the flush is never `last`, even if no other follows it.
        """
        for chunk in self._chunks:
            if isinstance(chunk, Chunk):
                self._seconds += chunk.total_seconds
                self._check_length(self._seconds)  # numbers grow when they are spelt out
                seed = ((chunk.options.seed or 0) + chunk.index) % (MAX_SEED + 1)
                yield replace(chunk, options=replace(chunk.options, seed=seed))
            elif self._feed.awaited:
                return

    def _check_length(self, seconds: float) -> None:
        if not self._streaming and seconds > limits.MAX_WHOLE_SECONDS:
            raise InputError(
                f"the speech would last {seconds:,.0f} s or more, "
                f"and the limit is {limits.MAX_WHOLE_SECONDS:,} s unless it is streamed"
            )


@dataclass(frozen=True)
class _Planner:
    """Below `chunks`, a chunk's padding is all the silence that follows it."""

    pace: Pace
    options: Options
    info: ModelInfo
    budgeting: Budgeting
    between: Between = lambda: None

    @property
    def language(self) -> str:
        return self.info.normaliser.language_for(self.options.language)

    def chunks(self, feed: Feed) -> Iterator[Chunk | Signal]:
        """The silence after a chunk becomes the next one's pause, except for what a player needs to start."""
        options, rate = self.options, self.info.sample_rate
        whole_language = cache(lambda: self.info.normaliser.chunk_language(feed.text, options.language))
        pause, spoken = 0.0, False
        for chunk in self._at_speed(feed) if options.duration is None else self._timed(feed, options.duration):
            if isinstance(chunk, Signal):
                yield chunk
                continue
            padding = 0.0 if chunk.index else min(chunk.padding, max(0.0, FIRST_CHUNK_SECONDS[0] - chunk.seconds))
            language = whole_language() if feed.ended else options.language
            yield replace(chunk, options=replace(chunk.options, language=language), pause=pause, padding=padding)
            pause, spoken = (round(chunk.padding * rate) - round(padding * rate)) / rate, True
        if not spoken:
            if options.duration is not None:
                self._check_room(round(options.duration * self.info.frame_rate), options.duration)
            yield Chunk("", options, padding=options.duration or SILENCE_SECONDS)

    def _at_speed(self, feed: Feed) -> Iterator[Chunk | Signal]:
        normaliser, speed = self.info.normaliser, self.options.speed or 1.0
        held: Chunk | None = None  # until it is known whether another follows, or the text is awaited
        index, before = 0, 0.0

        def budget() -> Budget:
            allowed = self.budgeting(self.info, self.pace, speed, before)
            if normaliser.chunk_seconds is None:
                return allowed
            return allowed.aiming_within(self.pace.size_for(normaliser.chunk_seconds * speed))

        for found in split(self._spoken(feed), budget, self.language):
            if isinstance(found, Signal):
                if held:
                    yield held
                    held = None
                yield found
                continue
            self.between()
            words, ending = found[0].strip(), found[1]
            if not has_words(words):
                continue
            if held:
                yield held
            seconds, silence = self.pace.seconds_for(words, self.options), PAUSE_SECONDS.get(ending, 0.0) / speed
            if index == 0:  # a short paragraph, spoken fast, must still be enough for a player to start
                silence = max(silence, FIRST_CHUNK_SECONDS[0] - seconds)
            held = Chunk(words, self.options, index, seconds, padding=silence, last=False)
            index, before = index + 1, before + seconds
        if held:
            yield replace(held, padding=0.0, last=True)

    def _spoken(self, feed: Feed) -> Iterator[str | Signal]:
        for sentence in self.info.normaliser.follow(feed, self.language):
            if isinstance(sentence, Signal):
                yield sentence
            else:
                self.between()
                yield sentence.spoken

    def _timed(self, feed: Feed, duration: float) -> Iterator[Chunk | Signal]:
        """Split at the speed that the duration implies, and then stretch every chunk and pause to fill it exactly."""
        yield from feed.wait_for(math.inf)

        def planned_at(speed: float, budgeting: Budgeting) -> tuple[list[Chunk], float]:
            options = replace(self.options, duration=None, speed=speed)
            chunks = _only_chunks(replace(self, options=options, budgeting=budgeting)._at_speed(feed))
            return chunks, sum(chunk.total_seconds for chunk in chunks)

        slowest, fastest = OPTIONS["speed"].within or (0.0, math.inf)
        _, natural = planned_at(1.0, fewest_chunks)
        chunks, planned = planned_at(min(max(natural / duration, slowest), fastest), self.budgeting)
        timed, owed, rate = [], 0.0, self.info.frame_rate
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
        yield from timed  # only now, so that no request is refused midway

    def _check_room(self, frames: int, duration: float) -> None:
        rate, limit = self.info.frame_rate, self.info.max_frames
        if (total := round(self.pace.seconds * rate) + frames) > limit:
            raise InputError(
                f"a duration of {duration:g} s is too long for so little text: one chunk and the reference would "
                f"take {total:,} frames, and the limit is {limit:,} ({limit / rate:.1f} s)"
            )


def _only_chunks(planned: Iterator[Chunk | Signal]) -> list[Chunk]:
    return [chunk for chunk in planned if isinstance(chunk, Chunk)]
