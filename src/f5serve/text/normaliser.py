"""How a deployment reads text aloud: its lexicon, the language of its numbers and the length of its chunks."""

import html
import logging
import math
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from f5serve.core.chunk import Word
from f5serve.core.errors import InputError
from f5serve.core.languages import bare_language
from f5serve.text import chinese, english
from f5serve.text.alphabets import HAN, KANA, KANJI, is_japanese
from f5serve.text.clauses import CLAUSE_MARK, last_clause_end
from f5serve.text.coverage import check_coverage, check_kanji, spells_pinyin, unknown_kanji, unknown_letters
from f5serve.text.feed import Feed, Signal
from f5serve.text.lexicon import Lexicon
from f5serve.text.links import Edit, LinkedText
from f5serve.text.markup.signs import OWN_ENDS, OWN_STARTS, SPELT
from f5serve.text.model_tags import ModelTags, model_tags
from f5serve.text.paragraphs import paragraph_parts, paragraphs
from f5serve.text.screening import check_runs, normalize, screen
from f5serve.text.sentences import Unsettled, sentences
from f5serve.text.spelt import spelt_out
from f5serve.text.tags import Tag, VoiceChange

log = logging.getLogger(__name__)

Between = Callable[[], None]  # called between steps of long work. It may wait, or raise to give the work up

_DESCRIBED = ("language", "lexicon", "alphabet", "chunk_seconds")
_DESCRIBED_IF_SET = ("tags", "keeps_kanji")
_READS_NUMBERS = ("auto", "en", "zh")
_SIGN = re.compile(f"[{SPELT}{OWN_STARTS}{OWN_ENDS}]")  # no part of the words as they were written
_MOST_DROPPED = 32  # letters that a warning names
_RAISED_AND_SIGNS = "\u02b0-\u02ff\u1d2c-\u1dbf\u2070-\u24ff"  # such as ᵗʰ, ⁹, ₂, ⅓ and ②, which `re` takes for letters
# In order, since Japanese uses Chinese characters, and every script borrows Latin words.
_SCRIPTS = (
    (re.compile(f"[{KANA}]"), "ja"),
    (re.compile(f"[{HAN}]"), "zh"),
    (re.compile(rf"[^\W\d_\x00-\u024f{_RAISED_AND_SIGNS}]{{2}}"), "none"),
    (re.compile("[A-Za-z]"), "en"),
)
_SAMPLED = 1_000  # characters, from which a whole text's language is guessed


