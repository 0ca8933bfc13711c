"""The speech-token language model: one decoder for Qwen2 and Llama."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from f5serve.nn.sampling import Sampling

MAX_POSITIONS = 4_096  # of a prompt and its outputs together

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]  # a layer's number, and its queries, keys and values


@dataclass(frozen=True)
class DecoderSpec:
    inputs: int  # rows of the embedding
    outputs: int  # rows of the head
    first_output: int  # output i is fed back as input `first_output + i`
    dim: int
    depth: int
    heads: int
    kv_heads: int
    head_dim: int
    ff_dim: int
    qkv_bias: bool
    head_bias: bool
    rope_base: float
    eps: float

    def input_for(self, output: int) -> int:
        """A stop may have no row of its own. What follows one is never used."""
        return min(self.first_output + output, self.inputs - 1)


@dataclass(frozen=True)
class LanguageModel:
    """All that a token generator is built from."""

    spec: DecoderSpec
    sampling: Sampling
    # Float32 on the CPU, named as transformers does but without its "model.": `embed_tokens.weight`,
    # `layers.0.self_attn.q_proj.weight` and so on, `norm.weight` and `lm_head.weight`.
    weights: dict[str, Tensor] = field(repr=False)


def rope_angles(spec: DecoderSpec) -> Tensor:
    """[MAX_POSITIONS, head_dim / 2]. Channel i of a head turns with channel i + head_dim / 2."""
    frequencies = 1 / spec.rope_base ** (torch.arange(0, spec.head_dim, 2) / spec.head_dim)
    return torch.arange(MAX_POSITIONS)[:, None] * frequencies


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def causal_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Each is [positions, heads, head_dim]. The queries are those of the last positions."""
    (count, heads, _), (length, kv_heads, _) = queries.shape, keys.shape
    # A group's heads share their keys, so they go in as further queries.
    grouped = queries.unflatten(1, (kv_heads, -1)).permute(1, 2, 0, 3).flatten(1, 2)
    mask = None
    if count > 1:
        mask = queries.new_ones(count, length, dtype=torch.bool).tril(length - count).repeat(heads // kv_heads, 1)
    out = F.scaled_dot_product_attention(grouped[None], keys.transpose(0, 1)[None], values.transpose(0, 1)[None], mask)
    return out[0].unflatten(1, (-1, count)).flatten(0, 1).transpose(0, 1)


class Decoder:
    """The plain model in float32. On the CPU it shares the weights, and the large embedding stays there in any case."""

    def __init__(self, model: LanguageModel, device: torch.device) -> None:
        self.spec, self._device = model.spec, device
        self._embedding = model.weights["embed_tokens.weight"]
        self._weights = {name: each.to(device) for name, each in model.weights.items() if name != "embed_tokens.weight"}
        angles = rope_angles(model.spec)[:, None]
        self._rope = torch.stack([angles.cos(), angles.sin()])

    def logits(self, ids: Tensor, first: int = 0) -> Tensor:
        """[positions from `first` on, outputs] for one sequence, with no cache."""
        return self.head(self.hidden(ids, torch.arange(len(ids)), lambda _, *qkv: causal_attention(*qkv))[first:])

    def hidden(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """[rows] each, on the CPU, to [rows, dim]. Only `attend` knows which rows belong together."""
        x, (cos, sin) = self._embedding[ids].to(self._device), self._rope[:, positions].to(self._device)
        for index in range(self.spec.depth):
            layer = f"layers.{index}"
            normed = self._norm(f"{layer}.input_layernorm", x)
            queries, keys, values = (
                self._linear(f"{layer}.self_attn.{part}_proj", normed, bias=self.spec.qkv_bias).unflatten(
                    1, (-1, self.spec.head_dim)
                )
                for part in "qkv"
            )
            attn_out = attend(index, rotate(queries, cos, sin), rotate(keys, cos, sin), values)
            x = x + self._linear(f"{layer}.self_attn.o_proj", attn_out.flatten(1))
            normed = self._norm(f"{layer}.post_attention_layernorm", x)
            gate, up = (self._linear(f"{layer}.mlp.{part}_proj", normed) for part in ("gate", "up"))
            x = x + self._linear(f"{layer}.mlp.down_proj", F.silu(gate) * up)
        return x

    def head(self, hidden: Tensor) -> Tensor:
        return self._linear("lm_head", self._norm("norm", hidden), bias=self.spec.head_bias)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.rms_norm(x, (self.spec.dim,), self._weights[f"{name}.weight"], self.spec.eps)

    def _linear(self, name: str, x: Tensor, *, bias: bool = False) -> Tensor:
        return F.linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"] if bias else None)
