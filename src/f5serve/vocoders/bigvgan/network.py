"""BigVGAN in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.vocoders.bigvgan.spec import FILTER_TAPS, MEL, OUTER_TAPS, BigVGANSpec
from f5serve.vocoders.convolutional.modules import SNAKE_EPS, Convolution, ResidualBlock, Upsampling, mean_of

_KAISER_BETA = 4.6638  # for 51 dB of attenuation


def low_pass() -> Tensor:
    """A windowed sinc that keeps the lower half of the band. Checkpoints hold copies of it, which nothing trains."""
    with torch.device("cpu"):
        taps = torch.kaiser_window(FILTER_TAPS, False, _KAISER_BETA, dtype=torch.float64)
        taps *= ((torch.arange(FILTER_TAPS) - (FILTER_TAPS - 1) / 2) / 2).sinc()
    return (taps / taps.sum()).float()


class Snake(nn.Module):
    """At twice the rate, so that the harmonics that it makes can be filtered out. Its parameters are logarithms."""

    up: Tensor
    down: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha, self.beta = nn.Parameter(torch.zeros(channels)), nn.Parameter(torch.zeros(channels))
        taps = low_pass()
        # Each of two upsampled rows reads every other tap. A transposed convolution would go to cuDNN, and to TF32.
        phases = 2 * torch.stack([taps[1::2], taps[::2]])
        self.register_buffer("up", phases[:, None].repeat(channels, 1, 1), persistent=False)
        self.register_buffer("down", taps.repeat(channels, 1, 1), persistent=False)

    def wave(self) -> tuple[Tensor, Tensor]:
        """The frequency and the height of the squared sine."""
        return self.alpha.exp(), 1 / (self.beta.exp() + SNAKE_EPS)

    def forward(self, x: Tensor) -> Tensor:
        channels, half, (frequency, height) = len(self.down), FILTER_TAPS // 2, self.wave()
        pairs = F.conv1d(F.pad(x, (half // 2, half // 2), mode="replicate"), self.up, groups=channels)
        x = pairs.unflatten(1, (channels, 2)).mT.flatten(2)[..., 1:-1]
        x = x + (frequency[:, None] * x).sin().square() * height[:, None]
        return F.conv1d(F.pad(x, (half - 1, half), mode="replicate"), self.down, stride=2, groups=channels)


class Block(ResidualBlock):
    def __init__(self, channels: int, taps: int, dilations: tuple[int, ...]) -> None:
        super().__init__(channels, taps, dilations, causal=False)
        self.activations = nn.ModuleList(Snake(channels) for _ in range(2 * len(dilations)))

    def snakes(self) -> list[nn.Module]:
        return list(self.activations)


class BigVGANNetwork(nn.Module):
    def __init__(self, spec: BigVGANSpec) -> None:
        super().__init__()
        self.spec, dim = spec, spec.upsample_initial_channel
        self.conv_pre = Convolution(MEL.channels, dim, OUTER_TAPS, ahead=OUTER_TAPS // 2)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        for rate, taps in zip(spec.upsample_rates, spec.upsample_kernel_sizes, strict=True):
            self.ups.append(Upsampling(dim, dim // 2, taps, rate, copies=False))
            dim //= 2
            sizes = zip(spec.resblock_kernel_sizes, spec.resblock_dilation_sizes, strict=True)
            self.resblocks.extend(Block(dim, *each) for each in sizes)
        self.activation_post = Snake(dim)
        self.conv_post = Convolution(dim, 1, OUTER_TAPS, ahead=OUTER_TAPS // 2)

    def blocks(self, stage: int) -> nn.ModuleList:
        count = len(self.spec.resblock_kernel_sizes)
        return self.resblocks[stage * count : (stage + 1) * count]

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, channels, frames] to [batch, frames * hop]."""
        x = self.conv_pre(mel)
        for stage, up in enumerate(self.ups):
            x = mean_of(self.blocks(stage), up(x))
        return self.limit(self.conv_post(self.activation_post(x))[:, 0])

    def limit(self, samples: Tensor) -> Tensor:
        return samples.tanh() if self.spec.use_tanh_at_final else samples.clamp(-1, 1)
