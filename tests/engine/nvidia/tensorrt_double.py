"""TensorRT's runtime on the CPU. Like the real one, it knows only the shapes and the addresses that it was given."""

import ctypes
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import torch


@dataclass
class Program:
    """What a plan holds."""

    inputs: dict  # name: (dtype, (least, usual, most) for each axis)
    output: str
    output_shape: Callable  # from the inputs' shapes by name
    run: Callable  # from the inputs by name


class Gpu:
    """Stands in for the `tensorrt` module and for CUDA's streams, and records what happens on them."""

    def __init__(self, monkeypatch):
        self.programs, self.events, self.bindings, self.shapings = {}, [], [], []
        self.has_memory = self.runs = True
        current = Stream(self, "current")
        monkeypatch.setattr(torch.cuda, "device", lambda device: nullcontext())
        monkeypatch.setattr(torch.cuda, "Stream", lambda device: Stream(self, "plan"))
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: current)

    def store(self, program, path):
        path.write_bytes(str(path).encode())
        self.programs[path.read_bytes()] = program
        return path

    __spec__ = ModuleSpec("tensorrt", None)  # PyTorch looks it up
    __version__ = "10.14.1.48"
    float32, float16, bfloat16, int32, bool = torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.bool

    class ILogger:
        INTERNAL_ERROR, ERROR, WARNING = range(3)

    def Runtime(self, logger):
        self.fail = lambda message: logger.log(self.ILogger.ERROR, message)
        return SimpleNamespace(deserialize_cuda_engine=self._deserialize)

    def _deserialize(self, plan):
        return Engine(self, self.programs[plan]) if plan in self.programs else self.fail("Version tag does not match")


@dataclass
class Stream:
    gpu: Gpu
    cuda_stream: str

    def wait_stream(self, other):
        self.gpu.events.append(f"{self.cuda_stream} waits for {other.cuda_stream}")


class Engine:
    def __init__(self, gpu, program):
        self.gpu, self.program = gpu, program
        self._names = [program.output, *sorted(program.inputs)]  # their order is not promised
        self.num_io_tensors = len(self._names)

    def get_tensor_name(self, index):
        return self._names[index]

    def get_tensor_dtype(self, name):
        return torch.float32 if name == self.program.output else self.program.inputs[name][0]

    def get_tensor_profile_shape(self, name, profile_index):
        assert profile_index == 0
        return list(zip(*self.program.inputs[name][1], strict=True))

    def create_execution_context(self):
        return Context(self) if self.gpu.has_memory else self.gpu.fail("Cuda Runtime (out of memory)")


class Context:
    def __init__(self, engine):
        self._engine, self._gpu, self._program = engine, engine.gpu, engine.program
        self._shapes, self._addresses = {}, {}

    def set_input_shape(self, name, shape):
        self._gpu.shapings.append(name)
        ranges = self._program.inputs[name][1]
        if not all(least <= size <= most for size, (least, _, most) in zip(shape, ranges, strict=True)):
            return bool(self._gpu.fail("Set dimension does not satisfy any optimization profiles"))
        self._shapes[name] = shape
        return True

    def get_tensor_shape(self, name):
        return self._program.output_shape(self._shapes) if name == self._program.output else self._shapes[name]

    def set_tensor_address(self, name, memory):
        if memory % 256:
            return bool(self._gpu.fail("The address is not aligned to 256 bytes"))
        self._addresses[name] = memory
        self._gpu.bindings.append(name)
        return True

    def execute_async_v3(self, stream_handle):
        if not self._gpu.runs:
            return bool(self._gpu.fail("an illegal memory access was encountered"))
        self._gpu.events.append(f"run on {stream_handle}")
        output = self._memory(self._program.output).fill_(math.nan)  # any layer may use it as scratch
        result = self._program.run({name: self._memory(name).clone() for name in self._program.inputs})
        assert (result.shape, result.dtype) == (output.shape, output.dtype)
        output.copy_(result)
        return True

    def _memory(self, name):
        shape, dtype = self.get_tensor_shape(name), self._engine.get_tensor_dtype(name)
        raw = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(self._addresses[name])
        return torch.frombuffer(raw, dtype=dtype).view(shape)
