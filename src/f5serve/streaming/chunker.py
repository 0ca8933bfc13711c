"""Plan a request: what each chunk says, how long it takes and what pause follows it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from f5serve.audio.join import joinable
from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.core.limits import FRAME_RATE
from f5serve.core.options import Options
from f5serve.streaming.budgets import OPENING_SECONDS, Budgeting, fewest_chunks, growing_chunks
from f5serve.text.breaks import Break
from f5serve.text.marks import has_words
from f5serve.text.normaliser import Normaliser, Sentence
from f5serve.text.pace import Pace, size, speech_frames
from f5serve.text.prompt import join_prompt
from f5serve.text.splitting import Budget, split

PAUSE_SECONDS = {Break.CLAUSE: 0.05, Break.SENTENCE: 0.15, Break.PARAGRAPH: 0.6}  # at speed 1
SILENCE_SECONDS = 0.5  # the answer to a text with no words
MAX_WHOLE_SECONDS = 7_200  # of audio answered in one piece: 0.7 GB

Between = Callable[[], None]


@dataclass(frozen=True)
class Line:
    """One chunk. With no text it is only its pause, and no model is asked."""

    text: str
    options: Options
    seconds: float  # of speech
    pause: float
    first: bool
    last: bool

    def piece(self, samples: np.ndarray) -> np.ndarray:
        """This line's part of the whole, from the model's audio for it."""
        return joinable(samples, fade_in=not self.first, fade_out=not self.last, pause=self.pause)


@dataclass(frozen=True)
class Script:
    lines: Iterator[Line]  # at least one; each is planned when it is asked for
    seed: int
    streaming: bool
    live: bool  # someone listens while it is made


def write_script(
    text: str,
    pace: Pace,
    options: Options,
    reading: Normaliser,
    *,
    streaming: bool,
    between: Between = lambda: None,
) -> Script:
    """Check a request's text against the limits, and start to plan it.

    `between` is called after each sentence and each chunk. It may wait, or raise to give the plan up.
    """
    _check_text(text, streaming)
    if not streaming:
        _check_whole_length(options.duration or pace.frames_for(text) / FRAME_RATE / options.speed)
    options = options.seeded()
    assert options.seed is not None
    seed, live = options.seed, streaming and options.priority == "live"
    lines = plan_lines(text, pace, options, reading, growing_chunks if live else fewest_chunks, between)
    return Script(_numbered(lines, seed, streaming), seed, streaming, live)


def plan_lines(
    text: str, pace: Pace, options: Options, reading: Normaliser, budgeting: Budgeting, between: Between = lambda: None
) -> Iterator[Line]:
    """The lines of a text of any length. The first is planned at once, or all of them if they share a duration."""
    reading.check(text, reading.language_for(options.language))
    if options.duration is None:
        lines = _lines(text, pace, options, reading, budgeting, between)
    else:
        lines = _timed_lines(text, pace, options, reading, budgeting, between)
    if (language := reading.chunk_language(text, options.language)) != options.language:
        lines = (replace(line, options=replace(line.options, language=language)) for line in lines)
    if (first := next(lines, None)) is not None:
        return chain([first], lines)
    if options.duration is not None:
        _check_room(round(options.duration * FRAME_RATE), pace, options.duration)
    return iter([Line("", options, 0.0, options.duration or SILENCE_SECONDS, first=True, last=True)])


def _numbered(lines: Iterator[Line], seed: int, streaming: bool) -> Iterator[Line]:
    """Give each line its own seed. A text may pass the limit only now, since numbers grow when they are spelt out."""
    seconds = 0.0
    for index, line in enumerate(lines):
        seconds += line.seconds + line.pause
        if not streaming:
            _check_whole_length(seconds)
        yield replace(line, options=replace(line.options, seed=(seed + index) % (limits.SEED[1] + 1)))


def _lines(
    text: str, pace: Pace, options: Options, reading: Normaliser, budgeting: Budgeting, between: Between
) -> Iterator[Line]:
    chunks = chain(_chunks(text, pace, options, reading, budgeting, between), [None])
    for index, (chunk, following) in enumerate(pairwise(chunks)):
        assert chunk is not None
        words, ending = chunk
        pause = PAUSE_SECONDS.get(ending, 0.0) / options.speed if following else 0.0
        seconds = speech_frames(pace, words, options) / FRAME_RATE
        if index == 0 and following:  # a short paragraph, spoken fast, must still be enough for a player to start
            pause = max(pause, OPENING_SECONDS[0] - seconds)
        yield Line(words, options, seconds, pause, first=index == 0, last=following is None)


def _chunks(
    text: str, pace: Pace, options: Options, reading: Normaliser, budgeting: Budgeting, between: Between
) -> Iterator[tuple[str, Break]]:
    language, before = reading.language_for(options.language), 0.0

    def budget() -> Budget:
        allowed = budgeting(pace, options.speed, before)
        if reading.chunk_seconds is None:
            return allowed
        return allowed.aiming_within(pace.size_for(reading.chunk_seconds * options.speed))

    def spoken(sentence: Sentence) -> str:
        between()
        return sentence.spoken

    for paragraph in reading.read(text, language):
        for words, ending in split(map(spoken, paragraph), budget, language):
            between()
            if has_words(words):
                before += speech_frames(pace, words.strip(), options) / FRAME_RATE
                yield words.strip(), ending


def _timed_lines(
    text: str, pace: Pace, options: Options, reading: Normaliser, budgeting: Budgeting, between: Between
) -> Iterator[Line]:
    """Split at the speed that the duration implies, and then stretch every line and pause to fill it exactly."""
    assert options.duration is not None
    usual = replace(options, duration=None, speed=1.0)
    natural = sum(line.seconds + line.pause for line in _lines(text, pace, usual, reading, fewest_chunks, between))
    speed = float(np.clip(natural / options.duration, *limits.SPEED))
    lines = list(_lines(text, pace, replace(usual, speed=speed), reading, budgeting, between))
    planned = sum(line.seconds + line.pause for line in lines)
    timed, owed = [], 0.0
    for line in lines:
        stretch = options.duration / planned
        owed += line.seconds * stretch * FRAME_RATE + (not line.last)  # the vocoder gives a frame less than it gets
        frames = round(owed)
        owed -= frames
        _check_timed_line(line.text, frames, pace, options.duration)
        share = replace(options, duration=max(frames / FRAME_RATE, limits.DURATION_SECONDS[0]))
        timed.append(replace(line, options=share, seconds=frames / FRAME_RATE, pause=line.pause * stretch))
    return iter(timed)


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
    if seconds > MAX_WHOLE_SECONDS:
        raise InputError(
            f"the speech would last {seconds:,.0f} s or more, "
            f"and the limit is {MAX_WHOLE_SECONDS:,} s unless it is streamed"
        )


def _check_room(frames: int, pace: Pace, duration: float) -> None:
    total = pace.frames + frames
    if total > limits.MAX_FRAMES:
        raise InputError(
            f"a duration of {duration:g} s is too long for so little text: one chunk and the reference would "
            f"take {total:,} frames, and the limit is {limits.MAX_FRAMES:,} ({limits.MAX_FRAMES / FRAME_RATE:.1f} s)"
        )


def _check_timed_line(text: str, frames: int, pace: Pace, duration: float) -> None:
    _check_room(frames, pace, duration)
    shortest = int(limits.DURATION_SECONDS[0] * FRAME_RATE)
    if len(join_prompt(pace.transcript, text)) >= pace.frames + frames or frames < shortest:
        raise InputError(
            f"a duration of {duration:g} s is too short for this text: "
            f"the limit is {FRAME_RATE:.0f} characters a second, and {limits.DURATION_SECONDS[0]} s a chunk"
        )
