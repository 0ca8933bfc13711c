"""A step as two halves on two streams.

One half's kernels take the multiprocessors that the other's last wave leaves idle, and a norm, which waits for memory,
runs beside a GEMM. No sequence is divided, so each gets the bits that it would get alone.
"""

from math import ceil

import torch
from torch import Tensor

from f5serve.core import limits
from f5serve.engine.cuda.blocks import FusedBlocks
from f5serve.nn.graphs import Graphs
from f5serve.nn.layout import Layout


def lane_capacity(frame_budget: int) -> int:
    """The most frames that the larger half can have."""
    return min(frame_budget, ceil((frame_budget + limits.MAX_FRAMES) / 2))


def halves(layout: Layout) -> tuple[Layout, Layout]:
    """As even as whole sequences allow. The second is empty if there is only one."""
    ends = [*layout.starts[1:], layout.frames]
    count = 1 + min(range(len(ends)), key=lambda index: abs(2 * ends[index] - layout.frames))
    return Layout(layout.lengths[:count]), Layout(layout.lengths[count:])


class Lanes:
    """Two networks in each CUDA graph. The larger half chooses the bucket."""

    def __init__(self, first: FusedBlocks, second: FusedBlocks, buckets: list[int], device: torch.device) -> None:
        self._first, self._second, self._stream = first, second, torch.cuda.Stream(device)
        self._graphs = Graphs(self._run, buckets, device)

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        first, second = halves(layout)
        edge, count = first.frames, len(first.lengths)
        rows = self._first.load(x[:edge], condition[:edge], time[:count], first)
        if second.lengths:
            rows = max(rows, self._second.load(x[edge:], condition[edge:], time[count:], second))
        else:
            self._second.kernels.batch.counts.zero_()
        velocity = self._graphs.replay(rows)
        return torch.cat([velocity[:edge], self._second.velocity[: second.frames]])

    def _run(self, rows: int) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        velocity = self._first.run(rows)
        with torch.cuda.stream(self._stream):
            self._second.run(rows)
        torch.cuda.current_stream().wait_stream(self._stream)
        return velocity
