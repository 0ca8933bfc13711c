"""`nn.dit.DiT` as a series of fused kernels over buffers that are made once."""

import logging
from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from f5serve.engine.cuda.blockwise import BlockwiseKernels
from f5serve.engine.cuda.fp8_choice import choose_fp8
from f5serve.engine.cuda.layers import (
    GEMMS,
    Epilogue,
    Gains,
    Layer,
    Linear,
    fp8_linear,
    half_convolution,
    half_linear,
)
from f5serve.engine.cuda.modulation import Modulation
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.engine.cuda.ranges import fp8_gains, with_values_in_range
from f5serve.nn.device import DTYPES
from f5serve.nn.dit import Block, DiT
from f5serve.nn.layout import Layout

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FusedBlock:
    qkv: Linear
    out: Linear
    ff_in: Linear
    ff_out: Linear
    gains: Gains


class FusedNetwork:
    """In FP8, a block's four GEMMs take FP8 inputs and weights, but for `float16_layers`. All else stays in float16."""

    def __init__(
        self,
        dit: DiT,
        kernels: PortableKernels,
        precision: str,
        cache_slots: int = 0,
        float16_layers: Collection[Layer] | None = None,
    ) -> None:
        """Unless they are given, the `float16_layers` are chosen from the weights."""
        half = DTYPES[precision]
        spec, capacity, device = dit.spec, len(kernels.batch.rows), kernels.rope.device
        self.kernels, self._spec = kernels, spec
        self._blockwise = BlockwiseKernels(spec, capacity, cache_slots, device, half) if spec.block else None
        self._modulation = Modulation(dit, device, half)
        modulations = self._modulation.spread()
        if half == torch.float16:
            dit = with_values_in_range(dit, modulations)
        if precision == "fp8" and float16_layers is None:
            log.info("%s", choice := choose_fp8(dit, modulations))
            float16_layers = choice.float16_layers
        self.float16_layers = frozenset(float16_layers or ())
        self._blocks = []
        for index, (block, modulation) in enumerate(zip(cast(list[Block], dit.blocks), modulations, strict=True)):
            narrow = [name for name in GEMMS if precision == "fp8" and (index, name) not in self.float16_layers]
            self._blocks.append(self._fuse(block, modulation, narrow))
        channels = -(-spec.channels // 64) * 64
        self._input, self._output = (
            half_linear(dit.input, device, half, channels),
            half_linear(dit.output, device, half),
        )
        self._position = [half_convolution(layer, device, half) for layer in (dit.position.first, dit.position.second)]
        self._long_skip = dit.long_skip and half_linear(dit.long_skip, device, half)
        self._make_buffers()

    def twin(self, kernels: PortableKernels) -> "FusedNetwork":
        """The same weights over buffers of its own, so that the two can run at once. A cache of blocks has no twin."""
        assert not self._blockwise
        twin = copy(self)
        twin.kernels = kernels
        twin._make_buffers()
        return twin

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
        hidden, spare, qkv, joined = (buffer[:rows] for buffer in (self._hidden, self._spare, self._qkv, self._joined))

        def input_of(layer: Linear, buffers: dict[torch.dtype, Tensor]) -> Tensor:
            return buffers[layer.weight.dtype][:rows]

        *modulations, final_scale, final_shift = self._modulation.table.split(dim, dim=1)

        kernels.linear(self._x[:rows], self._input, hidden, Epilogue.ADD)
        for index, (x, out, epilogue) in enumerate([(hidden, spare, Epilogue.STORE), (spare, hidden, Epilogue.ADD)]):
            kernels.convolution(x, self._position[index], out, epilogue)
            if self._blockwise:
                self._blockwise.convolution(index, x, self._position[index], out, epilogue)
        if self._long_skip:
            joined[:, dim:] = hidden
        for index, block in enumerate(self._blocks):
            shift, scale, gate, ff_shift, ff_scale, ff_gate = modulations[6 * index : 6 * index + 6]
            normed, ff_normed = input_of(block.qkv, self._normed), input_of(block.ff_in, self._normed)
            attn_out, expanded = input_of(block.out, self._attn_out), input_of(block.ff_out, self._expanded)
            kernels.norm(hidden, normed, scale, shift, block.gains.qkv)
            kernels.linear(normed, block.qkv, qkv, Epilogue.ROTATE)
            kernels.attention(qkv, attn_out, block.gains.out)
            if self._blockwise:
                self._blockwise.attention(index, qkv, attn_out, block.gains.out)
            kernels.linear(attn_out, block.out, hidden, Epilogue.GATE, gate)
            kernels.norm(hidden, ff_normed, ff_scale, ff_shift, block.gains.ff_in)
            kernels.linear(ff_normed, block.ff_in, expanded, Epilogue.GELU, gain=block.gains.ff_out)
            kernels.linear(expanded, block.ff_out, hidden, Epilogue.GATE, ff_gate)
        if self._long_skip:
            joined[:, :dim] = hidden
            kernels.linear(joined, self._long_skip, hidden, Epilogue.STORE)
        kernels.norm(hidden, spare, final_scale, final_shift)
        kernels.linear(spare, self._output, self.velocity[:rows], Epilogue.STORE)
        return self.velocity

    def _make_buffers(self) -> None:
        spec, capacity, first = self._spec, len(self.kernels.batch.rows), self._input.weight

        def buffer(width: int, dtype: torch.dtype = first.dtype) -> Tensor:
            return torch.zeros(capacity, width, dtype=dtype, device=first.device)

        def inputs(*names: str) -> dict[torch.dtype, Tensor]:
            """A buffer for each type that these layers take."""
            weights = [getattr(block, name).weight for block in self._blocks for name in names]
            return {dtype: buffer(weights[0].shape[1], dtype) for dtype in {weight.dtype for weight in weights}}

        self._x, self.velocity = buffer(first.shape[1]), buffer(spec.channels, torch.float32)
        self._hidden, self._spare, self._qkv = buffer(spec.dim), buffer(spec.dim), buffer(3 * spec.attention_dim)
        self._normed, self._attn_out, self._expanded = inputs("qkv", "ff_in"), inputs("out"), inputs("ff_out")
        self._joined = buffer(2 * spec.dim if spec.long_skip else 0)

    def _fuse(self, block: Block, modulation: Tensor, narrow: Collection[str]) -> FusedBlock:
        """The layers named in `narrow` take FP8, and the rest the type of `modulation`."""
        device, half = modulation.device, modulation.dtype
        possible = fp8_gains(block, modulation) if narrow else Gains()
        gains = {name: getattr(possible, name) for name in narrow}

        def convert(name: str) -> Linear:
            layer = getattr(block, name)
            linear = fp8_linear(layer, device, gains[name]) if name in gains else half_linear(layer, device, half)
            return self.kernels.arrange(linear)

        qkv = convert("qkv")
        if self._spec.qk_norm:
            qkv = replace(
                qkv, head_norm=torch.stack([*block.q_norm.parameters(), *block.k_norm.parameters()]).to(device)
            )
        return FusedBlock(qkv, convert("out"), convert("ff_in"), convert("ff_out"), Gains(**gains))
