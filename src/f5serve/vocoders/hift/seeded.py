"""Seeded random weights for a HiFT of any size, for tests and for benchmarks that need no download."""

import math

import torch
from torch import Tensor

from f5serve.nn.mel import MelSpec
from f5serve.vocoders.convolutional.weight_norm import NORM, unfolded
from f5serve.vocoders.hift.spec import HiFTSpec
from f5serve.vocoders.hift.weights import folded_shapes, is_transposed, normed

_PITCH = 30.0  # Hz, where the pitch network's last layer gives zero
# By a part of the name. They keep activations near 1 for a real mel, and the audio well inside its limit.
_GAINS = {"conv_pre": 0.25, "convs2": 0.3, "conv_post": 0.25, "l_linear": 3.0, "source_downs": 0.5, "condnet.8": 4.0}


def seeded_weights(spec: HiFTSpec, channels: int, seed: int) -> dict[str, Tensor]:
    """In the layout of hift.pt, for a mel of so many channels. Any mel that varies has voiced and unvoiced frames."""
    generator = torch.Generator().manual_seed(seed)
    shapes = folded_shapes(spec, MelSpec(1, channels, 1, 1, spec.hop))
    weights = {name: _draw(name, shape, generator) for name, shape in shapes.items()}

    for index, rate in enumerate(spec.upsample_rates):
        if is_transposed(spec, name := f"ups.{index}.weight"):  # it has twice the inputs, and one tap in `rate` reads
            weights[name] *= math.sqrt(rate / 2)

    # The pitch follows changes in the mel, whatever its level. The last layer's channels move together, so that their
    # ELUs all reach -1 at times, and the pitch then falls to nothing.
    first, last = weights["f0_predictor.condnet.0.weight"], weights["f0_predictor.condnet.8.weight"]
    last.copy_(last[0] + 0.1 * last)
    for weight in (first, last):
        weight -= weight.mean(dim=2, keepdim=True)
    mix = weights["f0_predictor.classifier.weight"].abs_()
    mix *= _PITCH / mix.sum()
    weights["f0_predictor.classifier.bias"].fill_(_PITCH)
    weights["conv_post.bias"][: spec.n_fft // 2 + 1] += 0.3  # the magnitudes' logarithms

    for name in normed(shapes):
        weights |= unfolded(name, weights.pop(name), NORM, generator)
    return weights


def _draw(name: str, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    values = torch.randn(shape, generator=generator)
    if name.endswith("alpha"):
        return (0.5 * values).exp()
    if name.endswith("bias"):
        return 0.1 * values
    gain = next((gain for part, gain in _GAINS.items() if part in name), 1.0)
    return values * (gain / math.sqrt(math.prod(shape[1:])))
