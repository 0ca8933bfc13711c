"""Where each sequence lies in a batch whose frames are laid end to end."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

GAP = 15  # how far a position convolution reaches each way. A causal one reaches back twice as far


class Indices(NamedTuple):
    """A layout as tensors. The spaced order is the packed one with a gap of empty rows between sequences."""

    sequence: Tensor  # [frames] the sequence that each frame belongs to
    position: Tensor  # [frames] its position there
    spaced_row: Tensor  # [frames] its row in the spaced order
    spaced_frame: Tensor  # [spaced rows] the frame in each row, or 0 in a gap
    spaced_filled: Tensor  # [spaced rows] false in a gap


class Streamed(NamedTuple):
    """A sequence whose frames see only their own block and earlier ones. It may be the end of a longer sentence."""

    start: int = 0  # frames before it, whose blocks are read from the engine's cache
    slots: tuple[int, ...] = ()  # of the sentence's blocks: the cached ones, then any of its own that are to be stored


@dataclass(frozen=True)
class Layout:
    """Built on the host, so that no engine has to read a length back from the GPU."""

    lengths: tuple[int, ...]
    streamed: tuple[Streamed | None, ...] = ()  # for each sequence, or empty if none is

    @cached_property
    def frames(self) -> int:
        return sum(self.lengths)

    @cached_property
    def starts(self) -> tuple[int, ...]:
        return tuple(accumulate(self.lengths[:-1], initial=0))

    @cached_property
    def sequence(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def offsets(self) -> list[int]:
        """For each sequence, a frame's position less its row."""
        return [(each.start if each else 0) - start for start, each in zip_longest(self.starts, self.streamed)]

    @cached_property
    def position(self) -> np.ndarray:
        return np.arange(self.frames) + np.repeat(self.offsets, self.lengths)

    def indices(self, device: torch.device | str = "cpu", gap: int = GAP) -> Indices:
        frames = np.arange(self.frames)
        rows = frames + gap * self.sequence
        spaced = np.full(rows[-1] + 1, -1)
        spaced[rows] = frames
        arrays = (self.sequence, self.position, rows, spaced.clip(min=0), spaced >= 0)
        return Indices(*(torch.from_numpy(array).to(device, non_blocking=True) for array in arrays))
