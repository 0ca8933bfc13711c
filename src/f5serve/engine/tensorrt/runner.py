"""Run a plan, whether TensorRT or TensorRT-LLM built it."""

import math
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from f5serve.core.errors import SetupError, SynthesisError
from f5serve.core.settings import Settings
from f5serve.engine.tensorrt import library
from f5serve.engine.tensorrt.signature import OUTPUT, axis_ranges, layout_inputs
from f5serve.nn.device import resolve_precision
from f5serve.nn.dit import DiTSpec
from f5serve.nn.layout import GAP, Layout


class LoadedPlan:
    """For one thread at a time. Its one output and its inputs are bound once, for the largest shapes in its profile."""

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
            size = math.prod(self._context.get_tensor_shape(name))
            self._buffers[name] = torch.zeros(size, dtype=dtypes[engine.get_tensor_dtype(name)], device=device)
            if not self._context.set_tensor_address(name, self._buffers[name].data_ptr()):
                raise SetupError(library.with_causes(f"TensorRT could not bind {name} in {path}"))

    def run(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Queue a run behind the current stream's work, without waiting. The next run overwrites the result.

        `inputs` may be on either device and of any type, and may hold more than the plan takes.
        """
        for name in self.largest:
            tensor = inputs[name]
            if tensor.device.type != self._device.type:
                tensor = tensor.pin_memory()  # or the copy would stop the host
            self._set_shape(name, tuple(tensor.shape))
            self._view(name, tuple(tensor.shape)).copy_(tensor, non_blocking=True)
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        with torch.cuda.device(self._device):
            started = self._context.execute_async_v3(self._stream.cuda_stream)
        current.wait_stream(self._stream)
        if not started:
            raise SynthesisError(library.with_causes(f"TensorRT could not run {self._name}"))
        return self._view(self._output, tuple(self._context.get_tensor_shape(self._output)))

    def _set_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if not self._context.set_input_shape(name, shape):
            limit = f"{self._name} takes {name} up to {list(self.largest[name])}, and was given {list(shape)}"
            raise SynthesisError(library.with_causes(limit))

    def _view(self, name: str, shape: tuple[int, ...]) -> Tensor:
        """TensorRT packs a tensor at the start of its buffer, whatever its shape."""
        return self._buffers[name][: math.prod(shape)].view(shape)


class PlanEngine:
    cache_slots = 0  # so each hop of a stream solves its sentence from the start

    def __init__(self, name: str, path: Path, settings: Settings, spec: DiTSpec | None = None) -> None:
        self.block, self._gap = (spec.block, spec.reach) if spec else (0, GAP)
        self.name, self.frame_budget = name, settings.frame_budget
        self.device, self.precision = library.gpu_for(settings), resolve_precision(settings)
        self._plan = LoadedPlan(path, OUTPUT, self.device)
        (self._sequences,), (frames, channels) = self._plan.largest["time"], self._plan.largest["x"]
        if frames < axis_ranges(self._sequences, self.frame_budget)["frames"].most:
            raise SetupError(f"{path} was built for {frames} frames a step, and frame_budget is {self.frame_budget}")
        self._result = torch.zeros(self.frame_budget, channels, device=self.device)

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        """A step with more sequences than the plan takes is several runs."""
        for first in range(0, len(layout.lengths), self._sequences):
            sequences = slice(first, first + self._sequences)
            part = Layout(layout.lengths[sequences], layout.streamed[sequences])
            frames = slice(layout.starts[first], layout.starts[first] + part.frames)
            inputs = {"x": x[frames], "condition": condition[frames], "time": time[sequences]}
            self._result[frames] = self._plan.run(inputs | layout_inputs(part, self.block, self._gap))
        return self._result[: layout.frames]
