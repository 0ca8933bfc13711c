"""Whether f5_tts gets a copy of the vocoder. It imports no torch, so that `serve` can check the choice at once."""

import os

from f5serve.backend.parameters import LOCAL_VOCODER_CHOICES
from f5serve.core.fields import check_choice

VARIABLE = "F5SERVE_LOCAL_VOCODER"


def wanted_local_vocoder() -> str:
    wanted = os.environ.get(VARIABLE) or "auto"
    check_choice(VARIABLE, wanted, ("auto", *LOCAL_VOCODER_CHOICES))
    return wanted


def local_vocoder(wanted: str, vocoder: str, device: str) -> str:
    """f5_tts can run only the PyTorch vocoder, which has not been chosen where a plan serves."""
    if vocoder == "tensorrt":
        return "never"
    if wanted == "auto":
        return "never" if device == "cpu" else "idle"
    return wanted
