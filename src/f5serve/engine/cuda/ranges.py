"""How large a block's activations can grow, from its weights alone, and the scales that follow from that.

A normalised frame has length sqrt(dim), which bounds it and every dot product with it whatever the audio. Attention
averages values and GELU shrinks, so the bounds hold after those too. Each function takes the block's modulation at a
spread of times, [times, 6 * dim], and works on that tensor's device.
"""

from collections.abc import Sequence
from typing import TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from f5serve.engine.cuda.layers import FP8_MAX, Gains
from f5serve.nn.dit import DiT, TransformerBlock
from f5serve.nn.unett import UNetT
from f5serve.nn.weights import with_weights

FLOAT16_MAX = torch.finfo(torch.float16).max

Model = TypeVar("Model", DiT, UNetT)


def fp8_gains(block: TransformerBlock, modulation: Tensor) -> Gains:
    """The bounds are some 32 times a usual value, and FP8 keeps its precision over a range of 28,000.

    So no request affects another's scale.
    """
    shift, scale, _, ff_shift, ff_scale, _ = modulation.float().chunk(6, dim=-1)
    bounds = (
        _normed_bounds(scale, shift),
        _value_bounds(block, modulation),
        _normed_bounds(ff_scale, ff_shift),
        _output_bounds(block.ff_in.weight, block.ff_in.bias, ff_scale, ff_shift),
    )
    return Gains(*(FP8_MAX / max(bound.max().item(), 1e-6) for bound in bounds))


def with_values_in_range(model: Model, modulations: Sequence[Tensor]) -> Model:
    """The same function, with no value of attention that could overflow float16. `model` is left as it is.

    Such a value's row is divided by a power of two, and the column of `out` that reads it is multiplied by the same.
    """
    changed = {}
    for index, (block, modulation) in enumerate(
        zip(cast(list[TransformerBlock], model.blocks), modulations, strict=True)
    ):
        bounds = _value_bounds(block, modulation).cpu()
        if (wide := bounds > FLOAT16_MAX).any():
            # Only just fitting would leave the column too small for float16, so the two meet in the middle.
            usual, column = bounds / block.spec.dim**0.5, block.out.weight.norm(dim=0).clamp(min=1e-20)
            exponents = torch.maximum((usual / column).sqrt().log2().round(), (bounds / FLOAT16_MAX).log2().ceil())
            factors = torch.where(wide, exponents, 0).double().exp2().float()
            rows = F.pad(factors, (2 * block.spec.attention_dim, 0), value=1)
            changed[f"blocks.{index}.qkv.weight"] = block.qkv.weight / rows[:, None]
            changed[f"blocks.{index}.qkv.bias"] = block.qkv.bias / rows
            changed[f"blocks.{index}.out.weight"] = block.out.weight * factors
    return with_weights(model.spec.module, model.state_dict() | changed) if changed else model


def _normed_bounds(scale: Tensor, shift: Tensor) -> Tensor:
    return (scale.shape[1] ** 0.5 * (1 + scale).abs() + shift.abs()).amax(dim=0)


def _output_bounds(weight: Tensor, bias: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    weight, bias = weight.to(scale.device), bias.to(scale.device)
    varying = scale.shape[1] ** 0.5 * F.linear((1 + scale).square(), weight.square()).sqrt()
    return (varying + F.linear(shift, weight, bias).abs()).amax(dim=0)


def _value_bounds(block: TransformerBlock, modulation: Tensor) -> Tensor:
    shift, scale, *_ = modulation.float().chunk(6, dim=-1)
    values = slice(2 * block.spec.attention_dim, None)
    return _output_bounds(block.qkv.weight[values], block.qkv.bias[values], scale, shift)
