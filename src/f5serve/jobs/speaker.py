"""The model that a job uses, in this process or behind a server."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from f5serve.client.clip import Clip
from f5serve.core.chunk import Chunk
from f5serve.text.reading import Reading

Submit = Callable[[Clip, Chunk], Future[np.ndarray]]


@dataclass(frozen=True)
class Speaker:
    submit: Submit
    reading: Reading
    fingerprint: str  # of the weights
    in_flight: int  # chunks at a time

    @classmethod
    def described(cls, submit: Submit, reading: Reading, description: Mapping[str, Any]) -> "Speaker":
        """A GPU needs many chunks to fill its steps. A CPU gains nothing, and would lose them all if interrupted."""
        return cls(submit, reading, description["fingerprint"], 2 if description["device"] == "cpu" else 32)
