"""Choose which layers stay in float16 when a model serves in FP8. docs/parity.md has the evidence for the budget.

The rule asks what FP8 does to the velocity, and not why. So it covers sharp attention and the layers that feed it,
bounds so loose that usual values underflow, and weights that cancel. Large scores or loose bounds that do no harm cost
nothing.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from f5serve.engine.cuda.layers import GEMMS, Layer
from f5serve.engine.cuda.modulation import Modulation
from f5serve.engine.cuda.ranges import with_values_in_range
from f5serve.engine.cuda.sensitivity import fp8_errors
from f5serve.nn.dit import DiT

BUDGET = 0.1  # for the error of all FP8 layers together, relative to the velocity


@dataclass(frozen=True)
class Fp8Choice:
    errors: Mapping[Layer, float]  # of each layer, if it alone is in FP8
    float16_layers: frozenset[Layer]

    @classmethod
    def within_budget(cls, errors: Mapping[Layer, float]) -> "Fp8Choice":
        """As few layers as will do stay in float16. Roundings are independent, so their errors add as squares."""
        kept = sorted(errors, key=errors.__getitem__)
        total = 0.0
        while kept and (total := math.hypot(total, errors[kept[0]])) <= BUDGET:
            del kept[0]
        return cls(errors, frozenset(kept))

    @property
    def error(self) -> float:
        return math.hypot(*(error for layer, error in self.errors.items() if layer not in self.float16_layers))

    def __str__(self) -> str:
        count = f"{len(self.float16_layers)} of {len(self.errors)} layers stay in float16"
        why = f"FP8 in all would move the velocity by {math.hypot(*self.errors.values()):.1%}"
        if not self.float16_layers:
            return f"{count}: {why}, and {BUDGET:.0%} is allowed"
        counts = Counter(name for _, name in self.float16_layers)
        kinds = ", ".join(f"{counts[name]} {name}" for name in GEMMS if counts[name])
        return f"{count} ({kinds}): {why}, and {BUDGET:.0%} is allowed. The rest move it by {self.error:.1%}"


def choose_fp8(dit: DiT, modulations: Sequence[Tensor]) -> Fp8Choice:
    """For a model whose values are in range, given `Modulation.spread`."""
    return Fp8Choice.within_budget(fp8_errors(dit, modulations))


def fp8_choice_on(device: torch.device, dit: DiT) -> Fp8Choice:
    """What the fused network chooses there."""
    modulations = Modulation(dit, device, torch.float16).spread()
    return choose_fp8(with_values_in_range(dit, modulations), modulations)
