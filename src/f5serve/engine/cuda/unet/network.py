"""`nn.unet.UNet` on fused kernels. Its transformer blocks run on the DiT's, and so take GELU's tanh form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.core.errors import SetupError
from f5serve.engine.cuda.blocks import FusedBlock, FusedBlocks
from f5serve.engine.cuda.blockwise import BlockwiseKernels
from f5serve.engine.cuda.engine import open_fused
from f5serve.engine.cuda.layers import Epilogue, Gains, Linear, half_linear
from f5serve.engine.cuda.modulation import TimeTable, for_every_slot, time_embedding
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.engine.cuda.unet.convolution import DEPTH, DIMS, FusedConvolution
from f5serve.nn.device import DTYPES
from f5serve.nn.dit import DiTSpec
from f5serve.nn.layout import Layout
from f5serve.nn.unet import EPS, Block, Stage, UNet


@dataclass(frozen=True)
class FusedStage:
    first: FusedConvolution
    second: FusedConvolution  # with the shortcut
    times: Tensor  # [slots, dim], its columns of the table
    blocks: range


class FusedUNet(FusedBlocks):
    _blockwise: BlockwiseKernels

    def __init__(self, unet: UNet, kernels: PortableKernels, precision: str, cache_slots: int = 0) -> None:
        spec, stages = unet.spec, cast(list[Stage], list(unet.stages))
        if precision == "fp8":
            raise SetupError("FP8 runs only the DiT, and this model has a U-Net")
        if spec.dim not in DIMS or spec.stage_inputs[0] % DEPTH.value:
            raise SetupError(
                f"the {kernels.name} kernels need a U-Net whose width is one of {DIMS} and whose input's is a multiple "
                f"of {DEPTH.value}, not {spec.dim} and {spec.stage_inputs[0]}"
            )
        half, device = DTYPES[precision], kernels.rope.device
        blocks = [_fuse(cast(Block, block), kernels, half) for stage in stages for block in stage.blocks]
        super().__init__(kernels, half, blocks)

        convolution = partial(FusedConvolution.of, device=device, half=half)
        self._times = _time_table(unet, stages, device, half)
        self._stages = [
            FusedStage(
                convolution(stage.first),
                convolution(stage.second, shortcut=stage.shortcut),
                self._times.table.split(spec.dim, dim=1)[index],
                range(index * spec.depth, (index + 1) * spec.depth),
            )
            for index, stage in enumerate(stages)
        ]
        self._down, self._up, self._final = map(convolution, (unet.down, unet.up, unet.final))
        self._output = half_linear(unet.output, device, half)
        self._zeros, self._ones = (
            for_every_slot(torch.full((spec.dim,), n, dtype=half, device=device)) for n in (0, 1)
        )
        # Streamed sequences attend as those of a DiT with these blocks would, if it had no slots in its cache.
        like = DiTSpec(
            spec.channels, spec.dim, len(blocks), spec.heads, spec.head_dim, spec.ff_dim, 0, block=spec.block
        )
        self._blockwise = BlockwiseKernels(like, len(kernels.batch.rows), 0, device, half)
        self._input, self._joined = self._buffer(spec.stage_inputs[0]), self._buffer(spec.stage_inputs[-1])
        self._hidden, self._spare, self._skip = (self._buffer(spec.dim) for _ in range(3))

    def load(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> int:
        self.kernels.batch.upload(layout, [self._times.slot(value) for value in time.tolist()])
        self._blockwise.upload(layout)
        self._input[: layout.frames, : x.shape[1]] = x
        self._input[: layout.frames, x.shape[1] :] = condition
        return layout.frames

    def run(self, rows: int) -> Tensor:
        batch, (first, *middle, last) = self.kernels.batch, self._stages
        hidden, spare, skip, joined = (each[:rows] for each in (self._hidden, self._spare, self._skip, self._joined))
        self._stage(first, self._input[:rows], skip)
        self._down.run(batch, skip, hidden)
        for stage in middle:
            self._stage(stage, hidden, hidden)
        self._stage(last, torch.cat([hidden, skip], dim=1, out=joined), hidden)
        self._up.run(batch, hidden, spare)
        self._final.run(batch, spare, hidden)
        self.kernels.linear(hidden, self._output, self.velocity[:rows], Epilogue.STORE)
        return self.velocity

    def _stage(self, stage: FusedStage, x: Tensor, out: Tensor) -> None:
        spare = self._spare[: len(x)]
        stage.first.run(self.kernels.batch, x, spare, times=stage.times)
        stage.second.run(self.kernels.batch, spare, out, skipped=x)
        for index in stage.blocks:
            self._block(index, out, self._norm, self._ones, self._norm, self._ones)

    def _norm(self, x: Tensor, out: Tensor, gain: float) -> None:
        self.kernels.norm(x, out, self._zeros, self._zeros, gain, eps=EPS)


def _fuse(block: Block, kernels: PortableKernels, half: torch.dtype) -> FusedBlock:
    """Each norm's gain and bias go into the layer after it."""
    device = kernels.rope.device

    def after(norm: nn.LayerNorm, layer: nn.Linear) -> Linear:
        return Linear((layer.weight * norm.weight).to(device, half), layer(norm.bias).to(device))

    qkv, ff_in = after(block.norm, block.qkv), after(block.ff_norm, block.ff_in)
    out, ff_out = half_linear(block.out, device, half), half_linear(block.ff_out, device, half)
    arrange = kernels.arrange
    return FusedBlock(arrange(qkv), arrange(out), arrange(ff_in), arrange(ff_out), Gains())


def _time_table(unet: UNet, stages: Sequence[Stage], device: torch.device, half: torch.dtype) -> TimeTable:
    """A row holds what each stage adds, in turn."""
    embed = time_embedding(unet, device)
    weight = torch.cat([stage.time.weight for stage in stages]).to(device)
    bias = torch.cat([stage.time.bias for stage in stages]).to(device)
    return TimeTable(lambda times: F.linear(F.mish(embed(times)), weight, bias), device, half)


open_unet = partial(open_fused, FusedUNet)
