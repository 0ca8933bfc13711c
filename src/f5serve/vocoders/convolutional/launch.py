"""Launch the kernels over a tensor's rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from f5serve.vocoders.convolutional import kernels
from f5serve.vocoders.convolutional.layers import ALIGNMENT, Activation, Layer

POINTWISE = {"BM": 64, "BN": ALIGNMENT}
_FLOAT32_TILE = {"BM": 64, "BN": ALIGNMENT, "BK": ALIGNMENT, "num_warps": 4, "num_stages": 3}

# For float16, by outputs and inputs. Never by the number of rows, since another tile might sum in another order.
Tiling = Callable[[int, int], dict[str, int]]


@dataclass(frozen=True)
class Rows:
    """Of a tensor: `rate` for each frame and `extra` more. `frames` is on the device, and at most `bucket`."""

    frames: Tensor
    bucket: int
    rate: int
    extra: int = 0

    @property
    def room(self) -> int:
        return self.bucket * self.rate + self.extra

    @property
    def arguments(self) -> tuple[Tensor, int, int, int]:
        return self.frames, self.rate, self.extra, self.room

    def empty(self, branches: int, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(branches, self.room, width, dtype=dtype, device=self.frames.device)

    def pointwise_grid(self, width: int) -> tuple[int, int]:
        return width // POINTWISE["BN"], math.ceil(self.room / POINTWISE["BM"])


def small_tile(outputs: int, inputs: int) -> dict[str, int]:
    return {"BM": 64, "BN": math.gcd(outputs, 64), "BK": math.gcd(inputs, 64), "num_warps": 4, "num_stages": 4}


def convolve(
    x: Tensor,
    each: Layer,
    rows: Rows,
    kept: Tensor | None = None,
    *,
    dtype: torch.dtype,
    adds: bool = False,
    then: Activation | None = None,
    tiling: Tiling = small_tile,
) -> Tensor:
    """Returns the result in `dtype`, as `then` activates it. No tensor that stands in for an absent one is touched."""
    branches, taps, outputs, inputs = each.weight.shape
    activated = rows.empty(branches if then else 0, outputs, dtype)
    tile = _FLOAT32_TILE if x.dtype == torch.float32 else tiling(outputs, inputs)
    kernels.convolve[outputs // tile["BN"], math.ceil(rows.room / tile["BM"]), branches](
        *(x, each.weight, each.affine, each.geometry, then.table if then else each.affine),
        *(each.affine if kept is None else kept, activated, *rows.arguments, x.shape[1]),
        *(inputs, outputs, taps, each.stride, int(adds), int(kept is not None), int(then is not None)),
        **tile,
    )
    return activated


def join(kept: Tensor, then: Activation, rows: Rows) -> Tensor:
    """The branches' mean, as `then` activates it."""
    branches, _, width = kept.shape
    x = rows.empty(1, width, then.dtype)
    kernels.join[rows.pointwise_grid(width)](kept, then.table, x, *rows.arguments, width, branches, **POINTWISE)
    return x
