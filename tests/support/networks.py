"""Small flow networks with seeded weights, which belong to no family."""

import torch

from f5serve.nn.dit import DiTSpec
from f5serve.nn.flow import Network
from f5serve.nn.layout import Layout


def streaming_network(dim=64, depth=2, heads=2, block=50):
    return seeded_network(DiTSpec(80, dim, depth, heads, head_dim=64, ff_dim=128, rotated=1, block=block))


def seeded_network(spec):
    generator = torch.Generator().manual_seed(0)
    with torch.device("meta"):
        shapes = {name: weight.shape for name, weight in spec.module().state_dict().items()}
    scales = {name: shape[1:].numel() ** -0.5 if len(shape) > 1 else 0.3 for name, shape in shapes.items()}
    weights = {name: scales[name] * torch.randn(shapes[name], generator=generator) for name in shapes}
    return Network(spec, {name: weight + name.endswith("norm.weight") for name, weight in weights.items()})


def step_inputs(spec, lengths, seed=0):
    """The arguments of `velocity`. Each sequence has a time of its own, and a speaker if the network takes one."""
    generator, layout = torch.Generator().manual_seed(seed), Layout(lengths)
    x, condition = (torch.randn(layout.frames, n, generator=generator) for n in (spec.channels, spec.condition_dim))
    if speaker_dim := getattr(spec, "speaker_dim", 0):
        condition[:, -speaker_dim:] = torch.randn(len(lengths), speaker_dim, generator=generator)[layout.sequence]
    return x, condition, torch.rand(len(lengths), generator=generator), layout


def random_inputs(spec, frames):
    generator = torch.Generator().manual_seed(frames)
    return [torch.randn(frames, width, generator=generator) for width in (spec.channels, spec.dim)]
