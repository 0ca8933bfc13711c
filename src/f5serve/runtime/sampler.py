"""Guided Euler steps over any mix of chunks. Nothing here waits for the GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.engine.base import Engine
from f5serve.families.f5.conditioning import Conditioning
from f5serve.families.f5.load import Checkpoint
from f5serve.families.f5.time_grid import time_grid
from f5serve.nn.layout import Layout

MIN_GUIDANCE = 1e-5  # below this the unconditional branch is left out


@dataclass(frozen=True)
class Task:
    """One chunk as the model sees it."""

    prompt_mel: Tensor  # [prompt frames, channels] on the CPU
    tokens: Sequence[int]  # of the transcript and the new text
    frames: int  # in all, the prompt's included
    options: Options

    def __post_init__(self) -> None:
        least = max(len(self.prompt_mel), len(self.tokens))
        if not least <= self.frames <= limits.MAX_FRAMES:
            raise InputError(
                f"the reference and this text take {max(least, self.frames)} frames and were given {self.frames}; "
                f"the limit is {limits.MAX_FRAMES}"
            )

    @property
    def branches(self) -> int:
        return 2 if self.options.cfg_strength >= MIN_GUIDANCE else 1


@dataclass(frozen=True)
class Prepared:
    """A task's inputs on the host, ready to copy."""

    task: Task
    noise: Tensor
    conditions: Tensor


@dataclass
class Flow:
    """A task on the device, part of the way from noise to a mel."""

    task: Task
    times: tuple[float, ...]
    state: Tensor  # float32 [frames, channels]
    condition: Tensor  # [branches * frames, dim]
    step: int = 0

    @property
    def done(self) -> bool:
        return self.step == len(self.times) - 1


class Sampler:
    """`prepare` may be called from any thread, and the rest from one."""

    def __init__(self, checkpoint: Checkpoint, engine: Engine) -> None:
        self.engine = engine
        self._conditioning = Conditioning(checkpoint, engine.device, engine.precision)

    def prepare(self, task: Task) -> Prepared:
        # Drawn on the CPU, so that a seed gives the same speech on every device.
        generator = torch.Generator().manual_seed(int(task.options.seeded().seed or 0))
        pinned = self.engine.device.type == "cuda"
        noise = torch.randn(task.frames, task.prompt_mel.shape[1], generator=generator, pin_memory=pinned)
        conditions = self._conditioning.prepare(task.prompt_mel, task.tokens, task.frames)
        return Prepared(task, noise, conditions)

    def start(self, prepared: Prepared) -> Flow:
        task = prepared.task
        state = prepared.noise.to(self.engine.device, non_blocking=True, copy=True)
        condition = self._conditioning.encode(prepared.conditions, task.frames, task.branches)
        return Flow(task, time_grid(task.options.steps, task.options.sway), state, condition)

    def step(self, flows: Sequence[Flow]) -> None:
        """Move every flow on by one step of its own grid."""
        sequences = [flow for flow in flows for _ in range(flow.task.branches)]
        layout = Layout(tuple(flow.task.frames for flow in sequences))
        x = torch.cat([flow.state for flow in sequences])
        condition = flows[0].condition if len(flows) == 1 else torch.cat([flow.condition for flow in flows])
        time = torch.tensor([flow.times[flow.step] for flow in sequences], dtype=torch.float32)
        velocities = iter(self.engine.velocity(x, condition, time, layout).split(list(layout.lengths)))
        for flow in flows:
            span = flow.times[flow.step + 1] - flow.times[flow.step]
            guidance = flow.task.options.cfg_strength
            # c + w (c - u), added as (1 + w) c and then -w u
            for weight in (1 + guidance, -guidance) if flow.task.branches == 2 else (1,):
                flow.state.add_(next(velocities), alpha=span * weight)
            flow.step += 1

    def mark(self) -> Callable[[], None]:
        """A function that blocks, on any thread, until the device has done all that it has been given so far."""
        if self.engine.device.type == "cpu":
            return lambda: None
        event = torch.cuda.Event()
        event.record(torch.cuda.current_stream(self.engine.device))
        return event.synchronize

    def finish(self, flow: Flow) -> Callable[[], Tensor]:
        """Start copying a flow back. The result waits for that, and gives [frames, channels] with the prompt first."""
        mel, prompt = flow.state.to("cpu", non_blocking=True), flow.task.prompt_mel
        wait = self.mark()

        def collect() -> Tensor:
            wait()
            mel.numpy()[: len(prompt)] = prompt.numpy()
            return mel

        return collect

    def sample(self, tasks: Sequence[Task]) -> list[Tensor]:
        """Run tasks that fit one step together, from start to end, without a worker."""
        flows = [self.start(self.prepare(task)) for task in tasks]
        while running := [flow for flow in flows if not flow.done]:
            self.step(running)
        return [collect() for collect in [self.finish(flow) for flow in flows]]
