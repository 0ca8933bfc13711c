"""Build the `trtllm` engine with `trtllm-build`, and open it. Nothing is copied into the installed package."""

import os
from importlib import import_module, metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from f5serve.core import limits
from f5serve.core.bundled import bundled
from f5serve.core.errors import SetupError
from f5serve.core.extras import needs_extra
from f5serve.core.process import Child, ending
from f5serve.core.settings import Settings
from f5serve.engine.tensorrt import library
from f5serve.engine.tensorrt.runner import PlanEngine
from f5serve.engine.tensorrt.signature import axis_ranges, unfused_sequences
from f5serve.engine.trtllm.convert import ARCHITECTURE, convert, supported_spec
from f5serve.engine.trtllm.fp8 import measure_peaks
from f5serve.families.registry import open_family
from f5serve.nn.device import DTYPES, resolve_precision
from f5serve.nn.flow import Network

PLAN_FILE = "rank0.engine"
LOG_FILE = "trtllm-build.log"
LOG_LINES = 8  # quoted in an error


def versions() -> dict[str, str]:
    """Read without importing TensorRT-LLM, which is slow and starts MPI."""
    with needs_extra("trtllm", "The trtllm engine"):
        version = metadata.version("tensorrt_llm")
    if version.split(".")[:2] != ["1", "2"]:
        raise SetupError(f"the trtllm engine needs TensorRT-LLM 1.2, and this is {version}. Use the tensorrt engine")
    return {"tensorrt_llm": version} | library.versions()


def load(network: Network, settings: Settings, folder: Path) -> PlanEngine:
    versions()
    try:
        import_module("tensorrt_llm")  # registers the attention plugin
    except (ImportError, OSError) as error:
        raise SetupError(f"TensorRT-LLM is installed but does not load: {error}") from error
    return PlanEngine("trtllm", folder / PLAN_FILE, settings)


def build(network: Network, settings: Settings, folder: Path) -> None:
    """Write the `trtllm` engine, its config.json and the builder's log into `folder`."""
    supported_spec(network)
    versions()
    device, precision = library.gpu_for(settings), resolve_precision(settings)
    dtype = str(DTYPES[precision]).removeprefix("torch.")
    family = open_family(settings)
    peaks = measure_peaks(family, network, family.vocoder.mel, device) if precision == "fp8" else None
    torch.cuda.empty_cache()
    generation = torch.cuda.get_device_capability(device)[0]
    with TemporaryDirectory(dir=folder) as scratch, (folder / LOG_FILE).open("wb") as log:
        convert(network, Path(scratch), dtype, peaks)
        flags = build_flags(Path(scratch), folder, network.spec.heads, dtype, settings.frame_budget, generation)
        visible = {"CUDA_VISIBLE_DEVICES": _visible_name(device)}  # it builds on GPU 0
        with Child.python("tensorrt_llm.commands.build", *flags, variables=visible, stdout=log, stderr=log) as child:
            status = child.wait()
    if status:
        lines = (folder / LOG_FILE).read_text(encoding="utf-8", errors="replace").splitlines()
        raise SetupError("\n".join([f"trtllm-build {ending(status)}:", *lines[-LOG_LINES:]]))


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
