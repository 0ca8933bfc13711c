"""Open a `tensorrt` engine that has been built."""

from pathlib import Path

from f5serve.core.settings import Settings
from f5serve.engine.base import Engine
from f5serve.engine.tensorrt import library
from f5serve.engine.tensorrt.build import PLAN_FILE
from f5serve.engine.tensorrt.runner import PlanEngine
from f5serve.families.f5.load import Checkpoint


def versions() -> dict[str, str]:
    """A plan loads only in the TensorRT that built it."""
    return {"tensorrt": library.import_tensorrt().__version__}


def load(checkpoint: Checkpoint, settings: Settings, folder: Path) -> Engine:
    return PlanEngine("tensorrt", folder / PLAN_FILE, settings)
