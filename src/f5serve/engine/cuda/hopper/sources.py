"""Put each kernel's source together from its file, its constants and its tensor-core instructions."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

from f5serve.engine.cuda.batch import SLAB
from f5serve.engine.cuda.hopper.tiling import ROW_BYTES, SHARED_OVERHEAD, Tiling
from f5serve.engine.cuda.layers import FP8, Epilogue
from f5serve.nn.dit import EPS
from f5serve.nn.layout import GAP

WARPGROUP = 128
HEAD_DIM = GROUP_WIDTH = 64
NORM_WARPS = 4
TILE_SLABS = 3  # a warpgroup each, in attention and the convolutions
ATTENTION_KEYS, ATTENTION_STAGES = 128, 4
TAP_STAGES, WINDOW_ROWS = 16, 96
EPILOGUES = (Epilogue.STORE, Epilogue.GATE, Epilogue.GELU, Epilogue.ROTATE)


class KernelSource(NamedTuple):
    text: str
    threads: int
    shared_bytes: int = 0


@cache
def norm(dim: int, slot_stride: int, out: torch.dtype, eps: float = EPS, *, rms: bool = False) -> KernelSource:
    text = _text(
        "norm.cu", out, DIM=dim, SLOT_STRIDE=slot_stride, WARPS=NORM_WARPS, RMS=int(rms), EPS=eps, Out=_storage(out)
    )
    return KernelSource(text, 32 * NORM_WARPS)


@cache
def linear(
    tiling: Tiling,
    outputs: int,
    inputs: int,
    epilogue: Epilogue,
    slot_stride: int,
    rotated: int,
    x: torch.dtype,
    out: torch.dtype,
) -> KernelSource:
    text = _text(
        "epilogue.cuh linear.cu",
        x,
        _mma("mma", tiling.columns, fp8=x == FP8),
        N=outputs,
        K=inputs,
        BM=tiling.rows,
        BN=tiling.columns,
        GROUPS=tiling.groups,
        SLABS=tiling.slabs,
        ALTERNATE=int(tiling.alternate),
        CLUSTER=tiling.cluster,
        STAGES=tiling.stages,
        EPILOGUE=epilogue.value,
        **{kind.name: kind.value for kind in EPILOGUES},
        SLOT_STRIDE=slot_stride,
        ROTATED=rotated,
        In=_storage(x),
        Out=_storage(out),
    )
    return KernelSource(text, (tiling.groups + 1) * WARPGROUP, tiling.stages * tiling.stage_bytes + SHARED_OVERHEAD)


@cache
def attention(heads: int, out: torch.dtype) -> KernelSource:
    text = _text(
        "softmax.cuh attention.cu",
        out,
        *(_mma("score", keys) for keys in range(16, ATTENTION_KEYS + 1, 16)),
        _mma("weigh", HEAD_DIM, from_registers=True),
        HEADS=heads,
        GROUPS=TILE_SLABS,
        BN=ATTENTION_KEYS,
        STAGES=ATTENTION_STAGES,
        Out=_storage(out),
    )
    rows = 2 * (TILE_SLABS * SLAB + ATTENTION_STAGES * ATTENTION_KEYS)  # two tiles of queries; keys and values
    return KernelSource(text, (TILE_SLABS + 1) * WARPGROUP, rows * ROW_BYTES + SHARED_OVERHEAD)


@cache
def convolution(dim: int, adds: bool, dtype: torch.dtype, reach: int = GAP) -> KernelSource:
    text = _text(
        "convolution.cu",
        dtype,
        _mma("mma", GROUP_WIDTH),
        DIM=dim,
        TAPS=2 * GAP + 1,
        REACH=reach,
        GROUPS=TILE_SLABS,
        STAGES=TAP_STAGES,
        WINDOW_ROWS=WINDOW_ROWS,
        ADDS=int(adds),
    )
    rows = TILE_SLABS * WINDOW_ROWS + TAP_STAGES * GROUP_WIDTH
    return KernelSource(text, (TILE_SLABS + 1) * WARPGROUP, rows * ROW_BYTES + SHARED_OVERHEAD)


def _storage(dtype: torch.dtype) -> str:
    return f"u{8 * dtype.itemsize}"


def _mma(name: str, columns: int, *, fp8: bool = False, from_registers: bool = False) -> str:
    """A function for one `wgmma` of 64 rows. PTX names every accumulator, so each width needs its own text.

    With `from_registers`, the left operand is in registers and the right one has the summed axis as its rows.
    """
    count = columns // 2
    left = [f'"r"(a[{i}])' for i in range(4)] if from_registers else ['"l"(a)']
    slots = [f"%{i}" for i in range(count + len(left) + 2)]
    sums, a = ", ".join(slots[:count]), ", ".join(slots[count:-2])
    shape = f"m64n{columns}k32.f32.e4m3.e4m3" if fp8 else f'm64n{columns}k16.f32." HALF "." HALF "'
    transposes = "" if fp8 else ", 1" if from_registers else ", 0, 0"
    outputs = ", ".join(f'"+f"(d[{i}])' for i in range(count))
    return f"""
DEVICE void {name}(float (&d)[{count}], {"const u32 (&a)[4]" if from_registers else "u64 a"}, u64 b, int accumulate) {{
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, {slots[-1]}, 0; wgmma.mma_async.sync.aligned.{shape} "
               "{{{sums}}}, {"{" + a + "}" if from_registers else a}, {slots[-2]}, p, 1, 1{transposes}; }}"
               : {outputs}
               : {", ".join(left)}, "l"(b), "r"(accumulate));
}}
"""


def _text(files: str, dtype: torch.dtype, *functions: str, **constants: object) -> str:
    """`dtype` is that of the blocks' activations. Beside FP8, the halves are float16."""
    half = '#define HALF "bf16"\n' if dtype == torch.bfloat16 else '#define HALF "f16"\n'
    common, *own = (Path(__file__).with_name(name).read_text("utf-8") for name in ("common.cuh", *files.split()))
    definitions = [f"#define {name} {value}\n" for name, value in constants.items()]
    return "".join([half, common, *functions, *definitions, *own])
