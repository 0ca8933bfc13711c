"""What every vocoder offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from f5serve.nn.mel import MelSpec

Vocode = Callable[[np.ndarray], np.ndarray]  # a mel [channels, frames] to samples; safe to call from several threads


class Vocoder(ABC):
    """A vocoder's weights on the host."""

    mel: MelSpec
    fingerprint: str  # differs whenever the sound could
    lost_frames = 0  # it gives (frames - lost_frames) * hop samples

    @abstractmethod
    def reference(self) -> nn.Module:
        """[batch, channels, frames] to [batch, samples] in float32, for the parity check and for export."""

    def open(self, device: torch.device) -> Vocode:
        """The vocoder in PyTorch, as it serves."""
        return partial(_run, self.reference().to(device), device)


def _run(module: nn.Module, device: torch.device, mel: np.ndarray) -> np.ndarray:
    with torch.inference_mode():
        return module(torch.tensor(mel, device=device)[None])[0].cpu().numpy()
