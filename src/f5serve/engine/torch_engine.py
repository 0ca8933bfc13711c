"""The `torch` engine, which needs nothing built ahead. It takes the fastest kernels that the GPU and model allow."""

import logging
import os
from pkgutil import resolve_name

import torch

from f5serve.checkpoint.load import Checkpoint
from f5serve.core.errors import SetupError
from f5serve.core.options import check_choice
from f5serve.core.settings import Settings
from f5serve.engine.eager import EagerEngine
from f5serve.engine.seam import Engine, resolve_device, resolve_precision

log = logging.getLogger(__name__)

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


def open_torch_engine(checkpoint: Checkpoint, settings: Settings) -> Engine:
    device, precision = resolve_device(settings), resolve_precision(settings)
    capability = torch.cuda.get_device_capability(device) if device.type == "cuda" else None
    *preferred, last = _allowed(kernel_families(capability, precision), f"{precision} on {device}")
    for family in preferred:
        try:
            return _open(family, checkpoint, device, precision, settings.frame_budget)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a compiler or driver that is missing or too old
            log.warning("The %s kernels cannot run, so slower ones will: %s", family, error)
    return _open(last, checkpoint, device, precision, settings.frame_budget)


def _allowed(families: list[str], situation: str) -> list[str]:
    forced = os.environ.get(VARIABLE) or "auto"
    check_choice(VARIABLE, forced, ("auto", *FUSED, "plain"))
    if forced != "auto" and forced not in families:
        raise SetupError(f"{VARIABLE} is {forced}, but {situation} can use only {' or '.join(families)} kernels")
    return families if forced == "auto" else [forced]


def _open(family: str, checkpoint: Checkpoint, device: torch.device, precision: str, frame_budget: int) -> Engine:
    if family == "plain":
        return EagerEngine(checkpoint, device, precision, frame_budget)
    from f5serve.engine.cuda.engine import FusedEngine

    kernels = resolve_name(FUSED[family])
    if not kernels.fits(checkpoint.spec):
        raise SetupError(f"the {family} kernels need {kernels.needs}")
    return FusedEngine(checkpoint, kernels, device, precision, frame_budget)
