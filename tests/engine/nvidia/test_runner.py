"""The runner's shapes, buffers and failures, over a plan that doubles its input."""

import random
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from f5serve.core import limits
from f5serve.core.errors import SetupError, SynthesisError
from f5serve.core.settings import Settings
from f5serve.engine.tensorrt import library
from f5serve.engine.tensorrt.runner import ALIGNMENT, PlanEngine
from f5serve.engine.tensorrt.signature import AXES, axis_ranges, layout_inputs, unfused_sequences
from f5serve.nn.layout import Layout
from tests.engine.nvidia.models import V1
from tests.engine.nvidia.tensorrt_double import Program
from tests.support.networks import step_inputs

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


def placed(tensor, offset=0):
    """A copy that lies `offset` bytes past an address that TensorRT takes. A GPU's tensors start at one."""
    memory = torch.empty(tensor.nbytes + ALIGNMENT + offset, dtype=torch.uint8)
    start = -memory.data_ptr() % ALIGNMENT + offset
    return memory[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor)


class Copies(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        self.count += operation is torch.ops.aten.copy_.default
        return operation(*arguments, **keywords or {})


def work_of(gpu, engine, x, condition, time, layout):
    """The shapes that a step sets, the addresses that it binds and how many copies it makes. Its result is checked."""
    expected = 2 * x + time[layout.sequence, None]
    for calls in (gpu.shapings, gpu.bindings, gpu.events):
        calls.clear()
    with Copies() as copies:
        velocity = engine.velocity(x, condition, time, Layout(layout.lengths))
    assert torch.equal(velocity, expected)
    return sorted(gpu.shapings), sorted(gpu.bindings), copies.count - gpu.events.count("run on plan")  # the double's


def test_a_batch_that_has_not_changed_sets_nothing_and_copies_only_its_times(gpu, engine):
    x, condition, time, layout = step_inputs(V1.dit, (9, 30))
    x, time = placed(x), placed(time, 4)
    assert work_of(gpu, engine, x, condition, time, layout) == (
        ["longest", "sequence", "time", "x"],
        ["longest", "sequence", "x"],
        2,
    )
    for _ in range(2):
        assert work_of(gpu, engine, x.add_(1), condition, time.mul_(0.5), layout) == ([], [], 1)
    assert work_of(gpu, engine, placed(x + 1), condition, time, layout) == ([], ["x"], 1)


def test_batches_that_alternate_keep_their_own_layouts(gpu, engine):
    batches = [step_inputs(V1.dit, lengths) for lengths in [(9, 30), (30, 9), (3, 4, 5, 5, 4, 3)]]
    batches = [(placed(x, 4), condition, placed(time, 4), layout) for x, condition, time, layout in batches]
    first, again = ([work_of(gpu, engine, *batch) for batch in batches] for _ in range(2))
    assert [copies for *_, copies in first] == [3, 3, 8]
    assert [copies for *_, copies in again] == [2, 2, 6]
    assert again[1][:2] == ([], ["longest", "sequence"])  # the same shapes, and other values


def test_a_layout_that_was_dropped_for_newer_ones_is_made_again(gpu, engine):
    for length in [*range(1, 2 * limits.MAX_SEQUENCES + 4), 1, 2]:
        work_of(gpu, engine, *step_inputs(V1.dit, (length, 2)))


def test_an_input_that_tensorrt_cannot_read_in_place_is_copied(gpu, engine):
    x, condition, time, layout = step_inputs(V1.dit, (9, 30))
    for unfit in (placed(x, 16), placed(x.T.contiguous()).T):
        work_of(gpu, engine, unfit, condition, time, layout)
    assert torch.equal(
        engine.velocity(placed(x.double()), condition, time, layout), 2 * x + time[layout.sequence, None]
    )
    work_of(gpu, engine, engine.velocity(x, condition, time, layout), condition, time, layout)


def test_steps_of_any_shape_run(gpu, engine):
    for lengths in [(4096, 4096), (5,), (9, 1, 30), (3, 4, 5, 6, 7, 8, 9), (256,) * 32]:
        x, condition, time, layout = step_inputs(V1.dit, lengths)
        gpu.events.clear()
        velocity = engine.velocity(x, condition, time, layout)
        assert torch.equal(velocity, 2 * x + time[layout.sequence, None])
        assert gpu.events.count("run on plan") == -(-len(lengths) // 3)
    assert gpu.bindings.count("velocity") == 1


def test_a_run_is_ordered_between_the_callers_work(gpu, engine):
    engine.velocity(*step_inputs(V1.dit, (5,)))
    assert gpu.events == ["plan waits for current", "run on plan", "current waits for plan"]


def test_a_shape_outside_the_profile_fails_that_step_alone(engine):
    engine.velocity(*step_inputs(V1.dit, (5,)))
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
