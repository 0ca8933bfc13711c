"""The fused network as an engine."""

import torch
from torch import Tensor

from f5serve.engine.cuda.network import FusedNetwork
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.engine.cuda.tuning import Tuner
from f5serve.engine.eager import plain_dit
from f5serve.nn.dit import Network
from f5serve.nn.graphs import Graphs
from f5serve.nn.layout import Layout


def frame_buckets(frame_budget: int) -> list[int]:
    """Kernels skip the rows that a step leaves empty, so a bucket only decides their tile sizes and grids."""
    sizes = [*range(384, 4_608, 128), *range(4_608, frame_budget, 768)]
    return [*(size for size in sizes if size < frame_budget), frame_budget]


class FusedEngine:
    name = "torch"

    def __init__(
        self,
        network: Network,
        kernel_set: type[PortableKernels],
        device: torch.device,
        precision: str,
        budget: int,
        slots: int = 0,
    ) -> None:
        self.device, self.precision, self.frame_budget, self.kernels = device, precision, budget, kernel_set.name
        self.block, self.cache_slots = network.spec.block, slots
        dit = plain_dit(network)
        with torch.cuda.device(device):
            kernels = kernel_set(network.spec, budget, device)
            kernels.tuner = Tuner(device)
            self._network = FusedNetwork(dit, kernels, precision, slots)
            self._graphs = Graphs(self._network.run, frame_buckets(budget), device)

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        self._network.load(x, condition, time, layout)
        return self._graphs.replay(layout.frames)[: layout.frames]
