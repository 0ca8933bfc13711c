"""Convert a checkpoint and run `trtllm-build` on it. Nothing is copied into the installed package."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from f5serve.core import limits
from f5serve.core.bundled import bundled
from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine.tensorrt import library
from f5serve.engine.tensorrt.signature import axis_ranges, unfused_sequences
from f5serve.engine.trtllm.convert import ARCHITECTURE, convert
from f5serve.engine.trtllm.fp8 import measure_peaks
from f5serve.engine.trtllm.load import versions
from f5serve.families.f5.load import Checkpoint
from f5serve.nn.device import DTYPES, resolve_precision

LOG_FILE = "trtllm-build.log"
LOG_LINES = 8  # quoted in an error


def build(checkpoint: Checkpoint, settings: Settings, folder: Path) -> None:
    """Write the `trtllm` engine, its config.json and the builder's log into `folder`."""
    versions()
    device, precision = library.gpu_for(settings), resolve_precision(settings)
    dtype = str(DTYPES[precision]).removeprefix("torch.")
    peaks = measure_peaks(checkpoint, device) if precision == "fp8" else None
    torch.cuda.empty_cache()
    generation = torch.cuda.get_device_capability(device)[0]
    with TemporaryDirectory(dir=folder) as scratch:
        convert(checkpoint.spec, checkpoint.dit, Path(scratch), dtype, peaks)
        flags = build_flags(Path(scratch), folder, checkpoint.spec.heads, dtype, settings.frame_budget, generation)
        with (folder / LOG_FILE).open("wb") as log:
            status = subprocess.run(
                [sys.executable, "-m", "tensorrt_llm.commands.build", *flags],
                env=os.environ | {"CUDA_VISIBLE_DEVICES": _visible_name(device)},  # it builds on GPU 0
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            ).returncode
    if status:
        lines = (folder / LOG_FILE).read_text(encoding="utf-8", errors="replace").splitlines()
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise SetupError("\n".join([f"trtllm-build {ending}:", *lines[-LOG_LINES:]]))


def build_flags(converted: Path, output: Path, heads: int, dtype: str, frame_budget: int, generation: int) -> list[str]:
    """The defaults suit language models, so every size is set. `generation` is the GPU's major compute capability."""
    fused = dtype != "float32" and generation >= 8  # otherwise the plugin writes its scores out, in float32
    sequences = limits.MAX_SEQUENCES if fused else unfused_sequences(heads)
    frames = axis_ranges(sequences, frame_budget)["frames"]
    flags = {
        "checkpoint_dir": converted,
        "output_dir": output,
        "output_timing_cache": converted / "timing.cache",  # by default, it is left in the working directory
        "model_cls_file": bundled("patch") / "network.py",
        "model_cls_name": ARCHITECTURE,
        "max_batch_size": sequences,
        "max_seq_len": limits.MAX_FRAMES,
        "max_num_tokens": frames.most,
        "opt_num_tokens": frames.usual,
        # Attention accumulates in float16 unless told otherwise, and SM 100 refuses to be told.
        "bert_context_fmha_fp32_acc": "disable" if generation == 10 else "enable",
    }
    return [word for flag, value in flags.items() for word in (f"--{flag}", str(value))]


def _visible_name(device: torch.device) -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[device.index or 0].strip() if visible else str(device.index or 0)
