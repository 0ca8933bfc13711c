"""The vocoder as a plan for Triton's `tensorrt` backend."""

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
from f5serve.engine.tensorrt.runner import LoadedPlan
from f5serve.engine.tensorrt.signature import Range
from f5serve.nn.device import resolve_device
from f5serve.vocoders.base import Vocoder, check_span
from f5serve.vocoders.vocos import MEL

PLAN_FILE = "vocoder.plan"
BATCH = Range(1, 1, 4)  # we send one mel at a time; upstream's config.pbtxt allows four
FRAMES = Range(limits.MIN_SPEECH_FRAMES, 512, limits.MAX_FRAMES)
PROFILE = {VOCODER_INPUT: [BATCH, FRAMES]}

versions = library.versions


class PlanVocoder:
    """The plan as a `Vocode` in this process."""

    def __init__(self, path: Path, device: torch.device | str, hop: int = MEL.hop_length) -> None:
        self._plan = LoadedPlan(path, VOCODER_OUTPUT, torch.device(device))
        self._hop, self._lock = hop, threading.Lock()

    def __call__(self, mel: np.ndarray, /, start: int = 0) -> np.ndarray:
        check_span(mel.shape[1], start)
        with self._lock:
            samples = self._plan.run({VOCODER_INPUT: torch.tensor(mel)[None]})[0]
            return samples[start * self._hop :].to("cpu", copy=True).numpy()


def build(vocoder: Vocoder, settings: Settings, folder: Path) -> None:
    vocoder.check_exportable()
    library.import_tensorrt()
    with TemporaryDirectory(dir=folder) as scratch:
        graph = Path(scratch) / "vocoder.onnx"
        export_vocoder(vocoder, graph)
        compile_plan(graph, PROFILE, folder / PLAN_FILE)


def load(vocoder: Vocoder, settings: Settings, folder: Path) -> PlanVocoder:
    return PlanVocoder(folder / PLAN_FILE, resolve_device(settings), vocoder.mel.hop_length)
