"""What every vocoder offers."""

from abc import ABC, abstractmethod
from functools import partial
from numbers import Integral
from typing import Protocol

import numpy as np
import torch
from torch import nn

from f5serve.core import limits
from f5serve.core.errors import InputError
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
    why_not_exportable = "it has no ONNX graph"

    @abstractmethod
    def reference(self) -> nn.Module:
        """[batch, channels, frames] to [batch, samples] in float32, for the parity check and for export."""

    def check_exportable(self) -> None:
        if not self.exportable:
            raise InputError(f"This vocoder cannot be exported: {self.why_not_exportable}. It is served in PyTorch")

    def open(self, device: torch.device) -> Vocode:
        """The vocoder in PyTorch, as it serves."""
        return plain_vocode(self.reference(), device, self.mel.hop_length)


def plain_vocode(module: nn.Module, device: torch.device, hop: int) -> Vocode:
    return partial(_run, module.to(device), device, hop)


def check_span(frames: int, start: int) -> None:
    if not 1 <= frames <= limits.MAX_FRAMES:
        raise InputError(f"the vocoder takes 1 to {limits.MAX_FRAMES} frames, not {frames}")
    if isinstance(start, bool) or not isinstance(start, Integral) or not 0 <= start < frames:
        raise InputError(f"start must be a whole number from 0 to {frames - 1}, the last frame, not {start!r:.40}")


def _run(module: nn.Module, device: torch.device, hop: int, mel: np.ndarray, start: int = 0) -> np.ndarray:
    check_span(mel.shape[1], start)
    with torch.inference_mode():
        return module(torch.tensor(mel, device=device)[None])[0, start * hop :].cpu().numpy()
