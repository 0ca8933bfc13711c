"""`nn.blockwise` as kernels in the Triton language, which run beside either set of fused kernels.

A program takes one block of one streamed sequence. It reads the earlier blocks one by one, from the cache or from the
batch, so its result is the same to the bit whichever holds them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from f5serve.core import limits
from f5serve.engine.cuda.layers import Convolution, Epilogue
from f5serve.engine.cuda.triton_kernels import attend, empty_softmax, mish, store_attention
from f5serve.nn import layout
from f5serve.nn.dit import POSITION_GROUPS, DiTSpec
from f5serve.nn.layout import Layout

# A block's record: its first row in the batch, its frames, its index in the sentence, how many blocks of the sentence
# are cached, where the list of their slots begins, and its own slot or -1.
RECORD = tl.constexpr(6)
HISTORY = tl.constexpr(2 * layout.GAP)
ADD = tl.constexpr(Epilogue.ADD.value)


class BlockwiseKernels:
    def __init__(self, spec: DiTSpec, capacity: int, slots: int, device: torch.device, half: torch.dtype) -> None:
        self._spec = spec
        self._cache = torch.zeros(max(slots, 1), *spec.slot_shape, dtype=half, device=device)
        most_slots = limits.MAX_SEQUENCES * (limits.MAX_FRAMES // spec.block)
        # The count of blocks, their records, and the lists of slots.
        size = 1 + RECORD.value * self._most_blocks(capacity) + most_slots
        self._table = torch.zeros(size, dtype=torch.int32, device=device)
        self._is_empty = True
        self._shape = {
            "SLOT": self._cache.stride(0),
            "PART": self._cache.stride(3),
            "BLOCK": spec.block,
            "BM": max(16, triton.next_power_of_2(spec.block)),
        }

    def upload(self, layout: Layout) -> None:
        if self._is_empty and not any(layout.streamed):
            return
        block, self._is_empty = self._spec.block, not any(layout.streamed)
        sequences = [each for each in zip(layout.starts, layout.lengths, layout.streamed, strict=False) if each[2]]
        count = sum(triton.cdiv(length, block) for _, length, _ in sequences)
        records, lists = [count], list[int]()
        for row, length, streamed in sequences:
            assert streamed
            cached, listed_at = streamed.start // block, 1 + RECORD.value * count + len(lists)
            for index, first in enumerate(range(0, length, block), cached):
                slot = streamed.slots[index] if index < len(streamed.slots) else -1
                records += row + first, min(block, length - first), index, cached, listed_at, slot
            lists += streamed.slots[:cached]
        staging = torch.tensor(records + lists, dtype=torch.int32, pin_memory=self._table.is_cuda)
        self._table[: len(staging)].copy_(staging, non_blocking=True)

    def attention(self, layer: int, qkv: Tensor, out: Tensor, gain: float) -> None:
        attention[(self._spec.heads, self._most_blocks(len(qkv)))](
            *(qkv, out, self._cache[0, layer], self._table, gain),
            WIDTH=self._spec.attention_dim,
            HEAD_DIM=self._spec.head_dim,
            **self._shape,
            num_warps=4,
            num_stages=3,
        )

    def convolution(self, index: int, x: Tensor, layer: Convolution, out: Tensor, epilogue: Epilogue) -> None:
        convolution[(POSITION_GROUPS, self._most_blocks(len(x)))](
            *(x, layer.weight, layer.bias, out, self._cache[0, -1, 0, index], self._table),
            DIM=self._spec.dim,
            WIDTH=self._spec.dim // POSITION_GROUPS,
            PADDED=layer.weight.shape[-1],
            EPILOGUE=epilogue.value,
            **self._shape,
            num_warps=4,
            num_stages=3,
        )

    def _most_blocks(self, rows: int) -> int:
        return rows // self._spec.block + limits.MAX_SEQUENCES


@triton.jit
def _own_record(table: tl.tensor) -> tuple[tl.tensor, ...]:
    """This program's record, with a pointer to its list of slots."""
    record = table + 1 + tl.program_id(1) * RECORD
    row, frames, index, cached = tl.load(record), tl.load(record + 1), tl.load(record + 2), tl.load(record + 3)
    return row, frames, index, cached, table + tl.load(record + 4), tl.load(record + 5)


