"""Run a plan, whether TensorRT or TensorRT-LLM built it."""

import math
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from f5serve.core import limits
from f5serve.core.errors import F5ServeError, SetupError, SynthesisError
from f5serve.core.settings import Settings
from f5serve.engine.tensorrt import library
from f5serve.engine.tensorrt.signature import OUTPUT, axis_ranges, layout_inputs
from f5serve.nn.device import resolve_precision
from f5serve.nn.flow import NetworkSpec
from f5serve.nn.layout import GAP, Layout

ALIGNMENT = 256  # bytes, which TensorRT demands of every address
_LAYOUTS_KEPT = 2 * limits.MAX_SEQUENCES  # every run of two batches that alternate


class LoadedPlan:
    """For one thread at a time. It has one output. TensorRT is told a shape or an address only when that changes."""

    def __init__(self, path: Path, output: str, device: torch.device) -> None:
        trt = library.import_tensorrt()
        self._name, self._output, self._device = path.name, output, device
        try:
            serialized = path.read_bytes()
        except OSError as error:
            raise SetupError(f"Cannot read {path}: {error.strerror}") from error
        with torch.cuda.device(device):
            # The runtime must outlive the engine, and the engine its context.
            self._runtime = trt.Runtime(library.logger(trt))
            self._engine = engine = self._runtime.deserialize_cuda_engine(serialized)
            if engine is None:
                raise SetupError(library.with_causes(f"TensorRT {trt.__version__} could not load {path}"))
            self._context = engine.create_execution_context()
            if self._context is None:
                raise SetupError(library.with_causes(f"TensorRT could not reserve working memory for {path}"))
        # On the default stream, TensorRT would wait for the GPU in every run.
        self._stream = torch.cuda.Stream(device)

        self._shapes: dict[str, tuple[int, ...]] = {}
        self._addresses: dict[str, int] = {}
        self._result: Tensor | None = None  # until a shape changes
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self.largest = {name: tuple(engine.get_tensor_profile_shape(name, 0)[-1]) for name in names if name != output}
        for name, shape in self.largest.items():
            self._set_shape(name, shape)
        dtypes = {
            trt.float32: torch.float32,
            trt.float16: torch.float16,
            trt.bfloat16: torch.bfloat16,
            trt.int32: torch.int32,
            trt.bool: torch.bool,
        }
        self._buffers: dict[str, Tensor] = {}
        for name in names:
            size, dtype = math.prod(self._context.get_tensor_shape(name)), dtypes[engine.get_tensor_dtype(name)]
            self._buffers[name] = _aligned_bytes(size * dtype.itemsize, device).view(dtype).zero_()
            self._bind(name, self._buffers[name], SetupError)

    def place(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Those of these CPU tensors that the plan takes, moved in one copy to where runs can read them."""
        taken = {name: inputs[name].to(self._buffers[name].dtype) for name in self.largest if name in inputs}
        starts = list(accumulate((_padded(tensor.nbytes) for tensor in taken.values()), initial=0))
        host = torch.empty(starts[-1], dtype=torch.uint8, pin_memory=self._device.type == "cuda")
        memory, placed = _aligned_bytes(len(host), self._device), {}
        for (name, tensor), start in zip(taken.items(), starts, strict=False):
            span = slice(start, start + tensor.nbytes)
            host.numpy()[span] = tensor.numpy().reshape(-1).view(np.uint8)
            placed[name] = memory[span].view(tensor.dtype).view(tensor.shape)
        memory.copy_(host, non_blocking=True)
        return placed

    def run(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Queue a run behind the current stream's work, without waiting. The next run overwrites the result.

        `inputs` may be on either device and of any type, and may hold more than the plan takes. The current stream
        waits for the run, so its later work may change or free them.
        """
        for name in self.largest:
            tensor = inputs[name]
            self._set_shape(name, tuple(tensor.shape))
            self._bind(name, tensor if self._can_read(name, tensor) else self._copied(name, tensor), SynthesisError)
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        with torch.cuda.device(self._device):
            started = self._context.execute_async_v3(self._stream.cuda_stream)
        current.wait_stream(self._stream)
        if not started:
            raise SynthesisError(library.with_causes(f"TensorRT could not run {self._name}"))
        if self._result is None:
            self._result = self._view(self._output, tuple(self._context.get_tensor_shape(self._output)))
        return self._result

    def _set_shape(self, name: str, shape: tuple[int, ...]) -> None:
        """Only if it is new, since TensorRT then works out every layer's shapes again."""
        if self._shapes.get(name) == shape:
            return
        self._shapes.pop(name, None)
        self._result = None
        if not self._context.set_input_shape(name, shape):
            limit = f"{self._name} takes {name} up to {list(self.largest[name])}, and was given {list(shape)}"
            raise SynthesisError(library.with_causes(limit))
        self._shapes[name] = shape

    def _bind(self, name: str, tensor: Tensor, error: type[F5ServeError]) -> None:
        if self._addresses.get(name) == (address := tensor.data_ptr()):
            return
        self._addresses.pop(name, None)
        if not self._context.set_tensor_address(name, address):
            raise error(library.with_causes(f"TensorRT could not bind {name} in {self._name}"))
        self._addresses[name] = address

    def _can_read(self, name: str, tensor: Tensor) -> bool:
        """Whether a run can read it where it lies. It cannot read its own last result, which it overwrites."""
        buffer, output, address = self._buffers[name], self._buffers[self._output], tensor.data_ptr()
        return (
            (tensor.device, tensor.dtype) == (buffer.device, buffer.dtype)
            and tensor.is_contiguous()
            and address % ALIGNMENT == 0
            and not 0 <= address - output.data_ptr() < output.nbytes
        )

    def _copied(self, name: str, tensor: Tensor) -> Tensor:
        if tensor.device.type != self._device.type:
            tensor = tensor.pin_memory()  # or the copy would stop the host
        return self._view(name, tuple(tensor.shape)).copy_(tensor, non_blocking=True)

    def _view(self, name: str, shape: tuple[int, ...]) -> Tensor:
        """TensorRT packs a tensor at the start of its buffer, whatever its shape."""
        return self._buffers[name][: math.prod(shape)].view(shape)


def _padded(size: int) -> int:
    return size + -size % ALIGNMENT


def _aligned_bytes(size: int, device: torch.device) -> Tensor:
    memory = torch.empty(size + ALIGNMENT, dtype=torch.uint8, device=device)
    return memory[-memory.data_ptr() % ALIGNMENT :][:size]


class PlanEngine:
    cache_slots = 0  # so each hop of a stream solves its sentence from the start

    def __init__(self, name: str, path: Path, settings: Settings, spec: NetworkSpec | None = None) -> None:
        self.block, self._gap = (spec.block, spec.reach) if spec else (0, GAP)
        self.name, self.frame_budget = name, settings.frame_budget
        self.device, self.precision = library.gpu_for(settings), resolve_precision(settings)
        self._plan = LoadedPlan(path, OUTPUT, self.device)
        (self._sequences,), (frames, channels) = self._plan.largest["time"], self._plan.largest["x"]
        if frames < axis_ranges(self._sequences, self.frame_budget)["frames"].most:
            raise SetupError(f"{path} was built for {frames} frames a step, and frame_budget is {self.frame_budget}")
        self._result = torch.zeros(self.frame_budget, channels, device=self.device)
        self._placed: LRUCache[Layout, dict[str, Tensor]] = LRUCache(_LAYOUTS_KEPT)

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        """A step with more sequences than the plan takes is several runs."""
        if len(layout.lengths) <= self._sequences:
            return self._run(x, condition, time, layout)
        for first in range(0, len(layout.lengths), self._sequences):
            sequences = slice(first, first + self._sequences)
            part = Layout(layout.lengths[sequences], layout.streamed[sequences])
            frames = slice(layout.starts[first], layout.starts[first] + part.frames)
            self._result[frames] = self._run(x[frames], condition[frames], time[sequences], part)
        return self._result[: layout.frames]

    def _run(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        if (placed := self._placed.get(layout)) is None:
            placed = self._placed[layout] = self._plan.place(layout_inputs(layout, self.block, self._gap))
        return self._plan.run({"x": x, "condition": condition, "time": time, **placed})
