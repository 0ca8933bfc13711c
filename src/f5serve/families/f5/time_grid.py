"""The times at which the flow is evaluated."""

from functools import lru_cache

import torch

# Upstream's empirically pruned grids, in thirty-seconds.
PRUNED = {
    5: (0, 2, 4, 8, 16, 32),
    6: (0, 2, 4, 6, 8, 16, 32),
    7: (0, 2, 4, 6, 8, 16, 24, 32),
    10: (*range(0, 8, 2), *range(8, 33, 4)),
    12: (*range(0, 16, 2), *range(16, 33, 4)),
    16: (*range(8), *range(8, 16, 2), *range(16, 33, 4)),
}


@lru_cache(maxsize=256)
def time_grid(steps: int, sway: float) -> tuple[float, ...]:
    """`steps + 1` float32 values from 0 to 1. A negative sway crowds them toward 0."""
    times = torch.tensor(PRUNED[steps]) / 32 if steps in PRUNED else torch.linspace(0, 1, steps + 1)
    times = times + sway * (torch.cos(torch.pi / 2 * times) - 1 + times)
    return (*times[:-1].tolist(), 1.0)
