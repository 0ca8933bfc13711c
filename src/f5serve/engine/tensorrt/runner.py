"""The engines' seam over a plan, whether TensorRT or TensorRT-LLM built it."""

from pathlib import Path

import torch
from torch import Tensor

from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine.tensorrt import library
from f5serve.engine.tensorrt.plan import Plan
from f5serve.engine.tensorrt.signature import OUTPUT, axis_ranges, layout_inputs
from f5serve.nn.device import resolve_precision
from f5serve.nn.layout import Layout


class PlanEngine:
    def __init__(self, name: str, path: Path, settings: Settings) -> None:
        self.name, self.frame_budget = name, settings.frame_budget
        self.device, self.precision = library.gpu_for(settings), resolve_precision(settings)
        self._plan = Plan(path, OUTPUT, self.device)
        (self._sequences,), (frames, channels) = self._plan.largest["time"], self._plan.largest["x"]
        if frames < axis_ranges(self._sequences, self.frame_budget)["frames"].most:
            raise SetupError(f"{path} was built for {frames} frames a step, and frame_budget is {self.frame_budget}")
        self._result = torch.zeros(self.frame_budget, channels, device=self.device)

    def velocity(self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout) -> Tensor:
        """A step with more sequences than the plan takes is several runs."""
        for first in range(0, len(layout.lengths), self._sequences):
            sequences = slice(first, first + self._sequences)
            part = Layout(layout.lengths[sequences])
            frames = slice(layout.starts[first], layout.starts[first] + part.frames)
            inputs = {"x": x[frames], "condition": condition[frames], "time": time[sequences]}
            self._result[frames] = self._plan.run(inputs | layout_inputs(part))
        return self._result[: layout.frames]
