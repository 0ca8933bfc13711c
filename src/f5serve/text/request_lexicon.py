"""A lexicon that comes with a request, and its limits."""

from collections.abc import Mapping

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_LEXICON_GROWTH, MAX_REQUEST_LEXICON, MAX_STREAMED_CHARACTERS
from f5serve.text.lexicon import Lexicon, check_side
from f5serve.text.normaliser import Between
from f5serve.text.sentences import WINDOW


def request_entries(given: object, text: str, between: Between) -> dict[str, str]:
    """Checked against the request's text, and with single spaces as a file's entries have."""
    most_entries, most_characters = MAX_REQUEST_LEXICON
    if not isinstance(given, Mapping):
        raise InputError('lexicon must map written words to spoken ones, such as {"Nguyen": "Win"}')
    if len(given) > most_entries:
        raise InputError(f"lexicon has {len(given):,} entries, and the limit is {most_entries:,}")
    entries = {}
    for written, spoken in given.items():
        name = f"The lexicon's entry {written!a:.40}"
        for side in (written, spoken):
            if not isinstance(side, str) or not side.strip():
                raise InputError(f"{name} must have text on both sides")
            check_side(side, name, most_characters)
        entries[" ".join(written.split())] = " ".join(spoken.split())
    _check_growth(entries, text, between)
    return entries


def _check_growth(entries: Mapping[str, str], text: str, between: Between) -> None:
    """A sentence is read in one step, so a lexicon must not turn one into a book."""
    if not isinstance(text, str) or all(len(said) <= MAX_LEXICON_GROWTH * len(word) for word, said in entries.items()):
        return
    lexicon = Lexicon(entries)
    for start in range(0, min(len(text), MAX_STREAMED_CHARACTERS), WINDOW):
        between()
        if len(lexicon.apply(text[start : start + WINDOW])) > MAX_LEXICON_GROWTH * WINDOW:
            raise InputError(f"lexicon makes a passage over {MAX_LEXICON_GROWTH} times as long, which is the limit")
