"""The layout of the current step, where kernels can read it. Only its contents change between steps.

Attention and the convolutions take whole sequences from here. Streamed ones have no tiles and a length of 0, since
`blockwise` does that work for them.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import accumulate, repeat, zip_longest
from math import ceil

import numpy as np
import torch

from f5serve.core import limits
from f5serve.nn.layout import Layout

FIELDS = 4  # every record is four int32, so that one load fetches it
SLAB = 64  # attention takes queries in tiles, each a whole number of slabs
_COPIED_ROWS = 256  # at a time, so that few views are ever made. Making one gives up the GIL, as any call does

Cut = Callable[[tuple[int, ...]], list[list[int]]]  # sequences' lengths to the slabs in each one's tiles


class Batch:
    def __init__(self, capacity: int, cut: Cut, device: torch.device) -> None:
        self.cut = cut
        self._tiles_of = lru_cache(maxsize=8)(self._make_tiles)  # most steps have the layout of the one before
        self._first_row = 1 + capacity // SLAB + limits.MAX_SEQUENCES
        self._records = torch.zeros(self._first_row + capacity, FIELDS, dtype=torch.int32, device=device)
        self.counts = self._records[0]  # frames, tiles
        self.tiles = self._records[1 : self._first_row]  # its sequence's start and length, its first query, its slabs
        self.rows = self._records[
            self._first_row :
        ]  # the frame's slot in a table, position, sequence's length and note
        self._numbered = np.outer(np.arange(capacity), [0, 1, 0, 0]).astype(np.int32)
        records, first_row = self._records, self._first_row
        self._first_records = cache(lambda parts: records[: first_row + parts * _COPIED_ROWS])

    def upload(self, layout: Layout, slots: Sequence[int], notes: Sequence[int] = ()) -> None:
        """Each sequence has a slot, and may have a note for its network's own kernels."""
        whole = tuple(0 if streamed else n for n, streamed in zip_longest(layout.lengths, layout.streamed))
        tiles, target = self._tiles_of(layout.starts, whole), self._first_records(ceil(layout.frames / _COPIED_ROWS))
        staging = torch.empty(target.shape, dtype=torch.int32, pin_memory=target.is_cuda)
        records = staging.numpy()
        records[0, :2] = layout.frames, len(tiles)
        records[1 : 1 + len(tiles)] = tiles
        sequences = np.array([*zip(slots, layout.offsets, whole, notes or repeat(0), strict=False)], np.int32)
        rows = records[self._first_row : self._first_row + layout.frames]
        np.add(sequences.repeat(layout.lengths, axis=0), self._numbered[: layout.frames], out=rows)
        target.copy_(staging, non_blocking=True)

    def _make_tiles(self, starts: tuple[int, ...], lengths: tuple[int, ...]) -> np.ndarray:
        """Slowest first, so that the last to be handed out are the quickest."""
        whole = {start: length for start, length in zip(starts, lengths, strict=True) if length}
        tiles = [
            (start, length, SLAB * first, slabs)
            for (start, length), sizes in zip(whole.items(), self.cut(tuple(whole.values())), strict=True)
            for first, slabs in zip(accumulate(sizes, initial=0), sizes, strict=False)
        ]
        return np.array(sorted(tiles, key=lambda tile: -tile[1] * (tile[3] + 3)), np.int32).reshape(-1, FIELDS)


def cut_to_fill(lengths: Sequence[int], most_slabs: int, wave: float) -> list[list[int]]:
    """Tiles of up to `most_slabs`, where the GPU runs `wave` tiles at a time.

    Room that the last wave would leave idle is spent on cutting the longest sequences into more and smaller tiles.
    """
    slabs = [ceil(length / SLAB) for length in lengths]
    counts = [ceil(each / most_slabs) for each in slabs]
    spare = int(ceil(sum(counts) / wave) * wave) - sum(counts)
    longest_first = sorted(range(len(slabs)), key=lambda index: -slabs[index])
    for turn in range(spare):
        index = longest_first[turn % len(slabs)]
        counts[index] = min(counts[index] + 1, slabs[index])
    return [[(each + i) // count for i in range(count)] for each, count in zip(slabs, counts, strict=True)]
