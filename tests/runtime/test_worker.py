"""The worker over a real engine, whose steps a test can hold and spoil."""

import threading
from dataclasses import replace
from queue import Queue

import pytest
import torch

from f5serve.core import limits
from f5serve.core.errors import EngineDeadError, InputError, NonFiniteError, OutOfMemoryError, UnavailableError
from f5serve.core.observer import Observer
from f5serve.core.options import OPTIONS
from f5serve.engine.eager import EagerEngine
from f5serve.families.base import guidance_weights
from f5serve.families.f5.family import time_grid
from f5serve.families.registry import open_family
from f5serve.runtime.sampler import Sampler
from f5serve.runtime.worker import Worker

WAIT = 60
CPU = torch.device("cpu")


class HeldEngine(EagerEngine):
    """Its first step waits for `go`, so that what is submitted meanwhile shares the second."""

    def __init__(self, family):
        super().__init__(family.load_network(), CPU, "fp32", limits.MIN_FRAME_BUDGET)
        self.started, self.go, self.steps = threading.Event(), threading.Event(), []
        self.spoil = lambda velocity, lengths: velocity

    def velocity(self, x, condition, time, layout):
        self.started.set()
        assert self.go.wait(WAIT)
        self.steps.append(set(layout.lengths))
        return self.spoil(super().velocity(x, condition, time, layout), layout.lengths)


class Deaths(Observer, Queue):
    died = Queue.put


@pytest.fixture(scope="module")
def family(micro_model):
    return open_family(micro_model)


@pytest.fixture
def engine(family):
    return HeldEngine(family)


@pytest.fixture
def deaths():
    return Deaths()


@pytest.fixture
def worker(family, engine, deaths):
    worker = Worker(lambda: Sampler(engine, family.load_conditioning(CPU, "fp32")), deaths)
    yield worker
    engine.go.set()
    worker.close()


@pytest.fixture
def task(family):
    def task(frames, steps=3, cfg_strength=2.0, sway=-1.0):
        prompt = torch.randn(20, 100, generator=torch.Generator().manual_seed(frames))
        probe = family.probe_task(prompt, frames)
        return replace(probe, times=time_grid(steps, sway), weights=guidance_weights(cfg_strength), seed=frames)

    return task


def submit_together(worker, engine, first, *others, bulk=None):
    futures = [worker.solve(first)]
    assert engine.started.wait(WAIT)
    futures += [worker.solve(other, bulk=other is bulk) for other in others]
    engine.go.set()
    return futures


def alone(family, task):
    engine = EagerEngine(family.load_network(), CPU, "fp32", limits.MIN_FRAME_BUDGET)
    return Sampler(engine, family.load_conditioning(CPU, "fp32")).sample([task])[0]


def test_chunks_join_at_the_next_step_leave_at_once_and_sound_as_they_do_alone(worker, engine, family, task):
    tasks = [task(90, steps=6), task(41, steps=2, cfg_strength=0), task(63, sway=0.5)]
    mels = [future.result(WAIT) for future in submit_together(worker, engine, *tasks, bulk=tasks[2])]
    assert engine.steps == [{90}, {90, 41, 63}, {90, 41, 63}, {90, 63}, {90}, {90}]
    for each, mel in zip(tasks, mels, strict=True):
        torch.testing.assert_close(mel, alone(family, each), atol=1e-4, rtol=0)


def test_a_cancelled_chunk_gets_no_further_step(worker, engine, task):
    running = worker.solve(task(90, steps=50))
    assert engine.started.wait(WAIT)
    queued, kept = worker.solve(task(41)), worker.solve(task(63))
    assert running.cancel() and queued.cancel()
    engine.go.set()
    kept.result(WAIT)
    assert engine.steps == [{90}, {63}, {63}, {63}]


def test_nan_that_spreads_over_a_batch_fails_only_its_source(worker, engine, family, task):
    engine.spoil = lambda velocity, lengths: velocity * torch.nan if 41 in lengths else velocity
    good, bad = submit_together(worker, engine, task(90), task(41))
    assert isinstance(bad.exception(WAIT), NonFiniteError)
    torch.testing.assert_close(good.result(WAIT), alone(family, task(90)))


def test_out_of_memory_fails_only_a_chunk_that_does_not_fit_alone(worker, engine, family, task):
    def small_memory(velocity, lengths):
        if sum(lengths) > 200:
            raise torch.OutOfMemoryError
        return velocity

    engine.spoil = small_memory
    first, huge, last = submit_together(worker, engine, task(90), task(150), task(63))
    assert isinstance(huge.exception(WAIT), OutOfMemoryError)
    torch.testing.assert_close(first.result(WAIT), alone(family, task(90)))
    torch.testing.assert_close(last.result(WAIT), alone(family, task(63)))


def test_a_lost_device_fails_what_is_pending_and_all_that_follows(worker, engine, deaths, task):
    def lost(velocity, lengths):
        raise RuntimeError("an illegal memory access")

    engine.spoil = lost
    pending = submit_together(worker, engine, task(90), task(41))
    assert "illegal memory access" in str(deaths.get(timeout=WAIT))
    for future in [*pending, worker.solve(task(63))]:
        assert isinstance(future.exception(WAIT), EngineDeadError)


def test_closing_fails_what_is_pending(worker, engine, task):
    pending = worker.solve(task(90))
    pending.add_done_callback(lambda _: engine.go.set())
    worker.close()
    assert isinstance(pending.exception(WAIT), UnavailableError)


def test_a_task_past_the_longest_sequence_is_refused(task):
    with pytest.raises(InputError, match=r"4097 frames.*limit is 4096"):
        task(limits.MAX_FRAMES + 1)


@pytest.mark.parametrize("sway", [-1.0, 0.0, 1.0])
def test_every_time_grid_rises_from_zero_to_one(sway):
    for steps in range(1, OPTIONS["steps"].within[1] + 1):
        grid = time_grid(steps, sway)
        assert (len(grid), grid[0], grid[-1]) == (steps + 1, 0, 1)
        assert list(grid) == sorted(set(grid))
