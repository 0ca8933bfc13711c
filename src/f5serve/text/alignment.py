"""Find the same place in two versions of a text, such as what was written and what was heard."""

from collections.abc import Iterable
from heapq import nlargest

_SHORTLIST = 32  # places at which the text that follows is compared too


def find_place(text: str, places: Iterable[int], before: str, after: str) -> tuple[int, float]:
    """The one of `places` where `text` best reads as `before` from its start, and goes on as `after`.

    With it comes the likeness of that start to `before`, from 0 to 1. Both sides count, so that one word that
    differs does not move the place.
    """
    heads = _likenesses(text, before)

    def fit(place: int) -> tuple[float, float, int]:
        return heads[place] + _likenesses(text[place : place + len(after)], after)[-1], heads[place], place

    best = max(nlargest(_SHORTLIST, places, key=heads.__getitem__), key=fit, default=0)
    return best, heads[best]


def _likenesses(text: str, other: str) -> list[float]:
    """For each start of `text`, the empty one first: the share of it and `other` that they have in common, in order.

    The longest common subsequence is found with a bit for each character of `other`, so a row of its table is a sum.
    """
    bits: dict[str, int] = {}
    for index, character in enumerate(other):
        bits[character] = bits.get(character, 0) | 1 << index
    every = unmatched = (1 << len(other)) - 1
    shares = [float(not other)]
    for length, character in enumerate(text, 1):
        matched = unmatched & bits.get(character, 0)
        unmatched = ((unmatched + matched) | (unmatched - matched)) & every
        shares.append(2 * (len(other) - unmatched.bit_count()) / (length + len(other)))
    return shares
