"""The layout of bigvgan_generator.pt."""

import re
from pathlib import Path
from typing import Any

import torch

from f5serve.checkpoint import tensors
from f5serve.checkpoint.config import faults_in
from f5serve.checkpoint.tensors import Shapes, Weights
from f5serve.vocoders.bigvgan.network import BigVGANNetwork
from f5serve.vocoders.bigvgan.spec import BigVGANSpec


def published_name(name: str) -> str:
    return re.sub(r"^ups\.\d+", r"\g<0>.0", re.sub("alpha|beta", r"act.\g<0>", name))


def folded_shapes(spec: BigVGANSpec) -> Shapes:
    with torch.device("meta"):
        return {name: tuple(weight.shape) for name, weight in BigVGANNetwork(spec).state_dict().items()}


def read_weights(spec: BigVGANSpec, contents: dict[str, Any], path: Path) -> Weights:
    """Checked, owned and with weight norm folded in."""
    state = contents["generator"] if isinstance(contents.get("generator"), dict) else contents
    stored = {name: w for name, w in tensors.only_tensors(state, path).items() if not name.endswith(".filter")}
    shapes = folded_shapes(spec)
    layout: Shapes = {}
    for name, shape in zip(map(published_name, shapes), shapes.values(), strict=True):
        is_normed = len(shape) == 3 and name not in stored
        layout |= {f"{name}_g": (shape[0], 1, 1), f"{name}_v": shape} if is_normed else {name: shape}
    with faults_in(path):
        tensors.check_layout(stored, layout)
    weights = {}
    for own in shapes:
        if (name := published_name(own)) in stored:
            weights[own] = tensors.owned(stored[name].detach())
        else:
            gain, direction = (stored[f"{name}_{part}"].detach().float() for part in "gv")
            weights[own] = direction * (gain / direction.norm(dim=(1, 2), keepdim=True))
    tensors.check_finite(weights, str(path))
    return weights
