"""A model's tokens, and what it can say with them."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.core.fields import check_choice
from f5serve.core.limits import MAX_TEXT_CHARACTERS
from f5serve.core.settings import TOKENIZERS
from f5serve.families.f5 import pinyin
from f5serve.text.alphabets import KANJI, is_japanese
from f5serve.text.coverage import ANY_HAN, check_coverage, check_kanji, with_known_marks, with_stand_ins, write_alphabet
from f5serve.text.files import read_text
from f5serve.text.marks import strip_marks
from f5serve.text.markup.markdown import without_inline_markup
from f5serve.text.prompt import join_prompt
from f5serve.text.screening import normalize

_SPELLERS = {"pinyin": pinyin.spell, "legacy-pinyin": pinyin.spell_legacy}
_UNKNOWN = 0  # as upstream has it: the id of the space
_PADDING = " \t"


class Vocabulary:
    """Tokens in the order of their ids. In "char" mode text is not respelt: each character is its own token."""

    def __init__(self, tokens: Sequence[str], mode: str = "pinyin") -> None:
        check_choice("tokenizer", mode, TOKENIZERS)
        self.tokens = tuple(tokens)
        self._ids = {token: index for index, token in enumerate(self.tokens)}
        self._spell = _SPELLERS.get(mode)

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def alphabet(self) -> str:
        """The letters and digits that the model knows."""
        return write_alphabet(self._ids, pinyin=self._spell is not None and self._spell(ANY_HAN)[-1] in self._ids)

    def encode(self, text: str, *, japanese: bool = False) -> list[int]:
        """Upstream's ids, before the model shifts them by one to make room for its filler.

        Unlike in upstream, an unknown letter gets a stand-in, and `japanese` keeps kanji from becoming pinyin.
        """
        as_pinyin = self._spell is not None and not japanese
        text = with_stand_ins(text, partial(self._knows, as_pinyin=as_pinyin))
        return [self._ids.get(token, _UNKNOWN) for token in (self._spell(text, as_pinyin) if self._spell else text)]

    def encode_prompt(self, transcript: str, text: str, language: str) -> list[int]:
        """The two are judged apart, since a Chinese voice may speak Japanese, and the reverse."""
        try:
            kanji_before = self._has_kanji(transcript, language)
        except InputError as error:
            raise InputError(f"In the reference transcript, {error}") from error
        kanji = self._has_kanji(text, language)
        if kanji != kanji_before and KANJI.search(transcript) and KANJI.search(text):
            return self.encode(join_prompt(transcript, ""), japanese=kanji_before) + self.encode(text, japanese=kanji)
        return self.encode(join_prompt(transcript, text), japanese=kanji_before or kanji)

    def plain(self, text: str, *, marked_up: bool = False) -> str:
        """`text` without emoji and marks, and with accents joined to their letters if the model needs that.

        A chunk is not `marked_up`: it has been parsed, and any mark that is left in it is text.
        """
        if len(text) > MAX_TEXT_CHARACTERS:  # a caller that plans its own chunks has passed no other limit
            raise InputError(f"text has {len(text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}")
        text = strip_marks(without_inline_markup(text) if marked_up else text, marked_up=marked_up)
        composed = normalize("NFC", text)
        text = composed if set(text) - set(composed) - self._ids.keys() else text
        return with_known_marks(text, partial(self._knows, as_pinyin=self._spell is not None))

    def speakable(self, text: str) -> str:
        """A transcript, made `plain`. It is refused if the model knows fewer than half of its letters."""
        text = self.plain(text, marked_up=True)
        check_coverage(text, self.alphabet)
        return text

    def _knows(self, character: str, *, as_pinyin: bool) -> bool:
        return character in self._ids or (as_pinyin and pinyin.takes_pinyin(character))

    def _has_kanji(self, text: str, language: str) -> bool:
        """Whether `text` has Chinese characters that are to be read as Japanese.

        A chunk of a Japanese text comes with the language "ja", and is refused if the model lacks any of them.
        """
        if not (is_japanese(text, language) and KANJI.search(text)):
            return False
        try:
            check_kanji(text, self.alphabet)
        except InputError:
            if language == "ja":
                raise
            return False
        return True


def read_tokens(vocab: Path, weights: Path, size: int) -> list[str]:
    """A vocab.txt has one token a line. Only a newline ends a line, since any other character may be a token."""
    lines = read_text(vocab).removesuffix("\n").split("\n")
    while len(lines) > size and not lines[-1].strip(_PADDING):
        lines.pop()
    tokens = _unpadded(lines)
    tokens[0] = tokens[0] or " "  # editors trim the space that comes first
    if len(tokens) != size and len(set(tokens)) == size:
        return tokens[:size]  # upstream gives a repeated token no row, so lines past the last row were never learnt
    if len(tokens) != size:
        raise InputError(
            f"{weights} has {size + 1:,} text embedding rows, which fit a vocabulary of {size:,} lines, "
            f"but {vocab} has {len(tokens):,}. Pass the vocabulary that it was trained with as --vocab"
        )
    return tokens


def _unpadded(lines: list[str]) -> list[str]:
    """Without trailing spaces and tabs, though either may be a token by itself."""
    shared = min(len(line) - len(line.rstrip(_PADDING)) for line in lines)
    lines = [line[: len(line) - shared] for line in lines]
    written = set(lines)
    trimmed = [line[:1] + line[1:].rstrip(_PADDING) for line in lines]
    # Where a file has both "a" and "a ", training used the first, and the second must not take its id.
    return [line if token in written else token for line, token in zip(lines, trimmed, strict=True)]
