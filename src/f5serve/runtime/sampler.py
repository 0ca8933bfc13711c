"""Guided Euler steps over any mix of chunks. Nothing here waits for the GPU.

A step makes as few calls to PyTorch as it can. Each gives up the GIL, and a busy server is slow to give it back.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from f5serve.engine.base import Engine
from f5serve.families.base import Conditioning, FlowTask
from f5serve.nn.layout import Layout, Streamed
from f5serve.runtime.block_cache import Reserved


class Prepared:
    """A task's inputs on the host, ready to copy."""

    def __init__(self, task: FlowTask, conditions: Tensor, *, pinned: bool) -> None:
        self.task, self.conditions, self._pinned = task, conditions, pinned
        self._lock = threading.Lock()
        self._noise: Tensor | None = None

    def noise(self) -> Tensor:
        """The first thread to ask draws it, which need not hold up the conditions."""
        with self._lock:
            if self._noise is None:
                self._noise = self.task.noise(pinned=self._pinned)
            return self._noise


@dataclass
class Flow:
    """A task on the device, part of the way from noise to a mel."""

    task: FlowTask
    state: Tensor  # float32 [frames, channels]
    condition: Tensor  # [branches * frames, dim]
    reserved: Reserved | None = None  # for a hop of a stream, whose frames here are those after the cached ones
    step: int = 0

    def streamed(self, branch: int) -> Streamed | None:
        if self.reserved is None:
            return None
        at = self.step * self.task.branches + branch
        return Streamed(self.reserved.start, tuple(block[at] for block in self.reserved.blocks))

    @property
    def span(self) -> float:
        """Of its next step."""
        return self.task.times[self.step + 1] - self.task.times[self.step]

    @property
    def done(self) -> bool:
        return self.step == len(self.task.times) - 1


class Sampler:
    """`prepare` may be called from any thread, and the rest from one."""

    def __init__(self, engine: Engine, conditioning: Conditioning) -> None:
        self.engine, self._conditioning = engine, conditioning
        self._one = torch.ones(1, device=engine.device)

    def prepare(self, task: FlowTask) -> Prepared:
        return Prepared(task, self._conditioning.prepare(task), pinned=self.engine.device.type == "cuda")

    def start(self, prepared: Prepared, reserved: Reserved | None = None) -> Flow:
        task, cached = prepared.task, reserved.start if reserved else 0
        condition = self._conditioning.encode(prepared.conditions, task)
        state = prepared.noise()[cached:].to(self.engine.device, non_blocking=True, copy=True)
        if cached:
            condition = condition.unflatten(0, (task.branches, -1))[:, cached:].flatten(0, 1)
        return Flow(task, state, condition, reserved)

    def step(self, flows: Sequence[Flow]) -> None:
        """Move every flow on by one step of its own grid."""
        sequences = [flow for flow in flows for _ in range(flow.task.branches)]
        streamed = tuple(flow.streamed(branch) for flow in flows for branch in range(flow.task.branches))
        layout = Layout(tuple(len(flow.state) for flow in sequences), streamed if any(streamed) else ())
        x = torch.cat([flow.state for flow in sequences])
        condition = flows[0].condition if len(flows) == 1 else torch.cat([flow.condition for flow in flows])
        time = torch.tensor([flow.task.times[flow.step] for flow in sequences], dtype=torch.float32)
        velocities = self.engine.velocity(x, condition, time, layout).split(list(layout.lengths))
        shares = [flow.span * weight for flow in flows for weight in flow.task.weights]
        # Each state gains its velocity times its share. A factor that must be broadcast makes them go in turn.
        torch._foreach_addcmul_([flow.state for flow in sequences], velocities, [self._one] * len(shares), shares)
        for flow in flows:
            flow.step += 1

    def mark(self) -> Callable[[], None]:
        """A function that blocks, on any thread, until the device has done all that it has been given so far."""
        if self.engine.device.type == "cpu":
            return lambda: None
        event = torch.cuda.Event()
        event.record(torch.cuda.current_stream(self.engine.device))
        return event.synchronize

    def finish(self, flow: Flow) -> Callable[[], Tensor]:
        """Start copying a flow back. The result waits for that, and gives [frames, channels] with the prompt first.

        A hop's cached frames are left out.
        """
        mel, prompt = flow.state.to("cpu", non_blocking=True), flow.task.prompt[flow.task.frames - len(flow.state) :]
        wait = self.mark()

        def collect() -> Tensor:
            wait()
            mel.numpy()[: len(prompt)] = prompt.numpy()
            return mel

        return collect

    def sample(self, tasks: Sequence[FlowTask]) -> list[Tensor]:
        """Run tasks that fit one step together, from start to end, without a worker."""
        flows = [self.start(self.prepare(task)) for task in tasks]
        while running := [flow for flow in flows if not flow.done]:
            self.step(running)
        return [collect() for collect in [self.finish(flow) for flow in flows]]
