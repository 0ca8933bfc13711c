"""The decoder's kernels, in the Triton language, for Ampere and later.

A row is one position of one sequence, in a prompt or not. Each kernel is launched for a bucket's worth of rows and
reads the true count; see `Batch` for the records. A row's sums run in the same order at any tile size and wherever it
lies, so its result is the same to the bit in any batch.

With OVERLAP, Hopper starts a kernel before the one ahead of it has ended. Until `take_turn`, it may therefore read only
what no kernel of the step writes.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from f5serve.engine.decoder import base, batch

PAGE = tl.constexpr(base.PAGE)
NOT_FINITE = tl.constexpr(base.NOT_FINITE)
RECORD = tl.constexpr(batch.RECORD)
PAGES_AT = tl.constexpr(batch.PAGES_AT)
TAPE_AT = tl.constexpr(batch.TAPE_AT)
TAPE_FIELDS = tl.constexpr(batch.TAPE_FIELDS)
INFINITY = tl.constexpr(float("inf"))


@triton.jit
def take_turn(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def norm(
    x: tl.tensor,
    parts: tl.tensor,
    embedding: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    rows: tl.tensor,
    sequences: tl.tensor,
    EPS: tl.constexpr,
    DIM: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Begin the float32 residual from the embedding, or add the parts of a split GEMM to it. Then RMS-normalise it."""
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    inside = column < DIM
    wanted, gain = row < tl.load(count), tl.load(weight + column, inside)
    take_turn(OVERLAP)
    if wanted:
        if embedding is not None:
            slot, position = tl.load(rows + 2 * row), tl.load(rows + 2 * row + 1)
            token = tl.load(sequences + slot * RECORD + TAPE_AT + position * TAPE_FIELDS)
            value = tl.load(embedding + token.to(tl.int64) * DIM + column, inside, 0.0).to(tl.float32)
        else:
            value = tl.load(x + row * DIM + column, inside, 0.0)
            for part in tl.static_range(PARTS):
                value += tl.load(parts + (row * PARTS + part) * DIM + column, inside, 0.0)
        tl.store(x + row * DIM + column, value, inside)
        value *= tl.rsqrt(tl.sum(value * value) / DIM + EPS) * gain
        tl.store(out + row * DIM + column, value.to(out.dtype.element_ty), inside)


