"""A model's tokens, and what it can say with them."""

from collections.abc import Sequence
from functools import cached_property, partial

from f5serve.core.errors import InputError
from f5serve.core.fields import check_choice
from f5serve.core.limits import MAX_TEXT_CHARACTERS
from f5serve.core.settings import TOKENIZERS
from f5serve.families.f5 import legacy_pinyin, pinyin
from f5serve.text.combining import normalize
from f5serve.text.coverage import ANY_HAN, check_coverage, write_alphabet
from f5serve.text.fallback import with_known_marks, with_stand_ins
from f5serve.text.marks import strip_marks

_SPELLERS = {"pinyin": pinyin.spell, "legacy-pinyin": legacy_pinyin.spell}
_UNKNOWN = 0  # as upstream has it: the id of the space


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

    def plain(self, text: str) -> str:
        """`text` without emoji and marks, and with accents joined to their letters if the model needs that."""
        if len(text) > MAX_TEXT_CHARACTERS:  # a caller that plans its own chunks has passed no other limit
            raise InputError(f"text has {len(text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}")
        text = strip_marks(text)
        composed = normalize("NFC", text)
        text = composed if set(text) - set(composed) - self._ids.keys() else text
        return with_known_marks(text, partial(self._knows, as_pinyin=self._spell is not None))

    def speakable(self, text: str) -> str:
        """Like `plain`, but a text is refused if the model knows fewer than half of its letters."""
        text = self.plain(text)
        check_coverage(text, self.alphabet)
        return text

    def _knows(self, character: str, *, as_pinyin: bool) -> bool:
        return character in self._ids or (as_pinyin and pinyin.takes_pinyin(character))
