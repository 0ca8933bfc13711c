"""What every vocoder offers."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import nn

from f5serve.nn.mel import MelSpec


class Vocode(Protocol):
    def __call__(self, mel: np.ndarray, /, start: int = 0) -> np.ndarray:
        """A mel [channels, frames] to its samples from frame `start` on. Safe to call from several threads."""
        ...


class Vocoder(ABC):
    """A vocoder's weights on the host."""

    mel: MelSpec
    fingerprint: str  # differs whenever the sound could
    lost_frames = 0  # it gives (frames - lost_frames) * hop samples
    lookahead = 0  # frames. If it serves a model that streams, no sample depends on any frame further ahead
    exportable = True  # to ONNX, for a TensorRT plan

    @abstractmethod
    def reference(self) -> nn.Module:
        """[batch, channels, frames] to [batch, samples] in float32, for the parity check and for export."""

    def open(self, device: torch.device) -> Vocode:
        """The vocoder in PyTorch, as it serves."""
        return partial(_run, self.reference().to(device), device, self.mel.hop_length)


def _run(module: nn.Module, device: torch.device, hop: int, mel: np.ndarray, start: int = 0) -> np.ndarray:
    with torch.inference_mode():
        return module(torch.tensor(mel, device=device)[None])[0, start * hop :].cpu().numpy()