@triton.jit
def attention(
    qkv: tl.tensor,
    out: tl.tensor,
    cache: tl.tensor,
    table: tl.tensor,
    gain: tl.tensor,
    WIDTH: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    SLOT: tl.constexpr,
    PART: tl.constexpr,
    BLOCK: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    if tl.program_id(1) < tl.load(table):
        row, frames, index, cached, slots, own_slot = _own_record(table)
        frame, channel = tl.arange(0, BM), tl.program_id(0) * HEAD_DIM + tl.arange(0, HEAD_DIM)
        own, whole = (frame < frames)[:, None], (frame < BLOCK)[:, None]
        in_batch = qkv + (row + frame)[:, None] * 3 * WIDTH + channel[None, :]
        in_cache = cache + frame[:, None] * 2 * PART + channel[None, :]
        query = tl.load(in_batch, own, 0.0)
        softmax = empty_softmax(query)
        for other in range(cached):
            keys = in_cache + tl.load(slots + other).to(tl.int64) * SLOT
            key, value = tl.load(keys, whole, 0.0), tl.load(keys + PART, whole, 0.0)
            softmax = attend(softmax, query, key, value, frame < BLOCK)
        for other in range(cached, index):
            keys = in_batch + (other - index) * BLOCK * 3 * WIDTH + WIDTH
            key, value = tl.load(keys, whole, 0.0), tl.load(keys + WIDTH, whole, 0.0)
            softmax = attend(softmax, query, key, value, frame < BLOCK)
        key, value = tl.load(in_batch + WIDTH, own, 0.0), tl.load(in_batch + 2 * WIDTH, own, 0.0)
        softmax = attend(softmax, query, key, value, frame < frames)
        store_attention(softmax, out + (row + frame)[:, None] * WIDTH + channel[None, :], own, gain)
        if own_slot >= 0:
            kept = in_cache + own_slot.to(tl.int64) * SLOT
            tl.store(kept, key, own)
            tl.store(kept + PART, value, own)


@triton.jit
def convolution(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    cache: tl.tensor,
    table: tl.tensor,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    EPILOGUE: tl.constexpr,
    SLOT: tl.constexpr,
    PART: tl.constexpr,
    BLOCK: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    """One group of a causal position convolution, then Mish. It reaches back no further than the block before."""
    if tl.program_id(1) < tl.load(table):
        row, frames, index, cached, slots, own_slot = _own_record(table)
        frame, channel = tl.arange(0, BM), tl.arange(0, PADDED)
        column = tl.program_id(0) * WIDTH + channel
        inside = (frame < frames)[:, None] & (channel < WIDTH)[None, :]
        after_cached = (index == cached) & (index > 0)
        before = tl.load(slots + index - 1, after_cached, 0).to(tl.int64) * SLOT + BLOCK * 2 * PART
        taps = (
            weight + tl.program_id(0) * (HISTORY + 1) * PADDED * PADDED + channel[None, :] * PADDED + channel[:, None]
        )
        y = tl.zeros((BM, PADDED), tl.float32)
        for tap in range(HISTORY + 1):
            other = frame + (tap - HISTORY)
            rows = tl.where(after_cached & (other < 0), cache + before + other * 2 * PART, x + (row + other) * DIM)
            readable = inside & ((other >= 0) | (index > 0))[:, None]
            source = tl.load(rows[:, None] + column[None, :], readable, 0.0)
            y = tl.dot(source, tl.load(taps + tap * PADDED * PADDED), y)
        y = mish(y + tl.load(bias + column, channel < WIDTH, 0.0)[None, :])
        place = (row + frame)[:, None] * DIM + column[None, :]
        if EPILOGUE == ADD:
            y += tl.load(out + place, inside).to(tl.float32)
        tl.store(out + place, y.to(out.dtype.element_ty), inside)
        if own_slot >= 0:
            kept = cache + own_slot.to(tl.int64) * SLOT + frame[:, None] * 2 * PART + column[None, :]
            tl.store(kept, tl.load(x + place, inside), inside)
