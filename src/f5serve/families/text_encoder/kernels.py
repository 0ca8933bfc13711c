"""The text encoder's work between its GEMMs, in the Triton language. Tensors are [2, rows, width], a branch each."""

import triton
import triton.language as tl

from f5serve.nn import dit

EPS = tl.constexpr(dit.EPS)


@triton.jit(do_not_specialize=["rows"])
def convolve_and_norm(
    x: tl.tensor,
    kept: tl.tensor,
    table: tl.tensor,
    normed: tl.tensor,
    residual: tl.tensor,
    rows: tl.tensor,
    DIM: tl.constexpr,
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One frame. Rows that are not `kept` read as zero.

    `table` holds the taps, their bias, the norm's gain and shift, and what the block adds to every `residual`.
    """
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    inside, place = column < DIM, (tl.program_id(1) * rows + row) * DIM + column
    vectors = table + TAPS * DIM + column
    y = tl.load(vectors, inside, 0.0)
    for tap in tl.static_range(TAPS):
        other = row + (tap - TAPS // 2)
        is_kept = tl.load(kept + other, (other >= 0) & (other < rows), 0) != 0
        value = tl.load(x + place + (tap - TAPS // 2) * DIM, inside & is_kept, 0.0).to(tl.float32)
        y += value * tl.load(table + tap * DIM + column, inside, 0.0)
        if tap == TAPS // 2:
            tl.store(residual + place, value + tl.load(vectors + 3 * DIM, inside), inside)
    y = tl.where(inside, y - tl.sum(y) / DIM, 0.0)
    y *= tl.rsqrt(tl.sum(y * y) / DIM + EPS)
    tl.store(normed + place, y * tl.load(vectors + DIM, inside) + tl.load(vectors + 2 * DIM, inside), inside)


@triton.jit(do_not_specialize=["rows"])
def activate(
    x: tl.tensor,
    inside: tl.tensor,
    squares: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """GELU in place. `squares`, [2, tiles, width], gets each column's sum over a tile's rows that are `inside`."""
    row, column = tl.program_id(1) * BM + tl.arange(0, BM), tl.program_id(0) * BN + tl.arange(0, BN)
    place = x + (tl.program_id(2) * rows + row[:, None]) * WIDTH + column[None, :]
    present = (row < rows)[:, None] & (column < WIDTH)[None, :]
    y = tl.load(place, present, 0.0).to(tl.float32)
    y = 0.5 * y * (1 + tl.erf(y * 0.7071067812))
    tl.store(place, y, present)
    total = tl.sum(tl.where(tl.load(inside + row, row < rows, 0)[:, None] != 0, y * y, 0.0), 0)
    tile = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
    tl.store(squares + tile * WIDTH + column, total, column < WIDTH)


@triton.jit(do_not_specialize=["rows", "tiles"])
def respond(
    x: tl.tensor,
    squares: tl.tensor,
    gamma: tl.tensor,
    rows: tl.tensor,
    tiles: tl.tensor,
    WIDTH: tl.constexpr,
    BM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The global response norm in place, without its shift."""
    row, column = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for tile in range(tiles):
        total += tl.load(squares + (tl.program_id(1) * tiles + tile) * WIDTH + column, column < WIDTH, 0.0)
    energy = tl.sqrt(total)
    gain = 1 + tl.load(gamma + column, column < WIDTH, 0.0) * energy / (tl.sum(energy) / WIDTH + EPS)
    place = x + (tl.program_id(1) * rows + row[:, None]) * WIDTH + column[None, :]
    present = (row < rows)[:, None] & (column < WIDTH)[None, :]
    tl.store(place, tl.load(place, present).to(tl.float32) * gain[None, :], present)
