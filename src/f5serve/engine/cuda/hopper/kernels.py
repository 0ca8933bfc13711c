"""The blocks' operations on Hopper. The few outside the blocks stay with the portable kernels."""

from dataclasses import replace
from functools import cache
from math import ceil

import torch
from torch import Tensor

from f5serve.checkpoint.spec import ModelSpec
from f5serve.engine.cuda.batch import SLAB, cut_to_fill
from f5serve.engine.cuda.hopper.driver import ROW_BYTES, Kernel, tensor_map
from f5serve.engine.cuda.hopper.sources import mma, source, storage
from f5serve.engine.cuda.hopper.tiling import SHARED_OVERHEAD, Tiling, choose_tiling
from f5serve.engine.cuda.layers import FP8, Epilogue, Linear
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.model.dit import EPS

WARPGROUP = 128
NORM_WARPS = 4
BLOCK_EPILOGUES = (Epilogue.GATE, Epilogue.GELU, Epilogue.ROTATE)


@cache
def _load(text: str, threads: int, shared_bytes: int, device: torch.device) -> Kernel:
    with torch.cuda.device(device):
        return Kernel(text, threads, shared_bytes)


class HopperKernels(PortableKernels):
    name = "hopper"
    needs = "heads of 64 channels without qk_norm, and a width that is a multiple of 256"
    tile_rows = 192
    keys, key_stages, order, pf, fill = 128, 4, 1, 0, 1
    order_of = None

    @staticmethod
    def fits(spec: ModelSpec) -> bool:
        sizes_fit = spec.dim % 256 == 0 and spec.ff_dim % 128 == 0 and spec.attention_dim % 128 == 0
        return sizes_fit and spec.head_dim == 64 and not spec.qk_norm

    @property
    def _multiprocessors(self) -> int:
        return torch.cuda.get_device_properties(self.turns.device).multi_processor_count

    def arrange(self, layer: Linear) -> Linear:
        """Of every 32 columns, a thread accumulates pair q of each eight. Make those the q-th eight channels."""
        layer = replace(layer, weight=layer.weight.unflatten(0, (-1, 4, 4, 2)).transpose(1, 2).flatten(0, 3))
        self.order_of = [*(self.order_of or []), layer.weight]
        return layer

    def norm(self, x: Tensor, out: Tensor, scales: Tensor, shifts: Tensor, gain: float = 1.0) -> None:
        text = source(
            "norm.cu", DIM=x.shape[1], SLOT_STRIDE=scales.stride(0), WARPS=NORM_WARPS, EPS=EPS, Out=storage(out.dtype)
        )
        kernel = _load(text, 32 * NORM_WARPS, 0, x.device)
        kernel.launch(ceil(len(x) / NORM_WARPS), x, out, scales, shifts, self.batch.counts, self.batch.rows, gain)

    def linear(
        self, x: Tensor, layer: Linear, out: Tensor, epilogue: Epilogue, gates: Tensor | None = None, gain: float = 1.0
    ) -> None:
        if epilogue not in BLOCK_EPILOGUES:
            super().linear(x, layer, out, epilogue, gates, gain)
            return
        outputs, inputs = layer.weight.shape
        tiling = self.tiling(len(x), outputs, inputs * x.element_size())
        text = source(
            "linear.cu",
            mma("mma", tiling.columns, fp8=x.dtype == FP8),
            N=outputs,
            K=inputs,
            BM=tiling.rows,
            BN=tiling.columns,
            GROUPS=tiling.groups,
            ALTERNATE=int(tiling.alternate),
            CLUSTER=tiling.cluster,
            STAGES=tiling.stages,
            EPILOGUE=epilogue.value,
            **{kind.name: kind.value for kind in BLOCK_EPILOGUES},
            SLOT_STRIDE=0 if gates is None else gates.stride(0),
            ROTATED=self.spec.rotated * self.spec.head_dim,
            In=storage(x.dtype),
            Out=storage(out.dtype),
            PREFETCH=self.pf,
        )
        ahead = layer.weight
        if self.pf == 2:
            ahead = self.order_of[([w.data_ptr() for w in self.order_of].index(ahead.data_ptr()) + 1) % len(self.order_of)]
        shared_bytes = tiling.stages * tiling.stage_bytes + SHARED_OVERHEAD
        _load(text, (tiling.groups + 1) * WARPGROUP, shared_bytes, x.device).launch(
            min(tiling.tiles(len(x), outputs), self._multiprocessors // tiling.cluster * tiling.cluster),
            tensor_map(x, tiling.rows),
            tensor_map(layer.weight, tiling.columns // tiling.cluster),
            *(layer.bias, layer.scale, out, gates, self.turns, self.batch.counts, self.batch.rows, gain),
            *(ahead, ahead.nbytes),
        )

    def cut(self, lengths: tuple[int, ...]) -> list[list[int]]:
        return cut_to_fill(lengths, self.tile_rows // SLAB, self._multiprocessors / self.spec.heads if self.fill else 1)

    def tiling(self, rows: int, columns: int, row_bytes: int) -> Tiling:
        return choose_tiling(rows, columns, row_bytes, self._multiprocessors)

    def attention(self, qkv: Tensor, out: Tensor, gain: float = 1.0) -> None:
        groups = self.tile_rows // 64
        text = source(
            "attention.cu",
            mma("score", self.keys),
            mma("weigh", self.spec.head_dim, from_registers=True),
            HEADS=self.spec.heads,
            GROUPS=groups,
            BN=self.keys,
            STAGES=self.key_stages,
            Out=storage(out.dtype),
            ORDER=self.order,
        )
        shared_bytes = 2 * (self.tile_rows + self.key_stages * self.keys) * ROW_BYTES + SHARED_OVERHEAD
        _load(text, (groups + 1) * WARPGROUP, shared_bytes, qkv.device).launch(
            self._multiprocessors,
            *(tensor_map(qkv, self.tile_rows), tensor_map(qkv, self.keys)),
            *(out, self.batch.counts, self.batch.tiles, gain),
        )
