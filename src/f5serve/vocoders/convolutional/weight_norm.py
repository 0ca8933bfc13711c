"""Convolutions as they are stored: with weight norm, and some of them transposed."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor

from f5serve.checkpoint import tensors
from f5serve.checkpoint.config import faults_in
from f5serve.checkpoint.tensors import Shapes, Weights

# A weight's gain and direction, as PyTorch names them now and as it used to.
NORM, OLD_NORM = ("parametrizations.weight.original0", "parametrizations.weight.original1"), ("weight_g", "weight_v")


def folded(
    stored: Weights,
    shapes: Shapes,
    normed: Iterable[str],
    path: Path,
    dtype_of: Callable[[str], torch.dtype] = lambda _: torch.float32,
) -> Weights:
    """Checked and owned weights of these `shapes`. Those that are `normed` may be stored in either form, or folded."""
    form = OLD_NORM if any(name.endswith(OLD_NORM) for name in stored) else NORM
    parts = {name: _names(name, form) for name in normed if name not in stored}
    layout: Shapes = {}
    for name, shape in shapes.items():
        layout |= dict(zip(parts[name], [(shape[0], 1, 1), shape], strict=True)) if name in parts else {name: shape}
    with faults_in(path):
        tensors.check_layout(stored, layout)

    weights = {}
    for name in shapes:
        if name in parts:
            gain, direction = (stored[part].detach().to(dtype_of(name)) for part in parts[name])
            weights[name] = direction * (gain / direction.norm(dim=(1, 2), keepdim=True))
        else:
            weights[name] = tensors.owned(stored[name].detach()).to(dtype_of(name))
    tensors.check_finite(weights, str(path))
    return weights


def unfolded(name: str, weight: Tensor, form: tuple[str, str], generator: torch.Generator) -> Weights:
    """For seeded weights. The direction gets random lengths, which folding must undo."""
    length = torch.empty(len(weight), 1, 1).uniform_(0.5, 2, generator=generator)
    return dict(zip(_names(name, form), [weight.norm(dim=(1, 2), keepdim=True), weight * length], strict=True))


def as_upsampling(weight: Tensor) -> Tensor:
    """A transposed convolution's weight is stored as [inputs, outputs, taps], and its taps run backwards."""
    return weight.transpose(0, 1).flip(2).contiguous()


def _names(name: str, form: tuple[str, str]) -> list[str]:
    return [name.removesuffix("weight") + part for part in form]
