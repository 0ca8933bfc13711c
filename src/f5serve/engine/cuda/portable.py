"""The DiT's operations on any GPU from Ampere on.

Each takes tensors cut to a bucket's rows, and touches only the frames that `batch` holds when it runs.
"""

import torch
import triton
from torch import Tensor

from f5serve.core import limits
from f5serve.engine.cuda import triton_kernels
from f5serve.engine.cuda.batch import SLAB, Batch
from f5serve.engine.cuda.layers import Convolution, Epilogue, Linear, Norm
from f5serve.nn.dit import POSITION_GROUPS, DiTSpec, position_angles

TILE_ROWS = 128  # queries in an attention tile


def blocks_fit(spec: DiTSpec) -> bool:
    return not spec.block or spec.reach <= spec.block <= TILE_ROWS


class PortableKernels:
    name = "portable"
    needs = "heads of 32, 64 or 128 channels, widths that are multiples of 64, and blocks of 30 to 128 frames"

    @staticmethod
    def fits(spec: DiTSpec) -> bool:
        widths_fit = all(n % 64 == 0 for n in (spec.dim, spec.ff_dim, spec.attention_dim))
        return widths_fit and spec.head_dim in (32, 64, 128) and blocks_fit(spec)

    def __init__(self, spec: DiTSpec, capacity: int, device: torch.device) -> None:
        self.spec = spec
        self.batch = Batch(capacity, self.cut, device)
        angles = position_angles(torch.arange(limits.MAX_FRAMES), spec.head_dim)
        self.rope = torch.stack([angles.cos(), angles.sin()], dim=-1).to(device)

    def cut(self, lengths: tuple[int, ...]) -> list[list[int]]:
        """The slabs in each attention tile of each sequence."""
        return [[TILE_ROWS // SLAB] * triton.cdiv(length, TILE_ROWS) for length in lengths]

    def arrange(self, layer: Linear) -> Linear:
        """A block's layer in the form that `linear` reads."""
        return layer

    def norm(self, x: Tensor, out: Tensor, scales: Tensor, shifts: Tensor, gain: float = 1.0) -> None:
        """Layer norm and modulation. `scales` and `shifts` are [slots, dim] views of one table."""
        triton_kernels.norm[(len(x),)](
            *(x, out, scales, shifts, self.batch.counts, self.batch.rows, gain),
            SLOT_STRIDE=scales.stride(0),
            DIM=x.shape[1],
            BLOCK=triton.next_power_of_2(x.shape[1]),
            num_warps=2,
        )

    def linear(
        self, x: Tensor, layer: Linear, out: Tensor, epilogue: Epilogue, gates: Tensor | None = None, gain: float = 1.0
    ) -> None:
        outputs, inputs = layer.weight.shape
        rows = 128 if len(x) * outputs >= 2**22 else 64  # small GEMMs need more tiles to fill the GPU
        triton_kernels.linear[(triton.cdiv(outputs, 128), triton.cdiv(len(x), rows))](
            *(x, layer.weight, layer.bias, layer.scale, layer.head_norm, out, gates, self.rope),
            *(self.batch.counts, self.batch.rows, gain),
            SLOT_STRIDE=0 if gates is None else gates.stride(0),
            N=outputs,
            K=inputs,
            EPILOGUE=epilogue.value,
            HEAD_DIM=self.spec.head_dim,
            ROTATED=self.spec.rotated * self.spec.head_dim,
            BM=rows,
            BN=128,
            BK=128 if x.element_size() == 1 and inputs % 128 == 0 else 64,
            num_warps=rows // 16,
            num_stages=3,
        )

    def residual(self, x: Tensor, layer: Linear, hidden: Tensor, gates: Tensor, norm: Norm | None) -> None:
        """Add the gated layer to `hidden`, and then take the norm of the sum."""
        self.linear(x, layer, hidden, Epilogue.GATE, gates)
        if norm:
            self.norm(hidden, *norm)

    def attention(self, qkv: Tensor, out: Tensor, gain: float = 1.0) -> None:
        triton_kernels.attention[(self.spec.heads, len(qkv) // TILE_ROWS + limits.MAX_SEQUENCES)](
            *(qkv, out, self.batch.counts, self.batch.tiles, gain),
            WIDTH=self.spec.attention_dim,
            HEAD_DIM=self.spec.head_dim,
            BM=TILE_ROWS,
            BN=64,
            num_warps=8,
            num_stages=3 if self.spec.head_dim <= 64 else 2,
        )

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
