"""The DiT's weights as the kernels take them."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.nn.dit import Block

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0


class Epilogue(IntEnum):
    """What a GEMM does with its result, after the bias. The kernels know these numbers."""

    STORE = 0
    ADD = 1  # to what the output holds
    GATE = 2  # multiply by the frame's gate, then add
    GELU = 3
    ROTATE = 4  # the result is queries, keys and values


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [out, in], in 16 bits or FP8
    bias: Tensor  # float32 [out]
    scale: Tensor | None = None  # float32 [out]: what turns an FP8 GEMM's result back into real units
    head_norm: Tensor | None = None  # float32 [2, head_dim]: RMS norm weights for queries and keys


class Norm(NamedTuple):
    """A layer norm with modulation, and where its result goes. `scales` and `shifts` are views of one table."""

    out: Tensor
    scales: Tensor  # [slots, dim]
    shifts: Tensor
    gain: float = 1.0


@dataclass(frozen=True)
class Gains:
    """What each GEMM's input is multiplied by before it is stored, to fill the range of FP8."""

    qkv: float = 1.0
    out: float = 1.0
    ff_in: float = 1.0
    ff_out: float = 1.0


def half_linear(layer: nn.Linear, device: torch.device, half: torch.dtype, inputs: int | None = None) -> Linear:
    """`inputs` pads the weight with columns of zeros."""
    weight = F.pad(layer.weight.to(device).to(half), (0, (inputs or layer.in_features) - layer.in_features))
    bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
    return Linear(weight.contiguous(), bias.to(device))


def fp8_linear(layer: nn.Linear, device: torch.device, gain: float) -> Linear:
    """Each output channel has its own scale."""
    weight = layer.weight.to(device)
    scale = weight.abs().amax(dim=1).clamp(min=1e-12) / FP8_MAX
    return Linear((weight / scale[:, None]).clamp(-FP8_MAX, FP8_MAX).to(FP8), layer.bias.to(device), scale / gain)


def fp8_gains(block: Block, modulation: Tensor) -> Gains:
    """Gains from the weights alone, given the block's modulation at a spread of times, [times, 6 * dim].

    A normalised frame has length sqrt(dim), which bounds it and every dot product with it whatever the audio. Attention
    averages values and GELU shrinks, so the bounds hold after those too. They are some 32 times a usual value, and
    FP8 keeps its precision over a range of 28,000. So nothing is calibrated, and no request affects another's scale.
    """
    shift, scale, _, ff_shift, ff_scale, _ = modulation.float().chunk(6, dim=-1)
    length = block.spec.dim**0.5

    def of_input(scale: Tensor, shift: Tensor) -> Tensor:
        return length * (1 + scale).abs() + shift.abs()

    def of_output(weight: Tensor, bias: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        weight, bias = weight.to(scale.device), bias.to(scale.device)
        return length * F.linear((1 + scale).square(), weight.square()).sqrt() + F.linear(shift, weight, bias).abs()

    values = slice(2 * block.spec.attention_dim, None)
    bounds = (
        of_input(scale, shift),
        of_output(block.qkv.weight[values], block.qkv.bias[values], scale, shift),
        of_input(ff_scale, ff_shift),
        of_output(block.ff_in.weight, block.ff_in.bias, ff_scale, ff_shift),
    )
    return Gains(*(FP8_MAX / max(bound.max().item(), 1e-6) for bound in bounds))


@dataclass(frozen=True)
class Convolution:
    weight: Tensor  # 16 bits, [groups, taps, out, in], with a group's channels padded to a power of two
    bias: Tensor  # float32 [dim]


def half_convolution(layer: nn.Conv1d, device: torch.device, half: torch.dtype) -> Convolution:
    assert layer.bias is not None
    width = layer.out_channels // layer.groups
    padding = max(16, 1 << (width - 1).bit_length()) - width
    weight = layer.weight.to(device).to(half).unflatten(0, (layer.groups, width)).permute(0, 3, 1, 2)
    return Convolution(F.pad(weight, (0, padding, 0, padding)).contiguous(), layer.bias.to(device))
