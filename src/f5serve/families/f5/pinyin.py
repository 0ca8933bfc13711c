"""Spell text in the tokens that upstream's models were trained on."""

import rjieba
from pypinyin import Style, lazy_pinyin

PLAIN_PUNCTUATION = str.maketrans(";“”‘’", ",\"\"''")
_NO_SPACE_AFTER = frozenset(" :'\"")


def spell(text: str, pinyin: bool = True) -> list[str]:
    """Characters, with each Chinese one replaced by a space and its toned pinyin, unless `pinyin` is false.

    A space also goes before each run of ASCII that jieba finds, even inside a word: "Größe" stays whole, but
    "Füße und Müller" gains a space after "Mü". Fine-tunes learnt these spaces, so they must stay.
    """
    tokens: list[str] = []
    for word in rjieba.cut(text.translate(PLAIN_PUNCTUATION)):
        if word.isascii():
            tokens += ascii_tokens(word, tokens)
        elif pinyin:
            for character, sound in zip(word, _sounds(word), strict=True):
                tokens += [" ", sound] if takes_pinyin(character) else [sound]
        else:
            tokens += word
    return tokens


def ascii_tokens(word: str, before: list[str]) -> list[str]:
    spaced = len(word) > 1 and before and before[-1] not in _NO_SPACE_AFTER
    return [" ", *word] if spaced else list(word)


def takes_pinyin(character: str) -> bool:
    return "\u3100" <= character <= "\u9fff"


def _sounds(word: str) -> list[str]:
    """One token a character. Only a word wholly of three-byte characters is read with its context."""
    if len(word.encode()) == 3 * len(word):
        return _pinyin(word)
    return [_pinyin(character)[0] if takes_pinyin(character) else character for character in word]


def _pinyin(word: str) -> list[str]:
    return lazy_pinyin(word, style=Style.TONE3, tone_sandhi=True, errors=list)  # type: ignore[arg-type]
