"""A flow network as a series of fused kernels over buffers that are made once, and the blocks that all have."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from f5serve.engine.cuda.blockwise import BlockwiseKernels
from f5serve.engine.cuda.layers import Epilogue, Gains, Linear, fp8_linear, half_linear
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.nn.dit import TransformerBlock
from f5serve.nn.layout import Layout

Fused = TypeVar("Fused", bound="FusedBlocks")
Norm = Callable[[Tensor, Tensor, float], None]  # the residual, where its normalised form goes, and that one's gain


@dataclass(frozen=True)
class FusedBlock:
    qkv: Linear
    out: Linear
    ff_in: Linear
    ff_out: Linear
    gains: Gains

    @classmethod
    def of(
        cls,
        block: TransformerBlock,
        kernels: PortableKernels,
        half: torch.dtype,
        fp8_gains: Mapping[str, float] | None = None,
    ) -> "FusedBlock":
        """The layers that have a gain take FP8."""
        device, gains = kernels.rope.device, fp8_gains or {}

        def convert(name: str) -> Linear:
            layer = getattr(block, name)
            linear = fp8_linear(layer, device, gains[name]) if name in gains else half_linear(layer, device, half)
            return kernels.arrange(linear)

        qkv = convert("qkv")
        if block.spec.qk_norm:
            qkv = replace(
                qkv, head_norm=torch.stack([*block.q_norm.parameters(), *block.k_norm.parameters()]).to(device)
            )
        return cls(qkv, convert("out"), convert("ff_in"), convert("ff_out"), Gains(**gains))


class FusedBlocks(ABC):
    extra_rows = 0  # that a step may take beyond its frames
    _blockwise: BlockwiseKernels | None = None

    def __init__(self, kernels: PortableKernels, half: torch.dtype, blocks: Sequence[FusedBlock]) -> None:
        self.kernels, self._half, self._blocks = kernels, half, blocks
        self._make_buffers()

    def twin(self: Fused, kernels: PortableKernels) -> Fused:
        """The same weights over buffers of its own, so that the two can run at once. A cache of blocks has no twin."""
        assert not self._blockwise
        twin = copy(self)
        twin.kernels = kernels
        twin._make_buffers()
        return twin

    @abstractmethod
    def load(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> int:
        """Put the arguments of `Engine.velocity` where `run` reads them. Returns how many rows it needs for them."""

    @abstractmethod
    def run(self, rows: int) -> Tensor:
        """The velocity of what was loaded, which must fit in `rows`."""

    def _block(self, index: int, hidden: Tensor, norm: Norm, gate: Tensor, ff_norm: Norm, ff_gate: Tensor) -> None:
        """Add a block's attention and feed-forward to `hidden`."""
        kernels, block, qkv = self.kernels, self._blocks[index], self._qkv[: len(hidden)]

        def input_of(layer: Linear, buffers: dict[torch.dtype, Tensor]) -> Tensor:
            return buffers[layer.weight.dtype][: len(hidden)]

        normed, ff_normed = input_of(block.qkv, self._normed), input_of(block.ff_in, self._normed)
        attn_out, expanded = input_of(block.out, self._attn_out), input_of(block.ff_out, self._expanded)
        norm(hidden, normed, block.gains.qkv)
        by_head = kernels.spec.rotated or kernels.spec.qk_norm
        kernels.linear(normed, block.qkv, qkv, Epilogue.ROTATE if by_head else Epilogue.STORE)
        kernels.attention(qkv, attn_out, block.gains.out)
        if self._blockwise:
            self._blockwise.attention(index, qkv, attn_out, block.gains.out)
        kernels.linear(attn_out, block.out, hidden, Epilogue.GATE, gate)
        ff_norm(hidden, ff_normed, block.gains.ff_in)
        kernels.linear(ff_normed, block.ff_in, expanded, Epilogue.GELU, gain=block.gains.ff_out)
        kernels.linear(expanded, block.ff_out, hidden, Epilogue.GATE, ff_gate)

    def _buffer(self, width: int, dtype: torch.dtype | None = None) -> Tensor:
        return self.kernels.rope.new_zeros(len(self.kernels.batch.rows), width, dtype=dtype or self._half)

    def _make_buffers(self) -> None:
        spec, buffer = self.kernels.spec, self._buffer

        def inputs(*names: str) -> dict[torch.dtype, Tensor]:
            """A buffer for each type that these layers take."""
            weights = [getattr(block, name).weight for block in self._blocks for name in names]
            return {dtype: buffer(weights[0].shape[1], dtype) for dtype in {weight.dtype for weight in weights}}

        self._qkv, self.velocity = buffer(3 * spec.attention_dim), buffer(spec.channels, torch.float32)
        self._normed, self._attn_out, self._expanded = inputs("qkv", "ff_in"), inputs("out"), inputs("ff_out")
