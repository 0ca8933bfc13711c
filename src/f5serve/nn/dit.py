"""The flow transformer, over sequences laid end to end. No sequence's result depends on its neighbours."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.nn.blockwise import Blockwise
from f5serve.nn.flow import FlowModule
from f5serve.nn.layout import GAP, Indices, Layout

EPS = 1e-6
TIME_FEATURES = 256
POSITION_GROUPS = 16

# Queries, keys and values, each [frames, heads, head_dim], to the same shape, within each sequence.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class TransformerSpec:
    """What the DiT and the UNetT have in common."""

    channels: int  # of the mel
    dim: int
    depth: int
    heads: int
    head_dim: int
    ff_dim: int
    rotated: int  # how many heads get the rotary embedding
    qk_norm: bool = False

    @property
    def attention_dim(self) -> int:
        return self.heads * self.head_dim

    @property
    def condition_dim(self) -> int:
        return self.dim

    @property
    def block(self) -> int:
        return 0

    @property
    def reach(self) -> int:
        return GAP

    @property
    def slot_shape(self) -> tuple[int, ...]:
        return ()


@dataclass(frozen=True)
class DiTSpec(TransformerSpec):
    long_skip: bool = False
    block: int = 0  # frames, if it can stream: its convolutions then read only earlier frames
    speaker_dim: int = 0  # if the speaker modulates too. Every frame's condition then ends with its sequence's speaker

    @property
    def condition_dim(self) -> int:
        return self.dim + self.speaker_dim

    @property
    def reach(self) -> int:
        return 2 * GAP if self.block else GAP

    @property
    def slot_shape(self) -> tuple[int, ...]:
        """What later frames read of a finished block at one step of one branch.

        That is each layer's keys and values, and then the inputs of the two position convolutions.
        """
        return (self.depth + 1, self.block, 2, max(self.dim, self.attention_dim)) if self.block else ()

    def module(self) -> "DiT":
        return DiT(self)


def time_features(time: Tensor, width: int) -> Tensor:
    """[sequences] to [sequences, width], in float32: the angles reach 1,000, too far for float16."""
    half = width // 2
    rates = torch.exp(torch.arange(half, device=time.device).float() * -(math.log(10_000) / (half - 1)))
    angles = 1000 * time[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def embed_time(time: Tensor, first: nn.Linear, second: nn.Linear) -> Tensor:
    """Float32 [sequences] to [sequences, dim]."""
    return second(F.silu(first(time_features(time, first.in_features).to(first.weight.dtype))))


def position_angles(position: Tensor, width: int) -> Tensor:
    """[frames] to [frames, width // 2] in float32."""
    rates = 1 / 10_000 ** (torch.arange(0, width, 2, device=position.device).float() / width)
    return position.float()[:, None] * rates


def rotate(x: Tensor, cos: Tensor, sin: Tensor, heads: int) -> Tensor:
    """Turn neighbouring channels as pairs, in the first `heads` heads of [frames, heads, head_dim]."""
    even, odd = x[:, :heads].float().unflatten(-1, (-1, 2)).unbind(-1)
    turned = torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1).flatten(-2).to(x.dtype)
    return turned if heads == x.shape[1] else torch.cat([turned, x[:, heads:]], dim=1)


def modulate(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=EPS) * (1 + scale) + shift


def attend_in_turn(lengths: Sequence[int], query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    sequences = zip(*(x.transpose(0, 1)[None].split(list(lengths), dim=2) for x in (query, key, value)), strict=True)
    return torch.cat([F.scaled_dot_product_attention(*sequence)[0].transpose(0, 1) for sequence in sequences])


class PositionConvolutions(nn.Module):
    def __init__(self, dim: int, causal: bool = False) -> None:
        super().__init__()
        self.causal, padding = causal, 0 if causal else GAP
        self.first = nn.Conv1d(dim, dim, 2 * GAP + 1, padding=padding, groups=POSITION_GROUPS)
        self.second = nn.Conv1d(dim, dim, 2 * GAP + 1, padding=padding, groups=POSITION_GROUPS)

    def forward(self, x: Tensor, indices: Indices) -> Tensor:
        spaced = x[indices.spaced_frame].T[None]
        for convolution in (self.first, self.second):
            spaced = torch.where(indices.spaced_filled, spaced, 0)
            spaced = F.mish(convolution(F.pad(spaced, (2 * GAP, 0)) if self.causal else spaced))
        return spaced[0].T[indices.spaced_row]


class TransformerBlock(nn.Module):
    """A block less its norms and residuals."""

    def __init__(self, spec: TransformerSpec) -> None:
        super().__init__()
        self.spec = spec
        self.qkv = nn.Linear(spec.dim, 3 * spec.attention_dim)
        self.q_norm = nn.RMSNorm(spec.head_dim, EPS) if spec.qk_norm else nn.Identity()
        self.k_norm = nn.RMSNorm(spec.head_dim, EPS) if spec.qk_norm else nn.Identity()
        self.out = nn.Linear(spec.attention_dim, spec.dim)
        self.ff_in = nn.Linear(spec.dim, spec.ff_dim)
        self.ff_out = nn.Linear(spec.ff_dim, spec.dim)

    def attention(self, x: Tensor, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, self.spec.heads, self.spec.head_dim)).unbind(1)
        query = rotate(self.q_norm(query), cos, sin, self.spec.rotated)
        key = rotate(self.k_norm(key), cos, sin, self.spec.rotated)
        return self.out(attend(query, key, value).flatten(1))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.ff_out(F.gelu(self.ff_in(x), approximate="tanh"))


