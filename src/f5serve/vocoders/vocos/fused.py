"""Vocos on its own kernels: three launches a block, on the tensor cores."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import triton
from torch import Tensor, nn

from f5serve.vocoders.vocos import kernels
from f5serve.vocoders.vocos.network import VocosNetwork

HALF = torch.bfloat16  # of a split. It has the range of float32, so no weights or mel can overflow it
ALIGNMENT = 64
_TILE = {"BM": 64, "BN": ALIGNMENT, "BK": ALIGNMENT, "num_warps": 4, "num_stages": 3}


class _Linear(NamedTuple):
    weight: Tensor  # split, with both widths padded
    bias: Tensor


class _Depthwise(NamedTuple):
    taps: Tensor  # [taps, dim]
    bias: Tensor


class FusedVocos:
    """`VocosNetwork` for a batch of one. Its first convolution and norm stay in PyTorch."""

    def __init__(self, plain: VocosNetwork) -> None:
        if plain.spec.dim % ALIGNMENT:
            raise ValueError(f"they need a width that is a multiple of {ALIGNMENT}, not {plain.spec.dim}")
        self._embed, self._norm, self._mel = plain.embed, plain.norm, plain.spec.mel
        self._energy = plain.inverse_stft.energy
        blocks: Any = plain.blocks
        self._blocks = [
            (
                _Depthwise(block.depthwise.weight[:, 0].T.contiguous(), block.depthwise.bias),
                _linear(*_after_norm(block.norm, block.expand)),
                _linear(block.gamma[:, None] * block.contract.weight, block.gamma * block.contract.bias),
            )
            for block in blocks
        ]
        ones = torch.ones_like(plain.final_norm.weight)
        self._identity = _Depthwise(ones[None], torch.zeros_like(ones))
        self._head = _linear(*map(_in_pairs, _after_norm(plain.final_norm, plain.head)))
        self._basis = _linear(_in_pairs(plain.inverse_stft.basis).T, torch.zeros_like(self._energy))

    def __call__(self, mel: Tensor, inside: Tensor) -> Tensor:
        """Samples past the centre of the last frame that is `inside` mean nothing."""
        frames, hop = inside.sum(dtype=torch.int32), self._mel.hop_length
        x = self._norm(self._embed(mel)[0].T)
        room, dim = x.shape

        def split(width: int) -> Tensor:
            return x.new_empty(2, room, width, dtype=HALF)

        def normed(layer: _Depthwise) -> Tensor:
            sizes = {"DIM": dim, "TAPS": len(layer.taps), "BLOCK": triton.next_power_of_2(dim)}
            kernels.convolve_and_norm[(room,)](x, *layer, out := split(dim), frames, room, **sizes)
            return out

        def linear(source: Tensor, layer: _Linear, epilogue: Any, out: Tensor | None = None) -> Tensor:
            _, outputs, inputs = layer.weight.shape
            out, grid = split(outputs) if out is None else out, (outputs // _TILE["BN"], triton.cdiv(room, _TILE["BM"]))
            kernels.linear[grid](source, *layer, out, frames, room, outputs, inputs, epilogue.value, **_TILE)
            return out

        for depthwise, expand, contract in self._blocks:
            linear(linear(normed(depthwise), expand, kernels.GELU), contract, kernels.ADD, x)
        spectrum = linear(normed(self._identity), self._head, kernels.POLAR)
        windows = linear(spectrum, self._basis, kernels.STORE, x.new_empty(room, self._mel.n_fft))
        samples = x.new_empty(1, (room - 1) * hop)
        kernels.overlap_add[(room - 1,)](windows, self._energy, samples, frames, self._mel.n_fft, hop)
        return samples


def _after_norm(norm: nn.LayerNorm, layer: nn.Linear) -> tuple[Tensor, Tensor]:
    """The weight and bias that take in the norm's gain and shift."""
    weight = layer.weight.double()
    return weight * norm.weight, layer.bias + (weight * norm.bias).sum(dim=1)


def _in_pairs(halves: Tensor) -> Tensor:
    """Each row of the first half, followed by its fellow in the second."""
    return torch.stack(halves.chunk(2), dim=1).flatten(0, 1)


def _linear(weight: Tensor, bias: Tensor) -> _Linear:
    more_outputs, more_inputs = (-size % ALIGNMENT for size in weight.shape)
    weight = F.pad(weight.float(), (0, more_inputs, 0, more_outputs))
    high = weight.to(HALF)
    return _Linear(torch.stack([high, (weight - high).to(HALF)]).contiguous(), F.pad(bias.float(), (0, more_outputs)))
