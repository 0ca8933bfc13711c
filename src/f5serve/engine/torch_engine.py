"""The `torch` engine, which needs nothing built ahead, and the families of kernels that it can run on."""

import os
from pathlib import Path
from pkgutil import resolve_name

import torch

from f5serve.core.errors import SetupError
from f5serve.core.fields import check_choice
from f5serve.core.settings import Settings
from f5serve.engine.base import Engine
from f5serve.engine.eager import EagerEngine
from f5serve.families.f5.load import Checkpoint
from f5serve.nn.device import resolve_device, resolve_precision

VARIABLE = "F5SERVE_KERNELS"
FUSED = {
    "hopper": "f5serve.engine.cuda.hopper.kernels:HopperKernels",
    "portable": "f5serve.engine.cuda.portable:PortableKernels",
}


def kernel_families(capability: tuple[int, int] | None, precision: str) -> list[str]:
    """What can run, fastest first. A CPU has no capability."""
    families = []
    if capability is not None and precision != "fp32":
        families += ["hopper"] * (capability == (9, 0)) + ["portable"] * (capability >= (8, 0))
    return families + ["plain"] * (precision != "fp8")


def allowed_kernels(settings: Settings) -> list[str]:
    """The families to try, in order."""
    device, precision = resolve_device(settings), resolve_precision(settings)
    families = kernel_families(torch.cuda.get_device_capability(device) if device.type == "cuda" else None, precision)
    forced = os.environ.get(VARIABLE) or "auto"
    check_choice(VARIABLE, forced, ("auto", *FUSED, "plain"))
    if forced != "auto" and forced not in families:
        usable = " or ".join(families)
        raise SetupError(f"{VARIABLE} is {forced}, but {precision} on {device} can use only {usable} kernels")
    return families if forced == "auto" else [forced]


def open_torch_engine(
    checkpoint: Checkpoint, settings: Settings, folder: Path | None = None, *, kernels: str = "plain"
) -> Engine:
    """On these kernels or not at all, since any others have not been checked."""
    device, precision = resolve_device(settings), resolve_precision(settings)
    if kernels == "plain":
        return EagerEngine(checkpoint, device, precision, settings.frame_budget)
    from f5serve.engine.cuda.engine import FusedEngine

    family = resolve_name(FUSED[kernels])
    if not family.fits(checkpoint.spec):
        raise SetupError(f"the {kernels} kernels need {family.needs}")
    return FusedEngine(checkpoint, family, device, precision, settings.frame_budget)
