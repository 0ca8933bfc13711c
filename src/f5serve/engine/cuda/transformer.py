"""The layers at both ends, which the fused DiT and the fused UNetT share."""

from collections.abc import Sequence

import torch

from f5serve.engine.cuda.blocks import FusedBlock, FusedBlocks
from f5serve.engine.cuda.layers import half_convolution, half_linear
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.nn.dit import DiT
from f5serve.nn.unett import UNetT


class FusedTransformer(FusedBlocks):
    def __init__(
        self, model: DiT | UNetT, kernels: PortableKernels, half: torch.dtype, blocks: Sequence[FusedBlock]
    ) -> None:
        device = kernels.rope.device
        self._input = half_linear(model.input, device, half, -(-model.spec.channels // 64) * 64)
        self._output = half_linear(model.output, device, half)
        self._position = [
            half_convolution(each, device, half) for each in (model.position.first, model.position.second)
        ]
        super().__init__(kernels, half, blocks)

    def _make_buffers(self) -> None:
        super()._make_buffers()
        dim = self.kernels.spec.dim
        self._x, self._hidden, self._spare = map(self._buffer, (self._input.weight.shape[1], dim, dim))
