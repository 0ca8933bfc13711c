"""A transformer's operations on any GPU from Ampere on.

Each takes tensors cut to a bucket's rows, and touches only the frames that `batch` holds when it runs.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd

import torch
import triton
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from f5serve.core import limits
from f5serve.engine.cuda import tiles, triton_gemm, triton_kernels
from f5serve.engine.cuda.batch import SLAB, Batch
from f5serve.engine.cuda.launch import Launch, Operands, Operation, Tile
from f5serve.engine.cuda.layers import Convolution, Epilogue, Linear
from f5serve.engine.cuda.tuning import Tuner
from f5serve.nn.dit import EPS, POSITION_GROUPS, TransformerSpec, position_angles

TILE_ROWS = 128  # queries in an attention tile


def blocks_fit(spec: TransformerSpec) -> bool:
    return not spec.block or spec.reach <= spec.block <= TILE_ROWS


class PortableKernels:
    name = "portable"
    needs = "heads of 32, 64 or 128 channels, widths that are multiples of 64, and blocks of 30 to 128 frames"
    in_lanes = True  # see `Lanes`

    @staticmethod
    def fits(spec: TransformerSpec) -> bool:
        widths_fit = all(n % 64 == 0 for n in (spec.dim, spec.ff_dim, spec.attention_dim))
        return widths_fit and spec.head_dim in (32, 64, 128) and blocks_fit(spec)

    def __init__(self, spec: TransformerSpec, capacity: int, device: torch.device) -> None:
        self.spec = spec
        self.batch = Batch(capacity, self.cut, device)
        angles = position_angles(torch.arange(limits.MAX_FRAMES + 1), spec.head_dim)  # the UNetT has a time token
        self.rope = torch.stack([angles.cos(), angles.sin()], dim=-1).to(device)
        self.tuner: Tuner | None = None  # without one, each operation takes its first tile, and gives the same bits
        gpu = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
        self._has_descriptors, self._multiprocessors = (
            (gpu.major >= 9, gpu.multi_processor_count) if gpu else (False, 1)
        )

    def cut(self, lengths: tuple[int, ...]) -> list[list[int]]:
        """The slabs in each attention tile of each sequence."""
        return [[TILE_ROWS // SLAB] * triton.cdiv(length, TILE_ROWS) for length in lengths]

    def arrange(self, layer: Linear) -> Linear:
        """A block's layer in the form that `linear` reads."""
        return replace(layer, arranged=True)

    def norm(
        self, x: Tensor, out: Tensor, scales: Tensor, shifts: Tensor | None, gain: float = 1.0, *, eps: float = EPS
    ) -> None:
        """Layer norm and modulation. `scales` and `shifts` are [slots, dim] views of one table.

        Without `shifts` it is an RMS norm, whose weights are the `scales`.
        """
        triton_kernels.norm[(len(x),)](
            *(x, out, scales, shifts, self.batch.counts, self.batch.rows, gain),
            NORM_EPS=eps,
            SLOT_STRIDE=scales.stride(0),
            DIM=x.shape[1],
            BLOCK=triton.next_power_of_2(x.shape[1]),
            num_warps=2,
        )

    def linear(
        self, x: Tensor, layer: Linear, out: Tensor, epilogue: Epilogue, gates: Tensor | None = None, gain: float = 1.0
    ) -> None:
        outputs, inputs = layer.weight.shape
        head_dim, rotated = self.spec.head_dim, self.spec.rotated * self.spec.head_dim

        def launch(tile: Tile, on: Operands) -> Launch:
            depth = gcd(tile.depth // on.x.element_size(), inputs)
            factors: list[object] = [on.x, on.weight]
            if self._has_descriptors:
                blocks = [tile.rows, depth], [tile.columns, depth]
                factors = list(map(TensorDescriptor.from_tensor, factors, blocks))
            count = triton.cdiv(len(on.x), tile.rows) * triton.cdiv(outputs, tile.columns)
            return Launch(
                triton_gemm.linear,
                (self._multiprocessors if tile.persistent else count,),
                *(*factors, layer.bias, layer.scale, layer.head_norm, on.out, on.gates, self.rope),
                *(on.batch.counts, on.batch.rows, gain, 0 if on.gates is None else on.gates.stride(0)),
                N=outputs,
                K=inputs,
                EPILOGUE=epilogue.value,
                HEAD_DIM=head_dim,
                ROTATED=rotated,
                DESCRIPTORS=self._has_descriptors,
                PROGRAMS=self._multiprocessors if tile.persistent else 0,
                BM=tile.rows,
                BN=tile.columns,
                BK=depth,
                **tile.options(),
            )

        choices: Sequence[Tile] = tiles.DESCRIPTOR_GEMM if self._has_descriptors else tiles.GEMM
        name = f"GEMM with {epilogue.name}"
        if epilogue in (Epilogue.STORE, Epilogue.ADD) and not layer.arranged:
            choices = tiles.OUTER_GEMM
        elif epilogue == Epilogue.ROTATE:  # it takes whole heads, and its branch does not compile in a persistent loop
            choices = [tile for tile in choices if tile.columns >= head_dim and not tile.persistent]
            name += f" of {rotated} in heads of {head_dim}{'' if layer.head_norm is None else ' with a norm'}"
        self._run(Operation(name, choices, launch), Operands(self.batch, x, out, layer.weight, gates))

    def attention(self, qkv: Tensor, out: Tensor, gain: float = 1.0) -> None:
        def launch(tile: Tile, on: Operands) -> Launch:
            parts = TILE_ROWS // tile.rows
            return Launch(
                triton_kernels.attention,
                (self.spec.heads, parts * (len(on.x) // TILE_ROWS + limits.MAX_SEQUENCES)),
                *(on.x, on.out, on.batch.counts, on.batch.tiles, gain),
                WIDTH=self.spec.attention_dim,
                HEAD_DIM=self.spec.head_dim,
                PARTS=parts,
                BM=tile.rows,
                BN=tile.columns,
                **tile.options(),
            )

        name = f"attention in heads of {self.spec.head_dim}"
        choices = tiles.ATTENTION if self.spec.head_dim <= 64 else tiles.WIDE_ATTENTION
        self._run(Operation(name, choices, launch), Operands(self.batch, qkv, out))

    def convolution(self, x: Tensor, layer: Convolution, out: Tensor, epilogue: Epilogue) -> None:
        triton_kernels.convolution[(POSITION_GROUPS, triton.cdiv(len(x), 128))](
            *(x, layer.weight, layer.bias, out, self.batch.counts, self.batch.rows),
            DIM=self.spec.dim,
            WIDTH=self.spec.dim // POSITION_GROUPS,
            PADDED=layer.weight.shape[-1],
            REACH=self.spec.reach,
            EPILOGUE=epilogue.value,
            BM=128,
            num_warps=4,
            num_stages=3,
        )

    def _run(self, operation: Operation, operands: Operands) -> None:
        tile = self.tuner.tile(operation, operands) if self.tuner else operation.tiles[0]
        operation.launch(tile, operands).run()
