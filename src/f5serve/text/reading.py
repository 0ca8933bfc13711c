"""How a deployment reads text aloud: its lexicon, and the language of its numbers."""

import re
from collections.abc import Iterator, Mapping
from types import MappingProxyType

from f5serve.core.settings import Settings
from f5serve.text import chinese, english
from f5serve.text.alphabets import HAN, KANA
from f5serve.text.lexicon import Lexicon, read_lexicon
from f5serve.text.sentences import sentences

_SPELLERS = {"en": english.spell_numbers, "zh": chinese.spell_numbers}
# In order, since Japanese uses Chinese characters, and every script borrows Latin words.
_SCRIPTS = (
    (re.compile(f"[{KANA}]"), "ja"),
    (re.compile(f"[{HAN}]"), "zh"),
    (re.compile(r"[^\W\d_\x00-\u024f]{2}"), "none"),
    (re.compile("[A-Za-z]"), "en"),
)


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
        for _ in self.spoken("It is 1. 共有2人。", self.language_for(None)):
            pass

    def language_for(self, requested: str | None) -> str:
        """A bare language code, "auto" or "none"."""
        return re.split("[-_]", requested or self.language or "none")[0].lower()

    def spoken(self, paragraph: str, language: str, fallback: str = "en") -> Iterator[str]:
        """The paragraph's sentences as they are to be said. Under "auto", one with no letters is in `fallback`."""
        for sentence in map(self._respell, sentences(paragraph, language)):
            spell = _SPELLERS.get(guess_language(sentence, fallback) if language == "auto" else language)
            yield spell(sentence) if spell else sentence


def guess_language(text: str, fallback: str = "en") -> str:
    """Judge by script alone."""
    return next((language for script, language in _SCRIPTS if script.search(text)), fallback)
