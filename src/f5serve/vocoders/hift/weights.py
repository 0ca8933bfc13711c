"""The layout of hift.pt, in which most convolutions have weight norm."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from f5serve.checkpoint import tensors
from f5serve.checkpoint.config import faults_in
from f5serve.checkpoint.tensors import Shapes, Weights
from f5serve.nn.mel import MelSpec
from f5serve.vocoders.hift.network import HiFTNetwork
from f5serve.vocoders.hift.spec import HiFTSpec

# A weight's gain and direction, as PyTorch names them now and as it used to.
NORM, OLD_NORM = ("parametrizations.weight.original0", "parametrizations.weight.original1"), ("weight_g", "weight_v")
_PREFIX = "generator."


def folded_shapes(spec: HiFTSpec, mel: MelSpec) -> Shapes:
    with torch.device("meta"):
        state = HiFTNetwork(spec, mel, torch.empty(0)).state_dict()
    return {name: tuple((w.transpose(0, 1) if is_transposed(spec, name) else w).shape) for name, w in state.items()}


def is_transposed(spec: HiFTSpec, name: str) -> bool:
    """Such a weight is stored as [inputs, outputs, taps], and its taps run backwards."""
    return not spec.causal and name.startswith("ups.") and name.endswith("weight")


def norm_names(name: str, shape: tuple[int, ...], form: tuple[str, str] = NORM) -> list[str]:
    """Of the gain and the direction that stand for a weight, if it has weight norm."""
    if len(shape) != 3 or name.startswith("source_downs."):
        return []
    return [name.removesuffix("weight") + part for part in form]


def read_weights(spec: HiFTSpec, mel: MelSpec, state: Mapping[str, Tensor], path: Path) -> Weights:
    """Checked, owned and with weight norm folded in. The pitch network's are in float64."""
    stored = tensors.only_tensors(dict(state), path)
    # A checkpoint from training has the discriminator too.
    stored = {name.removeprefix(_PREFIX): w for name, w in stored.items() if not name.startswith("discriminator.")}
    form = OLD_NORM if any(name.endswith(OLD_NORM) for name in stored) else NORM
    shapes = folded_shapes(spec, mel)
    parts = {name: [] if name in stored else norm_names(name, shape, form) for name, shape in shapes.items()}
    layout: Shapes = {}
    for name, shape in shapes.items():
        layout |= dict(zip(parts[name], [(shape[0], 1, 1), shape], strict=True)) if parts[name] else {name: shape}
    with faults_in(path):
        tensors.check_layout(stored, layout)

    weights = {}
    for name in shapes:
        dtype = torch.float64 if name.startswith("f0_predictor.") else torch.float32
        if parts[name]:
            gain, direction = (stored[part].detach().to(dtype) for part in parts[name])
            weights[name] = direction * (gain / direction.norm(dim=(1, 2), keepdim=True))
        else:
            weights[name] = tensors.owned(stored[name].detach()).to(dtype)
        if is_transposed(spec, name):
            weights[name] = weights[name].transpose(0, 1).flip(2).contiguous()
    tensors.check_finite(weights, str(path))
    return weights
