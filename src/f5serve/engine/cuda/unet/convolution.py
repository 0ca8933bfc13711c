"""`nn.unet.CausalConvolution`, with what a stage adds to it, as one kernel in the Triton language.

A program takes all channels of its frames, so the layer norm needs no launch of its own.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from f5serve.engine.cuda.batch import Batch
from f5serve.engine.cuda.layers import Linear, half_linear
from f5serve.engine.cuda.triton_kernels import FIELDS, mish
from f5serve.nn import unet

EPS = tl.constexpr(unet.EPS)
TAPS = tl.constexpr(unet.TAPS)
ROWS, DEPTH = tl.constexpr(64), tl.constexpr(64)  # of the input that a program takes at a time
DIMS = (64, 128, 256)  # a program's tile must fit its registers


@dataclass(frozen=True)
class FusedConvolution:
    taps: Linear  # over a frame's window, oldest frame first
    norm: Tensor | None  # float32 [2, dim]: the gain and the bias
    shortcut: Linear | None

    @classmethod
    def of(
        cls, layer: unet.CausalConvolution, device: torch.device, half: torch.dtype, shortcut: nn.Linear | None = None
    ) -> "FusedConvolution":
        assert layer.taps.bias is not None
        return cls(
            Linear(layer.taps.weight.transpose(1, 2).flatten(1).to(device, half), layer.taps.bias.to(device)),
            None if layer.norm is None else torch.stack([layer.norm.weight, layer.norm.bias]).to(device),
            None if shortcut is None else half_linear(shortcut, device, half),
        )

    def run(
        self, batch: Batch, x: Tensor, out: Tensor, *, times: Tensor | None = None, skipped: Tensor | None = None
    ) -> None:
        """It adds each frame's row of `times` [slots, dim], and the shortcut of `skipped`, which alone may be `out`."""
        shortcut = (None, None) if self.shortcut is None else (self.shortcut.weight, self.shortcut.bias)
        _convolve[(triton.cdiv(len(x), ROWS.value),)](
            *(x, x.shape[1], self.taps.weight, self.taps.bias, self.norm),
            *(times, None if times is None else times.stride(0)),
            *(skipped, None if skipped is None else skipped.shape[1], *shortcut),
            *(out, batch.counts, batch.rows),
            DIM=out.shape[1],
            num_warps=8,
            num_stages=3,
        )


@triton.jit
def _add_product(
    y: tl.tensor, windows: tl.tensor, first_readable: tl.tensor, weight: tl.tensor, bias: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """Add a linear layer over the `width` numbers at each of `windows`. Those before `first_readable` count as zero."""
    column, within = tl.arange(0, y.shape[1]), tl.arange(0, DEPTH)
    left, right = windows[:, None] + within[None, :], weight + column[None, :] * width + within[:, None]
    y += tl.load(bias + column)[None, :]
    for k in range(0, width, DEPTH):
        y = tl.dot(tl.load(left + k, (k >= first_readable)[:, None], 0.0), tl.load(right + k), y)
    return y


@triton.jit
def _convolve(
    x: tl.tensor,
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    norm: tl.tensor,
    times: tl.tensor,
    slot_stride: tl.tensor,
    skipped: tl.tensor,
    skipped_width: tl.tensor,
    shortcut_weight: tl.tensor,
    shortcut_bias: tl.tensor,
    out: tl.tensor,
    counts: tl.tensor,
    rows: tl.tensor,
    DIM: tl.constexpr,
) -> None:
    """The frames of a window are neighbours in memory, so the convolution is one GEMM over overlapping rows."""
    frames = tl.load(counts)
    if tl.program_id(0) * ROWS < frames:
        row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, DIM)[None, :]
        safe_row = tl.minimum(row, frames - 1)  # what is computed past the end is not stored
        slot, position = tl.load(rows + safe_row * FIELDS), tl.load(rows + safe_row * FIELDS + 1)
        windows, before_start = x + (safe_row + 1 - TAPS) * inputs, (position + 1 - TAPS) * -inputs
        y = _add_product(tl.zeros((ROWS, DIM), tl.float32), windows, before_start, weight, bias, inputs * TAPS)
        if norm is not None:
            y -= tl.sum(y, 1)[:, None] / DIM
            y *= tl.rsqrt(tl.sum(y * y, 1) / DIM + EPS)[:, None]
            y = mish(y * tl.load(norm + column) + tl.load(norm + DIM + column))
        if times is not None:
            y += tl.load(times + slot[:, None] * slot_stride + column).to(tl.float32)
        if skipped is not None:
            own = skipped + safe_row * skipped_width
            y = _add_product(y, own, tl.zeros_like(row), shortcut_weight, shortcut_bias, skipped_width)
        tl.store(out + row[:, None] * DIM + column, y.to(out.dtype.element_ty), (row < frames)[:, None])
