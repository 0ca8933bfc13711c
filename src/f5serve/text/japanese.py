"""Tell Japanese from Chinese, whose characters it shares but not their sounds."""

import re
from collections import Counter

from f5serve.text.alphabets import HAN

KANJI = re.compile(f"[{HAN}]")
# Letters only, since Chinese borrows the middle dot and the long dash.
_KANA = re.compile("[\u3041-\u3096\u30a1-\u30fa\uff66-\uff6f\uff71-\uff9d]")


def is_japanese(text: str, language: str) -> bool:
    """`language` is a bare code, "auto" or "none". A Japanese name in an English or Chinese text does not count."""
    if language not in ("auto", "none") or not _KANA.search(text):
        return language == "ja"
    counts = Counter(text)
    kana, kanji = (sum(map(counts.__getitem__, script.findall("".join(counts)))) for script in (_KANA, KANJI))
    other_letters = sum(count for character, count in counts.items() if character.isalpha()) - kana - kanji
    return 20 * kana >= kana + kanji and 3 * (kana + kanji) >= other_letters  # each says as much as three letters
