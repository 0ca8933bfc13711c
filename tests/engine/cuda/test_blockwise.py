"""The fused network on sequences that stream, beside whole ones."""

from itertools import pairwise

import pytest
import torch

from f5serve.engine.eager import plain_dit
from f5serve.engine.parity import worst_frame
from f5serve.nn.layout import Layout, Streamed
from tests.engine.cuda.cases import for_each_kernel_set, on_gpu
from tests.support.networks import random_inputs, streaming_network


def fused(kernel_set, network, precision, capacity, slots):
    from f5serve.engine.cuda.network import FusedNetwork

    kind, device = kernel_set
    built = FusedNetwork(plain_dit(network), kind(network.spec, capacity, device), precision, slots)

    def velocity(x, condition, time, layout):
        built.load(x.to(device), condition.to(device), time, layout)
        return built.run(capacity)[: layout.frames].cpu().clone()

    return velocity


@pytest.mark.slow
@for_each_kernel_set(dim=[256, on_gpu(1024)])
def test_a_hop_from_the_cache_matches_the_plain_model_beside_a_whole_sequence(kernel_set, dim):
    network = streaming_network(dim=dim, depth=1, heads=2, block=32)
    velocity = fused(kernel_set, network, "fp16", 64, 3)
    x, condition = random_inputs(network.spec, 84)
    time, layout = torch.tensor([0.2, 0.7]), Layout((12, 72), (None, Streamed()))
    expected = plain_dit(network).velocity(x, condition, time, layout)
    first = velocity(x[:44], condition[:44], time, Layout((12, 32), (None, Streamed(0, (2,)))))
    rest = velocity(x[44:], condition[44:], time[1:], Layout((40,), (Streamed(32, (2,)),)))
    assert worst_frame(torch.cat([first, rest]), expected) < 6e-3


@for_each_kernel_set(precision=map(on_gpu, ["fp16", "bf16", "fp8"]))
def test_a_stream_gets_the_same_bits_in_any_hops_and_any_batch(kernel_set, precision):
    if precision == "fp8" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs a GPU with FP8")
    network = streaming_network(dim=1024, depth=2, heads=4, block=50)
    velocity = fused(kernel_set, network, precision, 2_000, 12)
    x, condition = random_inputs(network.spec, 1_500)
    time, slots = torch.tensor([0.3, 0.9, 0.5]), (7, 2, 11, 0, 5, 3, 9, 1)
    together = velocity(x, condition, time, Layout((437, 800, 263), (Streamed(), None, Streamed())))
    for start, end in pairwise([0, 150, 200, 400, 437]):
        layout = Layout((end - start,), (Streamed(start, slots[: end // 50]),))
        assert torch.equal(velocity(x[start:end], condition[start:end], time[:1], layout), together[start:end])
    assert torch.equal(velocity(x[437:1237], condition[437:1237], time[1:2], Layout((800,))), together[437:1237])
