"""Gather sentences into chunks of a given size, cutting those that are too long."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from f5serve.text.breaks import Break, cut
from f5serve.text.pace import size

_SHORTEST_TAIL = 10  # bytes left by a cut, so that a sentence's last word is not spoken alone
_LOOK_AHEAD = 200  # characters past the longest chunk; nothing further on bears on a cut


@dataclass(frozen=True)
class Budget:
    """Sizes for one chunk, in bytes."""

    least: float  # a shorter chunk takes the start of the next sentence
    enough: float  # a chunk this long takes no further sentence
    aim: float  # a longer sentence is cut, if it has a fair break
    most: float  # a longer sentence is cut, come what may

    def aiming_within(self, limit: float) -> "Budget":
        limit = max(limit, self.least)
        return replace(self, enough=min(self.enough, limit), aim=min(self.aim, limit))


def split(sentences: Iterable[str], budget: Callable[[], Budget], language: str) -> Iterator[tuple[str, Break]]:
    """One paragraph's chunks, each with the break that ends it. `budget` is asked anew for each chunk.

    The chunks add up to the sentences exactly, spaces included.
    """
    held, sizes = "", budget()
    for sentence in sentences:
        if held.strip() and _is_full(held, sentence, sizes):
            yield held, Break.SENTENCE
            held, sizes = "", budget()
        text, start = held + sentence, 0
        while (whole := size((head := text[start : start + int(sizes.most) + _LOOK_AHEAD]).rstrip())) > sizes.aim:
            at, kind = cut(head, sizes.least, min(sizes.aim, whole - _SHORTEST_TAIL), sizes.most, language)
            only_a_tail = size(head[at:].strip()) < _SHORTEST_TAIL and whole <= sizes.most
            if only_a_tail or not head[at:].strip():
                break
            yield head[:at], kind
            start, sizes = start + at, budget()
        held = text[start:]
    if held:
        yield held, Break.PARAGRAPH


def _is_full(held: str, sentence: str, sizes: Budget) -> bool:
    if not _is_finished(held):
        return False
    so_far = size(held.rstrip())
    return so_far >= sizes.least and (so_far >= sizes.enough or size((held + sentence).rstrip()) > sizes.aim)


def _is_finished(held: str) -> bool:
    """False after a part of a run-on sentence, which ends wherever its window did."""
    return not held.rstrip()[-1].isalnum()