@triton.jit
def gemm(
    x: tl.tensor,
    weight: tl.tensor,
    count: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    SPAN: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> tl.tensor:
    """This program's [BM, BN] tile in float32, summed over its span of K. It takes the kernel's turn."""
    # Past an edge, the last row or column is computed again.
    column = tl.minimum(tl.program_id(0) * BN + tl.arange(0, BN), N - 1)
    row = tl.minimum(tl.program_id(2) * BM + tl.arange(0, BM), count - 1)
    first = tl.program_id(1) * SPAN
    span = tl.minimum(SPAN, K - first)
    take_turn(OVERLAP)
    # The weights go on the left, where the tensor cores want many rows, so a lone sequence wastes little.
    left = weight + column[:, None] * K + first + tl.arange(0, BK)[None, :]
    right = x + row[None, :] * K + first + tl.arange(0, BK)[:, None]
    y = tl.zeros((BN, BM), tl.float32)
    for k in range(0, tl.where(tl.program_id(2) * BM < count, span, 0), BK):
        y = tl.dot(tl.load(left + k), tl.load(right + k), y)
    return tl.trans(y)


@triton.jit
def linear(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    SPAN: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """To float32 [rows, parts, N], with a part for each span of K."""
    row, column = tl.program_id(2) * BM + tl.arange(0, BM), tl.program_id(0) * BN + tl.arange(0, BN)
    count = tl.load(count)
    y = gemm(x, weight, count, N, K, SPAN, BM, BN, BK, OVERLAP)
    if bias is not None:
        y += tl.load(bias + column, column < N)[None, :]
    target = out + (row * tl.num_programs(1) + tl.program_id(1))[:, None] * N + column[None, :]
    tl.store(target, y, (row < count)[:, None] & (column < N)[None, :])


@triton.jit
def swiglu(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    SPAN: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The weight's rows alternate between the gate and what it gates."""
    row, column = tl.program_id(2) * BM + tl.arange(0, BM), tl.program_id(0) * (BN // 2) + tl.arange(0, BN // 2)
    count = tl.load(count)
    gate, up = tl.split(tl.reshape(gemm(x, weight, count, N, K, SPAN, BM, BN, BK, OVERLAP), (BM, BN // 2, 2)))
    y = (gate * tl.sigmoid(gate) * up).to(out.dtype.element_ty)
    tl.store(out + row[:, None] * (N // 2) + column[None, :], y, (row < count)[:, None] & (column < N // 2)[None, :])


@triton.jit
def qkv(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    centre: tl.tensor,
    rope: tl.tensor,
    queries: tl.tensor,
    cache: tl.tensor,
    count: tl.tensor,
    rows: tl.tensor,
    sequences: tl.tensor,
    KV_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    SPAN: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Project, rotate, and put keys and values in the cache. Channels that turn together are neighbours."""
    WIDTH: tl.constexpr = N - 2 * KV_HEADS * HEAD_DIM
    row, column = tl.program_id(2) * BM + tl.arange(0, BM), tl.program_id(0) * BN + tl.arange(0, BN)
    count = tl.load(count)
    slot, position = tl.load(rows + 2 * row, row < count, 0), tl.load(rows + 2 * row + 1, row < count, 0)
    page = tl.load(sequences + slot * RECORD + PAGES_AT + position // PAGE, row < count, 0)
    cos_sin = tl.load(rope + position[:, None] * HEAD_DIM + (column % HEAD_DIM)[None, :])
    offset, middle = tl.load(bias + column, column < N), tl.load(centre + column, column < N)
    y = gemm(x, weight, count, N, K, SPAN, BM, BN, BK, OVERLAP) + offset[None, :]
    cos, sin = tl.split(tl.reshape(cos_sin, (BM, BN // 2, 2)))
    even, odd = tl.split(tl.reshape(y, (BM, BN // 2, 2)))
    # Spelt out, or the compiler could fuse another product at another tile size.
    rotated = tl.reshape(tl.join(tl.fma(even, cos, -odd * sin), tl.fma(odd, cos, even * sin)), (BM, BN))
    y = tl.where((column < WIDTH + KV_HEADS * HEAD_DIM)[None, :], rotated, y) - middle[None, :]
    y = y.to(queries.dtype.element_ty)
    inside = (row < count)[:, None] & (column < N)[None, :]
    tl.store(queries + row[:, None] * WIDTH + column[None, :], y, inside & (column < WIDTH)[None, :])
    # The cache is [pages, keys and values, KV_HEADS, PAGE, HEAD_DIM].
    place = (page * (2 * KV_HEADS * PAGE) + position % PAGE) * HEAD_DIM
    channel = (column // HEAD_DIM - WIDTH // HEAD_DIM) * (PAGE * HEAD_DIM) + column % HEAD_DIM
    tl.store(cache + place[:, None] + channel[None, :], y, inside & (column >= WIDTH)[None, :])


@triton.jit
def attention(
    queries: tl.tensor,
    cache: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    rows: tl.tensor,
    sequences: tl.tensor,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """For one row, the group of heads that share one head of keys."""
    HEAD: tl.constexpr = PAGE * HEAD_DIM
    row, kv_head = tl.program_id(0), tl.program_id(1)
    wanted = row < tl.load(count)
    length = tl.load(rows + 2 * row + 1, wanted, -1) + 1
    table = sequences + tl.load(rows + 2 * row, wanted, 0) * RECORD + PAGES_AT
    take_turn(OVERLAP)
    if wanted:
        member, channel, other = tl.arange(0, BLOCK), tl.arange(0, HEAD_DIM), tl.arange(0, PAGE)
        own = ((row * KV_HEADS + kv_head) * GROUP + member)[:, None] * HEAD_DIM + channel[None, :]
        query = tl.load(queries + own, (member < GROUP)[:, None], 0.0)
        to_log2 = 1.4426950409 / HEAD_DIM**0.5
        peak, total = tl.full((BLOCK,), -INFINITY, tl.float32), tl.zeros((BLOCK,), tl.float32)
        attn_out = tl.zeros((BLOCK, HEAD_DIM), tl.float32)
        for number in range(tl.cdiv(length, PAGE)):
            head = (tl.load(table + number) * 2 * KV_HEADS + kv_head) * HEAD
            keys = cache + head + other[:, None] * HEAD_DIM + channel[None, :]
            seen = number * PAGE + other < length  # the rest of a page may hold an earlier sequence's NaN
            score = tl.dot(query, tl.trans(tl.load(keys, seen[:, None], 0.0)))
            value = tl.load(keys + KV_HEADS * HEAD, seen[:, None], 0.0)
            score = tl.where(seen[None, :], score, -INFINITY)
            new_peak = tl.maximum(peak, tl.max(score, 1))
            weight, fade = tl.exp2((score - new_peak[:, None]) * to_log2), tl.exp2((peak - new_peak) * to_log2)
            attn_out = tl.dot(weight.to(value.dtype), value, attn_out * fade[:, None])
            peak, total = new_peak, total * fade + tl.sum(weight, 1)
        tl.store(out + own, (attn_out / total[:, None]).to(out.dtype.element_ty), (member < GROUP)[:, None])
