"""A model's tokens, and what it can say with them."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from f5serve.core.errors import InputError
from f5serve.core.options import check_choice
from f5serve.text.marks import strip_marks
from f5serve.text.pinyin import spell

MODES = ("pinyin", "char")
_UNKNOWN = 0  # as upstream has it: the id of the space
_NAMED = 12  # characters, in a refusal


class Vocabulary:
    """Tokens in the order of their ids. In "char" mode text is not respelt: each character is its own token."""

    def __init__(self, tokens: Sequence[str], mode: str = "pinyin") -> None:
        check_choice("tokenizer", mode, MODES)
        self.tokens = tuple(tokens)
        self._ids = {token: index for index, token in enumerate(self.tokens)}
        self._spell = spell if mode == "pinyin" else list

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> list[int]:
        """Upstream's ids, before the model shifts them by one to make room for its filler."""
        return [self._ids.get(token, _UNKNOWN) for token in self._spell(text)]

    def speakable(self, text: str) -> str:
        """`text` without emoji and marks. It is refused if the model knows fewer than half of its letters."""
        text = strip_marks(text)
        if any(unicodedata.combining(character) and character not in self._ids for character in set(text)):
            text = unicodedata.normalize("NFC", text)  # accents typed apart from their letters
        letters = Counter(character for character in text if character.isalnum())
        unknown = Counter({letter: count for letter, count in letters.items() if not self._knows(letter)})
        if 2 * unknown.total() > letters.total():
            named = " ".join(letter for letter, _ in unknown.most_common(_NAMED))
            more = f" and {len(unknown) - _NAMED} more" if len(unknown) > _NAMED else ""
            raise InputError(
                f"most of the text is outside this model's vocabulary, which lacks {named}{more}. "
                "Use a model that was trained on the text's language"
            )
        return text

    def _knows(self, letter: str) -> bool:
        return letter in self._ids or self._spell(letter)[-1] in self._ids
