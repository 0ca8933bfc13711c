"""The words, or the characters of scripts that have no spaces, by which a text and a transcript are compared."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from f5serve.core.extras import needs_extra
from f5serve.core.languages import bare_language
from f5serve.text.normaliser import guess_language

BY_CHARACTER = ("zh", "ja", "yue", "th", "lo", "km", "my")


def language_of(text: str, stated: str | None = None) -> str:
    """The bare code of the stated language. With none, English, Chinese or Japanese by script, or "none"."""
    code = bare_language(stated or "auto")
    return guess_language(text) if code in ("auto", "none") else code


def units(text: str, language: str) -> list[str]:
    """The words or characters that are compared: no case, no punctuation, and one spelling of numbers."""
    text = unicodedata.normalize("NFKC", text).replace("’", "'")
    if language == "en":
        text = _english()(re.sub(r"[][()<>]", " ", text))  # Whisper's rules drop what is in brackets, but we speak it
    elif language == "zh" and text.strip():
        text = _chinese()(" ".join(text.split()))
    words = "".join(" " if unicodedata.category(c)[0] in "PS" else c for c in text.casefold().replace("'", "")).split()
    return list("".join(words)) if language in BY_CHARACTER else words


@cache
def _english() -> Callable[[str], str]:
    with needs_extra("asr", "Comparing words"):
        from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer({})


@cache
def _chinese() -> Callable[[str], str]:
    """Whisper writes digits and traditional characters at will, and neither is a fault of the speech."""
    with needs_extra("asr", "Comparing Chinese characters"):
        from wetext import Normalizer

    return Normalizer(lang="zh", operator="tn", traditional_to_simple=True).normalize
