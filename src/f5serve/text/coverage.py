"""Which characters a model can say: stand-ins for the letters that it lacks, and the refusal of the rest."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

from f5serve.core.errors import InputError
from f5serve.text.alphabets import KANJI
from f5serve.text.screening import MARK, is_mark, layout, normalize

Knows = Callable[[str], bool]  # whether a model has a character

ANY_HAN = "一"  # in an alphabet it stands for itself and for every Chinese character, since pinyin spells them all
_NO_PINYIN = "="  # after it: it stands only for itself
_ONLY_PINYIN = "~"  # after it: it is not itself a token
_NAMED = 12  # characters, in a refusal
_JUDGED = 5_000  # different characters, the commonest; in real writing the rest count for next to nothing
_SLICE = 10_000  # characters that are normalised at a time, since no other thread runs meanwhile
_LAST_SIGMA = re.compile(r"(?<=\w)Σ\b")
_LETTER = re.compile(f".{MARK}{{0,4}}")  # in a layout


def write_alphabet(tokens: Collection[str], *, pinyin: bool) -> str:
    """The letters and digits among `tokens`, as one string that a deployment can store and send."""
    letters = "".join(sorted(token for token in tokens if len(token) == 1 and token.isalnum() and token != ANY_HAN))
    if ANY_HAN in tokens:
        return letters + ANY_HAN + ("" if pinyin else _NO_PINYIN)
    return letters + (ANY_HAN + _ONLY_PINYIN if pinyin else "")


def check_coverage(text: str, alphabet: str, *, with_digits: bool = True) -> None:
    """Refuse a text of whose letters `alphabet` holds, or has a stand-in for, fewer than half."""
    knows = _knower(alphabet, pinyin=True)
    counted = str.isalnum if with_digits else str.isalpha

    def lacking(text: str) -> Counter[str]:
        """The letters that cannot be said, or none if at least half can."""
        letters = {each: count for each, count in Counter(with_marks(text)).most_common(_JUDGED) if counted(each[0])}
        unknown = Counter({letter: count for letter, count in letters.items() if not stand_in(letter, knows)})
        return unknown if 2 * unknown.total() > sum(letters.values()) else Counter()

    if not (unknown := lacking(text)):
        return
    # macOS writes Korean syllables as their parts.
    composed = "".join(normalize("NFC", text[at : at + _SLICE]) for at in range(0, len(text), _SLICE))
    if composed != text and not (unknown := lacking(composed)):
        return
    raise InputError(
        f"most of the text is outside this model's vocabulary, which lacks {_named(unknown)}. "
        "Use a model that was trained on the text's language"
    )


def unknown_letters(text: str, alphabet: str, *, with_digits: bool) -> list[str]:
    """The letters that the model would drop, each once and in order."""
    knows, counted = _knower(alphabet, pinyin=True), str.isalnum if with_digits else str.isalpha
    letters = islice(filter(counted, dict.fromkeys(text)), _JUDGED)
    return [letter for letter in letters if not knows(letter) and not stand_in(letter, knows)]


def check_kanji(text: str, alphabet: str) -> None:
    """Refuse a Japanese text that has any kanji which is not a token, since pinyin would say it in Mandarin."""
    if unknown := unknown_kanji(text, alphabet):
        raise InputError(
            f"the text is Japanese, and this model's vocabulary lacks the kanji {_named(unknown)}. "
            "Write them in kana, or use a model that was trained on kanji. If the text is Chinese, set language to zh"
        )


def unknown_kanji(text: str, alphabet: str) -> Counter[str]:
    knows = _knower(alphabet, pinyin=False)
    kanji = {letter: count for letter, count in Counter(text).items() if KANJI.match(letter)}
    return Counter({letter: count for letter, count in kanji.items() if not stand_in(letter, knows)})


def spells_pinyin(alphabet: str) -> bool:
    return ANY_HAN in alphabet and _NO_PINYIN not in alphabet


def _knower(alphabet: str, *, pinyin: bool) -> Knows:
    known = set(alphabet)
    spelt = pinyin and spells_pinyin(alphabet)
    if _ONLY_PINYIN in known:
        known.discard(ANY_HAN)
    return lambda character: character in known or (spelt and bool(KANJI.match(character)))


def _named(unknown: Counter[str]) -> str:
    letters = list(dict.fromkeys(letter[0] for letter, _ in unknown.most_common()))
    return " ".join(letters[:_NAMED]) + (f" and {len(letters) - _NAMED} more" if len(letters) > _NAMED else "")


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
