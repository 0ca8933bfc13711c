"""BigVGAN's Snake in the Triton language: upsampling, the Snake and downsampling in one pass over memory."""

import triton
import triton.language as tl

from f5serve.vocoders.bigvgan.network import low_pass
from f5serve.vocoders.convolutional.kernels import activate

_TAPS = tl.constexpr(tuple(low_pass().tolist()))


@triton.jit
def _pair(x: tl.tensor, row: tl.tensor, rows: tl.tensor, table: tl.tensor, width: tl.tensor) -> tl.tensor:
    """The Snake of the upsampled rows 2 * row - 1 and 2 * row, which are made from the same six rows of `x`."""
    odd, even = 0.0, 0.0
    for tap in tl.static_range(6):
        value = tl.load(x + tl.minimum(tl.maximum(row + (2 - tap), 0), rows - 1) * width)
        odd += value * (2 * _TAPS[2 * tap])
        even += value * (2 * _TAPS[2 * tap + 1])
    return activate(odd, table, width), activate(even, table, width)


@triton.jit(do_not_specialize=["rate", "room"])
def snake(
    x: tl.tensor,
    table: tl.tensor,
    activated: tl.tensor,
    frames: tl.tensor,
    rate: tl.tensor,
    room: tl.tensor,
    width: tl.tensor,
    RUNS: tl.constexpr,
    RUN: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Tensors are [branches, room, width]. Only the first `frames * rate` rows are read and written.

    A program takes RUNS runs of RUN rows, and walks along them side by side. Each pair of upsampled rows is made once,
    and added to the six sums that it belongs to. So the tensor at twice the rate never exists.
    """
    rows, branch = tl.load(frames) * rate, tl.program_id(2)
    if tl.program_id(1) * RUNS * RUN < rows:
        first = ((tl.program_id(1) * RUNS + tl.arange(0, RUNS)) * RUN)[:, None]
        channel = (tl.program_id(0) * BN + tl.arange(0, BN))[None, :]
        place, own_table = branch * room * width + channel, table + 4 * branch * width + channel
        sum0 = tl.zeros((RUNS, BN), tl.float32)
        sum1, sum2, sum3, sum4 = sum0, sum0, sum0, sum0
        for step in range(RUN + 5):
            row = first + step - 2
            odd, even = _pair(x + place, tl.minimum(tl.maximum(row, 0), rows), rows, own_table, width)
            odd, even = tl.where(row <= 0, even, odd), tl.where(row >= rows, odd, even)  # the ends are repeated
            whole = sum0 + odd * _TAPS[10] + even * _TAPS[11]
            sum0 = sum1 + odd * _TAPS[8] + even * _TAPS[9]
            sum1 = sum2 + odd * _TAPS[6] + even * _TAPS[7]
            sum2 = sum3 + odd * _TAPS[4] + even * _TAPS[5]
            sum3 = sum4 + odd * _TAPS[2] + even * _TAPS[3]
            sum4 = odd * _TAPS[0] + even * _TAPS[1]
            is_whole = (step >= 5) & (row - 3 < rows)
            tl.store(activated + place + (row - 3) * width, whole.to(activated.dtype.element_ty), is_whole)
