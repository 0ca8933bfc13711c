"""A reference clip and its words, as a user gives them and as they travel to a model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `--help` would spend a tenth of a second on it
    import numpy as np


@dataclass(frozen=True, eq=False)
class Clip:
    samples: "np.ndarray"  # float32 mono, at `rate`
    rate: int
    transcript: str

    @property
    def nbytes(self) -> int:
        return self.samples.nbytes + len(self.transcript)
