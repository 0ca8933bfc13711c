"""Every block's shifts, scales and gates, computed once for each time value and kept on the GPU."""

from collections import OrderedDict
from copy import deepcopy
from typing import cast

import torch
from torch import Tensor

from f5serve.nn.dit import Block, DiT, embed_time

SLOTS = 256  # the longest grid twice over; a step needs 32 at most
SPREAD = 65  # bounds cover the modulation at this many times; between them, any excess saturates FP8


class Modulation:
    """A row of `table` holds the outputs of each block's modulation in turn, then the final one's."""

    def __init__(self, dit: DiT, device: torch.device, half: torch.dtype) -> None:
        layers = [*(cast(Block, block).modulation for block in dit.blocks), dit.final_modulation]
        self._weight = torch.cat([layer.weight.to(device).to(half) for layer in layers])
        self._bias = torch.cat([layer.bias.to(device).to(half) for layer in layers])
        self._time_layers = [deepcopy(layer).to(device) for layer in (dit.time_in, dit.time_out)]
        self._block_width = 6 * dit.spec.dim
        self._slots: OrderedDict[float, int] = OrderedDict()
        self.table = torch.zeros(SLOTS, len(self._bias), dtype=half, device=device)

    def at(self, times: Tensor) -> Tensor:
        """[times] on the device to [times, width]."""
        embedded = torch.nn.functional.silu(embed_time(times, *self._time_layers)).to(self.table.dtype)
        return torch.nn.functional.linear(embedded, self._weight, self._bias)

    def spread(self) -> tuple[Tensor, ...]:
        """Each block's modulation at times from 0 to 1, [times, 6 * dim]."""
        return self.at(torch.linspace(0, 1, SPREAD, device=self.table.device)).split(self._block_width, dim=1)[:-1]

    def slot(self, time: float) -> int:
        """The row for `time`. Each is computed by itself, so it does not depend on what else the step holds."""
        if time not in self._slots:
            slot = len(self._slots) if len(self._slots) < SLOTS else next(iter(self._slots.values()))
            self.table[slot] = self.at(torch.full((1,), time, device=self.table.device))[0]
            if len(self._slots) == SLOTS:
                self._slots.popitem(last=False)
            self._slots[time] = slot
        self._slots.move_to_end(time)
        return self._slots[time]
