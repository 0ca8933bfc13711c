"""Where a transcript departs from what was meant, leaving out what is only Whisper's way of writing."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache
from typing import NamedTuple

from f5serve.asr.units import BY_CHARACTER, units
from f5serve.core.chunk import Chunk
from f5serve.core.extras import needs_extra
from f5serve.text import english
from f5serve.text.links import LinkedText

_MODEL_TAG = re.compile(r"\[\w+\]|</?[a-z]+>")
_DIGIT = re.compile(r"\d")
_NAME = re.compile(r"\W*[^\W\d_]{3}")
_SAID_AS = {"two": "too", "eighty": "80"}  # Metaphone sounds the w of the first, and takes the second for "eight"
_NAME_LIKENESS = 0.6  # of the sounds of a name and of Whisper's spelling
_LETTERS_A_DIGIT = 14  # at most, in a number that is spelt out


class Fault(NamedTuple):
    """A run of words, of which either side may be empty."""

    meant: str
    heard: str
    size: int  # in words or characters

    def __str__(self) -> str:
        if self.meant and self.heard:
            return f'"{self.heard}" for "{self.meant}"'
        return f'lost "{self.meant}"' if self.meant else f'added "{self.heard}"'


def find_faults(chunk: Chunk, heard: str, language: str) -> list[Fault]:
    """Those of the kindest reading, since Whisper may write a number or a respelt word in either of its forms."""
    untagged = [_MODEL_TAG.sub(" ", text) for text in (chunk.text, chunk.written) if text]
    readings = [(units(text, language), units(heard, language)) for text in dict.fromkeys([chunk.text, *untagged])]
    if language == "en":
        readings.insert(0, (_in_words(chunk.text), _in_words(heard)))  # it wins a tie, and is the easiest to read
    comparison = _Comparison(chunk, language)
    return min((list(comparison.faults(*reading)) for reading in readings), key=size_of)


def size_of(faults: Sequence[Fault]) -> int:
    return sum(fault.size for fault in faults)


class _Comparison:
    def __init__(self, chunk: Chunk, language: str) -> None:
        self._language, self._sound = language, sound_of(language)
        self._space = "" if language in BY_CHARACTER else " "
        self._respelt, self._names = set[str](), set[str]()
        for at, (written, spoken) in enumerate(chunk.words):
            as_written, as_spoken = units(written, language), units(spoken, language)
            if as_written != as_spoken and not _DIGIT.search(written):
                self._respelt.update(as_written, as_spoken)
            elif at and _NAME.match(written) and written != written.lower():
                self._names.update(as_written)

    def faults(self, meant: list[str], heard: list[str]) -> Iterator[Fault]:
        """Aligned by sound, so that a homophone beside a fault does not add to it."""
        wanted, found = ([self._sound([unit]) for unit in each] for each in (meant, heard))
        for kind, start, end, first, last in SequenceMatcher(None, wanted, found, autojunk=False).get_opcodes():
            ours, theirs = meant[start:end], heard[first:last]
            if kind != "equal" and not (ours and theirs and self._is_spelling(ours, theirs)):
                yield Fault(self._space.join(ours), self._space.join(theirs), max(len(ours), len(theirs)))

    def _is_spelling(self, meant: list[str], heard: list[str]) -> bool:
        ours, theirs = self._sound(meant), self._sound(heard)
        if ours == theirs:
            return True
        if self._respelt.issuperset(meant):  # Whisper has never seen the word, and may write anything for it
            return len(heard) <= len(meant) + 2
        if self._names.issuperset(meant):
            return SequenceMatcher(None, ours, theirs).ratio() >= _NAME_LIKENESS
        if self._language in ("en", "zh"):  # whose numbers have one spelling by now
            return False
        digits, letters = sorted(["".join(meant), "".join(heard)], key=str.isdecimal, reverse=True)
        return digits.isdecimal() and letters.isalpha() and len(letters) <= _LETTERS_A_DIGIT * len(digits)


def _in_words(text: str) -> list[str]:
    """With numbers as our own rules read them. Whisper's rules make digits, but miss times and run lists together."""
    return units(english.read(LinkedText.of(text)).text, "none")


@cache
def sound_of(language: str) -> Callable[[Sequence[str]], str]:
    """Gives a run of words a form that its homophones, its other spellings and its compound share."""
    with needs_extra("asr", "Comparing words"):
        if language == "zh":
            from pypinyin import lazy_pinyin

            return lambda run: "".join(lazy_pinyin("".join(run)))
        from jellyfish import metaphone

    def sound(run: Sequence[str]) -> str:
        letters = unicodedata.normalize("NFKD", "".join(_SAID_AS.get(word, word) for word in run))
        if language == "en" and (plain := "".join(c for c in letters if not unicodedata.combining(c))).isalpha():
            return metaphone(plain) or plain
        return letters

    return sound
