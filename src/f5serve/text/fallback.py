"""Stand-ins for the letters that a vocabulary lacks. The tokenizer and the check of coverage share them."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence

from f5serve.text.combining import MARK, is_mark, layout

Knows = Callable[[str], bool]  # whether a model has a character

_LAST_SIGMA = re.compile(r"(?<=\w)Σ\b")
_LETTER = re.compile(f".{MARK}{{0,4}}")  # in a layout


def with_stand_ins(text: str, knows: Knows) -> str:
    """`text` with each unknown letter replaced, where something can stand in for it."""
    if not knows("Σ") and knows("ς"):
        text = _LAST_SIGMA.sub("ς", text)
    return text.translate({ord(letter): stand_in(letter, knows) or letter for letter in set(text)})


def with_known_marks(text: str, knows: Knows) -> str:
    """`text` with each unknown accent that follows its letter joined to it, or else dropped."""
    return "".join((len(letter) > 1 and stand_in(letter, knows)) or letter for letter in with_marks(text))


def with_marks(text: str) -> Sequence[str]:
    """The characters of `text`, each with the accents that follow it."""
    kinds = layout(text)
    return [text[letter.start() : letter.end()] for letter in _LETTER.finditer(kinds)] if kinds else text


def stand_in(letter: str, knows: Knows) -> str | None:
    """The letter itself, its other case, its compatibility form, or that form with fewer accents."""
    for form in _forms(letter):
        cased = [next((case for case in _cases(part) if all(map(knows, case))), "") for part in form]
        if all(cased):
            return "".join(cased)
    return None


def _forms(letter: str) -> Iterator[str]:
    yield letter
    # Signs stay as they are, since 10² is not 102.
    if not (letter[0].isalpha() or unicodedata.category(letter[0]) in ("Nd", "Nl")):
        return
    yield unicodedata.normalize("NFC", letter)
    parts = unicodedata.normalize("NFKD", letter)
    while parts:
        yield unicodedata.normalize("NFC", parts)
        yield parts
        parts = parts[:-1] if is_mark(parts[-1]) else ""


def _cases(character: str) -> tuple[str, ...]:
    """Small letters come first, so that ß is ss and ﬁ is fi."""
    capital = character.lower().upper()
    return character, character.lower(), capital.lower(), capital
