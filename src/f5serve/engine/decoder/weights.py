"""The decoder's weights on the device, arranged for its kernels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from f5serve.nn.decoder import LanguageModel, rope_angles, rotate

USUAL_POSITIONS = 1_024


@dataclass(frozen=True)
class Layer:
    """Matrices have 16 bits, and vectors are float32."""

    attention_norm: Tensor
    qkv: Tensor
    qkv_bias: Tensor
    centre: Tensor  # is taken from the rotated queries, keys and values. It is zero but for the keys
    out: Tensor
    ff_norm: Tensor
    gate_up: Tensor
    down: Tensor


class Weights:
    def __init__(self, model: LanguageModel, device: torch.device, dtype: torch.dtype) -> None:
        self._model, self._device, self._dtype = model, device, dtype
        angles = rope_angles(model.spec)
        self._cos, self._sin = angles.cos(), angles.sin()
        self.rope = torch.stack([self._cos, self._sin], dim=2).to(device)
        self.embedding, self.head = self._matrix("embed_tokens"), self._matrix("lm_head")
        self.norm = self._vector("norm.weight")
        self.head_bias = self._vector("lm_head.bias") if model.spec.head_bias else None
        self.layers = [self._layer(f"layers.{index}") for index in range(model.spec.depth)]
        del self._model

    def _layer(self, name: str) -> Layer:
        q, k, v = matrices = [self._matrix(f"{name}.self_attn.{part}_proj") for part in "qkv"]
        biases = [torch.zeros(len(matrix)) for matrix in matrices]
        if self._model.spec.qkv_bias:
            biases = [self._model.weights[f"{name}.self_attn.{part}_proj.bias"] for part in "qkv"]
        centre = torch.zeros(len(q)), self._key_centre(biases[1]), torch.zeros(len(v))
        gate, up = self._matrix(f"{name}.mlp.gate_proj"), self._matrix(f"{name}.mlp.up_proj")
        return Layer(
            attention_norm=self._vector(f"{name}.input_layernorm.weight"),
            qkv=self._joined(q, k, v),
            qkv_bias=self._joined(*biases),
            centre=self._joined(*centre),
            out=self._matrix(f"{name}.self_attn.o_proj"),
            ff_norm=self._vector(f"{name}.post_attention_layernorm.weight"),
            gate_up=torch.stack([gate, up], dim=1).flatten(0, 1),
            down=self._matrix(f"{name}.mlp.down_proj"),
        )

    def _key_centre(self, bias: Tensor) -> Tensor:
        """Qwen2's keys have huge biases, in channels that hardly turn, and 16 bits would keep little else of them.

        A vector that is taken from every key moves all of a query's scores alike, which changes nothing. So the cache
        holds keys less their bias's mean over the usual positions.
        """
        cos, sin = self._cos[:USUAL_POSITIONS].mean(dim=0), self._sin[:USUAL_POSITIONS].mean(dim=0)
        return rotate(bias.view(-1, self._model.spec.head_dim), cos, sin).flatten()

    def _joined(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """With the two halves of each rotated head interleaved, so that any tile holds whole pairs."""
        halves = torch.cat([queries, keys]).unflatten(0, (-1, 2, self._model.spec.head_dim // 2))
        return torch.cat([halves.transpose(1, 2).flatten(0, 2), values]).to(self._device)

    def _matrix(self, name: str) -> Tensor:
        return self._model.weights[f"{name}.weight"].to(self._device, self._dtype).contiguous()

    def _vector(self, name: str) -> Tensor:
        return self._model.weights[name].to(self._device).contiguous()
