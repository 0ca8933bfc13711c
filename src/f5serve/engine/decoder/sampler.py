"""`sampling.choose` as a kernel, with one program for each row.

A large head's logits do not fit its registers. So each of its LANES stands for a GROUP of consecutive ids, by their
greatest logit or their total weight, and only the group that is chosen is read again.
"""

import triton
import triton.language as tl

from f5serve.engine.decoder.kernels import INFINITY, NOT_FINITE, RECORD, TAPE_AT, TAPE_FIELDS, take_turn


@triton.jit
def read(logits: tl.tensor, ids: tl.tensor, end: tl.tensor, masked: tl.tuple) -> tl.tensor:
    """Minus infinity from `end` on, and where `masked` says: from its first id to its second, and at its third."""
    first, last, banned = masked
    return tl.load(logits + ids, (ids < end) & ((ids < first) | (ids > last)) & (ids != banned), -INFINITY)


@triton.jit
def greatest(logits: tl.tensor, lanes: tl.tensor, masked: tl.tuple, N: tl.constexpr, GROUP: tl.constexpr) -> tl.tensor:
    best = read(logits, lanes * GROUP, N, masked)
    for member in tl.static_range(1, GROUP):
        best = tl.maximum(best, read(logits, lanes * GROUP + member, N, masked))
    return best


@triton.jit
def weights(
    logits: tl.tensor, lanes: tl.tensor, masked: tl.tuple, peak: tl.tensor, N: tl.constexpr, GROUP: tl.constexpr
) -> tl.tensor:
    """Of each lane, in the type of `peak`."""
    total = tl.zeros(lanes.shape, peak.dtype)
    for member in range(GROUP):
        total += tl.exp(read(logits, lanes * GROUP + member, N, masked).to(peak.dtype) - peak)
    return total


@triton.jit
def from_nucleus(
    logits: tl.tensor,
    masked: tl.tuple,
    uniform: tl.tensor,
    N: tl.constexpr,
    TOP_K: tl.constexpr,
    TOP_P: tl.constexpr,
    LANES: tl.constexpr,
    GROUP: tl.constexpr,
    FEW: tl.constexpr,
) -> tl.tensor:
    lanes, few = tl.arange(0, LANES), tl.arange(0, FEW)
    rest = greatest(logits, lanes, masked, N, GROUP)
    peak = tl.max(rest)
    enough = TOP_P * tl.sum(weights(logits, lanes, masked, peak, N, GROUP))
    mass, size, before, last = 0.0, 0, INFINITY, -1
    running, nucleus = tl.zeros((FEW,), tl.float32), tl.zeros((FEW,), tl.int32)
    while (size < TOP_K) & (mass < enough):
        best, lane = tl.max(rest, 0, return_indices=True)
        likeliest, following = lane, -INFINITY
        if GROUP > 1:
            ids = lane * GROUP + few
            group = read(logits, ids, tl.minimum(lane * GROUP + GROUP, N), masked)
            likeliest = tl.min(tl.where((group == best) & (ids > tl.where(best < before, -1, last)), ids, N))
            following = tl.max(tl.where((group < best) | ((group == best) & (ids > likeliest)), group, -INFINITY))
            before, last = best, likeliest
        mass += tl.exp(best - peak)
        running, nucleus = tl.where(few >= size, mass, running), tl.where(few == size, likeliest, nucleus)
        rest, size = tl.where(lanes == lane, following, rest), size + 1
    rank = tl.sum((running <= uniform * mass).to(tl.int32))
    return tl.sum(tl.where(few == rank, nucleus, 0))


@triton.jit
def from_all(
    logits: tl.tensor,
    masked: tl.tuple,
    uniform: tl.tensor,
    token: tl.tensor,
    N: tl.constexpr,
    LANES: tl.constexpr,
    GROUP: tl.constexpr,
    FEW: tl.constexpr,
) -> tl.tensor:
    """`token` stays if all is masked. Many tokens are less likely than the rounding of a float32 sum."""
    lanes = tl.arange(0, LANES)
    peak = tl.max(greatest(logits, lanes, masked, N, GROUP)).to(tl.float64)
    if peak > -INFINITY:
        weight = weights(logits, lanes, masked, peak, N, GROUP)
        # A parallel sum can rise by rounding alone, and that must not let in a masked token.
        sums = tl.where(weight > 0, tl.cumsum(weight, 0), 0.0)
        target = uniform.to(tl.float64) * tl.max(sums)
        token = tl.min(tl.where(sums > target, lanes, LANES - 1))
        if GROUP > 1:
            target -= tl.max(tl.where(lanes < token, sums, 0.0))
            ids, end = token * GROUP + tl.arange(0, FEW), tl.minimum(token * GROUP + GROUP, N)
            own = tl.exp(read(logits, ids, end, masked).to(tl.float64) - peak)
            last = tl.max(tl.where(own > 0, ids, 0))  # if rounding leaves their sum short
            token = tl.min(tl.where((own > 0) & (tl.cumsum(own, 0) > target), ids, last))
    return token


@triton.jit
def sample(
    logits: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    rows: tl.tensor,
    sequences: tl.tensor,
    N: tl.constexpr,
    FIRST_OUTPUT: tl.constexpr,
    LAST_INPUT: tl.constexpr,
    TOP_K: tl.constexpr,
    TOP_P: tl.constexpr,
    WINDOW: tl.constexpr,
    REPEATS: tl.constexpr,
    BANS: tl.constexpr,
    FIRST_STOP: tl.constexpr,
    LAST_STOP: tl.constexpr,
    LANES: tl.constexpr,
    GROUP: tl.constexpr,
    FEW: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The output also goes on the tape, as the next input."""
    row = tl.program_id(0)
    wanted = row < tl.load(count)
    take_turn(OVERLAP)
    if wanted:
        record, position = sequences + tl.load(rows + 2 * row) * RECORD, tl.load(rows + 2 * row + 1)
        tape, written = record + TAPE_AT + position * TAPE_FIELDS, position + 1 - tl.load(record)
        own, first_stop = logits + row * N, tl.where(written < tl.load(record + 1), FIRST_STOP, N)
        finite = tl.full((LANES,), True, tl.int1)
        for part in tl.static_range(GROUP):
            ids = part * LANES + tl.arange(0, LANES)
            finite &= tl.abs(tl.load(own + ids, ids < N, 0.0)) < INFINITY
        token = NOT_FINITE
        if tl.min(finite.to(tl.int32)) == 1:
            uniform = tl.load(tape + 1).to(tl.float32, bitcast=True)
            token = from_nucleus(own, (first_stop, LAST_STOP, -1), uniform, N, TOP_K, TOP_P, LANES, GROUP, FEW)
            if WINDOW > 0:
                few = tl.arange(0, FEW)
                recent = tl.load(tape - few * TAPE_FIELDS, few < tl.minimum(written, WINDOW), -1)
                if tl.sum((recent == FIRST_OUTPUT + token).to(tl.int32)) >= REPEATS:
                    masked = first_stop, LAST_STOP, token if BANS else -1
                    uniform = tl.load(tape + 2).to(tl.float32, bitcast=True)
                    token = from_all(own, masked, uniform, token, N, LANES, GROUP, FEW)
        tl.store(out + row, token)
        tl.store(tape + TAPE_FIELDS, tl.minimum(FIRST_OUTPUT + tl.maximum(token, 0), LAST_INPUT))
