"""The runner's shapes, buffers and failures, over a plan that doubles its input."""

import random
import sys

import pytest
import torch

from f5serve.core import limits
from f5serve.core.errors import SetupError, SynthesisError
from f5serve.core.settings import Settings
from f5serve.engine.tensorrt import library
from f5serve.engine.tensorrt.runner import PlanEngine
from f5serve.engine.tensorrt.signature import AXES, axis_ranges, layout_inputs, unfused_sequences
from f5serve.nn.layout import Layout
from tests.engine.nvidia.models import V1, step_inputs
from tests.engine.nvidia.tensorrt_double import Program

SETTINGS = Settings(precision="fp16", frame_budget=limits.MIN_FRAME_BUDGET)


@pytest.fixture
def plan(gpu, tmp_path):
    ranges = axis_ranges(3, SETTINGS.frame_budget)
    inputs = {
        "x": (torch.float32, [ranges["frames"], (100,) * 3]),
        "time": (torch.float32, [ranges["sequences"]]),
        "sequence": (torch.int32, [ranges["frames"]]),
        "longest": (torch.int32, [ranges["longest"]]),
    }
    program = Program(inputs, "velocity", lambda s: s["x"], lambda v: 2 * v["x"] + v["time"][v["sequence"], None])
    return gpu.store(program, tmp_path / "dit.plan")


@pytest.fixture
def engine(plan):
    return PlanEngine("tensorrt", plan, SETTINGS)


def test_steps_of_any_shape_run_on_buffers_that_were_bound_once(gpu, engine):
    results = set()
    for lengths in [(4096, 4096), (5,), (9, 1, 30), (3, 4, 5, 6, 7, 8, 9), (256,) * 32]:
        x, condition, time, layout = step_inputs(V1.dit, lengths)
        gpu.events.clear()
        velocity = engine.velocity(x, condition, time, layout)
        assert torch.equal(velocity, 2 * x + time[layout.sequence, None])
        assert gpu.events.count("run on plan") == -(-len(lengths) // 3)
        results.add(velocity.data_ptr())
    assert len(results) == 1
    assert sorted(gpu.bindings) == ["longest", "sequence", "time", "velocity", "x"]


def test_a_run_is_ordered_between_the_callers_work(gpu, engine):
    engine.velocity(*step_inputs(V1.dit, (5,)))
    assert gpu.events == ["plan waits for current", "run on plan", "current waits for plan"]


def test_a_shape_outside_the_profile_fails_that_step_alone(engine):
    with pytest.raises(SynthesisError, match=r"takes longest up to \[4096\], and was given \[4097\].*profiles"):
        engine.velocity(*step_inputs(V1.dit, (4097,)))
    x, condition, time, layout = step_inputs(V1.dit, (5,))
    assert torch.equal(engine.velocity(x, condition, time, layout), 2 * x + time)


def test_a_failed_run_raises_and_returns_no_stale_result(gpu, engine):
    gpu.runs = False
    with pytest.raises(SynthesisError, match=r"could not run dit.plan: an illegal memory access"):
        engine.velocity(*step_inputs(V1.dit, (5,)))


def test_a_plan_that_cannot_be_opened_says_why(gpu, plan):
    with pytest.raises(SetupError, match="built for 8192 frames a step, and frame_budget is 12000"):
        PlanEngine("tensorrt", plan, Settings(frame_budget=12_000))
    gpu.has_memory = False
    with pytest.raises(SetupError, match=r"working memory .*out of memory\)$"):
        PlanEngine("tensorrt", plan, SETTINGS)
    plan.write_bytes(b"from another release")
    with pytest.raises(SetupError, match=r"10.14.1.48 could not load .*dit.plan: Version tag does not match$"):
        PlanEngine("tensorrt", plan, SETTINGS)
    plan.unlink()
    with pytest.raises(SetupError, match=r"Cannot read .*dit.plan"):
        PlanEngine("tensorrt", plan, SETTINGS)


def test_tensorrt_that_is_old_or_absent_is_named(gpu, monkeypatch):
    gpu.__version__ = "11.1.0.106"
    assert library.import_tensorrt() is gpu
    gpu.__version__ = "10.9.0.34"
    with pytest.raises(SetupError, match=r"10.14 or later is needed, and this is 10.9.0.34"):
        library.import_tensorrt()
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(SetupError, match=r"pip install -e '.\[tensorrt\]'"):
        library.import_tensorrt()


def test_the_cpu_is_refused():
    with pytest.raises(SetupError, match="needs a CUDA GPU"):
        library.gpu_for(Settings(device="cpu"))


@pytest.mark.parametrize("budget", [limits.MIN_FRAME_BUDGET, Settings.frame_budget, 65_536])
@pytest.mark.parametrize("sequences", [1, 3, 7, limits.MAX_SEQUENCES])
def test_every_step_that_the_scheduler_may_make_fits_the_profile(sequences, budget):
    chance, ranges = random.Random(0), axis_ranges(sequences, budget)
    assert all(least <= usual <= most for least, usual, most in ranges.values())
    fullest = (min(budget // sequences, limits.MAX_FRAMES),) * sequences
    drawn = [[chance.choice([1, 50, 4096, chance.randint(1, 4096)]) for _ in range(sequences)] for _ in range(10)]
    for lengths in [(1,), (limits.MAX_FRAMES,), fullest, *drawn]:
        while sum(lengths) > budget:
            lengths = lengths[:-1]
        for name, tensor in layout_inputs(Layout(tuple(lengths))).items():
            for axis, size in zip(AXES[name], tensor.shape, strict=True):
                assert ranges[axis].least <= size <= ranges[axis].most, (name, lengths)


@pytest.mark.parametrize("heads", [1, 4, 12, 16])
def test_unfused_attention_stays_within_32_bit_indices(heads):
    assert 0 < unfused_sequences(heads) * heads * limits.MAX_FRAMES**2 < 2**31
