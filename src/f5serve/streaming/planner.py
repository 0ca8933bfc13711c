"""Spoken sentences to chunks: in whose voice each is, how long it takes and what pause comes before it."""

import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import dropwhile

from f5serve.core.chunk import Chunk, Word
from f5serve.core.options import OPTIONS, Options
from f5serve.streaming.budgets import FIRST_CHUNK_SECONDS, Budgeting, fewest_chunks
from f5serve.streaming.duration import check_room, fill, free_seconds
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.speakers import Speakers, no_speakers
from f5serve.text.alphabets import KANJI
from f5serve.text.directions import check_pause, read_directions
from f5serve.text.feed import Feed, Signal
from f5serve.text.links import take_words
from f5serve.text.marks import has_words
from f5serve.text.normaliser import Between, Sentence
from f5serve.text.pace import Pace
from f5serve.text.splitting import Break, Budget, split
from f5serve.text.tags import Pause, Tag, VoiceChange

PAUSE_SECONDS = {Break.CLAUSE: 0.05, Break.SENTENCE: 0.15, Break.PARAGRAPH: 0.6, Break.SECTION: 1.2}  # at speed 1
SILENCE_SECONDS = 0.5  # the answer to a text with no words

_BREAKS = {Signal.END: Break.PARAGRAPH, Signal.SECTION: Break.SECTION}
_CLOSING = re.compile(r"[ .,;:!?。，；：！？]*")  # after a tag or a cut, these belong to the words before it


