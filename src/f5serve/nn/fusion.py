"""Serve a small network on kernels of its own only where they run, and agree with PyTorch."""

import logging
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Forward = Callable[..., Tensor]
Plain = TypeVar("Plain")
Fused = TypeVar("Fused")


def fused_or_plain(
    name: str,
    plain: Plain,
    fuse: Callable[[], Fused],
    error_of: Callable[[Fused], float],
    bound: float,
    wider: Callable[[], Fused] | None = None,
) -> Fused | Plain:
    """`fuse` imports the kernels, and `error_of` runs them. If they are off, any `wider` ones get a turn."""
    try:
        error = error_of(fused := fuse())
    except torch.OutOfMemoryError:
        raise  # slow code must not outlive a full GPU
    except Exception as cause:  # the compiler may be absent, or lack a C compiler
        log.warning("The %s runs in plain PyTorch, since its kernels cannot: %s: %s", name, type(cause).__name__, cause)
        return plain
    if error <= bound:
        return fused
    del fused
    outcome = "tries a wider precision" if wider else "runs in plain PyTorch"
    log.warning("The %s %s: its kernels are off by %.1e, and the bound is %.1e", name, outcome, error, bound)
    return fused_or_plain(name, plain, wider, error_of, bound) if wider else plain
