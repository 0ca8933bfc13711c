"""What a whole text's tags ask for, found before any of it is spoken."""

from collections.abc import Callable
from typing import NamedTuple

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_PAUSE_SECONDS
from f5serve.text.marks import has_words
from f5serve.text.paragraphs import paragraph_parts
from f5serve.text.tags import TAG_LIKE, Pause, VoiceChange


class Directions(NamedTuple):
    voices: list[str]  # each once
    pause_seconds: float  # in all


def read_directions(text: str, between: Callable[[], None] = lambda: None) -> Directions:
    """A tag that is malformed or past its limit is refused."""
    voices, seconds, in_a_row = dict[str, None](), 0.0, 0.0
    for part in paragraph_parts([text]) if TAG_LIKE.search(text) else ():
        between()
        if isinstance(part, VoiceChange):
            voices[part.name] = None
        elif isinstance(part, Pause):
            seconds, in_a_row = seconds + part.seconds, check_pause(in_a_row + part.seconds)
        elif isinstance(part, str) and has_words(part):
            in_a_row = 0.0
    return Directions(list(voices), seconds)


def check_pause(seconds: float) -> float:
    if round(seconds, 3) > MAX_PAUSE_SECONDS:
        raise InputError(f"pause tags in a row last {seconds:g} s or more, and the limit is {MAX_PAUSE_SECONDS:g} s")
    return seconds