class Block(TransformerBlock):
    def __init__(self, spec: DiTSpec) -> None:
        super().__init__(spec)
        self.modulation = nn.Linear(spec.condition_dim, 6 * spec.dim)

    def forward(self, x: Tensor, time: Tensor, sequence: Tensor, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
        shift, scale, gate, ff_shift, ff_scale, ff_gate = self.modulation(time)[sequence].chunk(6, dim=-1)
        x = x + gate * self.attention(modulate(x, scale, shift), cos, sin, attend)
        return x + ff_gate * self.feed_forward(modulate(x, ff_scale, ff_shift))


class DiT(FlowModule):
    def __init__(self, spec: DiTSpec) -> None:
        super().__init__()
        self.spec = spec
        self.time_in = nn.Linear(TIME_FEATURES, spec.dim)
        self.time_out = nn.Linear(spec.dim, spec.dim)
        # The noisy mel's columns of the input projection. The rest, and the bias, belong to the family's conditioning.
        self.input = nn.Linear(spec.channels, spec.dim, bias=False)
        self.position = PositionConvolutions(spec.dim, causal=bool(spec.block))
        self.blocks = nn.ModuleList(Block(spec) for _ in range(spec.depth))
        self.long_skip = nn.Linear(2 * spec.dim, spec.dim, bias=False) if spec.long_skip else None
        self.final_modulation = nn.Linear(spec.condition_dim, 2 * spec.dim)
        self.output = nn.Linear(spec.dim, spec.channels)

    def forward(
        self,
        x: Tensor,
        condition: Tensor,
        time: Tensor,
        indices: Indices,
        attend: Attend,
        convolve: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """x [frames, channels], condition [frames, condition_dim] and time [sequences] to a float32 velocity like x."""
        dtype = self.input.weight.dtype
        time = embed_time(time, self.time_in, self.time_out)
        if self.spec.speaker_dim:
            starts = (indices.sequence < torch.arange(time.shape[0], device=x.device)[:, None]).sum(dim=1)
            condition, speaker = condition.split([self.spec.dim, self.spec.speaker_dim], dim=1)
            time = torch.cat([time, speaker[starts].to(dtype)], dim=1)
        time = F.silu(time)
        angles = position_angles(indices.position, self.spec.head_dim)[:, None]
        cos, sin = angles.cos(), angles.sin()

        x = self.input(x.to(dtype)) + condition.to(dtype)
        x = first = x + (convolve(x) if convolve else self.position(x, indices))
        for block in self.blocks:
            x = block(x, time, indices.sequence, cos, sin, attend)
        if self.long_skip is not None:
            x = self.long_skip(torch.cat([x, first], dim=-1))
        scale, shift = self.final_modulation(time)[indices.sequence].chunk(2, dim=-1)
        return self.output(modulate(x, scale, shift)).float()

    def velocity(
        self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout, cache: Tensor | None = None
    ) -> Tensor:
        time, indices = time.to(x.device, non_blocking=True), layout.indices(x.device, self.spec.reach)
        if not any(layout.streamed):
            return self(x, condition, time, indices, partial(attend_in_turn, layout.lengths))
        blockwise = Blockwise(layout, self.spec.block, cache)
        convolve = partial(blockwise.convolve, (self.position.first, self.position.second))
        return self(x, condition, time, indices, blockwise.attend, convolve)