class Sentence(NamedTuple):
    written: str
    spoken: str
    words: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Normaliser:
    """All that the chunker must know of a deployment, whether the model is in its process or not."""

    language: str | None = None  # where a request names none; None and "none" leave numbers as they are written
    lexicon: Mapping[str, str] = field(default_factory=dict)
    alphabet: str | None = None  # the model's; with None, no text is refused for its characters
    chunk_seconds: int | None = None  # of speech to aim for, where that is less than upstream allows
    under: Lexicon | None = field(default=None, compare=False)  # the deployment's, where `lexicon` is a request's
    tags: tuple[str, ...] = ()  # the model's own, such as [breath] and <strong>, which reach it as they are
    keeps_kanji: bool = False  # the model takes Chinese characters as they are written, whatever their language

    def __post_init__(self) -> None:
        object.__setattr__(self, "tags", tuple(self.tags))  # JSON makes it a list

    @classmethod
    def described(cls, description: Mapping[str, Any]) -> "Normaliser":
        """From a deployment's description, which includes the keys of `describe`."""
        return cls(**{name: description[name] for name in _DESCRIBED + _DESCRIBED_IF_SET if description.get(name)})

    def describe(self) -> dict[str, Any]:
        names = (*_DESCRIBED, *(name for name in _DESCRIBED_IF_SET if getattr(self, name)))
        return {name: getattr(self, name) for name in names} | {"lexicon": dict(self.lexicon)}

    def with_lexicon(self, entries: Mapping[str, str]) -> "Normaliser":
        """With these entries over its own, which are not indexed again."""
        return replace(self, lexicon=entries, under=self._respeller) if entries else self

    def check(self, text: str, language: str) -> None:
        """Refuse a text that the model cannot say. It is judged whole, so that none is refused midway."""
        screen(text)
        if self.alphabet is None:
            return
        if is_japanese(text, language):
            check_kanji(" ".join(map(self._respeller.apply, paragraphs(text))), self.alphabet)
        with_digits = language not in _READS_NUMBERS
        is_page = "<" in text and unknown_letters(text, self.alphabet, with_digits=with_digits)  # tags would outvote it
        try:
            check_coverage(" ".join(paragraphs(text)) if is_page else text, self.alphabet, with_digits=with_digits)
        except InputError:  # respelling a whole book is slow, so it waits until it could change the answer
            respelt = " ".join(map(self._respeller.apply, paragraphs(text)))
            check_coverage(respelt, self.alphabet, with_digits=with_digits)

    def dropped(self, text: str, requested: str | None, between: Between = lambda: None) -> list[str]:
        """The first letters that would be spoken, but for which the model has neither a token nor a stand-in."""
        language, alphabet, found = self.language_for(requested), self.alphabet, dict[str, None]()

        def more(words: str) -> list[str]:
            lacking = unknown_letters(words, alphabet or "", with_digits=language not in _READS_NUMBERS)
            return [letter for letter in lacking if letter not in found]

        if alphabet is None or not more(html.unescape(text) + "".join(self._respeller.characters)):
            return []
        for written in sentences(paragraph_parts([text]), language):
            between()
            if isinstance(written, str) and more(self._respeller.apply(written)):
                *_, sentence = self._spoken(written, Feed.whole(written), language, lambda: False)
                assert isinstance(sentence, Sentence)
                found |= dict.fromkeys(more(normalize("NFC", sentence.spoken)))
                if len(found) >= _MOST_DROPPED:
                    break
        return list(found)[:_MOST_DROPPED]

    def warn_of_dropped(self, text: str, requested: str | None) -> None:
        if letters := self.dropped(text, requested):
            log.warning("The model's vocabulary lacks these letters, so they are not spoken: %s", " ".join(letters))

    def warm_up(self) -> None:
        """Load the grammars that this deployment's own language needs, so that no request waits for them."""
        list(next(self.read("It is *1*. 共有2人。", self.language_for(None))))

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

    def is_only_tags(self, spoken: str) -> bool:
        """Whether a sentence has no words but tags of the model's own."""
        return self._tags.are_all_of(spoken)

    def read(self, text: str, language: str) -> Iterator[Iterator[Sentence]]:
        """Each paragraph's sentences, worked out as they are asked for."""
        for is_end, found in groupby(self.follow(Feed.whole(text), language), lambda each: isinstance(each, Signal)):
            if not is_end:
                yield (each for each in found if isinstance(each, Sentence))

    def follow(
        self,
        feed: Feed,
        language: str,
        language_of: Callable[[str], str] | None = None,
        wants_clause: Callable[[], bool] = lambda: False,
    ) -> Iterator[Sentence | Signal | Tag]:
        """The sentences of a text that may still be arriving, each as soon as nothing later can change its words.

        Where much work lies between two of them, empty sentences come in between, at which a caller can stop.
        `language_of` gives the language of a voice that a tag changes to. While `wants_clause`, a sentence's first
        clauses go ahead of it, and the rest is still read in their light.
        """
        japanese = cache(lambda: is_japanese(feed.text, "auto"))
        ahead, has_given = 0, False  # characters that went as clauses; whether a sentence came since the last WAIT
        parts = paragraph_parts(self._sayable(feed, language), self._tags.elements)
        for part in sentences(parts, language, self._reads_as_written):
            if isinstance(part, str):
                if not ahead or part[ahead:].strip():
                    yield from self._spoken(part, feed, language, japanese, ahead)
                ahead, has_given = max(0, ahead - len(part)), has_given or bool(part)
            elif isinstance(part, Unsettled):
                if not has_given and wants_clause() and (end := last_clause_end(part.text, self._phrases)) > ahead:
                    yield from self._spoken(part.text[:end], feed, language, japanese, ahead)
                    ahead = end
                has_given = False
            else:
                feed.cuts -= part is Signal.CUT
                if isinstance(part, VoiceChange) and language_of:
                    language = language_of(part.name)
                yield part

    def _spoken(
        self, written: str, feed: Feed, language: str, japanese: Callable[[], bool], said: int = 0
    ) -> Iterator[Sentence | Signal]:
        """The sentence comes last, without its first `said` characters."""
        sentence = LinkedText.of(written)
        if SPELT in written:
            sentence = spelt_out(sentence)
        sentence = self._tags.hidden(sentence)
        sentence = self._tags.hidden(sentence.edited(self._respeller.edits(sentence.text)))  # an entry may have tags
        if not feed.ended:
            check_runs(written)
            if language in ("auto", "none") and self._has_two_readings(sentence.text):
                yield from feed.wait_for(math.inf, or_cut=True)
        if language == "auto" and english.needs_reading(sentence.text):
            language = yield from _language_by_script(sentence, feed, japanese)
        if language == "en":
            sentence = english.read(sentence)
        elif language == "zh":
            edits: list[Edit] = []
            for number, step in enumerate(chinese.edits_in_steps(sentence.text)):
                if number:
                    yield Sentence("", "")
                edits += step
            sentence = sentence.edited(edits)
        sentence = self._tags.shown(sentence)
        written, spoken, words = written[said:], sentence.text, tuple(sentence.words())
        if said:
            if said not in (ends := list(accumulate(len(word.written) for word in words))):
                yield from self._spoken(written, feed, language, japanese)  # a word ran across the clause's end
                return
            words = words[ends.index(said) + 1 :]
            spoken = "".join(word.spoken for word in words)
        if (plain := _SIGN.sub("", written)) != written:
            written, words = plain, tuple(word._replace(written=_SIGN.sub("", word.written)) for word in words)
        yield Sentence(written, spoken, words)

    @cached_property
    def _respeller(self) -> Lexicon:
        return Lexicon(self.lexicon, self.under)

    @cached_property
    def _tags(self) -> ModelTags:
        return model_tags(self.tags)

    @cached_property
    def _phrases(self) -> list[str]:
        return [written.casefold() for written in filter(CLAUSE_MARK.search, self.lexicon)]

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
        return not english.needs_reading(words) and self._respeller.apply(words) == words

    def _has_two_readings(self, words: str) -> bool:
        """Whether `words` have characters that the model may say in Mandarin or in Japanese."""
        if self.keeps_kanji or not KANJI.search(words):
            return False
        return self.alphabet is None or (spells_pinyin(self.alphabet) and not unknown_kanji(words, self.alphabet))


def _language_by_script(sentence: LinkedText, feed: Feed, japanese: Callable[[], bool]) -> Generator[Signal, None, str]:
    if not (language := guess_language(sentence.written, "")):  # it has no letters
        yield from feed.wait_for(_SAMPLED, or_cut=True)
        language = guess_language(feed.start(_SAMPLED))
    if language != "zh":
        return language
    if not english.HAS_NUMBER.search(sentence.text):
        return "none"
    yield from feed.wait_for(math.inf, or_cut=True)  # only the whole text says whether it is Japanese
    return "zh" if not japanese() and _has_chinese_grammars() else "none"


@cache
def _has_chinese_grammars() -> bool:
    """`auto` is a default, so it must not stop a client that has only the base install."""
    if not (found := find_spec("wetext") is not None):
        log.warning("Chinese numbers stay as digits. To have them read, pip install 'f5serve[gateway]'")
    return found


def guess_language(text: str, fallback: str = "en") -> str:
    """Judge by script alone."""
    return next((language for script, language in _SCRIPTS if script.search(text)), fallback)
