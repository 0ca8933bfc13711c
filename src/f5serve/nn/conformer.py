"""CosyVoice 2's encoder: Conformer blocks with no convolution module, over tokens and then over twice as many frames.

Attention has Transformer-XL's relative positions. Tensors are [rows, dim], for one sequence.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STRIDE = 2  # frames for each token
UPSAMPLING_TAPS = 2 * STRIDE + 1
BLOCK_EPS = 1e-12
QUERIES = 1_024  # that attend at once, which bounds the memory of their scores


@dataclass(frozen=True)
class ConformerSpec:
    dim: int = 512
    heads: int = 8
    ff_dim: int = 2_048
    depth: int = 6  # blocks over the tokens
    up_depth: int = 4  # and over the frames
    block: int = 25  # tokens in a block of a streamed sequence


def distances(rows: int, dim: int) -> Tensor:
    """[2 * rows, dim]: sinusoids of how far a key lies before its query, from `rows - 1` down."""
    frequencies = torch.exp(torch.arange(0, dim, 2) * (-math.log(10_000) / dim))
    angles = torch.arange(rows - 1, -rows - 1, -1)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


class Block(nn.Module):
    """The residual and the norms are float32, whatever its linear layers hold."""

    def __init__(self, spec: ConformerSpec) -> None:
        super().__init__()
        dim, self.heads = spec.dim, spec.heads
        self.norm, self.ff_norm = nn.LayerNorm(dim, BLOCK_EPS), nn.LayerNorm(dim, BLOCK_EPS)
        # The queries come twice, with a bias for meeting the distances and then one for the keys.
        self.qqkv = nn.Linear(dim, 4 * dim)
        self.distance = nn.Linear(dim, dim, bias=False)  # scaled already, as attention scales its other scores
        self.out = nn.Linear(dim, dim)
        self.ff_in, self.ff_out = nn.Linear(dim, spec.ff_dim), nn.Linear(spec.ff_dim, dim)

    def forward(self, x: Tensor, sinusoids: Tensor, mask: Tensor) -> Tensor:
        rows = len(x)
        parts = self.qqkv(self.norm(x).to(mask.dtype)).view(rows, 4, self.heads, -1)
        for_distances, queries, keys, values = parts.permute(1, 2, 0, 3)
        table = self.distance(sinusoids).view(2 * rows, self.heads, -1).permute(1, 2, 0)
        outs = []
        for start in range(0, rows, QUERIES):
            end = min(start + QUERIES, rows)
            scores = for_distances[:, start:end] @ table[..., rows - end : 2 * rows - start]
            bias = mask[start:end] + _by_key(scores, rows)
            out = F.scaled_dot_product_attention(queries[None, :, start:end], keys[None], values[None], bias[None])
            outs.append(out[0].transpose(0, 1))
        x = x + self.out(torch.cat(outs).flatten(1))
        return x + self.ff_out(F.silu(self.ff_in(self.ff_norm(x).to(mask.dtype))))


def _by_key(scores: Tensor, keys: int) -> Tensor:
    """A view of [heads, queries, distances] as [heads, queries, keys]. Each query starts a column before the last."""
    _, queries, width = scores.shape
    return scores.flatten(1)[:, queries - 1 : -1].unflatten(1, (queries, width - 1))[..., :keys]


class Conformer(nn.Module):
    def __init__(self, spec: ConformerSpec) -> None:
        super().__init__()
        self.spec, dim = spec, spec.dim
        self.blocks = nn.ModuleList(Block(spec) for _ in range(spec.depth))
        self.upsample = nn.Linear(dim * UPSAMPLING_TAPS, dim)  # a causal convolution
        self.embed, self.embed_norm = nn.Linear(dim, dim), nn.LayerNorm(dim)
        self.up_blocks = nn.ModuleList(Block(spec) for _ in range(spec.up_depth))
        self.final_norm = nn.LayerNorm(dim)

    def narrow(self, dtype: torch.dtype) -> None:
        """Hold the blocks' products in `dtype`."""
        for module in (*self.blocks.modules(), *self.up_blocks.modules()):
            if isinstance(module, nn.Linear):
                module.to(dtype)

    def forward(self, x: Tensor, sinusoids: Tensor, length: Tensor, block: Tensor) -> Tensor:
        """A token sees its own `block` and all earlier ones, among the first `length`. The rest are padding.

        `sinusoids` are the `distances` of at least as many rows as come out, in the type of the blocks' products.
        """
        x = _run(self.blocks, x, sinusoids, length, block)
        x = F.pad(x[:, None].expand(-1, STRIDE, -1).flatten(0, 1), (0, 0, UPSAMPLING_TAPS - 1, 0))
        x = self.embed(self.upsample(x.unfold(0, UPSAMPLING_TAPS, 1).flatten(1)))
        x = self.embed_norm(x) * math.sqrt(self.spec.dim)
        return self.final_norm(_run(self.up_blocks, x, sinusoids, STRIDE * length, STRIDE * block))


def _run(blocks: nn.ModuleList, x: Tensor, sinusoids: Tensor, length: Tensor, block: Tensor) -> Tensor:
    rows, middle = len(x), len(sinusoids) // 2
    position = torch.arange(rows, device=x.device)
    ends = torch.minimum((position // block + 1) * block, length)
    mask = sinusoids.new_zeros(rows, rows).masked_fill_(position >= ends[:, None], -math.inf)
    for each in blocks:
        x = each(x, sinusoids[middle - rows : middle + rows], mask)
    return x
