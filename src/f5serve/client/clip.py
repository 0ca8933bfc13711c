"""A reference clip as it travels to a server, which trims and checks it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Clip:
    samples: np.ndarray  # float32 mono, at `rate`
    rate: int
    transcript: str
