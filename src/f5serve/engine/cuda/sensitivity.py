"""Measure how far FP8 in each layer, alone, moves the DiT's velocity."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.engine.cuda.layers import FP8, FP8_MAX, GEMMS, Layer, Linear, fp8_linear
from f5serve.engine.cuda.ranges import fp8_gains
from f5serve.nn.device import true_float32
from f5serve.nn.dit import Block, DiT, embed_time, modulate, position_angles
from f5serve.nn.layout import Layout
from f5serve.nn.weights import with_weights

TIMES = (0.0, 0.15, 0.4, 0.8)  # the time grids are densest at the start
FRAMES = 64


def fp8_errors(dit: DiT, modulations: Sequence[Tensor]) -> dict[Layer, float]:
    """Relative to the velocity, as an RMS over a trial at each of `TIMES`. A trial is fixed noise, with no condition.

    A trial starts as one exact run. At each block, four copies of that run branch off, each with one of the block's
    layers in FP8, and go on exactly from there. It all runs in float32 on the device of `modulations`, which holds one
    block at a time.
    """
    device, generator = modulations[0].device, torch.Generator().manual_seed(0)
    noise = torch.randn(len(TIMES), FRAMES, dit.spec.channels, generator=generator).to(device)
    with true_float32(), torch.no_grad():
        ends = deepcopy(dit, {id(dit.blocks): nn.ModuleList()}).to(device)
        runs = [_Runs(ends, x, time) for x, time in zip(noise, TIMES, strict=True)]
        for block, modulation in zip(cast(list[Block], dit.blocks), modulations, strict=True):
            moved = with_weights(partial(Block, dit.spec), block.state_dict()).to(device)
            gains = asdict(fp8_gains(moved, modulation))
            narrow = {name: (gain, fp8_linear(getattr(moved, name), device, gain)) for name, gain in gains.items()}
            for each in runs:
                each.branch_through(moved, narrow)
        errors = torch.stack([each.errors() for each in runs]).square().mean(dim=0).sqrt()
    layers = [(index, name) for index in range(dit.spec.depth) for name in GEMMS]
    return dict(zip(layers, errors.nan_to_num(torch.inf).tolist(), strict=True))


class _Runs:
    """The residual streams of one trial, [runs, frames, dim]. The first run is the exact one."""

    def __init__(self, ends: DiT, x: Tensor, time: float) -> None:
        """`ends` is the model without its blocks."""
        indices = Layout((FRAMES,)).indices(x.device, ends.spec.reach)
        self._ends, self._angles = ends, position_angles(indices.position, ends.spec.head_dim)[:, None]
        self._time = F.silu(embed_time(x.new_tensor([time]), ends.time_in, ends.time_out))
        x = ends.input(x)
        self._hidden = self._first = (x + ends.position(x, indices))[None]

    def branch_through(self, block: Block, narrow: dict[str, tuple[float, Linear]]) -> None:
        def in_fp8(run: int, gain: float, layer: Linear, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            assert layer.scale is not None
            own = slice(run * FRAMES, (run + 1) * FRAMES)
            x = (inputs[0][own] * gain).clamp(-FP8_MAX, FP8_MAX).to(FP8)
            output[own] = F.linear(x.float(), layer.weight.float()) * layer.scale + layer.bias

        hooks = [
            getattr(block, name).register_forward_hook(partial(in_fp8, run, *narrow[name]))
            for run, name in enumerate(GEMMS, len(self._hidden))
        ]
        x = torch.cat([self._hidden, self._hidden[:1].expand(len(GEMMS), -1, -1)])
        angles, sequence = self._angles.repeat(len(x), 1, 1), x.new_zeros(1, dtype=torch.long)
        self._hidden = block(x.flatten(0, 1), self._time, sequence, angles.cos(), angles.sin(), self._attend).view_as(x)
        for hook in hooks:
            hook.remove()

    def errors(self) -> Tensor:
        ends, x = self._ends, self._hidden
        if ends.long_skip is not None:
            x = ends.long_skip(torch.cat([x, self._first.expand_as(x)], dim=-1))
        velocity = ends.output(modulate(x, *ends.final_modulation(self._time).chunk(2, dim=-1))).flatten(1)
        return (velocity[1:] - velocity[0]).norm(dim=1) / velocity[0].norm()

    @staticmethod
    def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        parts = (each.unflatten(0, (-1, FRAMES)).transpose(1, 2) for each in (query, key, value))
        return F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(0, 1)
