"""Choose a GEMM's tile. A lone request makes only one to three tiles a multiprocessor, so the fit matters most."""

from dataclasses import dataclass
from functools import cache
from math import ceil

ROW_BYTES = 128  # of every tile that the copy engine moves
SHARED_BYTES = 227 * 1024  # the most that a block may have
SHARED_OVERHEAD = 1024 + 256  # alignment and barriers


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    alternate: bool = False  # two warpgroups take tiles in turn, instead of sharing each
    cluster: int = 1

    @property
    def groups(self) -> int:
        return 3 if self.rows == 192 and not self.alternate else 2

    @property
    def slabs(self) -> int:
        """Of 64 rows, in each warpgroup's share of a tile."""
        return self.rows // 64 // (1 if self.alternate else self.groups)

    @property
    def stage_bytes(self) -> int:
        return (self.rows + self.columns) * ROW_BYTES

    @property
    def stages(self) -> int:
        return min(8, (SHARED_BYTES - SHARED_OVERHEAD) // self.stage_bytes)

    def tiles(self, rows: int, columns: int) -> int:
        return ceil(rows / (self.rows * self.cluster)) * self.cluster * ceil(columns / self.columns)


# Microseconds for a launch, for each wave of tiles, and for each 128 bytes of input in a wave's rows.
# They are least-squares fits to the four GEMMs of Base, from 800 to 17,600 rows, on an H100 SXM.
COSTS = {
    Tiling(64, 128, alternate=True): (0.66, 0.86, 0.259),
    Tiling(128, 96): (1.36, 1.07, 0.338),
    Tiling(128, 128): (1.36, 1.76, 0.349),
    Tiling(128, 128, alternate=True, cluster=2): (2.88, 0.63, 0.332),
    Tiling(128, 224, cluster=2): (2.00, 2.13, 0.575),
    Tiling(192, 96): (1.11, 1.57, 0.423),
    Tiling(192, 128): (1.14, 2.30, 0.479),
    Tiling(192, 192): (0.37, 4.04, 0.680),
}


@cache
def choose_tiling(rows: int, columns: int, row_bytes: int, multiprocessors: int) -> Tiling:
    def cost(tiling: Tiling) -> float:
        launch, wave, stage = COSTS[tiling]
        return launch + ceil(tiling.tiles(rows, columns) / multiprocessors) * (wave + stage * row_bytes / ROW_BYTES)

    return min(COSTS, key=cost)
