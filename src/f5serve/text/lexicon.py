"""A deployment's or a request's own spellings for words that the model says wrongly."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_LEXICON_CHARACTERS
from f5serve.text.alphabets import UNSPACED
from f5serve.text.links import Edit
from f5serve.text.screening import normalize, screen

_SPACED_LETTER = re.compile(rf"[^\W{UNSPACED}]")


def check_side(side: str, name: str, limit: int = MAX_LEXICON_CHARACTERS) -> None:
    screen(side, name)
    if len(side) > limit:
        raise InputError(f"{name} has {len(side):,} characters on one side, and the limit is {limit:,}")


class Lexicon:
    """Replaces whole words and phrases, the longest first. An entry in lower case matches any case.

    The entries of `under` apply too, except where one of these is as long.
    """

    def __init__(self, entries: Mapping[str, str], under: "Lexicon | None" = None) -> None:
        self._layers: list[Lexicon] = [self] * bool(entries) + (under._layers if under else [])
        self.characters: frozenset[str] = frozenset("".join(entries.values())).union(under.characters if under else ())
        self._entries = {
            form: spoken  # accents may be typed with or after their letters
            for written, spoken in entries.items()
            for form in (normalize("NFC", _plain(written)), normalize("NFD", _plain(written)))
            if form
        }
        # An entry is filed under its first 1, 2, 4, 8... characters, as many as it has. So a place in a text takes a
        # few look-ups, however many entries there are and however many lengths they have.
        lengths: defaultdict[str, set[int]] = defaultdict(set)
        for written in self._entries:
            lengths[_head(written, 1 << len(written).bit_length() - 1)].add(len(written))
        self._lengths = {head: tuple(found) for head, found in lengths.items()}
        self._heads = {
            _head(written, 1 << power) for written in self._entries for power in range(len(written).bit_length())
        }

    def apply(self, text: str) -> str:
        parts, at = [], 0
        for start, end, spoken in self.edits(text):
            parts += [text[at:start], spoken]
            at = end
        return "".join(parts) + text[at:]

    def edits(self, text: str) -> Iterator[Edit]:
        plain, at = _plain(text), 0
        while self._layers and at < len(text):
            length, spoken = 0, ""
            for layer in () if _inside_word(plain, at) else self._layers:
                if (found := layer._match(plain, at)) and found[0] > length:
                    length, spoken = found
            if length:
                yield Edit(at, at + length, spoken)
            at += length or 1

    def _match(self, text: str, start: int) -> tuple[int, str] | None:
        lengths: list[int] = []
        size = 1
        while start + size <= len(text) and (head := text[start : start + size].casefold()) in self._heads:
            lengths += self._lengths.get(head, ())
            size *= 2
        for length in sorted(lengths, reverse=True):
            written = text[start : start + length]
            spoken = self._entries.get(written) or self._entries.get(written.lower())
            if spoken and not _inside_word(text, start + len(written)):
                return len(written), spoken
        return None


def _head(written: str, size: int) -> str:
    return written[:size].casefold()


def _plain(text: str) -> str:
    return text.replace("’", "'")


def _inside_word(text: str, at: int) -> bool:
    """Whether a word runs across `at`. "Don't" is one word, but "Nguyen's" is a name and its ending."""
    if not 0 < at < len(text) or not _is_letter(text[at - 1]):
        return at > 1 and at < len(text) and text[at - 1] == "'" and _is_letter(text[at - 2])
    return _is_letter(text[at]) or text[at : at + 2] == "'t"


def _is_letter(character: str) -> bool:
    return bool(_SPACED_LETTER.match(character)) or unicodedata.category(character).startswith("M")
