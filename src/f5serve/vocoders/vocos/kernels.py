"""Vocos in the Triton language, for Ampere and later.

The phases that it predicts need more digits than a half has. So a GEMM's operands are *split*: [2, rows, width], the
nearest half and then the nearest half to what that leaves. Three products on the tensor cores then give about 16 bits.
Only the first `frames` rows are computed, and sums run in the same order in every bucket.
"""

import triton
import triton.language as tl

from f5serve.vocoders import istft
from f5serve.vocoders.vocos import network

STORE, ADD, GELU, POLAR = (tl.constexpr(index) for index in range(4))  # the epilogues
NORM_EPS = tl.constexpr(network.EPS)
ENVELOPE_EPS, MAX_MAGNITUDE = tl.constexpr(istft.EPS), tl.constexpr(istft.MAX_MAGNITUDE)


@triton.jit
def _store_split(target: tl.tensor, plane: tl.tensor, y: tl.tensor, inside: tl.tensor) -> None:
    high = y.to(target.dtype.element_ty)
    tl.store(target, high, inside)
    tl.store(target + plane, (y - high.to(tl.float32)).to(target.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["room"])
def convolve_and_norm(
    x: tl.tensor,
    taps: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    frames: tl.tensor,
    room: tl.tensor,
    DIM: tl.constexpr,
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One frame's depthwise convolution and layer norm, split. The norm's gain and shift are in the next GEMM."""
    row, count = tl.program_id(0), tl.load(frames)
    if row < count:
        column = tl.arange(0, BLOCK)
        inside = column < DIM
        y = tl.load(bias + column, inside, 0.0)
        for tap in tl.static_range(TAPS):
            other = row + (tap - TAPS // 2)
            value = tl.load(x + other * DIM + column, inside & (other >= 0) & (other < count), 0.0)
            y += value * tl.load(taps + tap * DIM + column, inside, 0.0)
        y = tl.where(inside, y - tl.sum(y) / DIM, 0.0)
        y *= tl.rsqrt(tl.sum(y * y) / DIM + NORM_EPS)
        _store_split(out + row * DIM + column, room * DIM, y, inside)


@triton.jit(do_not_specialize=["room"])
def linear(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    frames: tl.tensor,
    room: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    EPILOGUE: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """STORE and ADD write float32, and the others a split. POLAR takes pairs of a log magnitude and a phase."""
    count = tl.load(frames)
    if tl.program_id(1) * BM < count:
        row, column = tl.program_id(1) * BM + tl.arange(0, BM), tl.program_id(0) * BN + tl.arange(0, BN)
        left = x + tl.minimum(row, count - 1)[:, None] * K + tl.arange(0, BK)[None, :]
        right = weight + column[None, :] * K + tl.arange(0, BK)[:, None]
        # Tensor cores cut a sum short, so the small products have one of their own.
        y, small = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            values, weights = tl.load(left + k), tl.load(right + k)
            y = tl.dot(values, weights, y)
            small = tl.dot(values, tl.load(right + (N * K + k)), small)
            small = tl.dot(tl.load(left + (room * K + k)), weights, small)
        y += small + tl.load(bias + column)[None, :]
        target, inside = out + row[:, None] * N + column[None, :], (row < count)[:, None]
        if EPILOGUE == STORE:
            tl.store(target, y, inside)
        elif EPILOGUE == ADD:
            tl.store(target, y + tl.load(target, inside), inside)
        elif EPILOGUE == GELU:
            _store_split(target, room * N, 0.5 * y * (1 + tl.erf(y * 0.7071067812)), inside)
        else:
            log_magnitude, phase = tl.split(tl.reshape(y, (BM, BN // 2, 2)))
            magnitude = tl.minimum(tl.exp(log_magnitude), MAX_MAGNITUDE, propagate_nan=tl.PropagateNan.ALL)
            parts = tl.join(magnitude * tl.cos(phase), magnitude * tl.sin(phase))
            _store_split(target, room * N, tl.reshape(parts, (BM, BN)), inside)


@triton.jit
def overlap_add(
    x: tl.tensor, energy: tl.tensor, out: tl.tensor, frames: tl.tensor, SIZE: tl.constexpr, HOP: tl.constexpr
) -> None:
    """One hop of samples, counted from the first frame's centre."""
    sample, count = tl.arange(0, HOP), tl.load(frames)
    total, envelope = tl.zeros((HOP,), tl.float32), tl.zeros((HOP,), tl.float32)
    for part in tl.static_range(SIZE // HOP):
        frame = tl.program_id(0) + (SIZE // HOP // 2 - part)
        inside = (frame >= 0) & (frame < count)
        total += tl.load(x + frame * SIZE + part * HOP + sample, inside, 0.0)
        envelope += tl.load(energy + part * HOP + sample, inside, 0.0)
    tl.store(out + tl.program_id(0) * HOP + sample, total / tl.maximum(envelope, ENVELOPE_EPS))
