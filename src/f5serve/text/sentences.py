"""Find sentences, a window at a time, so that the first is ready however long the text."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

import sentencex

from f5serve.text.alphabets import UNSPACED
from f5serve.text.feed import Signal

WINDOW = 2_000  # characters

_WHOLE_WORDS = re.compile(f".*(?=[ {UNSPACED}])|")
# What may yet follow an unfinished window and move its sentences' ends: the close of each kind of quotation, and
# the next item of each kind of list, which also closes any bracket.
_SEQUELS = ("x' ”’»«“›》」‚‛‟ x", " ' x '' x\" x", " 9) Xx z) Xx iv) Xx (9) Xx")


def sentences(
    parts: Iterable[str | Signal], language: str, reads_as_written: Callable[[str], bool] = lambda _: False
) -> Iterator[str | Signal]:
    """Slices that add up to the paragraphs, with their signals. A quotation stays whole, and a run-on comes in parts.

    Before a WAIT come the sentences that are settled. `reads_as_written` says of some words that they are spoken
    alike wherever their sentences end, so that a doubtful end among them holds nothing back.
    """
    text, given, examined = "", 0, 0  # the last two are places in `text`, which begins where its window does
    for part in parts:
        if isinstance(part, str):
            text += part
            if not part:
                yield part
            continue
        start = 0
        while len(text) - start > (WINDOW if part is Signal.WAIT else 0):
            window = text[start : start + WINDOW]
            found = sentencex.segment(language, window)
            if start + WINDOW < len(text):  # the window's last sentence may go on
                found = found[:-1] or [window[: window.rfind(" ") + 1 or WINDOW]]
            for sentence in found:
                if (start := start + len(sentence)) > given:
                    yield text[given:start]
                    given = start
        text, given, examined = text[start:], given - start, 0 if start else examined
        # A sentence's end depends on the word after it, so that word must be whole.
        if (whole := next(_WHOLE_WORDS.finditer(text)).end()) > examined:
            examined, doubtful = whole, False
            for end, is_certain in _possible_ends(text, given, whole, language):
                if not is_certain:
                    doubtful = True
                elif doubtful and not reads_as_written(text[given:end]):
                    break
                else:
                    yield text[given:end]
                    given, doubtful = end, False
        yield part


def ends_sentence(word: str, following: str, language: str) -> bool:
    """Whether the full stop that closes `word` is more than an abbreviation's."""
    return len(sentencex.segment(language, f"{word} {following}")) > 1


def _possible_ends(window: str, after: int, until: int, language: str) -> list[tuple[int, bool]]:
    """Each place where a sentence may end, and whether it does so however the window goes on."""

    def ends(sequel: str) -> set[int]:
        return {
            end for end in accumulate(map(len, sentencex.segment(language, window + sequel))) if after < end <= until
        }

    if not (as_it_stands := ends("")):
        return []
    others = [ends(sequel) for sequel in _SEQUELS]
    certain = as_it_stands.intersection(*others)
    return [(end, end in certain) for end in sorted(as_it_stands.union(*others))]
