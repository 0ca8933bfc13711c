"""The UNetT, and the DiT with modulation by speaker, on the fused kernels."""

from dataclasses import replace

import pytest
import torch

from f5serve.core import limits
from f5serve.core.errors import SetupError
from f5serve.engine.parity import worst_frame
from f5serve.nn.dit import DiTSpec
from f5serve.nn.layout import Layout
from f5serve.nn.unett import UNetTSpec
from tests.engine.cuda.cases import for_each_kernel_set, on_gpu
from tests.engine.cuda.test_network import run
from tests.support.networks import seeded_network, step_inputs

pytest.importorskip("triton")
from f5serve.engine.cuda.engine import FusedEngine
from f5serve.engine.cuda.network import FusedNetwork
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.engine.cuda.unett import FusedUNetT

UNETT = UNetTSpec(channels=100, dim=256, depth=4, heads=2, head_dim=64, ff_dim=256, rotated=1)
SPEAKER = DiTSpec(channels=80, dim=256, depth=2, heads=2, head_dim=64, ff_dim=256, rotated=1, speaker_dim=40)
KINDS = {UNetTSpec: FusedUNetT, DiTSpec: FusedNetwork}
BOUNDS = {"fp16": 6e-3, "bf16": 5e-2}


def fused(kernel_set, plain, precision="fp16"):
    kind, device = kernel_set
    return KINDS[type(plain.spec)](plain, kind(plain.spec, 24, device), precision)


@pytest.mark.slow
@for_each_kernel_set(
    spec=[
        pytest.param(UNETT, id="unett"),
        pytest.param(replace(UNETT, depth=2, skip="add", qk_norm=True), id="added skips and qk_norm"),
        on_gpu(replace(UNETT, skip="none"), "no skips"),
        pytest.param(replace(SPEAKER, depth=1), id="speaker"),
    ]
)
def test_it_matches_the_plain_model_whatever_the_buffers_held(kernel_set, spec):
    plain, step = seeded_network(spec).plain(), step_inputs(spec, (9, 1, 6))
    network, (x, condition, time, layout) = fused(kernel_set, plain), step_inputs(spec, (4, 5, 4, 7), seed=1)
    network.load(x.to(kernel_set[1]), torch.full_like(condition, torch.nan).to(kernel_set[1]), time, layout)
    assert worst_frame(run(network, kernel_set[1], *step), plain.velocity(*step)) < BOUNDS["fp16"]


@pytest.mark.slow
@for_each_kernel_set()
def test_float16_serves_a_unett_whose_values_pass_its_range(kernel_set):
    network = seeded_network(replace(UNETT, depth=2, skip="none"))
    step, weights = step_inputs(network.spec, (7,)), network.weights
    expected = network.plain().velocity(*step)
    weights["blocks.1.qkv.weight"][-4:] *= 2**17
    weights["blocks.1.qkv.bias"][-4:] *= 2**17
    weights["blocks.1.out.weight"][:, -4:] /= 2**17
    assert worst_frame(run(fused(kernel_set, network.plain()), kernel_set[1], *step), expected) < BOUNDS["fp16"]


@pytest.mark.parametrize("spec", [UNETT, SPEAKER], ids=["unett", "speaker"])
def test_fp8_is_refused(spec):
    with pytest.raises(SetupError, match="FP8"):
        fused((PortableKernels, torch.device("cpu")), seeded_network(spec).plain(), "fp8")


@for_each_kernel_set(spec=[on_gpu(UNETT, "unett"), on_gpu(SPEAKER, "speaker")], precision=BOUNDS)
def test_the_engine_takes_its_fullest_steps_and_gives_the_same_bits_alone(kernel_set, spec, precision):
    (kind, device), network, budget = kernel_set, seeded_network(spec), limits.MIN_FRAME_BUDGET
    engine = FusedEngine(network, kind, device, precision, budget, kind=KINDS[type(spec)])
    plain = network.plain().to(device)
    for lengths in (budget // limits.MAX_SEQUENCES,) * limits.MAX_SEQUENCES, (limits.MAX_FRAMES,) * 2, (383, 1):
        x, condition, time, layout = step_inputs(spec, lengths)
        x, condition, last = x.to(device), condition.to(device), slice(layout.starts[-1], None)
        together = engine.velocity(x, condition, time, layout).clone()
        assert worst_frame(together, plain.velocity(x, condition, time, layout)) < BOUNDS[precision]
        assert torch.equal(engine.velocity(x[last], condition[last], time[-1:], Layout(lengths[-1:])), together[last])
