"""Vocos in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.vocoders.istft import MAX_MAGNITUDE, InverseStft
from f5serve.vocoders.vocos.spec import VocosSpec

EPS = 1e-6


class VocosBlock(nn.Module):
    """ConvNeXt."""

    def __init__(self, spec: VocosSpec) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(spec.dim, spec.dim, 7, padding=3, groups=spec.dim)
        self.norm = nn.LayerNorm(spec.dim, EPS)
        self.expand = nn.Linear(spec.dim, spec.ff_dim)
        self.contract = nn.Linear(spec.ff_dim, spec.dim)
        self.gamma = nn.Parameter(torch.ones(spec.dim))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gamma * self.contract(F.gelu(self.expand(self.norm(self.depthwise(x.mT).mT))))


class VocosNetwork(nn.Module):
    def __init__(self, spec: VocosSpec) -> None:
        super().__init__()
        self.spec = spec
        self.embed = nn.Conv1d(spec.mel.channels, spec.dim, 7, padding=3)
        self.norm = nn.LayerNorm(spec.dim, EPS)
        self.blocks = nn.ModuleList(VocosBlock(spec) for _ in range(spec.depth))
        self.final_norm = nn.LayerNorm(spec.dim, EPS)
        self.head = nn.Linear(spec.dim, spec.mel.n_fft + 2)
        self.inverse_stft = InverseStft(spec.mel.n_fft, spec.mel.hop_length)

    def forward(self, mel: Tensor, inside: Tensor | None = None) -> Tensor:
        """[batch, channels, frames] to [batch, (frames - 1) * hop].

        `inside`, [batch, frames, 1], is 0 where the mel is padded with zeros. Those frames then change nothing.
        """
        if inside is None:
            inside = torch.ones_like(mel[:, :1]).mT
        x = self.norm(self.embed(mel).mT)
        for block in self.blocks:
            x = block(x * inside)
        log_magnitude, phase = self.head(self.final_norm(x)).chunk(2, dim=-1)
        magnitude = log_magnitude.exp().clamp(max=MAX_MAGNITUDE)
        return self.inverse_stft(torch.cat([magnitude * phase.cos(), magnitude * phase.sin()], dim=-1), inside)
