"""Vocos, inverse STFT included, as a plan for Triton's `tensorrt` backend."""

import threading
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from f5serve.core import limits
from f5serve.core.settings import Settings
from f5serve.engine.tensorrt import library
from f5serve.engine.tensorrt.build import compile_plan
from f5serve.engine.tensorrt.export import VOCODER_INPUT, VOCODER_OUTPUT, export_vocoder
from f5serve.engine.tensorrt.plan import Plan
from f5serve.engine.tensorrt.signature import Range
from f5serve.nn.device import resolve_device
from f5serve.vocoders.vocos_checkpoint import VocoderCheckpoint

PLAN_FILE = "vocoder.plan"
BATCH = Range(1, 1, 4)  # we send one mel at a time; upstream's config.pbtxt allows four
FRAMES = Range(limits.MIN_SPEECH_FRAMES, 512, limits.MAX_FRAMES)
PROFILE = {VOCODER_INPUT: [BATCH, FRAMES]}


def build_plan(checkpoint: VocoderCheckpoint, path: Path) -> None:
    """Export and build for the current GPU."""
    library.import_tensorrt()
    with TemporaryDirectory(dir=path.parent) as scratch:
        graph = Path(scratch) / "vocoder.onnx"
        export_vocoder(checkpoint, graph)
        compile_plan(graph, PROFILE, path)


class PlanVocoder:
    """The plan in this process. Safe to call from several threads."""

    def __init__(self, path: Path, device: torch.device | str) -> None:
        self._plan = Plan(path, VOCODER_OUTPUT, torch.device(device))
        self._lock = threading.Lock()

    def __call__(self, mel: np.ndarray) -> np.ndarray:
        """[channels, frames] to (frames - 1) * hop samples."""
        with self._lock:
            return self._plan.run({VOCODER_INPUT: torch.tensor(mel)[None]})[0].to("cpu", copy=True).numpy()


def build(checkpoint: VocoderCheckpoint, settings: Settings, folder: Path) -> None:
    build_plan(checkpoint, folder / PLAN_FILE)


def load(checkpoint: VocoderCheckpoint, settings: Settings, folder: Path) -> PlanVocoder:
    return PlanVocoder(folder / PLAN_FILE, resolve_device(settings))
