"""`nn.unett.UNetT` on the fused kernels.

Each sequence gains a first row for its time token. The position convolutions see it as zeros, like all that lies beyond
the frames. In the batch, a row's slot is its time's, and its note is its sequence.
"""

from typing import cast

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from f5serve.core import limits
from f5serve.core.errors import SetupError
from f5serve.engine.cuda.blocks import FusedBlock, Norm
from f5serve.engine.cuda.layers import Epilogue, Linear
from f5serve.engine.cuda.modulation import TimeTable, for_every_slot, time_embedding
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.engine.cuda.ranges import with_values_in_range
from f5serve.engine.cuda.transformer import FusedTransformer
from f5serve.engine.cuda.triton_kernels import FIELDS
from f5serve.nn.device import DTYPES
from f5serve.nn.layout import Layout
from f5serve.nn.unett import SMALLEST_LENGTH, Block, UNetT


class FusedUNetT(FusedTransformer):
    """A skip's projection is two GEMMs, so nothing is copied or joined.

    The earlier block stores its half of the sum. The later one adds its own, and takes that buffer as the residual.
    """

    extra_rows = limits.MAX_SEQUENCES

    def __init__(self, unett: UNetT, kernels: PortableKernels, precision: str, cache_slots: int = 0) -> None:
        if precision == "fp8":
            raise SetupError("FP8 runs only the DiT, and this model has a UNetT")
        half, dim, device = DTYPES[precision], unett.spec.dim, kernels.rope.device
        if half == torch.float16:  # the bounds on values take each first norm as a modulation with only a scale
            scales = [block.norm.weight.to(device) - 1 for block in cast(list[Block], unett.blocks)]
            unett = with_values_in_range(unett, [F.pad(scale, (dim, 4 * dim))[None] for scale in scales])
        blocks = cast(list[Block], list(unett.blocks))

        def halves(block: Block) -> list[Linear]:
            weight = torch.eye(dim).repeat(1, 2) if block.skip is None else block.skip.weight
            parts = weight.to(device, half).chunk(2, dim=1)
            return [kernels.arrange(Linear(part.contiguous(), torch.zeros(dim, device=device))) for part in parts]

        # For each earlier block: what multiplies the residual at its later block, and what multiplies its own input.
        self._skips = [halves(block) for block in reversed(blocks[len(blocks) // 2 :]) if unett.spec.skip != "none"]
        norms = [*(norm for block in blocks for norm in (block.norm, block.ff_norm)), unett.final_norm]
        self._norms = [for_every_slot(norm.weight.to(device, half)) for norm in norms]
        self._open = for_every_slot(torch.ones(dim, dtype=half, device=device))  # as gates
        self._times = TimeTable(time_embedding(unett, device), device, half)
        super().__init__(unett, kernels, half, [FusedBlock.of(block, kernels, half) for block in blocks])

    def load(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> int:
        slots = [self._times.slot(value) for value in time.tolist()]
        self.kernels.batch.upload(Layout(tuple(length + 1 for length in layout.lengths)), slots, range(len(slots)))
        self._x[: layout.frames, : x.shape[1]] = x
        self._spare[: layout.frames] = condition
        return layout.frames + len(slots)

    def run(self, rows: int) -> Tensor:
        kernels, depth, eps = self.kernels, len(self._blocks), SMALLEST_LENGTH**2 / self.kernels.spec.dim
        hidden, spare, with_times = (buffer[:rows] for buffer in (self._hidden, self._spare, self._with_times))

        def norm(weight: Tensor) -> Norm:
            return lambda x, out, gain: kernels.norm(x, out, weight, None, gain, eps=eps)

        kernels.linear(self._x[:rows], self._input, spare, Epilogue.ADD)
        self._launch(join_tokens, hidden, spare, None)
        kernels.convolution(hidden, self._position[0], spare, Epilogue.STORE)
        self._launch(join_tokens, spare, None, None)
        kernels.convolution(spare, self._position[1], hidden, Epilogue.ADD)
        self._launch(join_tokens, hidden, None, self._times.table)
        for index in range(depth):
            if index < len(self._skips):
                kernels.linear(hidden, self._skips[index][1], self._sums[index][:rows], Epilogue.STORE)
            elif self._skips:
                layer, total = self._skips[depth - 1 - index][0], self._sums[depth - 1 - index][:rows]
                kernels.linear(hidden, layer, total, Epilogue.GATE, self._open)
                hidden = total
            first, second = map(norm, self._norms[2 * index : 2 * index + 2])
            self._block(index, hidden, first, self._open, second, self._open)
        kernels.norm(hidden, spare, self._norms[-1], None, eps=eps)
        kernels.linear(spare, self._output, with_times, Epilogue.STORE)
        self._launch(drop_times, with_times, self.velocity)
        return self.velocity

    def _launch(self, kernel: triton.JITFunction, tokens: Tensor, *others: Tensor | None) -> None:
        batch, (rows, width) = self.kernels.batch, tokens.shape
        kernel[(rows,)](tokens, *others, batch.counts, batch.rows, WIDTH=width, BLOCK=triton.next_power_of_2(width))

    def _make_buffers(self) -> None:
        super()._make_buffers()
        self._sums = [self._buffer(self.kernels.spec.dim) for _ in self._skips]
        self._with_times = torch.zeros_like(self.velocity)


@triton.jit
def join_tokens(
    tokens: tl.tensor,
    frames: tl.tensor,
    times: tl.tensor,
    counts: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Without `times` a time token is zeros, and without `frames` the other tokens stay as they are."""
    row = tl.program_id(0)
    if row < tl.load(counts):
        column = tl.arange(0, BLOCK)
        target, inside = tokens + row * WIDTH + column, column < WIDTH
        if tl.load(rows + row * FIELDS + 1) == 0:
            if times is None:
                tl.store(target, tl.zeros((BLOCK,), tokens.dtype.element_ty), inside)
            else:
                tl.store(target, tl.load(times + tl.load(rows + row * FIELDS) * WIDTH + column, inside), inside)
        elif frames is not None:
            frame = row - 1 - tl.load(rows + row * FIELDS + 3)
            tl.store(target, tl.load(frames + frame * WIDTH + column, inside), inside)


@triton.jit
def drop_times(
    tokens: tl.tensor, frames: tl.tensor, counts: tl.tensor, rows: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0)
    if (row < tl.load(counts)) & (tl.load(rows + row * FIELDS + 1) > 0):
        column, frame = tl.arange(0, BLOCK), row - 1 - tl.load(rows + row * FIELDS + 3)
        tl.store(
            frames + frame * WIDTH + column, tl.load(tokens + row * WIDTH + column, column < WIDTH), column < WIDTH
        )
