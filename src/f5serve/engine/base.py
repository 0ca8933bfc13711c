"""The one call that every engine answers."""

import math
from typing import Protocol

import torch
from torch import Tensor

from f5serve.core.settings import Settings
from f5serve.nn.device import DTYPES, resolve_device, resolve_precision
from f5serve.nn.flow import NetworkSpec
from f5serve.nn.layout import Layout

CPU_FRAME_BUDGET = 4_096  # a CPU gains nothing from larger steps, and every new chunk would wait for them
GPU_BLOCK_CACHE_MB, CPU_BLOCK_CACHE_MB = 6_144, 2_048
_GPU_SHARE = 4  # by default, the block cache takes at most one part in this many


class Engine(Protocol):
    """Used by one thread at a time."""

    name: str
    precision: str
    device: torch.device
    frame_budget: int  # the most frames in one call
    block: int  # frames in a block of a streamed sequence; 0 if the network cannot stream
    cache_slots: int  # in its cache of finished blocks

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        """One evaluation of the network over the sequences of `layout`, without waiting for the GPU.

        x: float32 [frames, channels] and condition: any float type [frames, condition_dim], both on `device`.
        time: float32 [sequences] on the CPU.
        Returns float32 [frames, channels], which the next call may overwrite.
        """
        ...


def cache_slots(spec: NetworkSpec, settings: Settings) -> int:
    """How many fit the block cache's memory."""
    if not spec.slot_shape:
        return 0
    device, megabytes = resolve_device(settings), settings.block_cache_mb
    if megabytes is None and device.type == "cuda":
        megabytes = min(GPU_BLOCK_CACHE_MB, torch.cuda.get_device_properties(device).total_memory // _GPU_SHARE >> 20)
    slot_bytes = math.prod(spec.slot_shape) * DTYPES[resolve_precision(settings)].itemsize
    return (CPU_BLOCK_CACHE_MB if megabytes is None else megabytes) * 2**20 // slot_bytes
