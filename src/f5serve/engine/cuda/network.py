"""`nn.dit.DiT` as a series of fused kernels over buffers that are made once."""

from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from f5serve.engine.cuda.blockwise import BlockwiseKernels
from f5serve.engine.cuda.layers import (
    FP8,
    Epilogue,
    Gains,
    Linear,
    Norm,
    fp8_gains,
    fp8_linear,
    half_convolution,
    half_linear,
)
from f5serve.engine.cuda.modulation import Modulation
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.nn.device import DTYPES
from f5serve.nn.dit import Block, DiT
from f5serve.nn.layout import Layout

GAIN_TIMES = 65  # FP8 gains cover the modulation at this many times; between them, any excess saturates


@dataclass(frozen=True)
class FusedBlock:
    qkv: Linear
    out: Linear
    ff_in: Linear
    ff_out: Linear
    gains: Gains


class FusedNetwork:
    """In FP8, the blocks' four GEMMs take FP8 inputs and weights. All else stays in float16."""

    def __init__(self, dit: DiT, kernels: PortableKernels, precision: str, cache_slots: int = 0) -> None:
        half, fp8 = DTYPES[precision], precision == "fp8"
        spec, capacity, device = dit.spec, len(kernels.batch.rows), kernels.rope.device
        self.kernels, self._spec = kernels, spec
        self._blockwise = BlockwiseKernels(spec, capacity, cache_slots, device, half) if spec.block else None
        self._modulation = Modulation(dit, device, half)
        samples = self._modulation.at(torch.linspace(0, 1, GAIN_TIMES, device=device)).split(6 * spec.dim, dim=1)
        self._blocks = [
            self._fuse(block, device, half, fp8_gains(block, modulation) if fp8 else None)
            for block, modulation in zip(cast(list[Block], dit.blocks), samples, strict=False)
        ]
        channels = -(-spec.channels // 64) * 64
        self._input, self._output = (
            half_linear(dit.input, device, half, channels),
            half_linear(dit.output, device, half),
        )
        self._position = [half_convolution(layer, device, half) for layer in (dit.position.first, dit.position.second)]
        self._long_skip = dit.long_skip and half_linear(dit.long_skip, device, half)

        def buffer(width: int, dtype: torch.dtype = half) -> Tensor:
            return torch.zeros(capacity, width, dtype=dtype, device=device)

        narrow = FP8 if fp8 else half
        self._x, self._velocity = buffer(channels), buffer(spec.channels, torch.float32)
        self._hidden, self._spare, self._qkv = buffer(spec.dim), buffer(spec.dim), buffer(3 * spec.attention_dim)
        self._normed, self._attn_out = buffer(spec.dim, narrow), buffer(spec.attention_dim, narrow)
        self._expanded = buffer(spec.ff_dim, narrow)
        self._joined = buffer(2 * spec.dim if spec.long_skip else 0)

    def load(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> None:
        """Put the arguments of `Engine.velocity` where `run` reads them."""
        self.kernels.batch.upload(layout, [self._modulation.slot(value) for value in time.tolist()])
        if self._blockwise:
            self._blockwise.upload(layout)
        self._x[: layout.frames, : x.shape[1]] = x
        self._hidden[: layout.frames] = condition

    def run(self, rows: int) -> Tensor:
        """The velocity of what was loaded, which must fit in `rows`."""
        kernels, dim = self.kernels, self._spec.dim
        hidden, spare, qkv, normed, attn_out, expanded, joined = (
            buffer[:rows]
            for buffer in (
                self._hidden,
                self._spare,
                self._qkv,
                self._normed,
                self._attn_out,
                self._expanded,
                self._joined,
            )
        )
        *modulations, final_scale, final_shift = self._modulation.table.split(dim, dim=1)

        kernels.linear(self._x[:rows], self._input, hidden, Epilogue.ADD)
        for index, (x, out, epilogue) in enumerate([(hidden, spare, Epilogue.STORE), (spare, hidden, Epilogue.ADD)]):
            kernels.convolution(x, self._position[index], out, epilogue)
            if self._blockwise:
                self._blockwise.convolution(index, x, self._position[index], out, epilogue)
        if self._long_skip:
            joined[:, dim:] = hidden
        shifts, scales, gates = (modulations[part::3] for part in range(3))  # of attention and feed-forward in turn
        gains = [gain for block in self._blocks for gain in (block.gains.qkv, block.gains.ff_in)]
        final = Norm(spare, final_scale, final_shift)
        first, *later = (Norm(normed, *each) for each in zip(scales, shifts, gains, strict=True))
        after = [*later, None if self._long_skip else final]
        kernels.norm(hidden, *first)
        for index, block in enumerate(self._blocks):
            kernels.linear(normed, block.qkv, qkv, Epilogue.ROTATE)
            kernels.attention(qkv, attn_out, block.gains.out)
            if self._blockwise:
                self._blockwise.attention(index, qkv, attn_out, block.gains.out)
            kernels.residual(attn_out, block.out, hidden, gates[2 * index], after[2 * index])
            kernels.linear(normed, block.ff_in, expanded, Epilogue.GELU, gain=block.gains.ff_out)
            kernels.residual(expanded, block.ff_out, hidden, gates[2 * index + 1], after[2 * index + 1])
        if self._long_skip:
            joined[:, :dim] = hidden
            kernels.linear(joined, self._long_skip, hidden, Epilogue.STORE)
            kernels.norm(hidden, *final)
        kernels.linear(spare, self._output, self._velocity[:rows], Epilogue.STORE)
        return self._velocity

    def _fuse(self, block: Block, device: torch.device, half: torch.dtype, gains: Gains | None) -> FusedBlock:
        def convert(name: str) -> Linear:
            layer = getattr(block, name)
            linear = fp8_linear(layer, device, getattr(gains, name)) if gains else half_linear(layer, device, half)
            return self.kernels.arrange(linear)

        qkv = convert("qkv")
        if self._spec.qk_norm:
            qkv = replace(
                qkv, head_norm=torch.stack([*block.q_norm.parameters(), *block.k_norm.parameters()]).to(device)
            )
        return FusedBlock(qkv, convert("out"), convert("ff_in"), convert("ff_out"), gains or Gains())
