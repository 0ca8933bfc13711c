"""HiFT's source: the pitch of each frame, and the harmonics and noise that follow from it.

The phase is a running sum in float32 that grows to a million radians, where one rounding is a sixteenth of a radian.
So the pitch is computed in float64 and the phase is rounded just where upstream's is on a CPU. Every device and every
length then gives the same phase.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.nn.mel import MelSpec
from f5serve.vocoders.hift.spec import PITCH_LOOKAHEAD, HiFTSpec

NOISE_SEED = 0


def source_noise(samples: int, harmonics: int = HiFTSpec.nb_harmonics + 1) -> Tensor:
    """[samples, harmonics], uniform on [0, 1). The fundamental counts. A longer table starts with a shorter one."""
    return torch.rand(samples, harmonics, generator=torch.Generator().manual_seed(NOISE_SEED))


class Pitch(nn.Module):
    def __init__(self, channels: int, dim: int) -> None:
        super().__init__()
        layers = [nn.Conv1d(channels, dim, PITCH_LOOKAHEAD + 1), *(nn.Conv1d(dim, dim, 3) for _ in range(4))]
        self.condnet = nn.ModuleDict({str(2 * index): layer for index, layer in enumerate(layers)})
        self.classifier = nn.Linear(dim, 1)

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, channels, frames] to [batch, frames] in Hz."""
        x = mel.mT.double()
        for name, layer in self.condnet.items():
            assert isinstance(layer, nn.Conv1d)
            taps = layer.kernel_size[0]
            padded = F.pad(x, (0, 0, 0, taps - 1) if name == "0" else (0, 0, taps - 1, 0))
            x = F.elu(F.linear(padded.unfold(1, taps, 1).flatten(2), layer.weight.flatten(1), layer.bias))
        return self.classifier(x)[..., 0].abs().float()


class Source(nn.Module):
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

    def levels(self, pitch: Tensor) -> Tensor:
        """[batch, frames] to [batch, 2, frames]: the harmonics' mix, constant in a frame, and the noise's gain."""
        spec = self.spec
        turns = ((pitch[:, None] * self.harmonics).double() / self.sample_rate).float() % 1
        phase = turns.cumsum(dim=2, dtype=torch.float64).float() * (2 * math.pi) * spec.hop
        mixed = (phase.double().sin() * self.l_linear.weight.T).sum(dim=1) * spec.nsf_alpha
        voiced = pitch > spec.nsf_voiced_threshold
        gain = torch.where(voiced, spec.nsf_sigma, spec.nsf_alpha / 3)
        return torch.stack([(mixed * voiced + self.l_linear.bias).float(), gain], dim=1)

    def spectrum(self, levels: Tensor, first: int | Tensor, frames: int | Tensor, room: int) -> Tensor:
        """The centred STFT of `frames` frames from `first`: [batch, room * rows + 1, real then imaginary parts].

        Rows past those frames mean nothing. `room` lets a CUDA graph serve several lengths.
        """
        spec, last = self.spec, frames * self.spec.hop - 1
        padded = torch.arange(-spec.n_fft // 2, room * spec.hop + spec.n_fft // 2, device=levels.device)
        index = first * spec.hop + (last - (last - padded.abs()).abs()).clamp(min=0)  # reflected at both ends
        level, gain = levels[..., index // spec.hop].unbind(1)
        samples = torch.addcmul(level, gain, self.noise[index]).tanh()
        return (samples.double().unfold(1, spec.n_fft, spec.hop_len) @ self.basis).float()
