"""The Vocos vocoder. Its inverse STFT is a matrix product, which exports to ONNX and needs no FFT plan."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.families.f5.spec import VocosSpec
from f5serve.nn.mel import MelSpec

EPS = 1e-6
MAX_MAGNITUDE = 100.0


class InverseStft(nn.Module):
    basis: Tensor
    energy: Tensor

    def __init__(self, spec: MelSpec) -> None:
        super().__init__()
        self.size, self.hop = spec.n_fft, spec.hop_length
        with torch.device("cpu"):  # constants, which no checkpoint supplies
            window = torch.hann_window(self.size, dtype=torch.float64)
            bins = torch.arange(self.size // 2 + 1, dtype=torch.float64)[:, None]
            angles = 2 * math.pi / self.size * bins * torch.arange(self.size)
            # Every bin but the first and last stands for its mirror image too.
            weight = (2 - (bins % (self.size // 2) == 0).double()) / self.size * window
        basis = torch.cat([weight * angles.cos(), -weight * angles.sin()])
        self.register_buffer("basis", basis.float(), persistent=False)
        self.register_buffer("energy", window.square().float(), persistent=False)

    def overlap_add(self, frames: Tensor) -> Tensor:
        """[batch, frames, size] to [batch, (frames - 1) * hop], from the first frame's centre to the last's."""
        hops = self.size // self.hop
        shifted = [F.pad(part, (0, 0, i, hops - 1 - i)) for i, part in enumerate(frames.split(self.hop, dim=-1))]
        return sum(shifted[1:], shifted[0]).flatten(1)[:, self.size // 2 : -(self.size // 2)]

    def forward(self, spectrum: Tensor, inside: Tensor) -> Tensor:
        """spectrum: [batch, frames, real parts then imaginary parts]; inside: [batch, frames, 1] of ones and zeros."""
        envelope = self.overlap_add(inside * self.energy).clamp(min=EPS)
        return self.overlap_add(inside * (spectrum @ self.basis)) / envelope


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


class Vocos(nn.Module):
    def __init__(self, spec: VocosSpec) -> None:
        super().__init__()
        self.spec = spec
        self.embed = nn.Conv1d(spec.mel.channels, spec.dim, 7, padding=3)
        self.norm = nn.LayerNorm(spec.dim, EPS)
        self.blocks = nn.ModuleList(VocosBlock(spec) for _ in range(spec.depth))
        self.final_norm = nn.LayerNorm(spec.dim, EPS)
        self.head = nn.Linear(spec.dim, spec.mel.n_fft + 2)
        self.inverse_stft = InverseStft(spec.mel)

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
