"""The words that are said for pictures and blanks, in the script of the text around them."""

import re
from collections import Counter
from typing import NamedTuple

from f5serve.text.alphabets import HAN, KANA


class Words(NamedTuple):
    yes: str
    no: str
    blank: str
    done: str
    green: str = ""
    yellow: str = ""
    orange: str = ""
    red: str = ""
    warning: str = ""
    star: str = ""  # these two follow their number
    stars: str = ""


_LATIN = Words("yes", "no", "blank", "done", "green", "yellow", "orange", "red", "warning", " star", " stars")
_CHINESE = Words("是", "否", "空白", "已完成", "绿", "黄", "橙", "红", "警告", "星", "星")
_JAPANESE = Words(
    "はい", "いいえ", "なし", "ずみ", "みどり", "きいろ", "オレンジ", "あか", "ちゅうい", "つぼし", "つぼし"
)
_OTHER = Words("+", "−", "—", "+")
_LETTERS = {
    _LATIN: re.compile("[A-Za-z]"),
    _CHINESE: re.compile(f"[{HAN}]"),
    _JAPANESE: re.compile(f"[{KANA}]"),
    _OTHER: re.compile(rf"[^\W\d_\x00-\u02ff\u1e00-\u2bff{HAN}{KANA}]"),
}


class Wording:
    def __init__(self) -> None:
        self._letters, self._uncounted = Counter[Words](), list[str]()

    def note(self, text: str) -> None:
        self._uncounted.append(text)

    def words(self) -> Words:
        """For the text so far. Every script borrows Latin words, and Japanese uses Chinese characters."""
        if text := "".join(self._uncounted):
            self._letters.update({words: len(letter.findall(text)) for words, letter in _LETTERS.items()})
        self._uncounted.clear()
        latin, han, kana, other = map(self._letters.__getitem__, _LETTERS)
        if latin > 10 * (han + kana) + 4 * other or not han + kana + other:
            return _LATIN
        return _OTHER if other > han + kana else _JAPANESE if 20 * kana >= han + kana else _CHINESE
