"""Spell text in the tokens that upstream's models were trained on.

rjieba and pypinyin load large dictionaries, so they are imported at first use: the vocoder's process needs neither.
"""

import re
from collections.abc import Iterator
from typing import Any

_PLAIN_PUNCTUATION = str.maketrans(";“”‘’", ",\"\"''")
_NO_SPACE_AFTER = frozenset(" :'\"")
_UNSPACED_PUNCTUATION = frozenset("。，、；：？！《》【】—…")
_RUN = re.compile(r"([\u4e00-\u9fd5a-zA-Z0-9+#&._%-]+)|\r\n|.", re.DOTALL)
_COMPOUND = re.compile(r"[a-zA-Z0-9]+(?:[._-][a-zA-Z0-9]+)+%?")
_PART = re.compile(r"[a-zA-Z0-9]+(?:\.[0-9]+)?%?|.")


def spell(text: str, pinyin: bool = True) -> list[str]:
    """Characters, with each Chinese one replaced by a space and its toned pinyin, unless `pinyin` is false.

    A space also goes before each run of ASCII that jieba finds, even inside a word: "Größe" stays whole, but
    "Füße und Müller" gains a space after "Mü". Fine-tunes learnt these spaces, so they must stay.
    """
    tokens: list[str] = []
    for word in _cut(text.translate(_PLAIN_PUNCTUATION)):
        if word.isascii():
            tokens += _ascii_tokens(word, tokens)
        elif pinyin:
            for character, sound in zip(word, _sounds(word), strict=True):
                tokens += [" ", sound] if takes_pinyin(character) else [sound]
        else:
            tokens += word
    return tokens


def spell_legacy(text: str, pinyin: bool = True) -> list[str]:
    """As upstream spelt until 6 December 2024.

    It differs from `spell` in that a space goes before every character above U+00FF that is not Chinese punctuation.
    """
    tokens: list[str] = []
    for word in _legacy_words(text.translate(_PLAIN_PUNCTUATION)):
        if word.isascii():
            tokens += _ascii_tokens(word, tokens)
            continue
        # Only a word wholly of three-byte characters is read with its context.
        for part in [word] if len(word.encode()) == 3 * len(word) else word:
            if part <= "\xff" or part in _UNSPACED_PUNCTUATION:
                tokens.append(part)
                continue
            for sound in _pinyin(part, errors="default") if pinyin else part:
                tokens += [" ", sound]
    return tokens


def _ascii_tokens(word: str, before: list[str]) -> list[str]:
    spaced = len(word) > 1 and before and before[-1] not in _NO_SPACE_AFTER
    return [" ", *word] if spaced else list(word)


def takes_pinyin(character: str) -> bool:
    return "\u3100" <= character <= "\u9fff"


def _sounds(word: str) -> list[str]:
    """One token a character. Only a word wholly of three-byte characters is read with its context."""
    if len(word.encode()) == 3 * len(word):
        return _pinyin(word)
    return [_pinyin(character)[0] if takes_pinyin(character) else character for character in word]


def _cut(text: str) -> list[str]:
    import rjieba

    return rjieba.cut(text)


def _pinyin(word: str, errors: Any = list) -> list[str]:
    from pypinyin import Style, lazy_pinyin

    return lazy_pinyin(word, style=Style.TONE3, tone_sandhi=True, errors=errors)


def _legacy_words(text: str) -> Iterator[str]:
    """The words of Python's jieba. Unlike rjieba, it parts "well-known", and never joins rare Chinese characters."""
    for run in _RUN.finditer(text):
        for word in _cut(run[0]) if run[1] else [run[0]]:
            yield from _PART.findall(word) if _COMPOUND.fullmatch(word) else [word]
