"""Build a module around weights that are already in memory."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def with_weights(build: Callable[[], M], weights: Mapping[str, Tensor]) -> M:
    """The module for inference. It shares `weights`, and spends no time on values that they would replace."""
    with torch.device("meta"):
        module = build()
    module.load_state_dict(weights, assign=True)
    return module.requires_grad_(False).eval()
