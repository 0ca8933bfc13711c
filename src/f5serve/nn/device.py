"""The choice of device and precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from f5serve.core.driver import why_no_cuda
from f5serve.core.errors import InputError, SetupError
from f5serve.core.settings import Settings

# What each precision holds its activations in. FP8 narrows only the inputs and weights of the blocks' products.
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "fp8": torch.float16}
BF16_CAPABILITY, FP8_CAPABILITY = (8, 0), (8, 9)
_NEEDS = {"bf16": (BF16_CAPABILITY, "Ampere"), "fp8": (FP8_CAPABILITY, "Ada, Hopper")}


def resolve_device(settings: Settings) -> torch.device:
    name = settings.device
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if not torch.cuda.is_available():  # `device_count` answers even where CUDA cannot start
        try:
            reason = why_no_cuda(torch.version.cuda)
        except SetupError as error:
            reason = str(error)
        raise SetupError(f"device {name} was asked for, but CUDA does not start. {reason}")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise SetupError(f"device {name} was asked for, but PyTorch sees {count} GPUs. `f5serve doctor` says why")
    return torch.device("cuda", int(index or 0))


def check_gpu_in_use(settings: Settings) -> None:
    """For a server, which would report itself healthy on the CPU beside a GPU that it was meant to use."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if resolve_device(settings).type == "cuda" or settings.device == "cpu" or hidden or not torch.version.cuda:
        return
    try:
        reason = why_no_cuda(torch.version.cuda)
    except SetupError as error:
        if "NVML" not in (reason := str(error)):  # there is no GPU, as against one whose driver is broken
            return
    raise SetupError(f"This host has a GPU, but CUDA does not start. {reason}. To serve on the CPU, pass --device cpu")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def resolve_precision(settings: Settings) -> str:
    """For `auto`, the precision that is tried first."""
    device = resolve_device(settings)
    if device.type == "cpu":
        if settings.precision not in ("auto", "fp32"):
            raise SetupError(f"precision {settings.precision} needs a GPU; a CPU runs in fp32")
        return "fp32"
    if settings.precision in _NEEDS:
        (needed, generation), found = _NEEDS[settings.precision], torch.cuda.get_device_capability(device)
        if found < needed:
            raise SetupError(
                f"precision {settings.precision} needs compute capability {needed[0]}.{needed[1]} ({generation} or "
                f"later), and {torch.cuda.get_device_name(device)} has {found[0]}.{found[1]}. Use fp16"
            )
    return "fp16" if settings.precision == "auto" else settings.precision


def precisions_to_try(settings: Settings) -> list[str]:
    """Narrowest first. bfloat16 has the range of float32, and the speed of float16."""
    first = resolve_precision(settings)
    if settings.precision != "auto" or first == "fp32":
        return [first]
    has_bf16 = torch.cuda.get_device_capability(resolve_device(settings)) >= BF16_CAPABILITY
    return [first, *["bf16"] * has_bf16, "fp32"]


@contextmanager
def true_float32() -> Iterator[None]:
    """A GPU may round the inputs of float32 products to TF32, which is as coarse as float16."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
