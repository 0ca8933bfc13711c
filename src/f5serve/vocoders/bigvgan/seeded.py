"""Seeded random weights for a BigVGAN of any size, for tests and for benchmarks that need no download."""

import math

import torch

from f5serve.checkpoint.tensors import Weights
from f5serve.vocoders.bigvgan.network import low_pass
from f5serve.vocoders.bigvgan.spec import BigVGANSpec
from f5serve.vocoders.bigvgan.weights import folded_shapes
from f5serve.vocoders.convolutional.weight_norm import OLD_NORM, unfolded

SMALL = BigVGANSpec(16, (8, 8, 4), (16, 16, 8), (3, 5), ((1,), (2,)))
# By a part of the name. They keep activations near 1 for a real mel, and the audio inside its limit.
_GAINS = {"conv_pre": 0.15, "convs2": 0.4, "conv_post": 0.1, "alpha": 0.5, "beta": 0.5, "bias": 0.1}


def seeded_weights(spec: BigVGANSpec, seed: int) -> Weights:
    """In the layout of the `generator` of bigvgan_generator.pt."""
    generator = torch.Generator().manual_seed(seed)
    weights: Weights = {}
    for name, shape in folded_shapes(spec).items():
        values = torch.randn(shape, generator=generator)
        values *= math.prod(gain for part, gain in _GAINS.items() if part in name) / math.sqrt(math.prod(shape[1:]))
        weights |= unfolded(name, values, OLD_NORM, generator) if len(shape) == 3 else {name: values}
        if snake := name.endswith(".act.alpha") and name.removesuffix("act.alpha"):
            weights |= {f"{snake}{side}.filter": low_pass()[None, None] for side in ("upsample", "downsample.lowpass")}
    return weights
