"""How a deployment reads text aloud: its lexicon, the language of its numbers and the length of its chunks."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from itertools import groupby
from typing import Any, NamedTuple

from f5serve.core.errors import InputError
from f5serve.core.languages import bare_language
from f5serve.text import chinese, english
from f5serve.text.alphabets import HAN, KANA, KANJI, is_japanese
from f5serve.text.coverage import check_coverage, check_kanji, spells_pinyin, unknown_kanji
from f5serve.text.feed import Feed, Signal
from f5serve.text.lexicon import Lexicon
from f5serve.text.links import Edit, LinkedText
from f5serve.text.paragraphs import paragraph_parts, paragraphs
from f5serve.text.screening import check_runs, screen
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


@dataclass(frozen=True)
class Normaliser:
    """All that the chunker must know of a deployment, whether the model is in its process or not."""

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
        """Each paragraph's sentences, worked out as they are asked for."""
        for is_end, found in groupby(self.follow(Feed.whole(text), language), lambda each: each is Signal.END):
            if not is_end:
                yield (each for each in found if isinstance(each, Sentence))

    def follow(self, feed: Feed, language: str) -> Iterator[Sentence | Signal]:
        """The sentences of a text that may still be arriving, each as soon as nothing later can change its words.

        Where much work lies between two of them, empty sentences come in between, at which a caller can stop.
        """
        usual = cache(lambda: guess_language(feed.start(_SAMPLED)))  # for a sentence that has no letters
        japanese = cache(lambda: is_japanese(feed.text, language))
        for written in sentences(paragraph_parts(self._sayable(feed, language)), language, self._reads_as_written):
            if isinstance(written, Signal):
                yield written
                continue
            respelt = self._respeller.apply(written)
            if not feed.ended:
                check_runs(written)
                if language in ("auto", "none") and self._has_two_readings(respelt):
                    yield from feed.wait_for(math.inf)
            numbers = language if english.HAS_NUMBER.search(respelt) else "none"
            if numbers == "auto":
                if not (numbers := guess_language(written, "")):
                    yield from feed.wait_for(_SAMPLED)
                    numbers = usual()
                if numbers == "zh":  # only the whole text says whether it is Japanese
                    yield from feed.wait_for(math.inf)
                    numbers = "ja" if japanese() else "zh"
            if numbers != "zh":
                yield Sentence(written, _SPELLERS.get(numbers, str)(respelt))
                continue
            edits: list[Edit] = []
            for step in chinese.edits_in_steps(respelt):
                if edits:
                    yield Sentence("", "")
                edits += step
            yield Sentence(written, LinkedText.of(respelt).edited(edits).text)

    def spoken(self, words: str, language: str) -> str:
        """`words` read by themselves, with the numbers of `language`, a bare code."""
        return _SPELLERS.get(language, str)(self._respeller.apply(words))

    @cached_property
    def _respeller(self) -> Lexicon:
        return Lexicon(self.lexicon)

    def _sayable(self, feed: Feed, language: str) -> Iterator[str | Signal]:
        """The pieces, held back while the text so far would be refused. What follows may still redeem it."""
        judged = 0
        for piece in feed.pieces():
            while not feed.ended and feed.length > judged:
                judged = feed.length + feed.length // 8  # so that all the checks together cost nine times the last
                try:
                    self.check(feed.text, language)
                except InputError:
                    yield from feed.wait_for(judged + 1)
            yield piece

    def _reads_as_written(self, words: str) -> bool:
        return not english.HAS_NUMBER.search(words) and self._respeller.apply(words) == words

    def _has_two_readings(self, words: str) -> bool:
        """Whether `words` have characters that the model may say in Mandarin or in Japanese."""
        if not KANJI.search(words):
            return False
        return self.alphabet is None or (spells_pinyin(self.alphabet) and not unknown_kanji(words, self.alphabet))


def guess_language(text: str, fallback: str = "en") -> str:
    """Judge by script alone."""
    return next((language for script, language in _SCRIPTS if script.search(text)), fallback)
