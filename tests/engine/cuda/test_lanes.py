"""How a step is divided, and on a GPU, that two lanes give what one does."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.core import limits
from f5serve.nn.layout import Layout
from tests.engine.cuda.cases import for_each_kernel_set
from tests.engine.cuda.test_network import inputs, run, seeded_dit

pytest.importorskip("triton")
from f5serve.engine.cuda.lanes import Lanes, halves, lane_capacity
from f5serve.engine.cuda.network import FusedNetwork
from f5serve.engine.cuda.portable import PortableKernels


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, limits.MAX_FRAMES), min_size=1, max_size=limits.MAX_SEQUENCES).map(tuple))
def test_each_half_fits_a_lane_and_no_sequence_is_lost(lengths):
    first, second = halves(Layout(lengths))
    assert first.lengths + second.lengths == lengths
    assert max(first.frames, second.frames) <= lane_capacity(sum(lengths))
    assert bool(second.lengths) == (len(lengths) > 1)


@pytest.mark.slow
@for_each_kernel_set()
def test_a_twin_shares_the_weights_and_disturbs_nothing(kernel_set, tmp_path):
    (kind, device), dit, batch = kernel_set, seeded_dit(tmp_path), inputs((9,))
    network = FusedNetwork(dit, kind(dit.spec, 64, device), "fp16")
    twin = network.twin(kind(dit.spec, 64, device))
    network.load(batch[0].to(device), batch[1].to(device), *batch[2:])
    expected = run(twin, device, *batch)
    assert torch.equal(network.run(64)[:9].cpu(), expected)


@pytest.mark.gpu
def test_two_lanes_give_the_bits_of_one(tmp_path):
    dit, device = seeded_dit(tmp_path), torch.device("cuda:0")
    whole = FusedNetwork(dit, PortableKernels(dit.spec, 2_048, device), "fp16")
    first, second = (whole.twin(PortableKernels(dit.spec, 1_024, device)) for _ in range(2))
    lanes = Lanes(first, second, [384, 1_024], device)
    for lengths in [(700, 90, 777), (300,), (5, 1_000), (200, 200)]:
        x, condition, time, layout = inputs(lengths)
        found = lanes.velocity(x.to(device), condition.to(device), time, layout).cpu()
        assert torch.equal(found, run(whole, device, x, condition, time, layout))
