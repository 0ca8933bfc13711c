"""Time our sampler and upstream's on the same weights, and compare each one's mel with the float32 reference.

A request is timed from its mel and tokens on the host to its mel on the host, so noise and the text encoder count.
"""

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from unittest import mock

import torch
from torch import Tensor

from f5serve.bench.engine_tasks import mixed_tasks, operations, task_of
from f5serve.bench.standard import STANDARD_SECONDS
from f5serve.bench.upstream import load_upstream
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.engine.base import Engine
from f5serve.engine.eager import EagerEngine
from f5serve.families.f5.load import Checkpoint
from f5serve.nn.device import resolve_device, true_float32
from f5serve.runtime.sampler import Sampler, Task
from f5serve.runtime.worker import Worker

IN_FLIGHT = 32  # requests at once, when saturating
UPSTREAM_BATCH = 8


@dataclass(frozen=True)
class Plan:
    repeats: int  # of a lone request; the median counts
    requests: int  # in a saturated run
    steps: Sequence[int] = ()  # other step counts to time


@dataclass(frozen=True)
class Speed:
    single_ms: float
    audio_per_second: float


@dataclass(frozen=True)
class Figures:
    """Of the standard request, but for `mixed_share`."""

    name: str
    precision: str
    speed: Speed
    mel_error: float  # of the new frames, relative to the reference's
    teraflops: float  # when saturated
    peak_gigabytes: float | None  # that PyTorch held
    mixed_share: float | None = None  # frames a second with mixed lengths, over those with equal lengths
    by_steps: dict[int, Speed] = field(default_factory=dict)


class EngineBench:
    def __init__(self, checkpoint: Checkpoint, settings: Settings, plan: Plan) -> None:
        self._checkpoint, self._settings, self._plan = checkpoint, settings, plan
        self._device = resolve_device(settings)
        self._task = task_of(checkpoint, Options(seed=0))
        reference = Sampler(checkpoint, EagerEngine(checkpoint, self._device, "fp32", settings.frame_budget))
        self._noise = reference.prepare(self._task).noise
        with true_float32():
            (self._expected,) = reference.sample([self._task])

    def ours(self, name: str, open_engine: Callable[[], Engine]) -> Figures:
        self._forget_memory()
        with closing(Worker(lambda: Sampler(self._checkpoint, open_engine()))) as worker:
            mel, speed = worker.submit(self._task).result(), self._speed(worker, self._task)
            mixed = mixed_tasks(self._checkpoint, self._task.options, self._plan.requests)
            mixed_rate = sum(task.frames for task in mixed) / _saturate(worker, mixed)
            by_steps = {
                steps: self._speed(worker, replace(self._task, options=Options(steps, seed=0)))
                for steps in self._plan.steps
            }
        equal_rate = self._task.frames * speed.audio_per_second / STANDARD_SECONDS
        figures = self._figures(name, worker.sampler.engine.precision, speed, mel)
        return replace(figures, mixed_share=mixed_rate / equal_rate, by_steps=by_steps)

    def upstream(self) -> Figures:
        """`CFM.sample`, in float16 on a GPU as upstream runs it. Its saturated figure is that of a batch."""
        self._forget_memory()
        precision, dtype = ("fp16", torch.float16) if self._device.type == "cuda" else ("fp32", torch.float32)
        cfm, task = load_upstream(self._settings, self._device, dtype), self._task

        def sample(count: int) -> Tensor:
            prompts = task.prompt_mel.expand(count, -1, -1).to(self._device)
            tokens = torch.tensor([task.tokens] * count, device=self._device)
            steps, guidance, sway = task.options.steps, task.options.cfg_strength, task.options.sway
            with torch.inference_mode():
                mels, _ = cfm.sample(
                    prompts, tokens, task.frames, steps=steps, cfg_strength=guidance, sway_sampling_coef=sway
                )
            return mels.cpu()

        with mock.patch("torch.randn", return_value=self._noise.to(self._device, dtype)):
            (mel,) = sample(1)
        batch = min(UPSTREAM_BATCH, self._plan.requests)
        single = _median_seconds(lambda: sample(1), self._plan.repeats)
        batched = _median_seconds(lambda: sample(batch), min(3, self._plan.repeats))
        return self._figures("upstream", precision, Speed(1000 * single, batch * STANDARD_SECONDS / batched), mel)

    def _speed(self, worker: Worker, task: Task) -> Speed:
        single = _median_seconds(lambda: worker.submit(task).result(), self._plan.repeats)
        saturated = _saturate(worker, [task] * self._plan.requests)
        return Speed(1000 * single, self._plan.requests * STANDARD_SECONDS / saturated)

    def _figures(self, name: str, precision: str, speed: Speed, mel: Tensor) -> Figures:
        new = slice(len(self._task.prompt_mel), None)
        error = (mel[new].double() - self._expected[new]).norm() / self._expected[new].norm()
        rate = operations(self._checkpoint.spec, self._task) * speed.audio_per_second / STANDARD_SECONDS
        peak = torch.cuda.max_memory_reserved(self._device) / 1e9 if self._device.type == "cuda" else None
        return Figures(name, precision, speed, float(error), rate / 1e12, peak)

    def _forget_memory(self) -> None:
        gc.collect()
        if self._device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._device)


def _median_seconds(run: Callable[[], object], repeats: int) -> float:
    def timed() -> float:
        began = time.perf_counter()
        run()
        return time.perf_counter() - began

    return statistics.median(timed() for _ in range(repeats))


def _saturate(worker: Worker, tasks: Sequence[Task]) -> float:
    """Seconds from the first submission to the last result."""
    began = time.perf_counter()
    running: set[Future[Tensor]] = set()
    for task in tasks:
        if len(running) == IN_FLIGHT:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                future.result()
        running.add(worker.submit(task))
    for future in running:
        future.result()
    return time.perf_counter() - began
