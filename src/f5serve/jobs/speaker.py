"""The model that a job uses, in this process or behind a server."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import SetupError
from f5serve.core.options import Defaults
from f5serve.text.normaliser import Normaliser

Submit = Callable[[Clip, Chunk], Future[np.ndarray]]


@dataclass(frozen=True)
class Speaker:
    submit: Submit
    reading: Normaliser
    defaults: Defaults
    model: str  # differs whenever the sound could
    in_flight: int  # chunks at a time

    @classmethod
    def described(cls, submit: Submit, description: Mapping[str, Any], replicas: int = 1) -> "Speaker":
        """A GPU needs many chunks to fill its steps. A CPU gains nothing, and would lose them all if interrupted."""
        if "fingerprint" not in description:
            raise SetupError("A batch job needs a server that says which model it runs, as `f5serve serve` does")
        model = f"{description['fingerprint']} {description['precision']}"
        in_flight = 2 if description["device"] == "cpu" else 32
        return cls(submit, Normaliser.described(description), Defaults.among(description), model, in_flight * replicas)
