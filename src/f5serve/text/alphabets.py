"""Tell scripts apart, and Japanese from Chinese, whose characters it shares but not their sounds."""

import re
from collections import Counter

# The insides of a regular expression's brackets.
HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
KANA = "\u3040-\u30ff"
UNSPACED = HAN + KANA + "\u3001-\u303f\uff01-\uff9f"  # written with no space between words, punctuation included

KANJI = re.compile(f"[{HAN}]")
# Letters only, since Chinese borrows the middle dot and the long dash.
_SYLLABLE = re.compile("[\u3041-\u3096\u30a1-\u30fa\uff66-\uff6f\uff71-\uff9d]")


def is_japanese(text: str, language: str) -> bool:
    """`language` is a bare code, "auto" or "none". A Japanese name in an English or Chinese text does not count."""
    if language not in ("auto", "none") or not _SYLLABLE.search(text):
        return language == "ja"
    counts = Counter(text)
    kana, kanji = (sum(map(counts.__getitem__, kind.findall("".join(counts)))) for kind in (_SYLLABLE, KANJI))
    other_letters = sum(count for character, count in counts.items() if character.isalpha()) - kana - kanji
    return 20 * kana >= kana + kanji and 3 * (kana + kanji) >= other_letters  # each says as much as three letters
