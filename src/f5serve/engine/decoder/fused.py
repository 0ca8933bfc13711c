"""The decoder on our kernels: seven for a layer, and one CUDA graph for a step, from the embedding to the sampler.

Pieces of prompts and the rows of running sequences share a step, so the weights are read once for both.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from math import ceil
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import next_power_of_2

from f5serve.engine.decoder import kernels, sampler
from f5serve.engine.decoder.base import PAGE, PIECE, Feed, Outputs, Slots, cache_pages
from f5serve.engine.decoder.batch import Batch
from f5serve.engine.decoder.weights import Layer, Weights
from f5serve.nn.decoder import DecoderSpec, LanguageModel
from f5serve.nn.device import DTYPES
from f5serve.nn.graphs import Graphs
from f5serve.nn.sampling import TokenTask

SLOTS, PREFILL_BUDGET = 128, 3 * PIECE
CAPACITY = SLOTS + PREFILL_BUDGET  # rows in a step
BUCKETS = (16, 32, 48, 64, 96, 128, 192, 256, 320, 384, 512, 640, 768, CAPACITY)
# The GEMMs into the residual have too few columns to fill a GPU, so K is split too, in the same way at every size.
PARTS = {"out": 4, "down": 8}  # at most
SAMPLER_LANES = 8_192


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


# For each GEMM, the tile up to so many rows. They were the fastest on an H100, and fit any Ampere's shared memory.
_NARROW, _MIDDLE, _SQUARE = Tile(16, 64, 128, 4, 4), Tile(32, 64, 128, 4, 4), Tile(64, 64, 128, 4, 3)
_WIDE = Tile(64, 128, 64, 4, 4)
TILES = {
    "qkv": {64: _NARROW, 128: _MIDDLE, CAPACITY: _SQUARE},
    "out": {32: _NARROW, CAPACITY: _SQUARE},
    "gate_up": {16: Tile(16, 128, 64, 8, 5), 32: _MIDDLE, 128: Tile(64, 64, 64, 4, 6), CAPACITY: _WIDE},
    "down": {16: _NARROW, 64: _MIDDLE, 256: _SQUARE, CAPACITY: _WIDE},
    "head": {16: _NARROW, CAPACITY: _SQUARE},
}


class FusedDecoder:
    needs = "widths that are multiples of 64, heads of 16, 32, 64 or 128 channels, and at most 65,536 outputs"

    @staticmethod
    def fits(spec: DecoderSpec) -> bool:
        widths = spec.dim, spec.ff_dim, spec.heads * spec.head_dim
        return not any(width % 64 for width in widths) and spec.head_dim in (16, 32, 64, 128) and spec.outputs <= 2**16

    def __init__(self, model: LanguageModel, device: torch.device, precision: str, slots: Slots | None = None) -> None:
        """On a CPU, the kernels run only in their compiler's interpreter."""
        self.spec, self.sampling, self.device, self.precision = model.spec, model.sampling, device, precision
        spec, dtype, on_gpu = model.spec, DTYPES[precision], device.type == "cuda"
        self.slots = slots or Slots(SLOTS, cache_pages(spec, dtype, device, SLOTS))
        self.prefill_budget = PREFILL_BUDGET
        overlap = on_gpu and torch.cuda.get_device_capability(device) >= (9, 0)
        self._overlapped = {"OVERLAP": overlap, "launch_pdl": overlap}
        self._weights, self._batch = Weights(model, device, dtype), Batch(self.slots.count, CAPACITY, device)

        def buffer(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
            return torch.empty(shape, dtype=dtype, device=device)

        width = spec.heads * spec.head_dim
        self._cache = buffer(spec.depth, self.slots.pages, 2, spec.kv_heads, PAGE, spec.head_dim)
        self._residual = buffer(CAPACITY, spec.dim, dtype=torch.float32)
        self._parts = buffer(CAPACITY * max(PARTS.values()), spec.dim, dtype=torch.float32)
        self._normed, self._hidden = buffer(CAPACITY, spec.dim), buffer(CAPACITY, spec.ff_dim)
        self._queries, self._attn_out = buffer(CAPACITY, width), buffer(CAPACITY, width)
        self._logits = buffer(self.slots.count, spec.outputs, dtype=torch.float32)
        self._outputs, self._sampled = buffer(self.slots.count, dtype=torch.int32), 0
        with torch.cuda.device(device) if on_gpu else nullcontext():
            self._graphs = Graphs(self._run, BUCKETS, device) if on_gpu else None

    def start(self, task: TokenTask) -> int:
        slot = self.slots.take(task)
        self._batch.start(slot, task, self.slots.held[slot])
        return slot

    def step(self, feeds: Sequence[Feed]) -> Outputs:
        rows, self._sampled = self._batch.upload(feeds)
        if not self._graphs:
            return Outputs(self._run(rows)[: self._sampled].clone())
        tokens = self._graphs.replay(rows)[: self._sampled].to("cpu", non_blocking=True)
        return Outputs(tokens, torch.cuda.current_stream(self.device).record_event())

    def logits(self) -> Tensor:
        return self._logits[: self._sampled]

    def release(self, slot: int) -> None:
        """Steps in flight may still use its pages, but they run before any that could get them."""
        self.slots.free(slot)

    def _run(self, rows: int) -> Tensor:
        weights, batch, parts = self._weights, self._batch, 0
        for layer, cache in zip(weights.layers, self._cache, strict=True):
            self._norm(rows, batch.row_count, layer.attention_norm, parts)
            self._attention(rows, layer, cache)
            self._norm(
                rows, batch.row_count, layer.ff_norm, self._into_residual("out", rows, self._attn_out, layer.out)
            )
            self._gemm(kernels.swiglu, "gate_up", rows, self._normed, layer.gate_up, self._hidden, batch.row_count)
            parts = self._into_residual("down", rows, self._hidden, layer.down)
        rows = min(rows, self.slots.count)
        self._norm(rows, batch.sampled_count, weights.norm, parts)
        head = weights.head, weights.head_bias
        self._gemm(kernels.linear, "head", rows, self._normed, *head, self._logits, batch.sampled_count)
        self._sample(rows)
        return self._outputs

    def _norm(self, rows: int, count: Tensor, weight: Tensor, parts: int) -> None:
        """With no parts to add, it begins the step, and must wait for whatever came before."""
        spec, batch = self.spec, self._batch
        kernels.norm[rows,](
            self._residual,
            self._parts,
            None if parts else self._weights.embedding,
            weight,
            self._normed,
            count,
            batch.rows,
            batch.sequences,
            EPS=spec.eps,
            DIM=spec.dim,
            PARTS=parts,
            BLOCK=next_power_of_2(spec.dim),
            **(self._overlapped if parts else {"OVERLAP": False}),
        )

    def _attention(self, rows: int, layer: Layer, cache: Tensor) -> None:
        spec, batch = self.spec, self._batch
        heads: dict[str, Any] = {"KV_HEADS": spec.kv_heads, "HEAD_DIM": spec.head_dim}
        records, group = (batch.rows, batch.sequences), spec.heads // spec.kv_heads
        operands = self._normed, layer.qkv, layer.qkv_bias, layer.centre, self._weights.rope
        self._gemm(kernels.qkv, "qkv", rows, *operands, self._queries, cache, batch.row_count, *records, **heads)
        kernels.attention[rows, spec.kv_heads](
            self._queries,
            cache,
            self._attn_out,
            batch.row_count,
            *records,
            GROUP=group,
            BLOCK=max(16, next_power_of_2(group)),
            **heads,
            **self._overlapped,
            num_stages=3,
        )

    def _into_residual(self, name: str, rows: int, x: Tensor, weight: Tensor) -> int:
        """Returns the number of parts, which the next norm adds."""
        self._gemm(kernels.linear, name, rows, x, weight, None, self._parts, self._batch.row_count)
        return ceil(weight.shape[1] / _span(name, weight.shape[1]))

    def _gemm(self, kernel: Any, name: str, rows: int, x: Tensor, weight: Tensor, *others: Any, **sizes: int) -> None:
        (n, k), tile = weight.shape, next(tile for most, tile in TILES[name].items() if rows <= most)
        span = _span(name, k)
        kernel[ceil(n / tile.columns), ceil(k / span), ceil(rows / tile.rows)](
            x,
            weight,
            *others,
            N=n,
            K=k,
            SPAN=span,
            BM=tile.rows,
            BN=tile.columns,
            BK=64 if k % tile.depth else tile.depth,
            num_warps=tile.warps,
            num_stages=tile.stages,
            **sizes,
            **self._overlapped,
        )

    def _sample(self, rows: int) -> None:
        spec, rule, batch = self.spec, self.sampling, self._batch
        lanes = min(next_power_of_2(spec.outputs), SAMPLER_LANES)
        group = ceil(spec.outputs / lanes)
        sampler.sample[rows,](
            self._logits,
            self._outputs,
            batch.sampled_count,
            batch.rows,
            batch.sequences,
            N=spec.outputs,
            FIRST_OUTPUT=spec.first_output,
            LAST_INPUT=spec.inputs - 1,
            TOP_K=rule.top_k,
            TOP_P=rule.top_p,
            WINDOW=rule.window,
            REPEATS=rule.repeats,
            BANS=rule.bans,
            FIRST_STOP=rule.stops.start,
            LAST_STOP=rule.stops.stop - 1,
            LANES=lanes,
            GROUP=group,
            FEW=next_power_of_2(max(rule.top_k, rule.window, group)),
            num_warps=max(lanes // 1024, 1),
            **self._overlapped,
        )


def _span(name: str, k: int) -> int:
    """Of K, for one program. A tile's depth divides it."""
    return max(256, 128 * ceil(k / PARTS[name] / 128)) if name in PARTS else k
