"""BigVGAN in plain PyTorch. Its convolutions have their published names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.vocoders.bigvgan.spec import FILTER_TAPS, MEL, OUTER_TAPS, BigVGANSpec

SNAKE_EPS = 1e-9
_KAISER_BETA = 4.6638  # for 51 dB of attenuation


class Convolution(nn.Conv1d):
    def __init__(self, inputs: int, outputs: int, taps: int, *, dilation: int = 1, bias: bool = True) -> None:
        super().__init__(inputs, outputs, taps, padding=taps // 2 * dilation, dilation=dilation, bias=bias)


def low_pass() -> Tensor:
    """A windowed sinc that keeps the lower half of the band. Checkpoints hold copies of it, which nothing trains."""
    with torch.device("cpu"):
        taps = torch.kaiser_window(FILTER_TAPS, False, _KAISER_BETA, dtype=torch.float64)
        taps *= ((torch.arange(FILTER_TAPS) - (FILTER_TAPS - 1) / 2) / 2).sinc()
    return (taps / taps.sum()).float()


class Snake(nn.Module):
    """At twice the rate, so that the harmonics that it makes can be filtered out. Its parameters are logarithms."""

    taps: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha, self.beta = nn.Parameter(torch.zeros(channels)), nn.Parameter(torch.zeros(channels))
        self.register_buffer("taps", low_pass().repeat(channels, 1, 1), persistent=False)

    @property
    def frequency(self) -> Tensor:
        return self.alpha.exp()

    @property
    def height(self) -> Tensor:
        return 1 / (self.beta.exp() + SNAKE_EPS)

    def forward(self, x: Tensor) -> Tensor:
        channels, half = len(self.taps), FILTER_TAPS // 2
        x = F.pad(x, (half // 2, half // 2), mode="replicate")
        x = F.conv_transpose1d(x, 2 * self.taps, stride=2, padding=FILTER_TAPS - 1, groups=channels)
        x = x + (self.frequency[:, None] * x).sin().square() * self.height[:, None]
        return F.conv1d(F.pad(x, (half - 1, half), mode="replicate"), self.taps, stride=2, groups=channels)


class Block(nn.Module):
    def __init__(self, channels: int, taps: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(Convolution(channels, channels, taps, dilation=each) for each in dilations)
        self.convs2 = nn.ModuleList(Convolution(channels, channels, taps) for _ in dilations)
        self.activations = nn.ModuleList(Snake(channels) for _ in range(2 * len(dilations)))

    def steps(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each convolution in order, with the Snake before it. Every two have a residual around them."""
        convolutions = [each for pair in zip(self.convs1, self.convs2, strict=True) for each in pair]
        return list(zip(self.activations, convolutions, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for index, (snake, convolution) in enumerate(self.steps()):
            y = convolution(snake(y))
            if index % 2:
                x = y = x + y
        return x


class BigVGANNetwork(nn.Module):
    def __init__(self, spec: BigVGANSpec) -> None:
        super().__init__()
        self.spec, dim = spec, spec.upsample_initial_channel
        self.conv_pre = Convolution(MEL.channels, dim, OUTER_TAPS)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        for rate, taps in zip(spec.upsample_rates, spec.upsample_kernel_sizes, strict=True):
            self.ups.append(nn.ConvTranspose1d(dim, dim // 2, taps, rate, (taps - rate) // 2))
            dim //= 2
            sizes = zip(spec.resblock_kernel_sizes, spec.resblock_dilation_sizes, strict=True)
            self.resblocks.extend(Block(dim, *each) for each in sizes)
        self.activation_post = Snake(dim)
        self.conv_post = Convolution(dim, 1, OUTER_TAPS, bias=spec.use_bias_at_final)

    def blocks(self, stage: int) -> nn.ModuleList:
        count = len(self.spec.resblock_kernel_sizes)
        return self.resblocks[stage * count : (stage + 1) * count]

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, channels, frames] to [batch, frames * hop]."""
        x = self.conv_pre(mel)
        for stage, up in enumerate(self.ups):
            x, blocks = up(x), self.blocks(stage)
            x = sum((block(x) for block in blocks[1:]), blocks[0](x)) / len(blocks)
        return self.limit(self.conv_post(self.activation_post(x))[:, 0])

    def limit(self, samples: Tensor) -> Tensor:
        return samples.tanh() if self.spec.use_tanh_at_final else samples.clamp(-1, 1)
