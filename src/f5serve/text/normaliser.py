"""How a deployment reads text aloud: its lexicon, the language of its numbers and the length of its chunks."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

from f5serve.core.errors import InputError
from f5serve.core.languages import bare_language
from f5serve.text import chinese, english
from f5serve.text.alphabets import HAN, KANA
from f5serve.text.coverage import check_coverage, check_kanji, spells_pinyin
from f5serve.text.japanese import KANJI, is_japanese
from f5serve.text.lexicon import Lexicon
from f5serve.text.paragraphs import paragraphs, paragraphs_in_steps
from f5serve.text.screening import screen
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


_STILL_READING = Sentence("", "")


@dataclass(frozen=True)
class Normaliser:
    """All that a narrator must know of a deployment, whether the model is in its process or not."""

    language: str | None = None  # where a request names none; None and "none" leave numbers as they are written
    lexicon: Mapping[str, str] = field(default_factory=dict)
    alphabet: str | None = None  # the model's; with None, no text is refused for its characters
    chunk_seconds: int | None = None  # of speech to aim for, where that is less than upstream allows

    @classmethod
    def described(cls, description: Mapping[str, Any]) -> "Normaliser":
        """From a deployment's description, which includes the keys of `describe`."""
        return cls(**{each.name: description[each.name] for each in fields(cls) if description.get(each.name)})

    def describe(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"lexicon": dict(self.lexicon)}

    def check(self, text: str, language: str) -> None:
        """Refuse a text that the model cannot say. It is judged whole, so that none is refused midway."""
        screen(text)
        if self.alphabet is None:
            return
        if is_japanese(text, language):
            check_kanji(" ".join(map(self._respeller.apply, paragraphs(text))), self.alphabet)
        with_digits = language != "auto" and language not in _SPELLERS
        try:
            check_coverage(text, self.alphabet, with_digits=with_digits)
        except InputError:  # respelling a whole book is slow, so it waits until it could change the answer
            if (respelt := self._respeller.apply(text)) == text:
                raise
            check_coverage(respelt, self.alphabet, with_digits=with_digits)

    def warm_up(self) -> None:
        """Load the grammars that this deployment's own language needs, so that no request waits for them."""
        list(next(self.read("It is 1. 共有2人。", self.language_for(None))))

    def language_for(self, requested: str | None) -> str:
        """A bare language code, "auto" or "none"."""
        return bare_language(requested or self.language or "none")

    def chunk_language(self, text: str, requested: str | None) -> str | None:
        """The language to send with each chunk of `text`, since a chunk that is all kanji would pass for Chinese."""
        return "ja" if is_japanese(text, self.language_for(requested)) and KANJI.search(text) else requested

    def passes_for_chinese(self, chunk: str, language: str | None) -> bool:
        """Whether only its language keeps a chunk's kanji from becoming pinyin."""
        unmarked = language == "ja" and not is_japanese(chunk, "auto") and KANJI.search(chunk)
        return bool(unmarked) and spells_pinyin(self.alphabet or "")

    def read(self, text: str, language: str) -> Iterator[Iterator[Sentence]]:
        """Each paragraph's sentences, worked out as they are asked for.

        Where much work lies between two of them, empty sentences come in between, at which a caller can stop.
        """
        usual = guess_language(text[:_SAMPLED])  # for a sentence that has no letters
        japanese = is_japanese(text, language)
        for paragraph in paragraphs_in_steps(text):
            yield self._sentences(paragraph, language, usual, japanese) if paragraph else iter([_STILL_READING])

    def spoken(self, words: str, language: str) -> str:
        """`words` read by themselves, with the numbers of `language`, a bare code."""
        return _SPELLERS.get(language, str)(self._respeller.apply(words))

    @cached_property
    def _respeller(self) -> Lexicon:
        return Lexicon(self.lexicon)

    def _sentences(self, paragraph: str, language: str, usual: str, japanese: bool) -> Iterator[Sentence]:
        for written in sentences(paragraph, language):
            numbers = guess_language(written, usual) if language == "auto" else language
            if numbers != "zh" or japanese:
                yield Sentence(written, self.spoken(written, "ja" if numbers == "zh" else numbers))
                continue
            parts: list[str] = []
            for part in chinese.spelt_in_steps(self._respeller.apply(written)):
                if parts:
                    yield _STILL_READING
                parts.append(part)
            yield Sentence(written, "".join(parts))


def guess_language(text: str, fallback: str = "en") -> str:
    """Judge by script alone."""
    return next((language for script, language in _SCRIPTS if script.search(text)), fallback)
