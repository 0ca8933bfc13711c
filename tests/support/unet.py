"""U-Nets with seeded weights in the published layout."""

import numpy as np
import torch

from f5serve.families.cosyvoice.estimator import estimator_shapes, unet_network
from f5serve.families.seeding import draw, uniform

QUIET = 0.004  # activations of this size have a variance near the norms' epsilon


def stock_weights(spec):
    """The first stage is quiet, so that its norms show a wrong epsilon."""
    weights = draw(estimator_shapes(spec), np.random.PCG64(0))
    for name, weight in weights.items():
        if name.startswith(tuple(f"down_blocks.0.0.{part}" for part in ("block1.block.0", "block2.block.2", "res"))):
            weight *= QUIET
    return weights


def seeded_unet(spec):
    return unet_network(spec, stock_weights(spec))


def unet_inputs(spec, frames):
    """`x` and `condition`, with one speaker throughout, as upstream takes it."""
    bits = np.random.PCG64(frames)
    x, features, speaker, mel = (torch.from_numpy(uniform((frames, spec.channels), 1, bits)) for _ in range(4))
    return x, torch.cat([features, speaker[:1].expand_as(x), mel], dim=1)
