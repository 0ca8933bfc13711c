"""HiFT's source: the pitch of each frame, and the harmonics and noise that follow from it.

The phase is a running sum in float32 that grows to a million radians, where one rounding is a sixteenth of a radian.
So the pitch is computed in float64 and the phase is rounded just where upstream's is on a CPU. Every device and every
length then gives the same phase.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.nn.mel import MelSpec
from f5serve.vocoders.hift.spec import HiFTSpec

NOISE_SEED = 0
_NORMAL_BLOCK = 16  # PyTorch draws so many Gaussian numbers at a time


def source_noise(samples: int, harmonics: int = HiFTSpec.nb_harmonics + 1, *, causal: bool = True) -> Tensor:
    """[samples, harmonics], with the fundamental. A longer table starts with a shorter one.

    It is uniform on [0, 1) for a causal HiFT, and otherwise Gaussian.
    """
    draw, rows = torch.rand if causal else torch.randn, samples + -samples % _NORMAL_BLOCK
    return draw(rows, harmonics, generator=torch.Generator().manual_seed(NOISE_SEED))[:samples]


class Pitch(nn.Module):
    def __init__(self, spec: HiFTSpec, channels: int) -> None:
        super().__init__()
        self._taps, dim = spec.pitch_taps, spec.cond_channels
        layers = [nn.Conv1d(dim if index else channels, dim, taps) for index, (taps, _) in enumerate(self._taps)]
        self.condnet = nn.ModuleDict({str(2 * index): layer for index, layer in enumerate(layers)})
        self.classifier = nn.Linear(dim, 1)

    def forward(self, mel: Tensor, frames: Tensor | None = None) -> Tensor:
        """[batch, channels, frames] to [batch, frames] in Hz. No layer reads past any `frames`."""
        x = mel.mT.double()
        for layer, (taps, ahead) in zip(self.condnet.values(), self._taps, strict=True):
            assert isinstance(layer, nn.Conv1d)
            if ahead and frames is not None:
                x = x * (torch.arange(x.shape[1], device=x.device) < frames)[:, None]
            padded = F.pad(x, (0, 0, taps - 1 - ahead, ahead))
            x = F.elu(F.linear(padded.unfold(1, taps, 1).flatten(2), layer.weight.flatten(1), layer.bias))
        return self.classifier(x)[..., 0].abs().float()


class Source(nn.Module, ABC):
    harmonics: Tensor
    basis: Tensor
    noise: Tensor

    def __init__(self, spec: HiFTSpec, mel: MelSpec, noise: Tensor) -> None:
        """`noise` is the table with its harmonics already mixed."""
        super().__init__()
        self.spec, self.sample_rate = spec, mel.sample_rate
        self.l_linear = nn.Linear(spec.nb_harmonics + 1, 1)
        with torch.device("cpu"):  # constants, which no checkpoint supplies
            basis = torch.fft.rfft(torch.hann_window(spec.n_fft, dtype=torch.float64).diag())
            self.register_buffer("harmonics", torch.arange(1.0, spec.nb_harmonics + 2)[:, None], persistent=False)
        self.register_buffer("basis", torch.cat([basis.real, basis.imag], dim=1), persistent=False)
        self.register_buffer("noise", noise, persistent=False)

    @abstractmethod
    def levels(self, pitch: Tensor) -> Tensor:
        """[batch, frames] to [batch, values, frames]: what each frame's samples are made from."""

    def spectrum(self, levels: Tensor, first: int | Tensor, frames: int | Tensor, room: int) -> Tensor:
        """The centred STFT of `frames` frames from `first`: [batch, room * rows + 1, real then imaginary parts].

        Rows past those frames mean nothing. `room` lets a CUDA graph serve several lengths.
        """
        spec, last = self.spec, frames * self.spec.hop - 1
        padded = torch.arange(-spec.n_fft // 2, room * spec.hop + spec.n_fft // 2, device=levels.device)
        index = first * spec.hop + (last - (last - padded.abs()).abs()).clamp(min=0)  # reflected at both ends
        level, gain = self._level_and_gain(levels, index, first, frames)
        samples = torch.addcmul(level, gain, self.noise[index]).tanh()
        return (samples.double().unfold(1, spec.n_fft, spec.hop_len) @ self.basis).float()

    @abstractmethod
    def _level_and_gain(self, levels: Tensor, index: Tensor, first: int | Tensor, frames: int | Tensor) -> list[Tensor]:
        """At these samples of a window: the harmonics' mix and the noise's gain."""

    def _phase(self, pitch: Tensor) -> Tensor:
        """[batch, harmonics, frames] in radians."""
        turns = ((pitch[:, None] * self.harmonics).double() / self.sample_rate).float() % 1
        return turns.cumsum(dim=2, dtype=torch.float64).float() * (2 * math.pi) * self.spec.hop

    def _mix(self, phase: Tensor, pitch: Tensor) -> list[Tensor]:
        spec = self.spec
        mixed = (phase.double().sin() * self.l_linear.weight.T).sum(dim=1) * spec.nsf_alpha
        voiced = pitch > spec.nsf_voiced_threshold
        return [(mixed * voiced + self.l_linear.bias).float(), torch.where(voiced, spec.nsf_sigma, spec.nsf_alpha / 3)]


class HeldSource(Source):
    """The phase is constant in a frame, so its harmonics are mixed once."""

    def levels(self, pitch: Tensor) -> Tensor:
        return torch.stack(self._mix(self._phase(pitch), pitch), dim=1)

    def _level_and_gain(self, levels: Tensor, index: Tensor, first: int | Tensor, frames: int | Tensor) -> list[Tensor]:
        return list(levels[..., index // self.spec.hop].unbind(1))


class InterpolatedSource(Source):
    """The phase moves in a line from each frame's middle to the next's."""

    def levels(self, pitch: Tensor) -> Tensor:
        return torch.cat([pitch[:, None], self._phase(pitch)], dim=1)

    def _level_and_gain(self, levels: Tensor, index: Tensor, first: int | Tensor, frames: int | Tensor) -> list[Tensor]:
        # Each product in float64 stands for a fused multiply-add of PyTorch's own interpolation.
        place = ((index.double() + 0.5) * float(np.float32(1 / self.spec.hop)) - 0.5).float().clamp(min=0)
        before, share, phase = place.long(), place.frac(), levels[:, 1:]
        after = before + (before + 1 < first + frames)
        phase = torch.addcmul(share * phase[..., after], (1 - share).double(), phase[..., before]).float()
        return self._mix(phase, levels[:, 0, index // self.spec.hop])
