"""Overlapping windows of a mel, whose samples join into those of the whole."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Window:
    first: int
    frames: int
    kept: slice  # of its samples: those that neither of its ends affects, unless the mel ends there too


def split(frames: int, start: int, size: int, behind: int, ahead: int, hop: int) -> Iterator[Window]:
    """Each keeps `size` frames, from `start` on, and reads so many more `behind` and `ahead` of them."""
    for begin in range(start, frames, size):
        end, first = min(begin + size, frames), max(begin - behind, 0)
        yield Window(first, min(end + ahead, frames) - first, slice((begin - first) * hop, (end - first) * hop))
