"""Batched spectrograms on the training device."""

import torch
from torch import Tensor
from torchaudio.functional import melscale_fbanks

from recipe.device import DEVICE

WINDOWS = {size: torch.hann_window(size, device=DEVICE) for size in (256, 1024, 2048)}
_FILTERS = melscale_fbanks(n_freqs=513, f_min=0, f_max=12_000, n_mels=100, sample_rate=24_000).T.to(DEVICE)


def stft(wave: Tensor, size: int = 1024) -> Tensor:
    return torch.stft(wave, size, size // 4, window=WINDOWS[size], return_complex=True)


def log_mel(wave: Tensor) -> Tensor:
    return (_FILTERS @ stft(wave).abs()).clamp(min=1e-5).log()
