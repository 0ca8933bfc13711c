"""Serve a small network on kernels of its own only where they run, and agree with PyTorch."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn

log = logging.getLogger(__name__)

Forward = Callable[..., Tensor]


def fused_or_plain(
    name: str, plain: nn.Module, fuse: Callable[[], Forward], error_of: Callable[[Forward], float], bound: float
) -> Forward:
    """`fuse` imports the kernels, and `error_of` runs them."""
    try:
        error = error_of(fused := fuse())
    except torch.OutOfMemoryError:
        raise  # slow code must not outlive a full GPU
    except Exception as cause:  # the compiler may be absent, or lack a C compiler
        log.warning("The %s runs in plain PyTorch, since its kernels cannot: %s: %s", name, type(cause).__name__, cause)
        return plain
    if error <= bound:
        return fused
    log.warning("The %s runs in plain PyTorch: its kernels are off by %.1e, and the bound is %.1e", name, error, bound)
    return plain
