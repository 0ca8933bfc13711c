"""Their layers in plain PyTorch."""

from abc import ABC, abstractmethod
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SNAKE_EPS = 1e-9


class Convolution(nn.Conv1d):
    """Its last `ahead` taps read later rows."""

    bias: nn.Parameter

    def __init__(self, inputs: int, outputs: int, taps: int, *, stride: int = 1, dilation: int = 1, ahead: int = 0):
        super().__init__(inputs, outputs, taps, stride, dilation=dilation)
        self.behind = (taps - 1 - ahead) * dilation
        self.ahead = max(ahead * dilation - stride, 0) if stride > 1 else ahead * dilation  # rows of padding

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, (self.behind, self.ahead))
        if not x.is_cuda:
            return super().forward(x)
        # A product for each tap, since cuDNN would round to TF32 and make a plan for every new length.
        [taps], [stride], [dilation] = self.kernel_size, self.stride, self.dilation
        span = x.shape[2] - (taps - 1) * dilation
        y = self.bias[:, None]
        for tap, weight in enumerate(self.weight.permute(2, 0, 1).contiguous()):
            y = torch.baddbmm(y, weight.expand(len(x), -1, -1), x[..., tap * dilation : tap * dilation + span : stride])
        return y


class Upsampling(Convolution):
    """Each row becomes `rate` rows first: copies, or itself and zeros, which makes it a transposed convolution."""

    def __init__(self, inputs: int, outputs: int, taps: int, rate: int, *, copies: bool) -> None:
        super().__init__(inputs, outputs, taps, ahead=0 if copies else (taps - rate) // 2)
        self.rate, self.copies = rate, copies

    def forward(self, x: Tensor) -> Tensor:
        if self.copies:
            return super().forward(x.repeat_interleave(self.rate, dim=2))
        return super().forward(F.pad(x[..., None], (0, self.rate - 1)).flatten(2))


class ResidualBlock(nn.Module, ABC):
    """A subclass supplies the Snakes."""

    def __init__(self, channels: int, taps: int, dilations: tuple[int, ...], *, causal: bool) -> None:
        super().__init__()
        convolution = partial(Convolution, channels, channels, taps, ahead=0 if causal else taps // 2)
        self.convs1 = nn.ModuleList(convolution(dilation=each) for each in dilations)
        self.convs2 = nn.ModuleList(convolution() for _ in dilations)

    @abstractmethod
    def snakes(self) -> list[nn.Module]:
        """In the order in which they run."""

    def steps(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each convolution in order, with the Snake before it. Every two have a residual around them."""
        return list(zip(self.snakes(), in_turn(self.convs1, self.convs2), strict=True))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for index, (snake, convolution) in enumerate(self.steps()):
            y = convolution(snake(y))
            if index % 2:
                x = y = x + y
        return x


def in_turn(first: nn.ModuleList, second: nn.ModuleList) -> list[nn.Module]:
    return [each for pair in zip(first, second, strict=True) for each in pair]


def mean_of(blocks: nn.ModuleList, x: Tensor) -> Tensor:
    return sum((block(x) for block in blocks[1:]), blocks[0](x)) / len(blocks)
