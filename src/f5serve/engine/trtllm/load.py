"""Open a `trtllm` engine that has been built."""

from importlib import import_module, metadata
from pathlib import Path

from f5serve.core.errors import SetupError
from f5serve.core.extras import needs_extra
from f5serve.core.settings import Settings
from f5serve.engine.base import Engine
from f5serve.engine.tensorrt.load import versions as tensorrt_versions
from f5serve.engine.tensorrt.runner import PlanEngine
from f5serve.families.f5.load import Checkpoint

PLAN_FILE = "rank0.engine"


def versions() -> dict[str, str]:
    """Read without importing TensorRT-LLM, which is slow and starts MPI."""
    with needs_extra("trtllm", "The trtllm engine"):
        version = metadata.version("tensorrt_llm")
    if version.split(".")[:2] != ["1", "2"]:
        raise SetupError(f"the trtllm engine needs TensorRT-LLM 1.2, and this is {version}. Use the tensorrt engine")
    return {"tensorrt_llm": version} | tensorrt_versions()


def load(checkpoint: Checkpoint, settings: Settings, folder: Path) -> Engine:
    versions()
    try:
        import_module("tensorrt_llm")  # registers the attention plugin
    except (ImportError, OSError) as error:
        raise SetupError(f"TensorRT-LLM is installed but does not load: {error}") from error
    return PlanEngine("trtllm", folder / PLAN_FILE, settings)
