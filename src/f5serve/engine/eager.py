"""The plain model as an engine: for CPUs, for float32, and for GPUs that our kernels do not support."""

import torch
from torch import Tensor, nn

from f5serve.families.f5.load import Checkpoint
from f5serve.nn.device import DTYPES
from f5serve.nn.dit import Block, DiT
from f5serve.nn.layout import Layout
from f5serve.nn.weights import with_weights


class EagerEngine:
    name = "torch"

    def __init__(self, checkpoint: Checkpoint, device: torch.device, precision: str, frame_budget: int) -> None:
        self.device, self.precision, self.frame_budget = device, precision, frame_budget
        self._dit = with_weights(lambda: DiT(checkpoint.spec), checkpoint.dit).to(device, DTYPES[precision])

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        return self._dit.velocity(x, condition, time, layout)


class RoundedEngine(EagerEngine):
    """The plain model in float32, with weights and activations rounded to fewer bits of mantissa.

    It shows what rounding alone does to a model, on any device, and nothing in it overflows.
    """

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, product_bits: int, other_bits: int, frame_budget: int
    ) -> None:
        """`product_bits` is for the inputs and weights of each block's four products."""
        super().__init__(checkpoint, device, "fp32", frame_budget)
        products = [layer for block in self._dit.blocks for layer in (block.qkv, block.out, block.ff_in, block.ff_out)]
        for module in self._dit.modules():
            if isinstance(module, nn.Linear | nn.Conv1d):
                bits = product_bits if module in products else other_bits
                module.weight = nn.Parameter(_rounded(module.weight, bits), requires_grad=False)
                module.register_forward_pre_hook(lambda _, inputs, bits=bits: _rounded(inputs[0], bits))
            if isinstance(module, nn.Linear | nn.Conv1d | Block):
                module.register_forward_hook(lambda _, inputs, output: _rounded(output, other_bits))


def _rounded(values: Tensor, bits: int) -> Tensor:
    mantissa, exponent = torch.frexp(values)
    return torch.ldexp((mantissa * 2 ** (bits + 1)).round(), exponent - (bits + 1))
