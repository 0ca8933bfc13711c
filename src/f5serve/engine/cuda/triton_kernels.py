"""The norm, attention and convolution in the Triton language, for Ampere and later.

Each is launched for a bucket's worth of rows and reads the true count from `counts`; see `Batch` for the records.
Sums run in the same order wherever a frame lies, so its result is the same to the bit in any batch.
"""

import triton
import triton.language as tl

from f5serve.engine.cuda import batch, layers
from f5serve.nn import dit, layout

FIELDS = tl.constexpr(batch.FIELDS)
EPS = tl.constexpr(dit.EPS)
TAPS = tl.constexpr(2 * layout.GAP + 1)
ADD = tl.constexpr(layers.Epilogue.ADD.value)

# Each query's peak score, total weight and weighted values so far. Kernels quote the name, which the compiler refuses.
Softmax = tuple[tl.tensor, tl.tensor, tl.tensor]


@triton.jit
def norm(
    x: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    shifts: tl.tensor,
    counts: tl.tensor,
    rows: tl.tensor,
    gain: tl.tensor,
    NORM_EPS: tl.constexpr,
    SLOT_STRIDE: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    slot = tl.load(rows + row * FIELDS) * SLOT_STRIDE
    if row < tl.load(counts):
        column = tl.arange(0, BLOCK)
        inside = column < DIM
        value = tl.load(x + row * DIM + column, inside, 0.0).to(tl.float32)
        scale = tl.load(scales + slot + column, inside).to(tl.float32)
        if shifts is None:
            value = value * tl.rsqrt(tl.sum(value * value) / DIM + NORM_EPS) * scale
        else:
            shift = tl.load(shifts + slot + column, inside).to(tl.float32)
            value = tl.where(inside, value - tl.sum(value) / DIM, 0.0)
            value = value * tl.rsqrt(tl.sum(value * value) / DIM + NORM_EPS) * (1 + scale) + shift
        tl.store(out + row * DIM + column, (value * gain).to(out.dtype.element_ty), inside)


@triton.jit
def empty_softmax(query: tl.tensor) -> "Softmax":
    rows: tl.constexpr = query.shape[0]
    return tl.full((rows,), float("-inf"), tl.float32), tl.zeros((rows,), tl.float32), tl.zeros(query.shape, tl.float32)


@triton.jit
def attend(
    softmax: "Softmax", query: tl.tensor, key: tl.tensor, value: tl.tensor, present: tl.tensor | None
) -> "Softmax":
    """Take in one more block of keys: those that are `present`, or all."""
    peak, total, attn_out = softmax
    to_log2: tl.constexpr = 1.4426950409 / query.shape[1] ** 0.5
    score = tl.dot(query, tl.trans(key))
    if present is not None:
        score = tl.where(present[None, :], score, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(score, 1) * to_log2)
    weight, fade = tl.exp2(tl.fma(score, to_log2, -new_peak[:, None])), tl.exp2(peak - new_peak)
    attn_out = tl.dot(weight.to(value.dtype), value, attn_out * fade[:, None])
    return new_peak, tl.fma(total, fade, tl.sum(weight, 1)), attn_out


@triton.jit
def store_attention(softmax: "Softmax", target: tl.tensor, inside: tl.tensor, gain: tl.tensor) -> None:
    _, total, attn_out = softmax
    tl.store(target, (attn_out * (gain / total)[:, None]).to(target.dtype.element_ty), inside)


@triton.jit
def attention(
    qkv: tl.tensor,
    out: tl.tensor,
    counts: tl.tensor,
    tiles: tl.tensor,
    gain: tl.tensor,
    WIDTH: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PARTS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """A program takes `BM` of a tile's queries, in one head."""
    tile, part = tl.program_id(1) // PARTS, tl.program_id(1) % PARTS
    start, length = tl.load(tiles + tile * FIELDS), tl.load(tiles + tile * FIELDS + 1)
    top = tl.load(tiles + tile * FIELDS + 2) + part * BM
    if (tile < tl.load(counts + 1)) & (top < length):
        position = top + tl.arange(0, BM)
        channel = tl.program_id(0) * HEAD_DIM + tl.arange(0, HEAD_DIM)
        sequence = qkv + start * 3 * WIDTH + channel[None, :]
        query = tl.load(sequence + position[:, None] * 3 * WIDTH, (position < length)[:, None], 0.0)
        other = tl.arange(0, BN)
        keys = sequence + other[:, None] * 3 * WIDTH + WIDTH
        last = (length - 1) // BN * BN  # only this block of keys can reach past the sequence
        softmax = empty_softmax(query)
        for first in range(0, last, BN):
            block = keys + first * 3 * WIDTH
            softmax = attend(softmax, query, tl.load(block), tl.load(block + WIDTH), None)
        block, present = keys + last * 3 * WIDTH, last + other < length
        key, value = tl.load(block, present[:, None], 0.0), tl.load(block + WIDTH, present[:, None], 0.0)
        softmax = attend(softmax, query, key, value, present)
        target = out + (start + position)[:, None] * WIDTH + channel[None, :]
        store_attention(softmax, target, (position < length)[:, None], gain)


@triton.jit
def mish(x: tl.tensor) -> tl.tensor:
    grown = tl.exp(tl.minimum(x, 20.0))
    grown *= grown + 2
    return x * (grown / (grown + 2))  # tanh(softplus(x)), with one exponential


@triton.jit
def convolution(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    counts: tl.tensor,
    rows: tl.tensor,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    REACH: tl.constexpr,
    EPILOGUE: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    """One group of a position convolution, then Mish. Taps outside a frame's own sequence read zero."""
    frames = tl.load(counts)
    if tl.program_id(1) * BM < frames:
        row = tl.program_id(1) * BM + tl.arange(0, BM)
        position = tl.load(rows + row * FIELDS + 1, row < frames, 0)
        length = tl.load(rows + row * FIELDS + 2, row < frames, 0)
        channel = tl.arange(0, PADDED)
        column = tl.program_id(0) * WIDTH + channel
        source = x + (row - REACH)[:, None] * DIM + column[None, :]
        taps = weight + tl.program_id(0) * TAPS * PADDED * PADDED + channel[None, :] * PADDED + channel[:, None]
        y = tl.zeros((BM, PADDED), tl.float32)
        for tap in range(TAPS):
            other = position + (tap - REACH)
            readable = ((other >= 0) & (other < length))[:, None] & (channel < WIDTH)[None, :]
            y = tl.dot(tl.load(source + tap * DIM, readable, 0.0), tl.load(taps + tap * PADDED * PADDED), y)
        y = mish(y + tl.load(bias + column, channel < WIDTH, 0.0)[None, :])
        target = out + row[:, None] * DIM + column[None, :]
        inside = (length > 0)[:, None] & (channel < WIDTH)[None, :]
        if EPILOGUE == ADD:
            y += tl.load(target, inside).to(tl.float32)
        tl.store(target, y.to(out.dtype.element_ty), inside)
