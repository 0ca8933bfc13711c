"""A request's text to chunks, within the limits of a request."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.core import limits
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import MAX_SEED, Options
from f5serve.streaming.budgets import fewest_chunks, live_chunks, opening_of
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.planner import Planner
from f5serve.streaming.speakers import Speaker, Speakers, no_speakers
from f5serve.text.directions import read_directions
from f5serve.text.feed import Feed
from f5serve.text.normaliser import Between, Normaliser
from f5serve.text.pace import Pace
from f5serve.text.screening import check_unicode
from f5serve.text.splitting import Budget


def plan_chunks(
    text: str,
    pace: Pace,
    options: Options,
    info: ModelInfo,
    *,
    streaming: bool,
    between: Between = lambda: None,
    speakers: Speakers = no_speakers,
) -> Iterator[Chunk]:
    """A whole request's chunks, at least one. The limits are checked and the first is planned before this returns."""
    chunker = Chunker(pace, options, info, streaming=streaming, between=between, speakers=speakers)
    chunker.feed(text)
    chunker.flush()
    chunks = chunker.ready()
    return chain([next(chunks)], chunks)


def estimated_seconds(text: str, pace: Pace, options: Options, between: Between = lambda: None) -> float:
    """Without planning it, so numbers are not yet spelt out."""
    return options.duration or pace.seconds_for(text, options) + read_directions(text, between).pause_seconds


def warm_up(info: ModelInfo) -> None:
    """Load the grammars and libraries that the first request would otherwise wait for."""
    info.normaliser.warm_up()
    path, transcript = demo.clip()
    lenient = replace(info, normaliser=Normaliser())  # the model may know no English
    plan_chunks(transcript, info.pace(Clip(*decode(path), transcript)), info.defaults.seeded(), lenient, streaming=True)


class Chunker:
    """Takes a text in pieces, and gives the same words in the same order however it is divided.

    `options` are complete and seeded. `between` is called after each sentence and each chunk. It may wait, or raise
    to give the plan up. Only one thread may use a chunker at a time. `by_clause` lets the first chunk end at a clause
    of an unfinished sentence. That clause, like the text before a `cut`, is read without knowing what follows.
    """

    def __init__(
        self,
        pace: Pace,
        options: Options,
        info: ModelInfo,
        *,
        streaming: bool,
        between: Between = lambda: None,
        speakers: Speakers = no_speakers,
        by_clause: bool = False,
    ) -> None:
        self._feed = Feed()
        budgeting = partial(_live_budget, self._feed) if streaming and options.priority == "live" else fewest_chunks
        self._planner = Planner(pace, options, info, budgeting, between, _limited(speakers), by_clause)
        self._streaming = streaming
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

    def cut(self) -> None:
        """Let the text so far be spoken as it stands. An unfinished tag or link still waits for its end."""
        self._feed.cut()

    def flush(self) -> None:
        """End the text, and judge it as a whole."""
        text, planner = self._feed.text, self._planner
        if not text.strip():
            raise InputError("text is empty")
        self._check_length(planner.options.duration or planner.pace.seconds_for(text, planner.options))
        self._check_length(planner.check(text))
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


def _live_budget(feed: Feed, info: ModelInfo, pace: Pace, speed: float, before: float) -> Budget:
    if feed.ended and not before:
        return opening_of(feed.text, info, pace, speed)
    return live_chunks(info, pace, speed, before)


def _limited(speakers: Speakers) -> Speakers:
    """A request holds the clip of each voice that it names."""
    named = set()

    def speaker(name: str) -> Speaker:
        named.add(name)
        if len(named) > limits.MAX_TEXT_VOICES:
            raise InputError(f"the text changes to more than {limits.MAX_TEXT_VOICES} voices, which is the limit")
        return speakers(name)

    return speaker
