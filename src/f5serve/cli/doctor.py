"""`f5serve doctor`: what this host can run. Each check returns what it found, or raises what to do about it."""

import os
import platform
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

import typer

from f5serve import __version__
from f5serve.core.driver import query_gpus, why_no_cuda
from f5serve.core.errors import SetupError
from f5serve.core.extras import needs_extra
from f5serve.core.settings import Settings, cache_dir

app = typer.Typer()


@app.command()
def doctor() -> None:
    """Report the GPU, its driver, Triton and the engines, with what to do about each gap.

    Builds and downloads nothing. Exits with 1 if `f5serve serve` cannot start here.
    """
    checks: list[tuple[str, bool, Callable[[], str]]] = [  # a subject, and whether `serve` needs it
        ("Python", True, _python),
        ("GPU and driver", False, _gpus),
        ("PyTorch", True, lambda: str(_import_torch().__version__)),
        ("CUDA", False, _cuda),
        ("Triton", True, _triton),
        ("Deadline fix", False, _deadline_fix),
        ("trtllm engine", False, partial(_built_engine, "trtllm")),
        ("tensorrt engine", False, partial(_built_engine, "tensorrt")),
        ("Vocoder plan", False, _vocoder_plan),
        ("torch engine", True, _torch_engine),
        ("Gateway", True, partial(_installed, "gateway", "The gateway", "fastapi", "uvicorn")),
        ("Transcripts", False, partial(_installed, "asr", "Drafting a transcript", "transformers", "torch")),
        ("Benchmarks", False, partial(_installed, "bench", "A full report", "datasets", "jiwer", "matplotlib")),
        ("Cache", True, _cache),
    ]
    blocking = []
    for subject, needed, check in checks:
        try:
            mark, detail = "ok", check()
        except SetupError as error:
            mark, detail = "NEEDED" if needed else "absent", str(error)
            if needed:
                blocking.append(subject)
        typer.echo(f"{subject:<16}{mark:<8}{detail}")
    if blocking:
        typer.echo(f"\nf5serve serve cannot start here. See above: {', '.join(blocking)}.")
        raise typer.Exit(1)
    typer.echo("\nf5serve serve can start here. `f5serve check` builds the engines and tests them on your model.")


def _python() -> str:
    return f"{platform.python_version()} on {sys.platform} {platform.machine()}, with f5serve {__version__}"


def _gpus() -> str:
    rows = query_gpus("driver_version,name,memory.total")
    return f"{'; '.join(', '.join(row[1:]) for row in rows)}; driver {rows[0][0]}"


def _import_torch() -> Any:
    try:
        with needs_extra("server", "Running a model"):
            import torch
    except (ImportError, OSError) as error:
        raise SetupError(f"PyTorch is installed but does not load: {error}. Install it again") from error
    return torch


def _cuda() -> str:
    torch = _import_torch()
    if count := torch.cuda.device_count() if torch.cuda.is_available() else 0:
        return f"{torch.version.cuda}, with {count} GPU{'s' * (count > 1)} visible"
    try:
        reason = why_no_cuda(torch.version.cuda)
    except SetupError:
        reason = "There is no GPU, so models run on the CPU, where the stock ones are slow"
    raise SetupError(reason)


def _triton() -> str:
    from f5serve.launcher.binary import find_triton

    triton = find_triton()
    from f5serve.launcher.workspace import workspace  # Linux only, as Triton is

    with workspace() as folder:
        triton.command(folder)
    return f"{triton.path}{', from nvidia-pytriton' * triton.from_wheel}"


def _deadline_fix() -> str:
    from f5serve.launcher.binary import find_triton
    from f5serve.launcher.exposure import deadline_warning

    if warning := deadline_warning(find_triton()):
        raise SetupError(f"{warning}. Triton's ports have no keys, so keep them on loopback or behind a firewall")
    return "this Triton has NVIDIA's fixes for gRPC calls that are cancelled or pass their deadline"


def _built_engine(name: str) -> str:
    if not _import_torch().cuda.is_available():
        raise SetupError(f"It needs a GPU, and the '{name}' extra or the server's Docker image")
    with needs_extra("server", "Running a model"):
        from f5serve.engine.registry import ENGINES

    versions = resolve_name(str(ENGINES[name].versions))()
    if name == "tensorrt":
        _installed("onnx", "Exporting a model", "onnx", "onnxscript")
    return ", ".join(f"{package} {version}" for package, version in versions.items())


def _vocoder_plan() -> str:
    from f5serve.launcher.binary import find_triton

    if not find_triton().runs_plans:
        raise SetupError("The vocoder runs in PyTorch, as this Triton lacks the Docker image's tensorrt backend")
    return _built_engine("tensorrt")


def _torch_engine() -> str:
    cuda = _import_torch().cuda
    with needs_extra("server", "Running a model"):
        from f5serve.engine.registry import kernel_sets
        from f5serve.nn.device import FP8_CAPABILITY, check_gpu_in_use

    if not cuda.is_available():
        check_gpu_in_use(Settings())
        return "fp32 on the CPU"
    capability = cuda.get_device_capability(0)
    precisions = "fp16 or fp8" if capability >= FP8_CAPABILITY else "fp16"
    kernels = kernel_sets(capability, "fp16")[0]
    return f"{precisions}, with the {kernels} kernels for compute capability {capability[0]}.{capability[1]}"


def _installed(extra: str, purpose: str, *modules: str) -> str:
    """Looks for the modules without importing them, which would take seconds."""
    with needs_extra(extra, purpose):
        for module in modules:
            if not find_spec(module):
                raise ModuleNotFoundError(name=module)
    return f"the '{extra}' extra is installed"


def _cache() -> str:
    folder = cache_dir()
    existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise SetupError(f"{folder} cannot be written: {error.strerror}. Set F5SERVE_CACHE_DIR to another") from error
    return str(folder)
