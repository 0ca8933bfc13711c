"""The one call that every engine answers."""

from typing import Protocol

import torch
from torch import Tensor

from f5serve.nn.layout import Layout

CPU_FRAME_BUDGET = 4_096  # a CPU gains nothing from larger steps, and every new chunk would wait for them


class Engine(Protocol):
    """Used by one thread at a time."""

    name: str
    precision: str
    device: torch.device
    frame_budget: int  # the most frames in one call

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        """One evaluation of the DiT over the sequences of `layout`, without waiting for the GPU.

        x: float32 [frames, channels] and condition: any float type [frames, dim], both on `device`.
        time: float32 [sequences] on the CPU.
        Returns float32 [frames, channels], which the next call may overwrite.
        """
        ...
