"""The layout of hift.pt, in which most convolutions have weight norm."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from f5serve.checkpoint import tensors
from f5serve.checkpoint.tensors import Shapes, Weights
from f5serve.nn.mel import MelSpec
from f5serve.vocoders.convolutional.weight_norm import as_upsampling, folded
from f5serve.vocoders.hift.network import HiFTNetwork
from f5serve.vocoders.hift.spec import HiFTSpec

_PREFIX = "generator."


def folded_shapes(spec: HiFTSpec, mel: MelSpec) -> Shapes:
    with torch.device("meta"):
        state = HiFTNetwork(spec, mel, torch.empty(0)).state_dict()
    return {name: tuple((w.transpose(0, 1) if is_transposed(spec, name) else w).shape) for name, w in state.items()}


def is_transposed(spec: HiFTSpec, name: str) -> bool:
    return not spec.causal and name.startswith("ups.") and name.endswith("weight")


def normed(shapes: Shapes) -> list[str]:
    return [name for name, shape in shapes.items() if len(shape) == 3 and not name.startswith("source_downs.")]


def read_weights(spec: HiFTSpec, mel: MelSpec, state: Mapping[str, Tensor], path: Path) -> Weights:
    """Checked, owned and with weight norm folded in. The pitch network's are in float64."""
    stored = tensors.only_tensors(dict(state), path)
    # A checkpoint from training has the discriminator too.
    stored = {name.removeprefix(_PREFIX): w for name, w in stored.items() if not name.startswith("discriminator.")}
    shapes = folded_shapes(spec, mel)
    weights = folded(stored, shapes, normed(shapes), path, _dtype_of)
    return {name: as_upsampling(weight) if is_transposed(spec, name) else weight for name, weight in weights.items()}


def _dtype_of(name: str) -> torch.dtype:
    return torch.float64 if name.startswith("f0_predictor.") else torch.float32
