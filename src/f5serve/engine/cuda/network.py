"""`nn.dit.DiT` on the fused kernels."""

import logging
from collections.abc import Collection
from typing import cast

import torch
from torch import Tensor

from f5serve.core.errors import SetupError
from f5serve.engine.cuda.blocks import FusedBlock, Norm
from f5serve.engine.cuda.blockwise import BlockwiseKernels
from f5serve.engine.cuda.fp8_choice import choose_fp8
from f5serve.engine.cuda.layers import GEMMS, Epilogue, Layer, half_linear
from f5serve.engine.cuda.modulation import Modulation
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.engine.cuda.ranges import fp8_gains, with_values_in_range
from f5serve.engine.cuda.speaker import SpeakerModulation
from f5serve.engine.cuda.transformer import FusedTransformer
from f5serve.nn.device import DTYPES
from f5serve.nn.dit import Block, DiT
from f5serve.nn.layout import Layout

log = logging.getLogger(__name__)


class FusedNetwork(FusedTransformer):
    """In FP8, a block's four GEMMs take FP8 inputs and weights, but for `float16_layers`. All else stays in float16."""

    def __init__(
        self,
        dit: DiT,
        kernels: PortableKernels,
        precision: str,
        cache_slots: int = 0,
        float16_layers: Collection[Layer] | None = None,
    ) -> None:
        """Unless they are given, the `float16_layers` are chosen from the weights."""
        half, spec, capacity, device = DTYPES[precision], dit.spec, len(kernels.batch.rows), kernels.rope.device
        if precision == "fp8" and spec.speaker_dim:
            raise SetupError("FP8's scales follow from the weights, and this model's activations follow the speaker")
        self._blockwise = BlockwiseKernels(spec, capacity, cache_slots, device, half) if spec.block else None
        self._modulation = Modulation(dit, device, half)
        modulations = self._modulation.spread()
        if half == torch.float16:
            dit = with_values_in_range(dit, modulations)
        if precision == "fp8" and float16_layers is None:
            log.info("%s", choice := choose_fp8(dit, modulations))
            float16_layers = choice.float16_layers
        self.float16_layers = frozenset(float16_layers or ())
        blocks = []
        for index, (block, modulation) in enumerate(zip(cast(list[Block], dit.blocks), modulations, strict=True)):
            narrow = [name for name in GEMMS if precision == "fp8" and (index, name) not in self.float16_layers]
            possible = fp8_gains(block, modulation) if narrow else None
            blocks.append(FusedBlock.of(block, kernels, half, {name: getattr(possible, name) for name in narrow}))
        self._long_skip = dit.long_skip and half_linear(dit.long_skip, device, half)
        super().__init__(dit, kernels, half, blocks)

    def load(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> int:
        slots = [self._modulation.slot(value) for value in time.tolist()]
        if self._speaker:
            self._speaker.load(condition, slots, layout)
        else:
            self.kernels.batch.upload(layout, slots)
            self._hidden[: layout.frames] = condition
        if self._blockwise:
            self._blockwise.upload(layout)
        self._x[: layout.frames, : x.shape[1]] = x
        return layout.frames

    def run(self, rows: int) -> Tensor:
        kernels, dim = self.kernels, self.kernels.spec.dim
        hidden, spare, joined = (buffer[:rows] for buffer in (self._hidden, self._spare, self._joined))

        def norm(scale: Tensor, shift: Tensor) -> Norm:
            return lambda x, out, gain: kernels.norm(x, out, scale, shift, gain)

        # Hopper's kernels read the table before they wait for earlier ones. The input's GEMM is not one of them.
        table = self._speaker.run(hidden) if self._speaker else self._modulation.table
        *modulations, final_scale, final_shift = table.split(dim, dim=1)

        kernels.linear(self._x[:rows], self._input, hidden, Epilogue.ADD)
        for index, (x, out, epilogue) in enumerate([(hidden, spare, Epilogue.STORE), (spare, hidden, Epilogue.ADD)]):
            kernels.convolution(x, self._position[index], out, epilogue)
            if self._blockwise:
                self._blockwise.convolution(index, x, self._position[index], out, epilogue)
        if self._long_skip:
            joined[:, dim:] = hidden
        for index in range(len(self._blocks)):
            shift, scale, gate, ff_shift, ff_scale, ff_gate = modulations[6 * index : 6 * index + 6]
            self._block(index, hidden, norm(scale, shift), gate, norm(ff_scale, ff_shift), ff_gate)
        if self._long_skip:
            joined[:, :dim] = hidden
            kernels.linear(joined, self._long_skip, hidden, Epilogue.STORE)
        kernels.norm(hidden, spare, final_scale, final_shift)
        kernels.linear(spare, self._output, self.velocity[:rows], Epilogue.STORE)
        return self.velocity

    def _make_buffers(self) -> None:
        super()._make_buffers()
        spec = self.kernels.spec
        self._joined = self._buffer(2 * spec.dim if self._long_skip else 0)
        self._speaker = None
        if spec.condition_dim > spec.dim:
            self._speaker = SpeakerModulation(self._modulation, self.kernels.batch, self._buffer(spec.condition_dim))
