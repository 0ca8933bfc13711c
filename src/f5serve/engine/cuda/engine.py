"""The fused network as an engine."""

from functools import partial
from pkgutil import resolve_name
from typing import Any, cast

import torch
from torch import Tensor

from f5serve.core.errors import SetupError
from f5serve.engine.cuda.blocks import FusedBlocks
from f5serve.engine.cuda.lanes import Lanes, lane_capacity
from f5serve.engine.cuda.network import FusedNetwork
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.engine.cuda.tuning import Tuner
from f5serve.engine.cuda.unett import FusedUNetT
from f5serve.engine.networks import FUSED_KERNELS
from f5serve.nn.dit import TransformerSpec
from f5serve.nn.flow import Network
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
        kind: Any = FusedNetwork,
    ) -> None:
        """`kind` is the subclass of `FusedBlocks` for this network."""
        self.device, self.precision, self.frame_budget, self.kernels = device, precision, budget, kernel_set.name
        self.block, self.cache_slots = network.spec.block, slots
        in_lanes = kernel_set.in_lanes and not network.spec.block
        capacity, tuner = (lane_capacity(budget) if in_lanes else budget) + kind.extra_rows, Tuner(device)

        def kernels() -> PortableKernels:
            made = kernel_set(cast(TransformerSpec, network.spec), capacity, device)
            made.tuner = tuner
            return made

        with torch.cuda.device(device):
            fused, buckets = kind(network.plain(), kernels(), precision, slots), frame_buckets(capacity)
            self._step = (
                Lanes(fused, fused.twin(kernels()), buckets, device) if in_lanes else _Whole(fused, buckets, device)
            )

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        return self._step.velocity(x, condition, time, layout)


class _Whole:
    """A step on one stream."""

    def __init__(self, network: FusedBlocks, buckets: list[int], device: torch.device) -> None:
        self._network, self._graphs = network, Graphs(network.run, buckets, device)

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        return self._graphs.replay(self._network.load(x, condition, time, layout))[: layout.frames]


def open_fused(
    kind: type[FusedBlocks],
    network: Network,
    kernels: str,
    device: torch.device,
    precision: str,
    budget: int,
    slots: int,
) -> FusedEngine:
    kernel_set = resolve_name(FUSED_KERNELS[kernels])
    if not kernel_set.fits(network.spec):
        raise SetupError(f"the {kernels} kernels need {kernel_set.needs}")
    return FusedEngine(network, kernel_set, device, precision, budget, slots, kind)


open_dit, open_unett = partial(open_fused, FusedNetwork), partial(open_fused, FusedUNetT)
