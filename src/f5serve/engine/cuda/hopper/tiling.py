"""Choose a product's tile. A lone request makes only one to three tiles a multiprocessor, so the fit matters most."""

from dataclasses import dataclass
from functools import cache
from math import ceil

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
    def stage_bytes(self) -> int:
        return (self.rows + self.columns) * 128

    @property
    def stages(self) -> int:
        return min(8, (SHARED_BYTES - SHARED_OVERHEAD) // self.stage_bytes)

    def tiles(self, rows: int, columns: int) -> int:
        return ceil(rows / (self.rows * self.cluster)) * self.cluster * ceil(columns / self.columns)


# Microseconds for a launch, for each wave of tiles, and for each 128 bytes of a wave's rows.
# They are least-squares fits to the four products of Base, from 1,200 to 17,600 rows, on an H100 SXM.
COSTS = {
    Tiling(128, 128, alternate=True, cluster=2): (3.39, 0.83, 0.319),
    Tiling(192, 96): (1.15, 1.88, 0.408),
    Tiling(192, 128): (1.31, 2.27, 0.480),
    Tiling(192, 192): (0.69, 3.78, 0.679),
    Tiling(128, 128): (1.14, 1.96, 0.344),
    Tiling(128, 224, cluster=2): (3.15, 1.96, 0.565),
    Tiling(128, 256): (1.83, 2.43, 0.629),
    Tiling(128, 96, alternate=True): (0.68, 0.90, 0.355),
}


@cache
def choose_tiling(rows: int, columns: int, row_bytes: int, multiprocessors: int) -> Tiling:
    def cost(tiling: Tiling) -> float:
        launch, wave, stage = COSTS[tiling]
        return launch + ceil(tiling.tiles(rows, columns) / multiprocessors) * (wave + stage * row_bytes / 128)

    return min(COSTS, key=cost)
