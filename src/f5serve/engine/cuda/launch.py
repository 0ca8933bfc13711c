"""One call of a kernel in the Triton language, in a form that can be compiled and timed with any of its tiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from f5serve.engine.cuda.batch import Batch


class Tile(NamedTuple):
    """The share of an operation that one program takes, and how the program is built."""

    rows: int
    columns: int
    warps: int
    stages: int  # of loads in flight
    depth: int = 128  # the bytes of a row that a GEMM takes at a time
    registers: int | None = None  # a limit for each thread, which lets more programs share a multiprocessor
    persistent: bool = False  # one program on each multiprocessor, which takes tile after tile

    def options(self) -> dict[str, object]:
        """Left to itself, the compiler might fuse a product with a sum in one tile and not in another."""
        return {
            "num_warps": self.warps,
            "num_stages": self.stages,
            "maxnreg": self.registers,
            "enable_fp_fusion": False,
        }


class Operands(NamedTuple):
    """What the tuner replaces with tensors of its own."""

    batch: Batch
    x: Tensor
    out: Tensor
    weight: Tensor | None = None
    gates: Tensor | None = None


class Launch:
    def __init__(self, kernel: Any, grid: tuple[int, ...], *arguments: object, **options: object) -> None:
        self._kernel, self._grid, self._arguments, self._options = kernel, grid, arguments, options

    def compile(self) -> Any:
        return self._kernel.warmup(*self._arguments, grid=self._grid, **self._options)

    def run(self) -> None:
        self._kernel[self._grid](*self._arguments, **self._options)


@dataclass(frozen=True)
class Operation:
    name: str  # with the widths and types of the operands, it tells apart all that compile differently
    tiles: Sequence[Tile]  # the first fits every GPU
    launch: Callable[[Tile, Operands], Launch]
