"""CosyVoice 2's flow network: a U-Net that never changes its frame rate, over sequences laid end to end.

Each stage is a residual block of causal convolutions, and then transformer blocks with no positions. The last stage
also reads the output of the first.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.nn.blockwise import Blockwise
from f5serve.nn.dit import Attend, attend_in_turn, embed_time
from f5serve.nn.flow import FlowModule
from f5serve.nn.layout import Indices, Layout

EPS = 1e-5
TAPS = 3


@dataclass(frozen=True)
class UNetSpec:
    channels: int = 80  # of the mel
    dim: int = 256
    middle: int = 12  # stages between the first and the last
    depth: int = 4  # transformer blocks in a stage
    heads: int = 8
    head_dim: int = 64
    block: int = 50  # frames in a block of a streamed sequence

    # What the fused kernels ask of any transformer.
    rotated: ClassVar[int] = 0
    qk_norm: ClassVar[bool] = False

    @property
    def condition_dim(self) -> int:
        """The tokens' features, the speaker and the clip's mel, in that order."""
        return 3 * self.channels

    @property
    def attention_dim(self) -> int:
        return self.heads * self.head_dim

    @property
    def ff_dim(self) -> int:
        return 4 * self.dim

    @property
    def time_dim(self) -> int:
        return 4 * self.dim

    @property
    def stage_inputs(self) -> tuple[int, ...]:
        """The width that each stage reads."""
        return self.channels + self.condition_dim, *[self.dim] * self.middle, 2 * self.dim

    @property
    def reach(self) -> int:
        return TAPS - 1

    @property
    def slot_shape(self) -> tuple[int, ...]:
        return ()

    def module(self) -> "UNet":
        return UNet(self)


class CausalConvolution(nn.Module):
    """Before the start of its own sequence, a frame reads zeros."""

    def __init__(self, inputs: int, dim: int, *, normed: bool) -> None:
        """If it is `normed`, a layer norm and Mish follow."""
        super().__init__()
        self.taps = nn.Conv1d(inputs, dim, TAPS)
        self.norm = nn.LayerNorm(dim, EPS) if normed else None

    def forward(self, x: Tensor, indices: Indices) -> Tensor:
        spaced = torch.where(indices.spaced_filled, x[indices.spaced_frame].T[None], 0)
        x = self.taps(F.pad(spaced, (TAPS - 1, 0)))[0].T[indices.spaced_row]
        return x if self.norm is None else F.mish(self.norm(x))


class Block(nn.Module):
    def __init__(self, spec: UNetSpec) -> None:
        super().__init__()
        self.spec = spec
        self.norm, self.ff_norm = nn.LayerNorm(spec.dim, EPS), nn.LayerNorm(spec.dim, EPS)
        self.qkv = nn.Linear(spec.dim, 3 * spec.attention_dim, bias=False)
        self.out = nn.Linear(spec.attention_dim, spec.dim)
        self.ff_in = nn.Linear(spec.dim, spec.ff_dim)
        self.ff_out = nn.Linear(spec.ff_dim, spec.dim)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        query, key, value = self.qkv(self.norm(x)).unflatten(-1, (3, self.spec.heads, self.spec.head_dim)).unbind(1)
        x = x + self.out(attend(query, key, value).flatten(1))
        return x + self.ff_out(F.gelu(self.ff_in(self.ff_norm(x))))


class Stage(nn.Module):
    def __init__(self, spec: UNetSpec, inputs: int) -> None:
        super().__init__()
        self.time = nn.Linear(spec.time_dim, spec.dim)
        self.first = CausalConvolution(inputs, spec.dim, normed=True)
        self.second = CausalConvolution(spec.dim, spec.dim, normed=True)
        self.shortcut = nn.Linear(inputs, spec.dim)
        self.blocks = nn.ModuleList(Block(spec) for _ in range(spec.depth))

    def forward(self, x: Tensor, time: Tensor, indices: Indices, attend: Attend) -> Tensor:
        x = self.second(self.first(x, indices) + self.time(time)[indices.sequence], indices) + self.shortcut(x)
        for block in self.blocks:
            x = block(x, attend)
        return x


class UNet(FlowModule):
    def __init__(self, spec: UNetSpec) -> None:
        super().__init__()
        self.spec = spec
        self.time_in = nn.Linear(spec.stage_inputs[0], spec.time_dim)
        self.time_out = nn.Linear(spec.time_dim, spec.time_dim)
        self.stages = nn.ModuleList(Stage(spec, inputs) for inputs in spec.stage_inputs)
        self.down = CausalConvolution(spec.dim, spec.dim, normed=False)
        self.up = CausalConvolution(spec.dim, spec.dim, normed=False)
        self.final = CausalConvolution(spec.dim, spec.dim, normed=True)
        self.output = nn.Linear(spec.dim, spec.channels)

    def forward(self, x: Tensor, condition: Tensor, time: Tensor, indices: Indices, attend: Attend) -> Tensor:
        """As the DiT's. The gaps of `indices` must be at least `spec.reach` wide."""
        dtype, (first, *middle, last) = self.output.weight.dtype, self.stages
        time = F.mish(embed_time(time, self.time_in, self.time_out))
        skip = first(torch.cat([x.to(dtype), condition.to(dtype)], dim=1), time, indices, attend)
        x = self.down(skip, indices)
        for stage in middle:
            x = stage(x, time, indices, attend)
        x = last(torch.cat([x, skip], dim=1), time, indices, attend)
        return self.output(self.final(self.up(x, indices), indices)).float()

    def velocity(
        self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout, cache: Tensor | None = None
    ) -> Tensor:
        time, indices = time.to(x.device, non_blocking=True), layout.indices(x.device, self.spec.reach)
        if not any(layout.streamed):
            return self(x, condition, time, indices, partial(attend_in_turn, layout.lengths))
        return self(x, condition, time, indices, Blockwise(layout, self.spec.block, None).attend)
