"""Choose a product's tile. A lone request makes only one to three tiles a multiprocessor, so the fit matters most."""

from dataclasses import dataclass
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


TILINGS = (Tiling(128, 128, True, 2), Tiling(128, 160), Tiling(192, 96), Tiling(128, 96))


def choose_tiling(rows: int, columns: int, row_bytes: int, multiprocessors: int) -> Tiling:
    if rows > 4608:
        return TILINGS[0]
    return min(TILINGS, key=lambda t: ceil(t.tiles(rows, columns) / multiprocessors) * (t.rows * t.columns + 2000 * (not t.alternate)))
