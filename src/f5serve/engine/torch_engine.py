"""The `torch` engine, which needs nothing built ahead."""

from f5serve.checkpoint.load import Checkpoint
from f5serve.core.settings import Settings
from f5serve.engine.eager import EagerEngine
from f5serve.engine.seam import Engine, resolve_device, resolve_precision


def open_torch_engine(checkpoint: Checkpoint, settings: Settings) -> Engine:
    return EagerEngine(checkpoint, resolve_device(settings), resolve_precision(settings), settings.frame_budget)
