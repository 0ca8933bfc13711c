"""The layout of the current step, where kernels can read it. Only its contents change between steps."""

from collections.abc import Sequence

import numpy as np
import torch

from f5serve.core import limits
from f5serve.model.layout import Layout

FIELDS = 4  # every record is four int32, so that one load fetches it


class Batch:
    def __init__(self, capacity: int, tile_rows: int, device: torch.device) -> None:
        self.tile_rows = tile_rows  # how many queries one attention tile holds
        self._first_row = 1 + self.most_tiles(capacity)
        self._records = torch.zeros(self._first_row + capacity, FIELDS, dtype=torch.int32, device=device)
        self.counts = self._records[0]  # frames, tiles
        self.tiles = self._records[1 : self._first_row]  # its sequence's start and length, its first query's position
        self.rows = self._records[self._first_row :]  # the frame's modulation slot, position and sequence's length

    def most_tiles(self, frames: int) -> int:
        return frames // self.tile_rows + limits.MAX_SEQUENCES

    def upload(self, layout: Layout, slots: Sequence[int]) -> None:
        # Longest first, so that the last tiles to be handed out are the quickest.
        sequences = sorted(zip(layout.starts, layout.lengths, strict=True), key=lambda sequence: -sequence[1])
        tiles = [(start, length, first) for start, length in sequences for first in range(0, length, self.tile_rows)]
        size = self._first_row + layout.frames
        staging = torch.empty(size, FIELDS, dtype=torch.int32, pin_memory=self._records.is_cuda)
        records = staging.numpy()
        records[0, :2] = layout.frames, len(tiles)
        records[1 : 1 + len(tiles), :3] = tiles
        rows = records[self._first_row :]
        rows[:, 0] = np.repeat(slots, layout.lengths)
        rows[:, 1] = layout.position
        rows[:, 2] = np.repeat(layout.lengths, layout.lengths)
        self._records[:size].copy_(staging, non_blocking=True)
