"""PyTorch's own threads, in the models that use it."""

import torch

from f5serve.core.settings import Settings
from f5serve.nn.device import resolve_device


def limit_threads(settings: Settings) -> None:
    """Beside a GPU the host's tensors are small, and waking a pool for them costs more than it saves."""
    if resolve_device(settings).type == "cuda":
        torch.set_num_threads(1)
