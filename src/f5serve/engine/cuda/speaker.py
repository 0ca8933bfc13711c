"""Modulation by speaker. It is linear in the time's and the speaker's features, so the table by time gains a term.

Each step makes a table with a row for each of its sequences, which takes the other's place in the kernels.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from f5serve.core import limits
from f5serve.engine.cuda.batch import Batch
from f5serve.engine.cuda.modulation import Modulation
from f5serve.engine.cuda.triton_kernels import FIELDS
from f5serve.nn.layout import Layout

COLUMNS, DEPTH = 128, 64  # of a tile of the term's GEMM


class SpeakerModulation:
    """In its batch a frame's slot is its sequence, and its note is its time's slot."""

    def __init__(self, modulation: Modulation, batch: Batch, condition: Tensor) -> None:
        """`condition` is a buffer, [capacity, condition_dim]."""
        self._modulation, self._batch, self._condition = modulation, batch, condition
        self._speakers = condition.new_zeros(limits.MAX_SEQUENCES, modulation.speaker_weight.shape[1])
        self._slots = condition.new_zeros(limits.MAX_SEQUENCES, dtype=torch.int32)
        self._table = condition.new_zeros(limits.MAX_SEQUENCES, modulation.table.shape[1])

    def load(self, condition: Tensor, slots: Sequence[int], layout: Layout) -> None:
        self._batch.upload(layout, range(len(slots)), slots)
        self._condition[: layout.frames] = condition

    def run(self, hidden: Tensor) -> Tensor:
        """Put each frame's own condition in `hidden`, and return the step's table."""
        (rows, dim), (width, speaker_dim) = hidden.shape, self._modulation.speaker_weight.shape
        split_condition[(rows,)](
            *(self._condition, hidden, self._speakers, self._slots, self._batch.counts, self._batch.rows),
            DIM=dim,
            SPEAKER_DIM=speaker_dim,
            BLOCK=triton.next_power_of_2(max(dim, speaker_dim)),
        )
        add_speakers[(triton.cdiv(width, COLUMNS),)](
            *(self._speakers, self._modulation.speaker_weight, self._modulation.table, self._slots, self._table),
            N=width,
            K=speaker_dim,
            BM=limits.MAX_SEQUENCES,
            BN=COLUMNS,
            BK=DEPTH,
        )
        return self._table


@triton.jit
def split_condition(
    condition: tl.tensor,
    hidden: tl.tensor,
    speakers: tl.tensor,
    slots: tl.tensor,
    counts: tl.tensor,
    rows: tl.tensor,
    DIM: tl.constexpr,
    SPEAKER_DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A sequence's first frame also gives its time's slot, and the SiLU of its speaker."""
    row = tl.program_id(0)
    if row < tl.load(counts):
        column = tl.arange(0, BLOCK)
        source = condition + row * (DIM + SPEAKER_DIM) + column
        tl.store(hidden + row * DIM + column, tl.load(source, column < DIM), column < DIM)
        sequence = tl.load(rows + row * FIELDS)
        if sequence != tl.load(rows + (row - 1) * FIELDS, row > 0, -1):
            speaker = tl.load(source + DIM, column < SPEAKER_DIM, 0.0).to(tl.float32)
            features = (speaker / (1 + tl.exp(-speaker))).to(speakers.dtype.element_ty)
            tl.store(speakers + sequence * SPEAKER_DIM + column, features, column < SPEAKER_DIM)
            tl.store(slots + sequence, tl.load(rows + row * FIELDS + 3))


@triton.jit
def add_speakers(
    speakers: tl.tensor,
    weight: tl.tensor,
    by_time: tl.tensor,
    slots: tl.tensor,
    out: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """Rows past the step's sequences repeat an earlier step's, and nothing reads them."""
    sequence, column = tl.arange(0, BM)[:, None], tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    y = tl.zeros((BM, BN), tl.float32)
    for first in range(0, K, BK):
        k = first + tl.arange(0, BK)
        left = tl.load(speakers + sequence * K + k[None, :], k[None, :] < K, 0.0)
        y = tl.dot(left, tl.load(weight + column * K + k[:, None], (column < N) & (k[:, None] < K), 0.0), y)
    y += tl.load(by_time + tl.load(slots + sequence) * N + column, column < N, 0.0).to(tl.float32)
    tl.store(out + sequence * N + column, y.to(out.dtype.element_ty), column < N)