@dataclass(frozen=True)
class Planner:
    """Below `chunks`, a chunk's pause is all the silence before it, the padding of the one before included."""

    pace: Pace
    options: Options
    info: ModelInfo
    budgeting: Budgeting
    between: Between = lambda: None
    speakers: Speakers = no_speakers
    by_clause: bool = False  # the first chunk need not wait for the end of a sentence that is still arriving

    @property
    def language(self) -> str:
        return self.info.normaliser.language_for(self.options.language)

    def check(self, text: str) -> float:
        """Refuse a whole text that could otherwise fail midway. The result is the seconds of its pause tags."""
        self.info.normaliser.check(text, self.language)
        directions = read_directions(text, self.between)
        for name in directions.voices:
            self.speakers(name)
        return directions.pause_seconds

    def chunks(self, feed: Feed) -> Iterator[Chunk | Signal]:
        """At least one, and between them each WAIT."""
        duration, rate = self.options.duration, self.info.sample_rate
        whole_language = cache(lambda asked, _: self.info.normaliser.chunk_language(feed.text, asked))
        padding, is_empty = 0, True
        for chunk in self._at_speed(feed) if duration is None else self._timed(feed, duration):
            if isinstance(chunk, Chunk):
                if feed.ended or KANJI.search(chunk.text):
                    language = whole_language(chunk.options.language, feed.length)
                    chunk = replace(chunk, options=replace(chunk.options, language=language))
                chunk = replace(chunk, pause=max(0, round(chunk.pause * rate) - padding) / rate)
                padding, is_empty = round(chunk.padding * rate), False
            yield chunk
        if is_empty:
            check_room(round((duration or 0) * self.info.frame_rate), duration or 0, self.pace, self.info)
            yield Chunk("", self.options, padding=duration or SILENCE_SECONDS)

    def _at_speed(self, feed: Feed, speed: float | None = None) -> Iterator[Chunk | Signal]:
        """`speed` is for every voice, in place of its own."""
        voice: str | None = None
        pace, options = self._speaking(voice, speed)
        held: Chunk | None = None  # until it is known whether another follows, or the text is awaited
        index, before, gap, asked, after_tag = 0, 0.0, 0.0, list[float](), False
        unspoken, chapter = deque[Word](), 0

        def budget() -> Budget:
            allowed = self.budgeting(self.info, pace, options.speed or 1.0, before)
            if (seconds := self.info.normaliser.chunk_seconds) is None:
                return allowed
            return allowed.aiming_within(pace.size_for(seconds * self.info.model_speed(options.speed or 1.0)))

        def following(chunk: Chunk) -> Chunk:
            pause = sum(asked) if asked else gap
            return replace(chunk, index=index, chapter=chapter, pause=pause, is_pause_asked=bool(asked))

        def released(chunk: Chunk) -> Chunk:
            """Its padding is part of the next pause, so it is no longer than a tag asks for."""
            return replace(chunk, padding=min(chunk.padding, sum(asked))) if asked else chunk

        sentences = self._spoken(feed, unspoken, lambda: self.by_clause and not index)
        for found in split(sentences, budget, self.language, unspoken, self.info.normaliser.is_only_tags):
            if found is Signal.WAIT:
                if held:
                    yield released(held)
                    held = None
                yield found
            elif found is Signal.CUT:
                after_tag = True
            elif found is Signal.CHAPTER:
                chapter += 1
            elif isinstance(found, Signal):
                gap = max(gap, PAUSE_SECONDS[_BREAKS[found]] / (options.speed or 1.0)) if index else 0.0
            elif isinstance(found, Pause):
                asked.append(found.seconds)
                check_pause(sum(asked))  # a text that is still arriving has not been judged whole
                after_tag = True
            elif isinstance(found, VoiceChange):
                voice, after_tag = found.name, True
                pace, options = self._speaking(voice, speed)
            else:
                self.between()
                words = take_words(unspoken, len(found[0]))
                if after_tag:
                    words, after_tag = tuple(dropwhile(lambda word: _CLOSING.fullmatch(word.spoken), words)), False
                if not has_words(text := "".join(word.spoken for word in words).strip()):
                    continue
                if held:
                    yield released(held)
                held = following(self._paced(Chunk(text, options, words=words, voice=voice, last=False), pace))
                if index == 0:  # a short paragraph, spoken fast, must still be enough for a player to start
                    held = replace(held, padding=max(0.0, FIRST_CHUNK_SECONDS[0] - held.total_seconds))
                gap = max(held.padding, PAUSE_SECONDS.get(found[1], 0.0) / (options.speed or 1.0))
                index, before, asked = index + 1, before + held.seconds, []
        ends_in_pause = any(asked)
        if held:
            yield released(held) if ends_in_pause else replace(held, padding=0.0, last=True)
        if ends_in_pause:
            yield following(Chunk("", self.options))

    def _speaking(self, voice: str | None, speed: float | None = None) -> tuple[Pace, Options]:
        pace, options = (self.pace, self.options) if voice is None else self.speakers(voice)[1:]
        return pace, replace(options, seed=self.options.seed, duration=None, speed=speed or options.speed)

    def _paced(self, chunk: Chunk, pace: Pace) -> Chunk:
        """The model is asked for a speed near its natural one, and its audio is stretched for the rest."""
        speed = chunk.options.speed or 1.0
        if (own := self.info.model_speed(speed)) != speed:
            chunk = replace(chunk, options=replace(chunk.options, speed=own), tempo=speed / own)
        return replace(chunk, seconds=pace.seconds_for(chunk.text, chunk.options) / chunk.tempo)

    def _spoken(self, feed: Feed, words: deque[Word], wants_clause: Callable[[], bool]) -> Iterator[str | Signal | Tag]:
        """Each sentence's words are added to `words` as it passes."""
        normaliser = self.info.normaliser

        def language_of(voice: str) -> str:
            return normaliser.language_for(self.speakers(voice).options.language)

        for sentence in normaliser.follow(feed, self.language, language_of, wants_clause):
            if isinstance(sentence, Sentence):
                self.between()
                words.extend(sentence.words)
                yield sentence.spoken
            else:
                yield sentence

    def _timed(self, feed: Feed, duration: float) -> Iterator[Chunk | Signal]:
        """Split at the speed that the duration implies, and then make the chunks and pauses fill it exactly."""
        yield from feed.wait_for(math.inf)
        natural = only_chunks(replace(self, budgeting=fewest_chunks)._at_speed(feed, 1.0))
        if any(chunk.text for chunk in natural):
            planned, wanted = free_seconds(natural, duration)
            slowest, fastest = OPTIONS["speed"].within or (0.0, math.inf)
            chunks = only_chunks(self._at_speed(feed, min(max(planned / wanted, slowest), fastest)))
            # A list, so that no request is refused midway.
            yield from fill(chunks, duration, lambda chunk: self._speaking(chunk.voice)[0], self.info)


def only_chunks(planned: Iterator[Chunk | Signal]) -> list[Chunk]:
    return [chunk for chunk in planned if isinstance(chunk, Chunk)]
