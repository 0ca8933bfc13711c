"""Log-mel spectrograms: those of torchaudio, HiFi-GAN, Whisper and Kaldi."""

import math
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

FLOOR = 1e-5
SPEECH_RATE, _WINDOW, _HOP = 16_000, 400, 160  # of Whisper and of Kaldi


@dataclass(frozen=True)
class MelSpec:
    sample_rate: int
    channels: int
    n_fft: int
    win_length: int
    hop_length: int


@dataclass(frozen=True)
class SlaneyMelSpec(MelSpec):
    """HiFi-GAN's mel, with librosa's filters and frames that are not centred."""

    fmax: float


@cache
def slaney_filters(sample_rate: int, n_fft: int, channels: int, fmax: float) -> Tensor:
    """[frequencies, channels]: triangles of equal area, on a scale that is linear below 1 kHz and logarithmic above."""
    knee, step = 15, math.log(6.4) / 27
    mels = torch.linspace(0, knee + math.log(fmax / 1000) / step, channels + 2, dtype=torch.float64)
    edges = torch.where(mels < knee, mels * 1000 / knee, 1000 * torch.exp(step * (mels - knee)))
    frequencies = torch.linspace(0, sample_rate / 2, n_fft // 2 + 1, dtype=torch.float64)
    return (triangles(frequencies, edges) * 2 / (edges[2:] - edges[:-2])).float()


def triangles(points: Tensor, edges: Tensor) -> Tensor:
    """[points, edges - 2]: each rises from one edge to a height of 1 at the next, and falls to the one after."""
    above, widths = points[:, None] - edges, edges.diff()
    return torch.minimum(above[:, :-2] / widths[:-1], -above[:, 2:] / widths[1:]).clamp(min=0)


@cache
def _filters(spec: MelSpec) -> Tensor:
    """[frequencies, channels]: triangles of height 1, evenly spaced on the HTK mel scale."""
    nyquist = spec.sample_rate // 2
    mels = torch.linspace(0, 2595 * math.log10(1 + nyquist / 700), spec.channels + 2)
    edges = 700 * (10 ** (mels / 2595) - 1)
    return triangles(torch.linspace(0, nyquist, spec.n_fft // 2 + 1), edges)


def log_mel(samples: Tensor, spec: MelSpec) -> Tensor:
    """[samples] on the CPU to [samples // hop + 1, channels], or a frame fewer if they are not centred."""
    window = torch.hann_window(spec.win_length)
    if isinstance(spec, SlaneyMelSpec):
        padded = F.pad(samples[None], ((spec.n_fft - spec.hop_length) // 2,) * 2, mode="reflect")[0]
        spectrum = torch.stft(padded, spec.n_fft, spec.hop_length, spec.win_length, window, False, return_complex=True)
        magnitude = (torch.view_as_real(spectrum).square().sum(dim=-1) + 1e-9).sqrt()
        filters = slaney_filters(spec.sample_rate, spec.n_fft, spec.channels, spec.fmax)
        return (magnitude.T @ filters).clamp(min=FLOOR).log()
    spectrum = torch.stft(samples, spec.n_fft, spec.hop_length, spec.win_length, window, return_complex=True)
    return (spectrum.abs().T @ _filters(spec)).clamp(min=FLOOR).log()


def whisper_mel(samples: Tensor, channels: int) -> Tensor:
    """[samples] at SPEECH_RATE to [samples // 160, channels], with no padding to 30 s."""
    spectrum = torch.stft(samples, _WINDOW, _HOP, window=torch.hann_window(_WINDOW), return_complex=True)[:, :-1]
    mel = spectrum.abs().square().T @ slaney_filters(SPEECH_RATE, _WINDOW, channels, SPEECH_RATE / 2)
    level = mel.clamp(min=1e-10).log10()
    return (level.clamp(min=level.max() - 8) + 4) / 4


def kaldi_fbank(samples: Tensor, channels: int) -> Tensor:
    """[samples] at SPEECH_RATE to [frames, channels], with Kaldi's defaults but for its dither."""
    frames = samples.unfold(0, _WINDOW, _HOP)
    frames = frames - frames.mean(dim=1, keepdim=True)
    emphasised = frames - 0.97 * torch.cat([frames[:, :1], frames[:, :-1]], dim=1)
    power = torch.fft.rfft(emphasised * torch.hann_window(_WINDOW, periodic=False) ** 0.85, 512).abs().square()
    mels = (torch.linspace(0, SPEECH_RATE / 2, power.shape[1], dtype=torch.float64) / 700).log1p()
    edges = torch.linspace(math.log1p(20 / 700), float(mels[-1]), channels + 2, dtype=torch.float64)
    return (power @ triangles(mels, edges).float()).clamp(min=torch.finfo().eps).log()
