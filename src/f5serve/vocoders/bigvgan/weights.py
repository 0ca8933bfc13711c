"""The layout of bigvgan_generator.pt."""

import re
from pathlib import Path
from typing import Any

import torch

from f5serve.checkpoint import tensors
from f5serve.checkpoint.tensors import Shapes, Weights
from f5serve.vocoders.bigvgan.network import BigVGANNetwork
from f5serve.vocoders.bigvgan.spec import BigVGANSpec
from f5serve.vocoders.convolutional.weight_norm import as_upsampling, folded

_LAST_BIAS = "conv_post.bias"


def folded_shapes(spec: BigVGANSpec) -> Shapes:
    """Under the published names."""
    with torch.device("meta"):
        state = BigVGANNetwork(spec).state_dict()
    if not spec.use_bias_at_final:
        del state[_LAST_BIAS]
    return {_published(name): tuple((w.transpose(0, 1) if _is_up(name) else w).shape) for name, w in state.items()}


def read_weights(spec: BigVGANSpec, contents: dict[str, Any], path: Path) -> Weights:
    """Checked, owned and with weight norm folded in, under the names of `BigVGANNetwork`."""
    state = contents["generator"] if isinstance(contents.get("generator"), dict) else contents
    stored = {name: w for name, w in tensors.only_tensors(state, path).items() if not name.endswith(".filter")}
    shapes = folded_shapes(spec)
    weights = folded(stored, shapes, [name for name, shape in shapes.items() if len(shape) == 3], path)
    own = {_own(name): as_upsampling(weight) if _is_up(name) else weight for name, weight in weights.items()}
    return {_LAST_BIAS: torch.zeros(1)} | own


def _published(name: str) -> str:
    return re.sub(r"^ups\.\d+", r"\g<0>.0", re.sub("alpha|beta", r"act.\g<0>", name))


def _own(name: str) -> str:
    return re.sub(r"^(ups\.\d+)\.0", r"\1", name.replace(".act.", "."))


def _is_up(name: str) -> bool:
    return name.startswith("ups.") and name.endswith("weight")
