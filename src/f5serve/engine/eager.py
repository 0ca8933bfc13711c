"""The plain model as an engine: for CPUs, for float32, and for GPUs that our kernels do not support."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from f5serve.engine.cuda.layers import GEMMS, Layer
from f5serve.nn.device import DTYPES
from f5serve.nn.dit import DiT
from f5serve.nn.flow import Network
from f5serve.nn.layout import Layout


def plain_dit(network: Network) -> DiT:
    """For what only a DiT can do."""
    dit = network.plain()
    assert isinstance(dit, DiT)
    return dit


class EagerEngine:
    name = "torch"

    def __init__(
        self, network: Network, device: torch.device, precision: str, frame_budget: int, slots: int = 0
    ) -> None:
        self.device, self.precision, self.frame_budget = device, precision, frame_budget
        self._dit = network.plain().to(device, DTYPES[precision])
        self.block, self.cache_slots = network.spec.block, slots
        self._cache = torch.empty(slots, *network.spec.slot_shape, dtype=DTYPES[precision], device=device)

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        return self._dit.velocity(x, condition, time, layout, self._cache)


class RoundedEngine(EagerEngine):
    """The plain model in float32, with weights and activations rounded to fewer bits of mantissa.

    It shows what rounding alone does to a model, on any device, and nothing in it overflows.
    """

    def __init__(
        self,
        network: Network,
        device: torch.device,
        gemm_bits: int,
        other_bits: int,
        budget: int,
        spared: Collection[Layer] = (),
    ) -> None:
        """`gemm_bits` is for the inputs and weights of each block's four GEMMs, but for those in `spared`."""
        super().__init__(network, device, "fp32", budget)
        lists = [module for module in self._dit.modules() if isinstance(module, nn.ModuleList)]
        blocks = [block for each in lists for block in each]
        gemms = [
            getattr(block, name, None)
            for index, block in enumerate(blocks)
            for name in GEMMS
            if (index, name) not in spared
        ]
        for module in self._dit.modules():
            if isinstance(module, nn.Linear | nn.Conv1d):
                bits = gemm_bits if module in gemms else other_bits
                module.weight = nn.Parameter(_rounded(module.weight, bits), requires_grad=False)
                module.register_forward_pre_hook(lambda _, inputs, bits=bits: _rounded(inputs[0], bits))
            if isinstance(module, nn.Linear | nn.Conv1d) or module in blocks:
                module.register_forward_hook(lambda _, inputs, output: _rounded(output, other_bits))


def _rounded(values: Tensor, bits: int) -> Tensor:
    mantissa, exponent = torch.frexp(values)
    return torch.ldexp((mantissa * 2 ** (bits + 1)).round(), exponent - (bits + 1))
