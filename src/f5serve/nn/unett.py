"""E2-TTS's flow network: a transformer with no modulation, whose later blocks also read the inputs of the earlier ones.

Time is one more token of each sequence. The blocks take all frames, and then every sequence's time token.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.nn.dit import (
    TIME_FEATURES,
    Attend,
    PositionConvolutions,
    TransformerBlock,
    TransformerSpec,
    attend_in_turn,
    embed_time,
    position_angles,
)
from f5serve.nn.flow import FlowModule
from f5serve.nn.layout import Indices, Layout

SKIPS = ("concat", "add", "none")
SMALLEST_LENGTH = 1e-12  # that a norm divides by


@dataclass(frozen=True)
class UNetTSpec(TransformerSpec):
    skip: str = "concat"  # one of SKIPS

    def module(self) -> "UNetT":
        return UNetT(self)


class Norm(nn.Module):
    """An RMS norm with no epsilon, summed in float32."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))

    def forward(self, x: Tensor) -> Tensor:
        return (F.normalize(x.float(), dim=-1, eps=SMALLEST_LENGTH) * len(self.weight) ** 0.5).to(x.dtype) * self.weight


class Block(TransformerBlock):
    def __init__(self, spec: UNetTSpec, projects_skip: bool) -> None:
        super().__init__(spec)
        self.skip = nn.Linear(2 * spec.dim, spec.dim, bias=False) if projects_skip else None
        self.norm, self.ff_norm = Norm(spec.dim), Norm(spec.dim)

    def forward(self, x: Tensor, skip: Tensor | None, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
        if skip is not None:
            x = x + skip if self.skip is None else self.skip(torch.cat([x, skip], dim=-1))
        x = x + self.attention(self.norm(x), cos, sin, attend)
        return x + self.feed_forward(self.ff_norm(x))


class UNetT(FlowModule):
    def __init__(self, spec: UNetTSpec) -> None:
        super().__init__()
        self.spec = spec
        self.time_in = nn.Linear(TIME_FEATURES, spec.dim)
        self.time_out = nn.Linear(spec.dim, spec.dim)
        self.input = nn.Linear(spec.channels, spec.dim, bias=False)  # the noisy mel's columns, as in the DiT
        self.position = PositionConvolutions(spec.dim)
        self.blocks = nn.ModuleList(
            Block(spec, spec.skip == "concat" and index >= spec.depth // 2) for index in range(spec.depth)
        )
        self.final_norm = Norm(spec.dim)
        self.output = nn.Linear(spec.dim, spec.channels)

    def forward(self, x: Tensor, condition: Tensor, time: Tensor, indices: Indices, attend: Attend) -> Tensor:
        """As the DiT's, but `attend` takes and gives [frames + sequences] tokens."""
        dtype, frames = self.input.weight.dtype, x.shape[0]
        position = torch.cat([indices.position + 1, torch.zeros_like(time, dtype=indices.position.dtype)])
        angles = position_angles(position, self.spec.head_dim)[:, None]
        cos, sin = angles.cos(), angles.sin()

        x = self.input(x.to(dtype)) + condition.to(dtype)
        x = torch.cat([x + self.position(x, indices), embed_time(time, self.time_in, self.time_out)])
        skips: list[Tensor] = []
        for index, block in enumerate(self.blocks):
            later = index >= self.spec.depth // 2
            if not later and self.spec.skip != "none":
                skips.append(x)
            x = block(x, skips.pop() if later and skips else None, cos, sin, attend)
        return self.output(self.final_norm(x[:frames])).float()

    def velocity(
        self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout, cache: Tensor | None = None
    ) -> Tensor:
        time, indices = time.to(x.device, non_blocking=True), layout.indices(x.device)
        sequence = torch.cat([torch.arange(len(time), device=x.device), indices.sequence])
        order = (sequence.argsort(stable=True) - len(time)) % len(sequence)  # each time token, and then its frames
        attend = partial(_attend_in_order, [length + 1 for length in layout.lengths], order, order.argsort())
        return self(x, condition, time, indices, attend)


def _attend_in_order(lengths: Sequence[int], order: Tensor, back: Tensor, *parts: Tensor) -> Tensor:
    return attend_in_turn(lengths, *(part[order] for part in parts))[back]
