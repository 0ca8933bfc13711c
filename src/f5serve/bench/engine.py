"""Time our sampler and upstream's on the same weights, and compare each one's mel with the float32 reference.

A request is timed from its mel and tokens on the host to its mel on the host, so noise and conditioning count.
"""

import gc
import random
import re
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from unittest import mock

import torch
from torch import Tensor

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.bench.standard import NEW_SECONDS, PROMPT_SECONDS
from f5serve.bench.upstream import load_upstream
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import SetupError
from f5serve.core.options import Options
from f5serve.engine.base import Engine
from f5serve.engine.eager import EagerEngine
from f5serve.engine.parity import speech_mel
from f5serve.families.base import Family, FlowTask, TokenPlan, Voice
from f5serve.nn.device import resolve_device, true_float32
from f5serve.nn.flow import Network, NetworkSpec
from f5serve.runtime.sampler import Sampler
from f5serve.runtime.worker import Worker
from f5serve.streaming.model_info import F5_TTS

IN_FLIGHT = 32  # requests at once, when saturating
UPSTREAM_BATCH = 8
MIXED_PROMPT_SECONDS = (3, 10)
MIXED_NEW_SECONDS = (1, 15)


@dataclass(frozen=True)
class EngineRuns:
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


def task_of(family: Family, prompt_seconds: float = PROMPT_SECONDS, new_seconds: float = NEW_SECONDS) -> FlowTask:
    """One step of the standard request, unless other lengths are given."""
    prompt_frames, new_frames = (round(each * family.info.frame_rate) for each in (prompt_seconds, new_seconds))
    return replace(family.probe_task(speech_mel(prompt_frames, family.vocoder.mel), prompt_frames + new_frames), seed=0)


def mixed_tasks(family: Family, count: int) -> list[FlowTask]:
    draw = random.Random(0)
    return [
        task_of(family, draw.uniform(*MIXED_PROMPT_SECONDS), draw.uniform(*MIXED_NEW_SECONDS)) for _ in range(count)
    ]


def with_steps(family: Family, tasks: Sequence[FlowTask], steps: int | None = None) -> list[FlowTask]:
    """The tasks with the time grid and the guidance that the family gives a request."""
    audio, transcript = demo.clip()
    chunk = Chunk(transcript, Options(steps=steps, seed=0).over(family.info.defaults))
    clip = Clip(*decode(audio), transcript)
    if family.has_language_model:
        voice = family.prepare_voice(clip)
    else:  # `prepare_voice` would refuse this clip for a model that knows no English
        voice = Voice(tasks[0].prompt, transcript, 1.0, family.info.pace(clip))
    made = family.flow_task(voice, chunk)
    made = made.flow_task([0]) if isinstance(made, TokenPlan) else made
    real = made.result() if isinstance(made, Future) else made
    return [replace(task, times=real.times, weights=real.weights) for task in tasks]


