"""Vocos's loss: magnitudes, phase differences and spectra at three sizes, with no discriminator."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recipe.data import Data
from recipe.device import CUDA, bfloat16
from recipe.spectra import WINDOWS, log_mel, stft

SEGMENT, SEGMENTS = 64 * 256, 48 if CUDA else 2


def vocoder_loss(vocos: Any, data: Data) -> Tensor:
    wave = data.draw_waves(SEGMENTS, SEGMENT)
    true, mel = stft(wave), log_mel(wave)
    with bfloat16():
        features = vocos.backbone(mel)
    log_magnitude, phase = vocos.head.out(features.float()).mT.chunk(2, 1)
    made = _inverse_stft(log_magnitude.clamp(max=4.6).exp(), phase)

    loss = 0.5 * F.l1_loss(log_magnitude, (true.abs() + 1e-4).log()) + 3 * F.l1_loss(log_mel(made), mel)
    error, weight = phase - true.angle(), true.abs().sqrt()
    weight = weight / weight.mean()
    loss = loss + ((1 - error.diff(dim=1).cos()) * weight[:, 1:]).mean()
    loss = loss + ((1 - error.diff(dim=2).cos()) * weight[..., 1:]).mean()
    for size in WINDOWS:
        found, expected = stft(made, size).abs(), stft(wave, size).abs()
        loss = loss + (found - expected).norm() / expected.norm()
        loss = loss + 0.5 * F.l1_loss((found + 1e-3).log(), (expected + 1e-3).log())
    return loss


def _inverse_stft(magnitude: Tensor, phase: Tensor) -> Tensor:
    """`torch.istft` reads a value back from the GPU, so a graph cannot hold it."""
    spectrum = torch.complex(magnitude * phase.cos(), magnitude * phase.sin())
    frames = torch.fft.irfft(spectrum, 1024, dim=1) * WINDOWS[1024][:, None]
    return F.fold(frames, (1, SEGMENT + 1024), (1, 1024), stride=(1, 256))[:, 0, 0, 512:-512] / 1.5
