"""Put a kernel's source together from its file, its constants and its tensor-core instructions."""

from functools import cache
from pathlib import Path

import torch

_FOLDER = Path(__file__).parent


def storage(dtype: torch.dtype) -> str:
    return f"u{8 * dtype.itemsize}"


@cache
def mma(name: str, columns: int, *, fp8: bool = False, from_registers: bool = False) -> str:
    """A function for one `wgmma` of 64 rows. PTX names every accumulator, so each width needs its own text.

    With `from_registers`, the left operand is in registers and the right one has the summed axis as its rows.
    """
    count = columns // 2
    left = [f'"r"(a[{i}])' for i in range(4)] if from_registers else ['"l"(a)']
    slots = [f"%{i}" for i in range(count + len(left) + 2)]
    sums, a = ", ".join(slots[:count]), ", ".join(slots[count:-2])
    shape = f"m64n{columns}k32.f32.e4m3.e4m3" if fp8 else f"m64n{columns}k16.f32.f16.f16"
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


@cache
def source(file: str, *functions: str, **constants: object) -> str:
    defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return "".join([(_FOLDER / "common.cuh").read_text(), *functions, defines, (_FOLDER / file).read_text()])
