"""Import TensorRT, choose its GPU, and keep its errors, which it logs and does not raise."""

import logging
from collections import deque
from functools import cache
from typing import Any

import torch

from f5serve.core.errors import SetupError
from f5serve.core.extras import needs_extra
from f5serve.core.settings import Settings
from f5serve.nn.device import resolve_device

OLDEST = (10, 14)

_log = logging.getLogger(__name__)
_errors: deque[str] = deque(maxlen=4)


def import_tensorrt() -> Any:
    try:
        with needs_extra("tensorrt", "Building or running a plan"):
            import tensorrt
    except (ImportError, OSError) as error:
        raise SetupError(f"TensorRT is installed but does not load: {error}") from error
    if tuple(map(int, tensorrt.__version__.split(".")[:2])) < OLDEST:
        raise SetupError(f"TensorRT {OLDEST[0]}.{OLDEST[1]} or later is needed, and this is {tensorrt.__version__}")
    return tensorrt


def versions() -> dict[str, str]:
    """A plan loads only in the TensorRT that built it."""
    return {"tensorrt": import_tensorrt().__version__}


def gpu_for(settings: Settings) -> torch.device:
    device = resolve_device(settings)
    if device.type != "cuda":
        raise SetupError("TensorRT needs a CUDA GPU, and the device is the CPU")
    return device


@cache  # TensorRT keeps a bare pointer to its logger for as long as the process lives
def logger(trt: Any) -> Any:
    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR):
                _errors.append(message)
                _log.error("TensorRT: %s", message)
            elif severity == trt.ILogger.WARNING:
                _log.warning("TensorRT: %s", message)

    return Logger()


def with_causes(failure: str) -> str:
    """`failure`, then the errors that TensorRT has logged since the last one."""
    causes = "; ".join(_errors)
    _errors.clear()
    return f"{failure}: {causes}" if causes else failure
