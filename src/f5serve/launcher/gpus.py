"""Which GPU each Triton sees. It is shown only its own, since it would take memory on all that it can find."""

import os
import re
import subprocess
from dataclasses import replace

from f5serve.core.errors import InputError, SetupError
from f5serve.core.settings import Settings

VARIABLE = "CUDA_VISIBLE_DEVICES"


def place(settings: Settings, gpus: str | None) -> tuple[Settings, list[str]]:
    """The settings that every Triton gets, and each one's CUDA_VISIBLE_DEVICES."""
    named = re.fullmatch(r"cuda:(\d+)", settings.device)
    if gpus is not None and named:
        raise InputError(f"Give --gpus or --device {settings.device}, not both")
    indices = _parse(gpus) if gpus is not None else [int(named[1]) if named else 0]
    if settings.device == "cpu":
        return settings, [""] * len(indices)
    if gpus is None and not named:
        return settings, [os.environ.get(VARIABLE, "0").split(",")[0]]
    visible = _visible()
    if (highest := max(indices)) >= len(visible):
        raise SetupError(f"There is no GPU {highest}: {len(visible)} are visible, numbered from 0")
    return replace(settings, device="cuda" if named or settings.device == "auto" else settings.device), [
        visible[index] for index in indices
    ]


def _parse(gpus: str) -> list[int]:
    if gpus == "all":
        return list(range(len(_visible()))) or [0]
    parts = [part.strip() for part in gpus.split(",")]
    if not all(part.isdecimal() for part in parts) or len(set(map(int, parts))) < len(parts):
        raise InputError(f"--gpus must be all, or different GPU numbers such as 0,1, not {gpus!r}")
    return [int(part) for part in parts]


def _visible() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if VARIABLE in os.environ:
        return [name.strip() for name in os.environ[VARIABLE].split(",") if name.strip()]
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
