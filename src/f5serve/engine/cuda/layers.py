"""A transformer's weights as the kernels take them."""

from dataclasses import dataclass
from enum import IntEnum

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0
GEMMS = ("qkv", "out", "ff_in", "ff_out")  # a block's layers that FP8 can apply to

Layer = tuple[int, str]  # a block's index, and one of GEMMS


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
    arranged: bool = False  # by the kernels, as a layer of a block


@dataclass(frozen=True)
class Gains:
    """What each GEMM's input is multiplied by before it is stored, to fill the range of FP8. In 16 bits it is 1."""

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
