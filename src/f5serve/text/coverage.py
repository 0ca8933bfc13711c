"""Whether a model knows enough of a text's characters to say it."""

from collections import Counter
from collections.abc import Collection

from f5serve.core.errors import InputError
from f5serve.text.combining import normalize
from f5serve.text.fallback import Knows, stand_in, with_marks
from f5serve.text.japanese import KANJI

ANY_HAN = "一"  # in an alphabet it stands for itself and for every Chinese character, since pinyin spells them all
_NO_PINYIN = "="  # after it: it stands only for itself
_ONLY_PINYIN = "~"  # after it: it is not itself a token
_NAMED = 12  # characters, in a refusal
_JUDGED = 5_000  # different characters, the commonest; in real writing the rest count for next to nothing
_SLICE = 10_000  # characters that are normalised at a time, since no other thread runs meanwhile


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


def check_kanji(text: str, alphabet: str) -> None:
    """Refuse a Japanese text that has any kanji which is not a token, since pinyin would say it in Mandarin."""
    knows = _knower(alphabet, pinyin=False)
    kanji = {letter: count for letter, count in Counter(text).items() if KANJI.match(letter)}
    if unknown := Counter({letter: count for letter, count in kanji.items() if not stand_in(letter, knows)}):
        raise InputError(
            f"the text is Japanese, and this model's vocabulary lacks the kanji {_named(unknown)}. "
            "Write them in kana, or use a model that was trained on kanji. If the text is Chinese, set language to zh"
        )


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
