"""Compile CUDA C++ with NVRTC, and launch it on PyTorch's current stream."""

import ctypes
import hashlib
from contextlib import suppress
from typing import Any

import torch
from cuda.bindings import driver, nvrtc
from torch import Tensor

from f5serve.core.errors import InputError
from f5serve.core.settings import cache_dir
from f5serve.core.writing import write_file
from f5serve.engine.cuda.hopper.tiling import ROW_BYTES

# Without contraction, the rounding of a sum cannot differ between two tile sizes of one kernel.
OPTIONS = [b"--gpu-architecture=sm_90a", b"--std=c++17", b"--fmad=false", b"--device-as-default-execution-space"]

TensorMap = ctypes.c_char * 128
Argument = Tensor | float | ctypes.Array | None


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status.value != 0:
        raise RuntimeError(f"CUDA call failed with {status.name}")
    return values[0] if len(values) == 1 else values


def compile_source(source: str) -> bytes:
    """Machine code for Hopper, kept on disk under a hash of all that decides it. Needs no GPU."""
    key = hashlib.sha256(repr((source, OPTIONS, _checked(nvrtc.nvrtcVersion()))).encode()).hexdigest()
    path = cache_dir() / "kernels" / f"{key}.cubin"
    with suppress(OSError):
        return path.read_bytes()
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        if nvrtc.nvrtcCompileProgram(program, len(OPTIONS), OPTIONS)[0].value != 0:
            log = bytes(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"NVRTC could not compile a kernel: {log.decode(errors='replace')}")
        code = bytes(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, code))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    with suppress(InputError):  # a cache that cannot be written only costs time
        write_file(path, code)
    return code


def tensor_map(matrix: Tensor, tile_rows: int) -> ctypes.Array:
    """How the copy engine reads swizzled tiles of a contiguous matrix. Beyond its edges they hold zeros."""
    rows, columns = matrix.shape
    size, kinds = matrix.element_size(), driver.CUtensorMapDataType
    encoded = _checked(
        driver.cuTensorMapEncodeTiled(
            kinds.CU_TENSOR_MAP_DATA_TYPE_UINT8 if size == 1 else kinds.CU_TENSOR_MAP_DATA_TYPE_UINT16,
            2,
            matrix.data_ptr(),
            [driver.cuuint64_t(columns), driver.cuuint64_t(rows)],
            [driver.cuuint64_t(columns * size)],
            [driver.cuuint32_t(ROW_BYTES // size), driver.cuuint32_t(tile_rows)],
            [driver.cuuint32_t(1), driver.cuuint32_t(1)],
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return TensorMap.from_buffer_copy(ctypes.string_at(encoded.getPtr(), ctypes.sizeof(TensorMap)))


def _to_c(argument: Argument) -> Any:
    if isinstance(argument, ctypes.Array):
        return argument
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    return ctypes.c_void_p(None if argument is None else argument.data_ptr())


class Kernel:
    """The function named `kernel` in `source`. It may start before the kernel ahead of it has ended."""

    def __init__(self, source: str, threads: int, shared_bytes: int = 0) -> None:
        self._threads, self._shared_bytes = threads, shared_bytes
        module = _checked(driver.cuModuleLoadData(compile_source(source)))
        self._function = _checked(driver.cuModuleGetFunction(module, b"kernel"))
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(driver.cuFuncSetAttribute(self._function, limit, shared_bytes))

    def launch(self, blocks: int, *arguments: Argument) -> None:
        overlap = driver.CUlaunchAttribute()
        overlap.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = self._threads, 1, 1
        config.sharedMemBytes = self._shared_bytes
        config.hStream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
        config.attrs, config.numAttrs = [overlap], 1
        values = [_to_c(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        _checked(driver.cuLaunchKernelEx(config, self._function, ctypes.addressof(pointers), 0))
