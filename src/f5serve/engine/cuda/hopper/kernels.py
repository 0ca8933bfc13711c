"""A transformer's operations on Hopper. The few that take little of a step stay with the portable kernels."""

from dataclasses import replace
from functools import cache
from math import ceil

import torch
from torch import Tensor

from f5serve.engine.cuda.batch import SLAB, cut_to_fill
from f5serve.engine.cuda.hopper import sources
from f5serve.engine.cuda.hopper.driver import Kernel, tensor_map
from f5serve.engine.cuda.hopper.tiling import choose_tiling
from f5serve.engine.cuda.layers import Convolution, Epilogue, Linear
from f5serve.engine.cuda.portable import PortableKernels, blocks_fit
from f5serve.nn.dit import EPS, POSITION_GROUPS, TransformerSpec, position_angles


@cache
def _load(source: sources.KernelSource, device: torch.device) -> Kernel:
    with torch.cuda.device(device):
        return Kernel(source.text, source.threads, source.shared_bytes)


class HopperKernels(PortableKernels):
    name = "hopper"
    needs = "heads of 64 channels without qk_norm, a width that is a multiple of 256, and blocks of 30 to 128 frames"
    in_lanes = False  # each kernel holds every multiprocessor, and lanes were slower at most sizes

    @staticmethod
    def fits(spec: TransformerSpec) -> bool:
        sizes_fit = spec.dim % 256 == 0 and spec.ff_dim % 128 == 0 and spec.attention_dim % 128 == 0
        return sizes_fit and spec.head_dim == sources.HEAD_DIM and not spec.qk_norm and blocks_fit(spec)

    def __init__(self, spec: TransformerSpec, capacity: int, device: torch.device) -> None:
        super().__init__(spec, capacity, device)
        self._rates = position_angles(torch.ones(1), spec.head_dim).to(device)

    def cut(self, lengths: tuple[int, ...]) -> list[list[int]]:
        return cut_to_fill(lengths, sources.TILE_SLABS, self._multiprocessors / self.spec.heads)

    def arrange(self, layer: Linear) -> Linear:
        """Of every 32 columns, a thread accumulates pair q of each eight. Make those the q-th eight channels."""
        weight = layer.weight.unflatten(0, (-1, 4, 4, 2)).transpose(1, 2).flatten(0, 3)
        return replace(layer, weight=weight, arranged=True)

    def norm(
        self, x: Tensor, out: Tensor, scales: Tensor, shifts: Tensor | None, gain: float = 1.0, *, eps: float = EPS
    ) -> None:
        _load(sources.norm(x.shape[1], scales.stride(0), out.dtype, eps, rms=shifts is None), x.device).launch(
            ceil(len(x) / sources.NORM_WARPS), x, out, scales, shifts, self.batch.counts, self.batch.rows, gain
        )

    def linear(
        self, x: Tensor, layer: Linear, out: Tensor, epilogue: Epilogue, gates: Tensor | None = None, gain: float = 1.0
    ) -> None:
        if not layer.arranged:
            super().linear(x, layer, out, epilogue, gates, gain)
            return
        assert epilogue in sources.EPILOGUES
        outputs, inputs = layer.weight.shape
        tiling = choose_tiling(len(x), outputs, inputs * x.element_size(), self._multiprocessors)
        slot_stride, rotated = 0 if gates is None else gates.stride(0), self.spec.rotated * self.spec.head_dim
        source = sources.linear(tiling, outputs, inputs, epilogue, slot_stride, rotated, x.dtype, out.dtype)
        _load(source, x.device).launch(
            min(tiling.tiles(len(x), outputs), self._multiprocessors // tiling.cluster * tiling.cluster),
            tensor_map(x, tiling.rows),
            tensor_map(layer.weight, tiling.columns // tiling.cluster),
            *(self.batch.counts, self.batch.rows, layer.bias, layer.scale, self._rates, gates, out, gain),
        )

    def attention(self, qkv: Tensor, out: Tensor, gain: float = 1.0) -> None:
        _load(sources.attention(self.spec.heads, out.dtype), qkv.device).launch(
            self._multiprocessors,
            *(tensor_map(qkv, sources.TILE_SLABS * SLAB), tensor_map(qkv, sources.ATTENTION_KEYS)),
            *(out, self.batch.counts, self.batch.tiles, gain),
        )

    def convolution(self, x: Tensor, layer: Convolution, out: Tensor, epilogue: Epilogue) -> None:
        if self.spec.dim != POSITION_GROUPS * sources.GROUP_WIDTH:
            super().convolution(x, layer, out, epilogue)
            return
        taps = tensor_map(layer.weight.flatten(0, 2), sources.GROUP_WIDTH)
        _load(sources.convolution(self.spec.dim, epilogue == Epilogue.ADD, x.dtype, self.spec.reach), x.device).launch(
            self._multiprocessors, x, taps, layer.bias, out, self.batch.counts, self.batch.tiles
        )