def operations(spec: NetworkSpec, task: FlowTask) -> int:
    """Floating-point operations in the blocks' GEMMs and attention, over all of a task's steps."""
    with torch.device("meta"):
        weights = spec.module().state_dict()
    per_frame = 0
    for name, weight in weights.items():
        if re.search(r"\.\d+\.", name) and weight.ndim > 1 and "modulation" not in name:
            per_frame += 2 * weight.numel() + (4 * task.frames * len(weight) // 3 if "qkv" in name else 0)
    return per_frame * task.frames * task.branches * (len(task.times) - 1)


class EngineBench:
    def __init__(self, family: Family, network: Network, runs: EngineRuns) -> None:
        self._family, self._spec, self._runs = family, network.spec, runs
        self._device = resolve_device(family.settings)
        self._task, *self._mixed = with_steps(family, [task_of(family), *mixed_tasks(family, runs.requests)])
        reference = self._sampler(EagerEngine(network, self._device, "fp32", family.settings.frame_budget))
        with true_float32():
            (self._expected,) = reference.sample([self._task])

    def ours(self, name: str, open_engine: Callable[[], Engine]) -> Figures:
        self._forget_memory()
        with closing(Worker(lambda: self._sampler(open_engine()))) as worker:
            mel, speed = worker.solve(self._task).result(), self._speed(worker, self._task)
            mixed_rate = sum(task.frames for task in self._mixed) / _saturate(worker, self._mixed)
            by_steps = {n: self._speed(worker, *with_steps(self._family, [self._task], n)) for n in self._runs.steps}
        equal_rate = self._task.frames * speed.audio_per_second / NEW_SECONDS
        figures = self._figures(name, worker.sampler.engine.precision, speed, mel)
        return replace(figures, mixed_share=mixed_rate / equal_rate, by_steps=by_steps)

    def upstream(self) -> Figures:
        """`CFM.sample`, in float16 on a GPU as upstream runs it. Its saturated figure is that of a batch."""
        if self._family.info.family != F5_TTS.family:
            raise SetupError("It runs only F5-TTS models")
        self._forget_memory()
        precision, dtype = ("fp16", torch.float16) if self._device.type == "cuda" else ("fp32", torch.float32)
        cfm, task = load_upstream(self._family.settings, self._device, dtype), self._task
        options = self._family.info.defaults

        def sample(count: int) -> Tensor:
            prompts = task.prompt.expand(count, -1, -1).to(self._device)
            tokens = torch.tensor([task.conditions] * count, device=self._device)
            steps, guidance, sway = options.steps, options.cfg_strength, options.sway
            with torch.inference_mode():
                mels, _ = cfm.sample(
                    prompts, tokens, task.frames, steps=steps, cfg_strength=guidance, sway_sampling_coef=sway
                )
            return mels.cpu()

        with mock.patch("torch.randn", return_value=task.noise(pinned=False).to(self._device, dtype)):
            (mel,) = sample(1)
        batch = min(UPSTREAM_BATCH, self._runs.requests)
        single = _median_seconds(lambda: sample(1), self._runs.repeats)
        batched = _median_seconds(lambda: sample(batch), min(3, self._runs.repeats))
        return self._figures("upstream", precision, Speed(1000 * single, batch * NEW_SECONDS / batched), mel)

    def _sampler(self, engine: Engine) -> Sampler:
        return Sampler(engine, self._family.load_conditioning(engine.device, engine.precision))

    def _speed(self, worker: Worker, task: FlowTask) -> Speed:
        single = _median_seconds(lambda: worker.solve(task).result(), self._runs.repeats)
        saturated = _saturate(worker, [task] * self._runs.requests)
        return Speed(1000 * single, self._runs.requests * NEW_SECONDS / saturated)

    def _figures(self, name: str, precision: str, speed: Speed, mel: Tensor) -> Figures:
        new = slice(len(self._task.prompt), None)
        error = (mel[new].double() - self._expected[new]).norm() / self._expected[new].norm()
        rate = operations(self._spec, self._task) * speed.audio_per_second / NEW_SECONDS
        peak = torch.cuda.max_memory_reserved(self._device) / 1e9 if self._device.type == "cuda" else None
        return Figures(name, precision, speed, float(error), rate / 1e12, peak)

    def _forget_memory(self) -> None:
        gc.collect()
        if self._device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._device)


def _median_seconds(run: Callable[[], object], repeats: int) -> float:
    return statistics.median(timeit.repeat(run, setup=gc.enable, number=1, repeat=repeats))  # timeit turns gc off


def _saturate(worker: Worker, tasks: Sequence[FlowTask]) -> float:
    """Seconds from the first task to the last result."""
    began = time.perf_counter()
    running: set[Future[Tensor]] = set()
    for task in tasks:
        if len(running) == IN_FLIGHT:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                future.result()
        running.add(worker.solve(task))
    for future in running:
        future.result()
    return time.perf_counter() - began
