"""A model's tokens, and what it can say with them."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property

from f5serve.core.options import check_choice
from f5serve.text.coverage import ANY_HAN, check_coverage
from f5serve.text.marks import strip_marks
from f5serve.text.pinyin import spell

MODES = ("pinyin", "char")
_UNKNOWN = 0  # as upstream has it: the id of the space


class Vocabulary:
    """Tokens in the order of their ids. In "char" mode text is not respelt: each character is its own token."""

    def __init__(self, tokens: Sequence[str], mode: str = "pinyin") -> None:
        check_choice("tokenizer", mode, MODES)
        self.tokens = tuple(tokens)
        self._ids = {token: index for index, token in enumerate(self.tokens)}
        self._spell = spell if mode == "pinyin" else list

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def alphabet(self) -> str:
        """The letters and digits that the model knows."""
        letters = {token for token in self.tokens if len(token) == 1 and token.isalnum()} - {ANY_HAN}
        return "".join(sorted(letters)) + ANY_HAN * (self._spell(ANY_HAN)[-1] in self._ids)

    def encode(self, text: str) -> list[int]:
        """Upstream's ids, before the model shifts them by one to make room for its filler."""
        return [self._ids.get(token, _UNKNOWN) for token in self._spell(text)]

    def plain(self, text: str) -> str:
        """`text` without emoji and marks, and with accents joined to their letters if the model needs that."""
        text = strip_marks(text)
        composed = unicodedata.normalize("NFC", text)
        return composed if set(text) - set(composed) - self._ids.keys() else text

    def speakable(self, text: str) -> str:
        """Like `plain`, but a text is refused if the model knows fewer than half of its letters."""
        text = self.plain(text)
        check_coverage(text, self.alphabet)
        return text
