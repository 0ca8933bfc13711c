"""Read a file of weights, and check its names and shapes against a layout."""

import pickle
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra

with needs_extra("server", "Loading a model"):
    import torch
    from safetensors.torch import load_file

Weights = dict[str, torch.Tensor]
Shapes = dict[str, tuple[int, ...]]

CONVNEXT_NAMES = {"dwconv": "depthwise", "pwconv1": "expand", "pwconv2": "contract"}  # as published, and ours


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(32).startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer, so run git lfs pull")


def read_file(path: Path) -> dict[str, Any]:
    """Mapped into memory, so that tensors which nobody uses, such as an optimiser's, are never read."""
    try:
        refuse_lfs_pointer(path)
        with path.open("rb") as file:
            head = file.read(32)
        if head[8:9] == b"{":  # a safetensors file starts with the length of a JSON header
            return load_file(path)
        if head.startswith(b"PK") and not zipfile.is_zipfile(path):
            raise ValueError("it is cut short, so copy or download it again")
        if not head.startswith((b"PK", pickle.PROTO)):
            raise ValueError("it is neither a safetensors nor a PyTorch file")
        mapped = head.startswith(b"PK") and path.suffix != ".safetensors"  # given a path, torch goes by its suffix
        with path.open("rb") as file:
            contents = torch.load(path if mapped else file, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} holds more than tensors, and loading it could run code. "
            "Save its weights alone under that name, with safetensors or torch.save"
        ) from error
    except Exception as error:  # each reader has errors of its own for a damaged file
        raise InputError(f"Cannot read the weights in {path}: {error}") from error
    if not isinstance(contents, dict):
        raise InputError(f"{path} holds a {type(contents).__name__}, not named weights")
    return contents


def only_tensors(state: dict[str, Any], path: Path) -> Weights:
    for name, value in state.items():
        if not (isinstance(name, str) and isinstance(value, torch.Tensor)):
            raise InputError(f"{path} is not a checkpoint in a known layout: its entry {name!r:.80} is not a weight")
    return state


def dimension(weights: Weights, name: str, axis: int = 0) -> int:
    if name not in weights:
        raise InputError(f"weights are missing: {name}")
    if weights[name].ndim <= axis:
        raise InputError(f"{name} has too few axes: {list(weights[name].shape)}")
    return weights[name].shape[axis]


def count_blocks(weights: Weights, prefix: str) -> int:
    """How many blocks are named `prefix.0`, `prefix.1` and so on."""
    matches = (re.match(rf"{re.escape(prefix)}\.(\d{{1,3}})\.", name) for name in weights)
    return max((int(match[1]) + 1 for match in matches if match), default=0)


def layer(name: str, *shape: int) -> Shapes:
    """A weight of this shape, with a bias for each of its rows."""
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def convnext_block(name: str, dim: int, ff_dim: int) -> Shapes:
    """What the blocks of the text encoder and of Vocos have in common."""
    return (
        layer(f"{name}.dwconv", dim, 1, 7)
        | layer(f"{name}.norm", dim)
        | layer(f"{name}.pwconv1", ff_dim, dim)
        | layer(f"{name}.pwconv2", dim, ff_dim)
    )


def check_layout(weights: Weights, shapes: Shapes) -> None:
    faults = []
    if missing := shapes.keys() - weights.keys():
        faults.append(f"weights are missing: {_some(missing)}")
    if unknown := weights.keys() - shapes.keys():
        faults.append(f"weights are unknown: {_some(unknown)}")
    if faults:
        raise InputError("; ".join(faults))
    for name, shape in shapes.items():
        if weights[name].shape != shape:
            raise InputError(f"{name} has the shape {list(weights[name].shape)}, not {list(shape)}")
        if not weights[name].is_floating_point() or weights[name].element_size() < 2:
            raise InputError(f"{name} is {weights[name].dtype}, and quantised weights are not supported")


def check_finite(weights: Weights, owner: str) -> None:
    """A run that diverged still saves checkpoints."""
    if broken := [name for name, tensor in weights.items() if not tensor.sum(dtype=torch.float32).isfinite()]:
        raise InputError(f"In {owner}, weights hold NaN or infinity: {_some(broken)}")


def owned(tensor: torch.Tensor) -> torch.Tensor:
    """A float32 copy, which outlives the file being overwritten, as a run in training does to its last checkpoint."""
    return tensor.to(torch.float32, copy=True, memory_format=torch.contiguous_format)


def renamed(weights: Weights, names: dict[str, str]) -> Weights:
    """Owned copies, with each key of `names` replaced by its value wherever it occurs in a weight's name."""
    pattern = re.compile("|".join(map(re.escape, names)))
    return {pattern.sub(lambda match: names[match[0]], name): owned(tensor) for name, tensor in weights.items()}


def _some(names: Iterable[str], shown: int = 5) -> str:
    names = sorted(names)
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
