"""Their layers, laid out for its kernels.

Each input channel of a convolution is scaled by a power of two that brings its peak on a probe to about 16, and each
row of weights likewise. So float16 has room on both sides, however wide or narrow a model's activations are.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.vocoders.convolutional.modules import Convolution, Upsampling

ALIGNMENT = 32  # channels, which are padded with zeros
_PEAK = 16

Peaks = dict[nn.Module, Tensor]  # of each input channel of each convolution


@dataclass(frozen=True)
class Layer:
    """Convolutions that run side by side, one in each branch."""

    weight: Tensor  # [branches, taps, outputs, inputs]
    affine: Tensor  # [branches, 2, outputs]: a scale and a bias
    geometry: Tensor  # [branches, 3]: taps, dilation, and rows of padding at the start
    stride: int


@dataclass(frozen=True)
class Activation:
    table: Tensor  # [branches, 4, channels]: the slope below zero, a Snake's frequency / pi and height, and a gain
    dtype: torch.dtype  # of the layer that it feeds


Chain = list[tuple[Activation, Layer]]  # the convolutions of residual blocks, each with the Snake before it


@contextmanager
def recording_peaks(network: nn.Module) -> Iterator[Peaks]:
    peaks: Peaks = {}

    def record(module: nn.Module, inputs: tuple[Tensor]) -> None:
        peak = inputs[0].abs().amax(dim=(0, 2))
        peaks[module] = torch.maximum(peak, peaks.get(module, peak))

    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, Convolution):
                hooks.enter_context(module.register_forward_pre_hook(record))
        yield peaks


def aligned(channels: int) -> int:
    return math.ceil(channels / ALIGNMENT) * ALIGNMENT


def layer(convolutions: Sequence[Convolution], peaks: Peaks | None, dtype: torch.dtype) -> Layer:
    """Without `peaks`, it takes its input unscaled.

    An upsampling's output is [rows, rate * channels], which is [rows * rate, channels] in memory.
    """
    weights, affines, geometry = [], [], []
    for each in convolutions:
        weight = each.weight / _gain(peaks[each])[:, None] if peaks else each.weight
        outputs, inputs = (aligned(size) - size for size in weight.shape[:2])
        weight, bias = F.pad(weight.permute(2, 0, 1), (0, inputs, 0, outputs)), F.pad(each.bias, (0, outputs))
        behind = each.behind
        if isinstance(each, Upsampling):
            (weight, behind), bias = _by_phase(weight, each), bias.repeat(each.rate)
        gain = _gain(weight.abs().amax(dim=(0, 2)))
        weights.append((weight * gain[:, None]).to(dtype))
        affines.append(torch.stack([1 / gain, bias]))
        geometry.append([len(weight), each.dilation[0], behind])
    return Layer(
        nn.utils.rnn.pad_sequence(weights, batch_first=True).contiguous(),
        torch.stack(affines),
        torch.tensor(geometry, dtype=torch.int32, device=weights[0].device),
        convolutions[0].stride[0],
    )


def chain(branches: Sequence[Sequence[tuple[Any, Any]]], peaks: Peaks, dtype: torch.dtype) -> Chain:
    """From each branch's `ResidualBlock.steps`."""
    return [
        (_snakes(steps, peaks, dtype), layer([convolution for _, convolution in steps], peaks, dtype))
        for steps in zip(*branches, strict=True)
    ]


def _snakes(steps: Sequence[tuple[Any, nn.Module]], peaks: Peaks, dtype: torch.dtype) -> Activation:
    rows = []
    for snake, convolution in steps:
        frequency, height = snake.wave()
        rows.append(torch.stack([torch.ones_like(height), frequency / math.pi, height, _gain(peaks[convolution])]))
    return _activation(torch.stack(rows), dtype)


def leaky_relu(slope: float, peak: Tensor, dtype: torch.dtype) -> Activation:
    zeros = torch.zeros_like(peak)
    return _activation(torch.stack([zeros + slope, zeros, zeros, _gain(peak)])[None], dtype)


def _activation(table: Tensor, dtype: torch.dtype) -> Activation:
    return Activation(F.pad(table, (0, aligned(table.shape[2]) - table.shape[2])), dtype)


def _gain(peak: Tensor) -> Tensor:
    return (_PEAK / peak.clamp(min=1e-20)).log2().floor().exp2()


def _by_phase(weight: Tensor, up: Upsampling) -> tuple[Tensor, int]:
    """The taps that would read one row are summed, once for each row that it becomes. And the rows of padding."""
    reads = [
        (place // up.rate, phase, tap)
        for phase in range(up.rate)
        for tap, place in enumerate(range(phase - up.behind, phase + up.ahead + 1))
        if up.copies or not place % up.rate
    ]
    first, last = min(reads)[0], max(reads)[0]
    summed = weight.new_zeros(last - first + 1, up.rate, *weight.shape[1:])
    for row, phase, tap in reads:
        summed[row - first, phase] += weight[tap]
    return summed.flatten(1, 2), -first
