"""Their convolutions and activations in the Triton language, for Ampere and later.

Tensors are [branches, room, channels], and only the first `frames * rate + extra` rows are computed. Sums run in the
same order wherever a row lies, so a sample is the same to the bit in any window. Sizes and switches are arguments and
not constants, since each variant takes a second to compile.
"""

import triton
import triton.language as tl

_SIZES = ["rate", "extra", "room", "x_room", "most_taps", "stride", "branches", "adds", "keeps", "activates"]


@triton.jit
def activate(x: tl.tensor, table: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Leaky ReLU or Snake, and then a gain. `table` points at these channels in the first of `Activation`'s rows."""
    turns = x * tl.load(table + width)
    turns -= tl.floor(turns + 0.5)
    # sin(pi * turns) to 6e-8, by its series. The library's sine is mostly code for huge arguments.
    square = turns * turns
    series = -0.599264529 + square * (0.0821458866 - square * 0.00737043095)
    sine = turns * (3.14159265 + square * (-5.16771278 + square * (2.55016404 + square * series)))
    leaky = tl.where(x < 0, x * tl.load(table), x)
    return (leaky + sine * sine * tl.load(table + 2 * width)) * tl.load(table + 3 * width)


@triton.jit(do_not_specialize=_SIZES)
def convolve(
    x: tl.tensor,
    weight: tl.tensor,
    affine: tl.tensor,
    geometry: tl.tensor,
    table: tl.tensor,
    kept: tl.tensor,
    activated: tl.tensor,
    frames: tl.tensor,
    rate: tl.tensor,
    extra: tl.tensor,
    room: tl.tensor,
    x_room: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    most_taps: tl.tensor,
    stride: tl.tensor,
    adds: tl.tensor,
    keeps: tl.tensor,
    activates: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """One convolution for each branch. It `adds` what is in `kept`, `keeps` the sum there, and `activates` it."""
    rows = tl.load(frames) * rate + extra
    if tl.program_id(1) * BM < rows:
        branch = tl.num_programs(2) - 1 - tl.program_id(2)  # the last has the most taps, so it starts first
        taps, dilation = tl.load(geometry + 3 * branch), tl.load(geometry + 3 * branch + 1)
        row = tl.program_id(1) * BM + tl.arange(0, BM)
        column = tl.program_id(0) * BN + tl.arange(0, BN)
        # Past the end, the last row is computed again and not stored.
        first = tl.minimum(row, rows - 1) * stride - tl.load(geometry + 3 * branch + 2)
        left = x + (branch * x_room + first[:, None]) * inputs + tl.arange(0, BK)[None, :]
        right = weight + (branch * most_taps * outputs + column[None, :]) * inputs + tl.arange(0, BK)[:, None]
        y, steps = tl.zeros((BM, BN), tl.float32), inputs // BK
        x_rows = tl.where(stride > 1, rows * stride + 1, rows)  # only the source's centred STFT is strided
        for index in range(taps * steps):
            tap, k = index // steps, index % steps * BK
            read = first + tap * dilation
            values = tl.load(left + (tap * dilation * inputs + k), ((read >= 0) & (read < x_rows))[:, None], 0.0)
            # Three TF32 products are as good as one in float32. Float16 inputs are unaffected.
            y = tl.dot(values, tl.load(right + (tap * outputs * inputs + k)), y, input_precision="tf32x3")
        channel = column[None, :]
        y = y * tl.load(affine + 2 * branch * outputs + channel) + tl.load(
            affine + (2 * branch + 1) * outputs + channel
        )
        place, inside = (branch * room + row[:, None]) * outputs + channel, (row < rows)[:, None]
        if adds:
            y += tl.load(kept + place, inside, 0.0)
        if keeps:
            tl.store(kept + place, y, inside)
        if activates:
            y = activate(y, table + 4 * branch * outputs + channel, outputs)
            tl.store(activated + place, y.to(activated.dtype.element_ty), inside)


@triton.jit(do_not_specialize=_SIZES)
def fork(
    upsampled: tl.tensor,
    source: tl.tensor,
    table: tl.tensor,
    kept: tl.tensor,
    activated: tl.tensor,
    frames: tl.tensor,
    rate: tl.tensor,
    extra: tl.tensor,
    room: tl.tensor,
    width: tl.tensor,
    branches: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Start every branch from the sum of its two inputs. An `extra` row is a reflection at the start of `upsampled`."""
    row = (tl.program_id(1) * BM + tl.arange(0, BM))[:, None]
    channel = (tl.program_id(0) * BN + tl.arange(0, BN))[None, :]
    inside = row < tl.load(frames) * rate + extra
    x = tl.load(upsampled + tl.abs(row - extra) * width + channel, inside, 0.0)
    x += tl.load(source + row * width + channel, inside, 0.0)
    for branch in range(branches):
        place = (branch * room + row) * width + channel
        tl.store(kept + place, x, inside)
        y = activate(x, table + 4 * branch * width + channel, width)
        tl.store(activated + place, y.to(activated.dtype.element_ty), inside)


@triton.jit(do_not_specialize=_SIZES)
def join(
    kept: tl.tensor,
    table: tl.tensor,
    activated: tl.tensor,
    frames: tl.tensor,
    rate: tl.tensor,
    extra: tl.tensor,
    room: tl.tensor,
    width: tl.tensor,
    branches: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Activate the branches' mean."""
    row = (tl.program_id(1) * BM + tl.arange(0, BM))[:, None]
    channel = (tl.program_id(0) * BN + tl.arange(0, BN))[None, :]
    inside = row < tl.load(frames) * rate + extra
    total = tl.zeros((BM, BN), tl.float32)
    for branch in range(branches):
        total += tl.load(kept + (branch * room + row) * width + channel, inside, 0.0)
    y = activate(total / branches, table + channel, width)
    tl.store(activated + row * width + channel, y.to(activated.dtype.element_ty), inside)
