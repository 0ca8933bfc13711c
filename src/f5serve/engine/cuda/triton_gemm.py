"""The GEMM and its epilogues in the Triton language, for Ampere and later.

It is launched for a bucket's worth of rows and reads the true count from `counts`; see `Batch` for the records.
Fused multiply-adds are written out, so that every tile rounds alike.
"""

import triton
import triton.language as tl

from f5serve.engine.cuda.layers import Epilogue
from f5serve.engine.cuda.triton_kernels import ADD, EPS, FIELDS

GATE = tl.constexpr(Epilogue.GATE.value)
GELU = tl.constexpr(Epilogue.GELU.value)
ROTATE = tl.constexpr(Epilogue.ROTATE.value)
BAND = tl.constexpr(8)  # tiles go down this many before they go across, so that a small L2 cache holds what they share
STRIP = tl.constexpr(64)  # an epilogue takes this many columns at a time, which spares registers


@triton.jit
def linear(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    head_norm: tl.tensor,
    out: tl.tensor,
    gates: tl.tensor,
    rope: tl.tensor,
    counts: tl.tensor,
    rows: tl.tensor,
    gain: tl.tensor,
    slot_stride: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    EPILOGUE: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    ROTATED: tl.constexpr,
    DESCRIPTORS: tl.constexpr,
    PROGRAMS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """`x` and `weight` are pointers or `DESCRIPTORS`. `PROGRAMS` share the tiles, or if it is 0, each takes one."""
    frames = tl.load(counts)
    down = tl.cdiv(frames, BM)
    across: tl.constexpr = (N + BN - 1) // BN
    end = down * across if PROGRAMS else tl.minimum(down * across, tl.program_id(0) + 1)
    for index in tl.range(tl.program_id(0), end, max(PROGRAMS, 1), flatten=PROGRAMS > 0):
        tile = tl.cast(index, tl.int32)  # the interpreter counts in Python's integers
        band, within = tile // (BAND * across) * BAND, tile % (BAND * across)
        height = tl.minimum(down - band, BAND)
        top, first = (band + within % height) * BM, within // height * BN
        row, column = top + tl.arange(0, BM), first + tl.arange(0, BN)
        safe_row = tl.minimum(row, frames - 1)  # what is computed past an edge is not stored
        slot_or_position = tl.load(rows + safe_row * FIELDS + (1 if EPILOGUE == ROTATE else 0))
        early: tl.constexpr = scale is None and BN <= 128 and not PROGRAMS  # where registers allow, to hide the wait
        if early:
            offset = tl.load(bias + column, column < N)[None, :]

        y = tl.zeros((BM, BN), tl.float32)
        if DESCRIPTORS:
            for k in range(0, K, BK):
                y = tl.dot(x.load([top, k]), tl.trans(weight.load([first, k])), y)
        else:
            left = x + safe_row[:, None] * K + tl.arange(0, BK)[None, :]
            right = weight + (column % N if N % BN else column)[None, :] * K + tl.arange(0, BK)[:, None]
            for k in range(0, K, BK):
                y = tl.dot(tl.load(left + k), tl.load(right + k), y)
        if not early:
            offset = tl.load(bias + column, column < N)[None, :]
        y = y + offset if scale is None else tl.fma(y, tl.load(scale + column, column < N)[None, :], offset)

        target, present = out + row[:, None] * N, (row < frames)[:, None]
        if EPILOGUE == GATE:
            _finish(y, first, target, present, gates + slot_or_position[:, None] * slot_stride, N, GATE)
        elif EPILOGUE != ROTATE:
            _finish(y, first, target, present, gain, N, EPILOGUE)
        elif first < 2 * N // 3:
            cos_sin = tl.load(rope + slot_or_position[:, None] * HEAD_DIM + tl.arange(0, HEAD_DIM)[None, :])
            cos, sin = tl.split(tl.reshape(cos_sin, (BM, HEAD_DIM // 2, 2)))
            _finish_heads(y, first, target, present, cos, sin, head_norm, N, ROTATED)
        else:
            _finish(y, first, target, present, gain, N, ROTATE)


@triton.jit
def _halves(y: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    left, right = tl.split(tl.permute(tl.reshape(y, (y.shape[0], 2, y.shape[1] // 2)), (0, 2, 1)))
    return left, right


@triton.jit
def _finish(
    y: tl.tensor,
    first: tl.tensor,
    target: tl.tensor,
    present: tl.tensor,
    factor: tl.tensor,
    N: tl.constexpr,
    EPILOGUE: tl.constexpr,
) -> None:
    """Store the columns from `first` on. `factor` is GELU's gain, or points to each row's gates."""
    if y.shape[1] > STRIP:
        left, right = _halves(y)
        _finish(left, first, target, present, factor, N, EPILOGUE)
        _finish(right, first + left.shape[1], target, present, factor, N, EPILOGUE)
    else:
        column = first + tl.arange(0, y.shape[1])[None, :]
        inside = present & (column < N)
        if EPILOGUE == GATE:
            gate = tl.load(factor + column, column < N).to(tl.float32)
            y = tl.fma(y, gate, tl.load(target + column, inside).to(tl.float32))
        if EPILOGUE == ADD:
            y += tl.load(target + column, inside).to(tl.float32)
        if EPILOGUE == GELU:  # the tanh form, which is y times a sigmoid; a root squared is quicker than a division
            root = tl.rsqrt(1 + tl.exp2(y * tl.fma(y * y, -0.1029432396, -2.3022081986)))
            y = (y * factor) * (root * root)
        tl.store(target + column, y.to(target.dtype.element_ty), inside)


@triton.jit
def _finish_heads(
    y: tl.tensor,
    first: tl.tensor,
    target: tl.tensor,
    present: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    head_norm: tl.tensor,
    N: tl.constexpr,
    ROTATED: tl.constexpr,
) -> None:
    """Normalise and rotate the queries and keys among the columns from `first` on, a head at a time, and store all."""
    head_dim: tl.constexpr = 2 * cos.shape[1]
    if y.shape[1] > head_dim:
        left, right = _halves(y)
        _finish_heads(left, first, target, present, cos, sin, head_norm, N, ROTATED)
        _finish_heads(right, first + left.shape[1], target, present, cos, sin, head_norm, N, ROTATED)
    else:
        part = first // (N // 3)  # 0 for queries, 1 for keys and 2 for values
        if head_norm is not None:
            weights = tl.load(head_norm + tl.minimum(part, 1) * head_dim + tl.arange(0, head_dim))[None, :]
            y = tl.where(part < 2, y * tl.rsqrt(tl.sum(y * y, 1) / head_dim + EPS)[:, None] * weights, y)
        even, odd = tl.split(tl.reshape(y, (y.shape[0], head_dim // 2, 2)))
        rotated = tl.reshape(tl.join(tl.fma(even, cos, odd * (sin * -1.0)), tl.fma(odd, cos, even * sin)), y.shape)
        y = tl.where((part < 2) & (first % (N // 3) < ROTATED), rotated, y)
        _finish(y, first, target, present, 1.0, N, ROTATE)
