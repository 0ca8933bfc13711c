"""BigVGAN on its own kernels: two launches for each Snake and its convolution, over all of a stage's blocks."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from f5serve.vocoders.bigvgan import kernels
from f5serve.vocoders.convolutional.launch import Rows, convolve, join
from f5serve.vocoders.convolutional.layers import ALIGNMENT, Activation, Chain, Peaks, aligned, chain, layer, leaky_relu

_SNAKE_TILE = {"RUNS": 16, "RUN": 32, "BN": ALIGNMENT, "num_warps": 4}


class FusedBigVGAN:
    """`dtype` is that of the inner convolutions' inputs. Sums, residuals and Snakes are always in float32."""

    def __init__(self, network: Any, peaks: Peaks, dtype: torch.dtype) -> None:
        self._limit, self._rates = network.limit, network.spec.upsample_rates
        self._convolve = partial(convolve, dtype=dtype, tiling=_tile)
        self._pre = layer([network.conv_pre], None, torch.float32)
        self._gains = [leaky_relu(1, peaks[up], dtype) for up in network.ups]  # nothing else comes before an upsampling
        self._ups = [layer([up], peaks, dtype) for up in network.ups]
        self._blocks = [
            chain([block.steps() for block in network.blocks(stage)], peaks, dtype) for stage in range(len(self._ups))
        ]
        [self._post] = chain([[(network.activation_post, network.conv_post)]], peaks, torch.float32)

    def __call__(self, mel: Tensor, inside: Tensor) -> Tensor:
        """Samples past the last frame that is `inside` mean nothing."""
        _, channels, bucket = mel.shape
        rows = Rows(inside.sum(dtype=torch.int32), bucket, 1)
        mel = F.pad(mel.mT, (0, aligned(channels) - channels)).contiguous()
        x = self._convolve(mel, self._pre, rows, then=self._gains[0])
        for stage, (up, rate) in enumerate(zip(self._ups, self._rates, strict=True)):
            self._convolve(x, up, rows, upsampled := rows.empty(1, up.weight.shape[2]))
            rows = Rows(rows.frames, bucket, rows.rate * rate)
            x = self._residuals(upsampled.view(1, rows.room, -1), self._blocks[stage], rows)
            x = join(x, self._gains[stage + 1], rows) if stage + 1 < len(self._ups) else x.mean(dim=0, keepdim=True)
        snake, post = self._post
        self._convolve(_snake(x, snake, rows), post, rows, result := rows.empty(1, ALIGNMENT))
        return self._limit(result[..., 0])

    def _residuals(self, x: Tensor, steps: Chain, rows: Rows) -> Tensor:
        """Each block's output, from their one input."""
        kept = x.repeat(len(steps[0][1].weight), 1, 1)
        inner = torch.empty_like(kept)
        for (first, dilated), (second, plain) in zip(steps[::2], steps[1::2], strict=True):
            self._convolve(_snake(kept, first, rows), dilated, rows, inner)
            self._convolve(_snake(inner, second, rows), plain, rows, kept, adds=True)
        return kept


def _snake(x: Tensor, snake: Activation, rows: Rows) -> Tensor:
    (branches, room, width), tile = x.shape, _SNAKE_TILE
    activated = rows.empty(branches, width, snake.dtype)
    grid = width // tile["BN"], math.ceil(room / (tile["RUNS"] * tile["RUN"])), branches
    kernels.snake[grid](x, snake.table, activated, rows.frames, rows.rate, room, width, **tile)
    return activated


def _tile(outputs: int, inputs: int) -> dict[str, int]:
    columns, depth = math.gcd(outputs, 128), math.gcd(inputs, 64)
    return {"BM": 128, "BN": columns, "BK": depth, "num_warps": 4, "num_stages": 3}
