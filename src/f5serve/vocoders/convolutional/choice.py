"""Choose between the kernels in float16, the kernels in float32, and plain PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from f5serve.nn.device import BF16_CAPABILITY
from f5serve.nn.fusion import fused_or_plain
from f5serve.nn.mel import MelSpec
from f5serve.vocoders.base import Vocode
from f5serve.vocoders.convolutional.layers import Peaks, recording_peaks
from f5serve.vocoders.probe import VOCODER_BOUND, vocoder_probe, worst_frame

KERNEL_BOUND = VOCODER_BOUND / 2  # so that what is chosen goes on to pass the parity check


class FusedVocode(ABC):
    dtype: torch.dtype  # of the inner convolutions' inputs
    _plain: Vocode

    def __call__(self, mel: np.ndarray, /, start: int = 0) -> np.ndarray:
        """Float16 may overflow on a mel far louder than any speech. That ends in NaN, and the plain model answers."""
        samples = self.run(mel, start)
        return samples if np.isfinite(samples).all() else self._plain(mel, start)

    @abstractmethod
    def run(self, mel: np.ndarray, start: int = 0) -> np.ndarray:
        """On the kernels alone."""


def has_kernels(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= BF16_CAPABILITY  # and TF32


def narrowest(
    plain: Vocode,
    network: nn.Module,
    spec: MelSpec,
    lengths: Sequence[int],
    fuse: Callable[[Peaks, torch.dtype], FusedVocode],
) -> Vocode:
    """The first that is right at these lengths. `plain` runs `network`."""
    mels = [vocoder_probe(frames, spec).numpy() for frames in lengths]
    with recording_peaks(network) as peaks:
        expected = [torch.from_numpy(plain(mel)).view(-1, spec.hop_length) for mel in mels]
    torch.cuda.empty_cache()  # of the plain model's working memory

    def error_of(fused: FusedVocode) -> float:
        found = [torch.from_numpy(fused.run(mel)).view(-1, spec.hop_length) for mel in mels]
        return max(map(worst_frame, found, expected))

    half, full = partial(fuse, peaks, torch.float16), partial(fuse, peaks, torch.float32)
    return fused_or_plain("vocoder", plain, half, error_of, KERNEL_BOUND, wider=full)
