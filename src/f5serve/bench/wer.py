"""Word error rate, or character error rate for scripts that have no spaces, after the usual normalisation."""

from collections.abc import Sequence

from f5serve.asr.units import language_of, units
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.text.screening import screen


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
