"""A log-mel spectrogram, as torchaudio computes it by default."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

FLOOR = 1e-5


@dataclass(frozen=True)
class MelSpec:
    sample_rate: int
    channels: int
    n_fft: int
    win_length: int
    hop_length: int


@cache
def _filters(spec: MelSpec) -> Tensor:
    """[frequencies, channels]: triangles of height 1, evenly spaced on the HTK mel scale."""
    nyquist = spec.sample_rate // 2
    mels = torch.linspace(0, 2595 * math.log10(1 + nyquist / 700), spec.channels + 2)
    edges = 700 * (10 ** (mels / 2595) - 1)
    above = torch.linspace(0, nyquist, spec.n_fft // 2 + 1)[:, None] - edges
    widths = edges.diff()
    return torch.minimum(above[:, :-2] / widths[:-1], -above[:, 2:] / widths[1:]).clamp(min=0)


def log_mel(samples: Tensor, spec: MelSpec) -> Tensor:
    """[samples] on the CPU to [samples // hop + 1, channels]."""
    window = torch.hann_window(spec.win_length)
    spectrum = torch.stft(samples, spec.n_fft, spec.hop_length, spec.win_length, window, return_complex=True)
    return (spectrum.abs().T @ _filters(spec)).clamp(min=FLOOR).log()
