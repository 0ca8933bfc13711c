"""Find sentences, a window at a time, so that the first is ready however long the text."""

from collections.abc import Iterator

import sentencex

WINDOW = 2_000  # characters


def sentences(paragraph: str, language: str) -> Iterator[str]:
    """Slices that add up to `paragraph`. A quotation stays whole, and a run-on sentence comes in parts."""
    start = 0
    while start < len(paragraph):
        window = paragraph[start : start + WINDOW]
        found = sentencex.segment(language, window)
        if start + WINDOW < len(paragraph):  # the window's last sentence may go on
            found = found[:-1] or [window[: window.rfind(" ") + 1 or WINDOW]]
        yield from found
        start += sum(map(len, found))


def ends_sentence(word: str, following: str, language: str) -> bool:
    """Whether the full stop that closes `word` is more than an abbreviation's."""
    return len(sentencex.segment(language, f"{word} {following}")) > 1
