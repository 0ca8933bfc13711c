"""Whether a model knows enough of a text's characters to say it."""

import re
import unicodedata
from collections import Counter

from f5serve.core.errors import InputError
from f5serve.text.alphabets import HAN

ANY_HAN = "一"  # in an alphabet it stands for every Chinese character, since pinyin spells them all
_HAN = re.compile(f"[{HAN}]")
_NAMED = 12  # characters, in a refusal


def check_coverage(text: str, alphabet: str, *, with_digits: bool = True) -> None:
    """Refuse a text of whose letters `alphabet` holds fewer than half."""
    known = set(alphabet)
    counted = str.isalnum if with_digits else str.isalpha
    letters = {letter: count for letter, count in Counter(text).items() if counted(letter)}
    unknown = Counter({letter: count for letter, count in letters.items() if not _is_known(letter, known)})
    if 2 * unknown.total() <= sum(letters.values()):
        return
    if not unicodedata.is_normalized("NFC", text):  # macOS writes Korean syllables as their parts
        check_coverage(unicodedata.normalize("NFC", text), alphabet, with_digits=with_digits)
        return
    named = " ".join(letter for letter, _ in unknown.most_common(_NAMED))
    more = f" and {len(unknown) - _NAMED} more" if len(unknown) > _NAMED else ""
    raise InputError(
        f"most of the text is outside this model's vocabulary, which lacks {named}{more}. "
        "Use a model that was trained on the text's language"
    )


def _is_known(letter: str, known: set[str]) -> bool:
    return letter in known or (ANY_HAN in known and bool(_HAN.match(letter)))
