"""How a deployment reads text aloud: its lexicon, and the language of its numbers."""

import re
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from f5serve.core.settings import Settings
from f5serve.text import chinese, english
from f5serve.text.alphabets import HAN, KANA
from f5serve.text.lexicon import Lexicon, read_lexicon
from f5serve.text.paragraphs import paragraphs
from f5serve.text.sentences import sentences

_SPELLERS = {"en": english.spell_numbers, "zh": chinese.spell_numbers}
# In order, since Japanese uses Chinese characters, and every script borrows Latin words.
_SCRIPTS = (
    (re.compile(f"[{KANA}]"), "ja"),
    (re.compile(f"[{HAN}]"), "zh"),
    (re.compile(r"[^\W\d_\x00-\u024f]{2}"), "none"),
    (re.compile("[A-Za-z]"), "en"),
)
_SAMPLED = 1_000  # characters, from which a whole text's language is guessed


class Sentence(NamedTuple):
    written: str
    spoken: str


class Reading:
    """`language` applies where a request names none. None and "none" leave numbers as they are written."""

    def __init__(self, language: str | None = None, lexicon: Mapping[str, str] = MappingProxyType({})) -> None:
        self.language = language
        self.lexicon = dict(lexicon)
        self._respell = Lexicon(lexicon).apply

    @classmethod
    def from_settings(cls, settings: Settings) -> "Reading":
        return cls(settings.language, read_lexicon(settings.lexicon) if settings.lexicon else {})

    def warm_up(self) -> None:
        """Load the grammars that this deployment's own language needs, so that no request waits for them."""
        list(next(self.read("It is 1. 共有2人。", self.language_for(None))))

    def language_for(self, requested: str | None) -> str:
        """A bare language code, "auto" or "none"."""
        return re.split("[-_]", requested or self.language or "none")[0].lower()

    def read(self, text: str, language: str) -> Iterator[Iterator[Sentence]]:
        """Each paragraph's sentences, worked out as they are asked for."""
        usual = guess_language(text[:_SAMPLED])  # for a sentence that has no letters
        for paragraph in paragraphs(text):
            yield (self._sentence(written, language, usual) for written in sentences(paragraph, language))

    def _sentence(self, written: str, language: str, usual: str) -> Sentence:
        spoken = self._respell(written)
        spell = _SPELLERS.get(guess_language(written, usual) if language == "auto" else language)
        return Sentence(written, spell(spoken) if spell else spoken)


def guess_language(text: str, fallback: str = "en") -> str:
    """Judge by script alone."""
    return next((language for script, language in _SCRIPTS if script.search(text)), fallback)
