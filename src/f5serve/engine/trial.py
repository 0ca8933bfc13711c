"""Build and check one candidate. As a program, this is the child process of `engine.isolation`."""

import faulthandler
import json
import os
import signal
import sys
import threading
import traceback
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name

import torch

from f5serve.checkpoint.load import load_checkpoint
from f5serve.checkpoint.vocoder import VocoderCheckpoint, load_vocoder
from f5serve.core.errors import F5ServeError
from f5serve.core.settings import Settings
from f5serve.engine.candidates import Candidate
from f5serve.engine.parity import check_engine, check_vocoder
from f5serve.engine.seam import resolve_device
from f5serve.engine.selection import Report


def run_trial(candidate: Candidate, settings: Settings, folder: Path, *, build: bool) -> Report:
    device = resolve_device(settings)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # TensorRT builds for the current device
    stage = "read the model"
    try:
        checkpoint = load_checkpoint(settings) if candidate.role == "engine" else load_vocoder(settings)
        if build and candidate.builder:
            stage = "build"
            resolve_name(candidate.builder)(checkpoint, settings, folder)
        stage = "load"
        loaded = candidate.load(checkpoint, settings, folder)
        stage = "run"
        if isinstance(checkpoint, VocoderCheckpoint):
            return check_vocoder(loaded, checkpoint, device)
        return check_engine(loaded, checkpoint, is_reference=candidate.is_reference(device))
    except F5ServeError as error:
        cause = str(error)
    except Exception as error:
        traceback.print_exc()
        cause = f"{type(error).__name__}: {error}"
    return Report(failure=f"it failed to {stage}: {cause.strip():.2000}")


def _die_with_parent() -> None:
    """The parent holds our standard input open, so its end means that nobody is waiting any more."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def main(order: dict) -> None:
    faulthandler.enable()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    candidate, settings = Candidate(**order["candidate"]), Settings(**order["settings"])
    report = run_trial(candidate, settings, Path(order["folder"]), build=order["build"])
    Path(order["answer"]).write_text(json.dumps(asdict(report)), encoding="utf-8")
    os._exit(0)  # GPU libraries can crash or hang as they unload, which says nothing about the engine


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
