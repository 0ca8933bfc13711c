"""The inverse STFT as a matrix product, which exports to ONNX and needs no FFT plan."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

EPS = 1e-6
MAX_MAGNITUDE = 100.0


class InverseStft(nn.Module):
    basis: Tensor
    energy: Tensor

    def __init__(self, size: int, hop: int) -> None:
        super().__init__()
        self.size, self.hop = size, hop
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
