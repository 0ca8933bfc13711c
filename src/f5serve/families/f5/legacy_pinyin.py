"""Spell text in the tokens that upstream made until 6 December 2024."""

import re
from collections.abc import Iterator

import rjieba
from pypinyin import Style, lazy_pinyin

from f5serve.families.f5.pinyin import PLAIN_PUNCTUATION, ascii_tokens

_UNSPACED_PUNCTUATION = frozenset("。，、；：？！《》【】—…")
_RUN = re.compile(r"([\u4e00-\u9fd5a-zA-Z0-9+#&._%-]+)|\r\n|.", re.DOTALL)
_COMPOUND = re.compile(r"[a-zA-Z0-9]+(?:[._-][a-zA-Z0-9]+)+%?")
_PART = re.compile(r"[a-zA-Z0-9]+(?:\.[0-9]+)?%?|.")


def spell(text: str, pinyin: bool = True) -> list[str]:
    """As `pinyin.spell`, but a space goes before every character above U+00FF that is not Chinese punctuation."""
    tokens: list[str] = []
    for word in _words(text.translate(PLAIN_PUNCTUATION)):
        if word.isascii():
            tokens += ascii_tokens(word, tokens)
            continue
        # Only a word wholly of three-byte characters is read with its context.
        for part in [word] if len(word.encode()) == 3 * len(word) else word:
            if part <= "\xff" or part in _UNSPACED_PUNCTUATION:
                tokens.append(part)
                continue
            for sound in lazy_pinyin(part, style=Style.TONE3, tone_sandhi=True) if pinyin else part:
                tokens += [" ", sound]
    return tokens


def _words(text: str) -> Iterator[str]:
    """The words of Python's jieba. Unlike rjieba, it parts "well-known", and never joins rare Chinese characters."""
    for run in _RUN.finditer(text):
        for word in rjieba.cut(run[0]) if run[1] else [run[0]]:
            yield from _PART.findall(word) if _COMPOUND.fullmatch(word) else [word]
