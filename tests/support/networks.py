"""Small flow networks with seeded weights, which belong to no family."""

import torch

from f5serve.nn.dit import DiT, DiTSpec
from f5serve.nn.flow import Network


def streaming_network(dim=64, depth=2, heads=2, block=50):
    spec = DiTSpec(channels=80, dim=dim, depth=depth, heads=heads, head_dim=64, ff_dim=128, rotated=1, block=block)
    generator = torch.Generator().manual_seed(0)
    with torch.device("meta"):
        shapes = {name: weight.shape for name, weight in DiT(spec).state_dict().items()}
    scales = {name: shape[1:].numel() ** -0.5 if len(shape) > 1 else 0.3 for name, shape in shapes.items()}
    return Network(spec, {name: scales[name] * torch.randn(shapes[name], generator=generator) for name in shapes})


def random_inputs(spec, frames):
    generator = torch.Generator().manual_seed(frames)
    return [torch.randn(frames, width, generator=generator) for width in (spec.channels, spec.dim)]
