"""Word error rate, or character error rate for scripts that have no spaces, after the usual normalisation."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache

from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.core.languages import bare_language
from f5serve.text.normaliser import guess_language
from f5serve.text.screening import screen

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


def count_errors(expected: str, heard: str, language: str | None = None) -> tuple[int, int]:
    """Substitutions, deletions and insertions together, and the number of units that were expected."""
    with needs_extra("bench", "Counting word errors"):
        import jiwer

    screen(expected)
    language = language_of(expected, language)
    wanted, found = units(expected, language), units(heard, language)
    if not wanted or not found:
        return len(wanted) + len(found), len(wanted)
    alignment = jiwer.process_words(" ".join(wanted), " ".join(found))
    return alignment.substitutions + alignment.deletions + alignment.insertions, len(wanted)


def error_rate(expected: Sequence[str], heard: Sequence[str], language: str | None = None) -> float:
    """All errors over all expected units, for lists of texts, so that a long text weighs more than a short one."""
    if isinstance(expected, str):
        expected, heard = [expected], [str(heard)]
    counts = [count_errors(text, transcript, language) for text, transcript in zip(expected, heard, strict=True)]
    length = sum(length for _, length in counts)
    if not length:
        raise InputError("An error rate needs at least one expected word")
    return sum(errors for errors, _ in counts) / length


@cache
def _english() -> Callable[[str], str]:
    with needs_extra("bench", "Counting word errors"):
        from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer({})


@cache
def _chinese() -> Callable[[str], str]:
    """Whisper writes digits and traditional characters at will, and neither is a fault of the speech."""
    with needs_extra("bench", "Counting Chinese character errors"):
        from wetext import Normalizer

    return Normalizer(lang="zh", operator="tn", traditional_to_simple=True).normalize
