"""A clip's speech tokens: the first layers of a Whisper encoder, pooled, and then the nearest row of a codebook."""

import threading
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from f5serve.checkpoint.tensors import Shapes, Weights, layer, owned
from f5serve.nn.mel import whisper_mel

CODES, CHANNELS = 32_768, 128
POSITIONS, POOLED = 1_500, 2  # the encoder has a position for every 20 ms, and a token stands for two
_POSITION_SAMPLES = 320


@dataclass(frozen=True)
class WhisperSpec:
    dim: int = 1_280
    depth: int = 16
    heads: int = 20
    ff_dim: int = 5_120
    causal_convolutions: bool = False
    block: int = 0  # if set, a position sees only its own block of so many, and earlier ones

    def shapes(self) -> Shapes:
        dim = self.dim
        shapes = layer("conv1", dim, CHANNELS, 3) | layer("conv2", dim, dim, 3)
        for block in (f"layers.{index}" for index in range(self.depth)):
            for name in "q", "v", "out":
                shapes |= layer(f"{block}.self_attn.{name}_proj", dim, dim)
            shapes[f"{block}.self_attn.k_proj.weight"] = (dim, dim)
            shapes |= layer(f"{block}.fc1", self.ff_dim, dim) | layer(f"{block}.fc2", dim, self.ff_dim)
            shapes |= layer(f"{block}.self_attn_layer_norm", dim) | layer(f"{block}.final_layer_norm", dim)
        return shapes | {"embed_positions.weight": (POSITIONS, dim), "codebook.weight": (CODES, dim)}


class SpeechTokenizer:
    """In float32, since rounding would change tokens. Any thread may call it, and clips take turns."""

    def __init__(self, spec: WhisperSpec, weights: Weights, device: torch.device) -> None:
        self._spec, self._device, self._lock = spec, device, threading.Lock()
        self._weights = {name: owned(weight).to(device) for name, weight in weights.items()}
        self._offsets = weights["codebook.weight"].float().square().sum(dim=1).div(-2).to(device)
        # On the engine's stream, a clip would hold up flow steps and wait for them.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def encode(self, samples: Tensor) -> list[int]:
        """From samples at SPEECH_RATE, on the CPU."""
        tokens = []
        for window in samples.split(POSITIONS * _POSITION_SAMPLES):
            with self._lock, torch.cuda.stream(self._stream):
                # The nearest row has the highest product, less half of its own squared length.
                scores = F.linear(self.hidden(window), self._weights["codebook.weight"], self._offsets)
                tokens += scores.argmax(dim=1).tolist()
        return tokens

    def hidden(self, samples: Tensor) -> Tensor:
        """[tokens, dim], for at most 30 s. Zeros fill the last token, and no position attends to one of zeros alone."""
        mel = whisper_mel(F.pad(samples, (0, -len(samples) % (POOLED * _POSITION_SAMPLES))), CHANNELS)
        spec, x = self._spec, self._convolve("conv2", self._convolve("conv1", mel.to(self._device), 1), 2)
        x, heard, mask = x + self._weights["embed_positions.weight"][: len(x)], len(x), None
        if spec.block != 1:  # upstream's causal attention takes no account of the zeros
            heard = -(-len(samples) // _POSITION_SAMPLES)
        if spec.block:
            blocks = torch.arange(len(x), device=x.device) // spec.block
            mask = blocks[:, None] >= blocks[:heard]
        for block in (f"layers.{index}" for index in range(spec.depth)):
            normed = self._norm(f"{block}.self_attn_layer_norm", x)
            query, key, value = (
                self._linear(f"{block}.self_attn.{name}_proj", normed).view(1, len(x), spec.heads, -1).transpose(1, 2)
                for name in "qkv"
            )
            attn_out = F.scaled_dot_product_attention(query, key[:, :, :heard], value[:, :, :heard], mask)[0]
            x = x + self._linear(f"{block}.self_attn.out_proj", attn_out.transpose(0, 1).flatten(1))
            expanded = self._linear(f"{block}.fc1", self._norm(f"{block}.final_layer_norm", x))
            x = x + self._linear(f"{block}.fc2", F.gelu(expanded))
        return x.unflatten(0, (-1, POOLED)).mean(dim=1)

    def _convolve(self, name: str, x: Tensor, stride: int) -> Tensor:
        """As a product over windows, which needs no plan for each length and is never rounded to TF32."""
        padding = (2, 0) if self._spec.causal_convolutions else (1, 1)
        return F.gelu(self._linear(name, F.pad(x, (0, 0, *padding)).unfold(0, 3, stride).flatten(1)))

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self._weights[f"{name}.weight"].flatten(1), self._weights.get(f"{name}.bias"))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[1:], self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])
