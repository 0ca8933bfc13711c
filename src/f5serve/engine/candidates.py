"""The ways to run the DiT and the vocoder, in the order that `auto` tries them."""

from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from f5serve.core.settings import Settings

if TYPE_CHECKING:
    import torch

    from f5serve.checkpoint.load import Checkpoint
    from f5serve.checkpoint.vocoder import VocoderCheckpoint

PLAN_FILE = "vocoder.plan"


@dataclass(frozen=True)
class Candidate:
    """Its functions are named as "module:function", so that only the process that calls one imports it."""

    role: str  # "engine" or "vocoder"
    name: str
    loader: str  # (checkpoint, settings, folder) to an engine or a vocoder
    builder: str | None = None  # (checkpoint, settings, folder), and writes only there
    versions: str | None = None  # () to its libraries' versions; raises SetupError if they are absent
    needs_gpu: bool = False
    lacks_fp8: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.role}"

    def is_reference(self, device: "torch.device") -> bool:
        """On a CPU, `torch` is the plain model in float32."""
        return self.name == "torch" and device.type == "cpu"

    def load(self, checkpoint: Any, settings: Settings, folder: Path | None) -> Any:
        return resolve_name(self.loader)(checkpoint, settings, folder)


def _built_engine(name: str) -> Candidate:
    package = f"f5serve.engine.{name}"
    return Candidate("engine", name, f"{package}.load:load", f"{package}.build:build", f"{package}.load:versions", True)


ENGINES = {
    "trtllm": _built_engine("trtllm"),
    "tensorrt": replace(_built_engine("tensorrt"), lacks_fp8=True),
    "torch": Candidate("engine", "torch", f"{__name__}:_load_torch_engine"),
}
VOCODERS = {
    "tensorrt": Candidate(
        "vocoder", "tensorrt", f"{__name__}:_load_plan", f"{__name__}:_build_plan", ENGINES["tensorrt"].versions, True
    ),
    "torch": Candidate("vocoder", "torch", f"{__name__}:_load_torch_vocoder"),
}


def _load_torch_engine(checkpoint: "Checkpoint", settings: Settings, folder: Path | None) -> Any:
    from f5serve.engine.torch_engine import open_torch_engine

    return open_torch_engine(checkpoint, settings)


def _load_torch_vocoder(checkpoint: "VocoderCheckpoint", settings: Settings, folder: Path | None) -> Any:
    from f5serve.engine.seam import resolve_device
    from f5serve.engine.torch_vocoder import TorchVocoder

    return TorchVocoder(checkpoint, resolve_device(settings))


def _build_plan(checkpoint: "VocoderCheckpoint", settings: Settings, folder: Path) -> None:
    from f5serve.engine.tensorrt.vocoder import build_plan

    build_plan(checkpoint, folder / PLAN_FILE)


def _load_plan(checkpoint: "VocoderCheckpoint", settings: Settings, folder: Path) -> Any:
    from f5serve.engine.seam import resolve_device
    from f5serve.engine.tensorrt.vocoder import PlanVocoder

    return PlanVocoder(folder / PLAN_FILE, resolve_device(settings))
