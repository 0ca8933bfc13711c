"""What follows from the time alone, computed once for each value and kept on the GPU."""

from collections import OrderedDict
from collections.abc import Callable
from copy import deepcopy
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from f5serve.nn.dit import Block, DiT, embed_time
from f5serve.nn.unet import UNet
from f5serve.nn.unett import UNetT

SLOTS = 256  # the longest grid twice over; a step needs 32 at most
SPREAD = 65  # bounds cover the modulation at this many times; between them, any excess saturates FP8


OfTime = Callable[[Tensor], Tensor]  # [times] on the device to [times, width]


def for_every_slot(row: Tensor) -> Tensor:
    """A table that is the same at every time."""
    return row.expand(SLOTS, -1)


def time_embedding(model: DiT | UNetT | UNet, device: torch.device) -> OfTime:
    first, second = (deepcopy(layer).to(device) for layer in (model.time_in, model.time_out))
    return lambda times: embed_time(times, first, second)


class TimeTable:
    def __init__(self, at: OfTime, device: torch.device, half: torch.dtype) -> None:
        self.at = at
        self._slots: OrderedDict[float, int] = OrderedDict()
        self.table = torch.zeros(SLOTS, at(torch.zeros(1, device=device)).shape[1], dtype=half, device=device)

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


class Modulation(TimeTable):
    """A row of `table` holds the outputs of each block's modulation in turn, then the final one's, with no speaker."""

    def __init__(self, dit: DiT, device: torch.device, half: torch.dtype) -> None:
        dim, layers = dit.spec.dim, [*(cast(Block, block).modulation for block in dit.blocks), dit.final_modulation]
        weight = torch.cat([layer.weight.to(device).to(half) for layer in layers])
        weight, self.speaker_weight = weight[:, :dim].contiguous(), weight[:, dim:].contiguous()
        bias, embed = torch.cat([layer.bias.to(device).to(half) for layer in layers]), time_embedding(dit, device)
        self._block_width = 6 * dim
        super().__init__(lambda times: F.linear(F.silu(embed(times)).to(half), weight, bias), device, half)

    def spread(self) -> tuple[Tensor, ...]:
        """Each block's modulation at times from 0 to 1, [times, 6 * dim]."""
        return self.at(torch.linspace(0, 1, SPREAD, device=self.table.device)).split(self._block_width, dim=1)[:-1]
