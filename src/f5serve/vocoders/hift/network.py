"""HiFT in plain PyTorch. Its weights have their published names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.nn.mel import MelSpec
from f5serve.vocoders.convolutional.modules import SNAKE_EPS, Convolution, ResidualBlock, Upsampling, in_turn, mean_of
from f5serve.vocoders.hift.source import HeldSource, InterpolatedSource, Pitch
from f5serve.vocoders.hift.spec import OUTER_TAPS, HiFTSpec
from f5serve.vocoders.istft import MAX_MAGNITUDE, InverseStft

POST_SLOPE = 0.01


class Snake(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(channels))

    def wave(self) -> tuple[Tensor, Tensor]:
        """The frequency and the height of the squared sine."""
        return self.alpha, 1 / (self.alpha + SNAKE_EPS)

    def forward(self, x: Tensor) -> Tensor:
        alpha = self.alpha[:, None]
        return x + (alpha * x).sin().square() / (alpha + SNAKE_EPS)


class Block(ResidualBlock):
    def __init__(self, channels: int, taps: int, dilations: tuple[int, ...], *, causal: bool) -> None:
        super().__init__(channels, taps, dilations, causal=causal)
        self.activations1 = nn.ModuleList(Snake(channels) for _ in dilations)
        self.activations2 = nn.ModuleList(Snake(channels) for _ in dilations)

    def snakes(self) -> list[nn.Module]:
        return in_turn(self.activations1, self.activations2)


class HiFTNetwork(nn.Module):
    def __init__(self, spec: HiFTSpec, mel: MelSpec, noise: Tensor) -> None:
        super().__init__()
        self.spec, self.mel = spec, mel
        dim, bins, causal, (taps, ahead) = spec.base_channels, spec.n_fft + 2, spec.causal, spec.pre_taps
        self.f0_predictor = Pitch(spec, mel.channels)
        self.m_source = (HeldSource if causal else InterpolatedSource)(spec, mel, noise)
        self.conv_pre = Convolution(mel.channels, dim, taps, ahead=ahead)
        self.ups, self.source_downs = nn.ModuleList(), nn.ModuleList()
        self.source_resblocks, self.resblocks = nn.ModuleList(), nn.ModuleList()
        for index, (rate, stride) in enumerate(zip(spec.upsample_rates, spec.strides, strict=True)):
            self.ups.append(Upsampling(dim, dim // 2, spec.upsample_kernel_sizes[index], rate, copies=causal))
            dim //= 2
            taps, behind = 2 * stride if stride > 1 else 1, stride - 1 if causal else stride // 2
            self.source_downs.append(Convolution(bins, dim, taps, stride=stride, ahead=taps - 1 - behind))
            taps, dilations = spec.source_resblock_kernel_sizes[index], spec.source_resblock_dilation_sizes[index]
            self.source_resblocks.append(Block(dim, taps, dilations, causal=causal))
            for taps, dilations in zip(spec.resblock_kernel_sizes, spec.resblock_dilation_sizes, strict=True):
                self.resblocks.append(Block(dim, taps, dilations, causal=causal))
        self.conv_post = Convolution(dim, bins, OUTER_TAPS, ahead=0 if causal else OUTER_TAPS // 2)
        self.inverse_stft = InverseStft(spec.n_fft, spec.hop_len).double()

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, channels, frames] to [batch, frames * hop]."""
        return self.decode(mel, self.levels(mel), 0)

    def levels(self, mel: Tensor, frames: Tensor | None = None) -> Tensor:
        """All that a frame's source needs of the frames before it. After any `frames`, the mel is zeros of padding."""
        return self.m_source.levels(self.f0_predictor(mel, frames))

    def blocks(self, stage: int) -> nn.ModuleList:
        count = len(self.spec.resblock_kernel_sizes)
        return self.resblocks[stage * count : (stage + 1) * count]

    def decode(self, mel: Tensor, levels: Tensor, first: int) -> Tensor:
        """The samples of a window of the mel that begins at frame `first`. `levels` are the whole mel's."""
        spec, frames = self.spec, mel.shape[2]
        x, source = self.conv_pre(mel), self.m_source.spectrum(levels, first, frames, frames).mT
        for stage, up in enumerate(self.ups):
            x = up(F.leaky_relu(x, spec.lrelu_slope))
            if stage == len(self.ups) - 1:  # a centred STFT has one more row
                x = F.pad(x, (1, 0), mode="reflect")
            x = x + self.source_resblocks[stage](self.source_downs[stage](source))
            x = mean_of(self.blocks(stage), x)
        x = self.conv_post(F.leaky_relu(x, POST_SLOPE)).mT
        return self.samples(x, torch.ones_like(x[..., :1]))

    def samples(self, x: Tensor, inside: Tensor) -> Tensor:
        """From the last convolution's [batch, rows, n_fft + 2]. `inside`, [batch, rows, 1], is 0 past the end."""
        log_magnitude, phase = x.double().chunk(2, dim=-1)
        magnitude, phase = log_magnitude.exp().clamp(max=MAX_MAGNITUDE), phase.sin()
        spectrum = torch.cat([magnitude * phase.cos(), magnitude * phase.sin()], dim=-1)
        return self.inverse_stft(spectrum, inside).float().clamp(-self.spec.audio_limit, self.spec.audio_limit)
