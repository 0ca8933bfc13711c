"""The plain network under its block mask, and from its cache."""

from itertools import pairwise

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.engine.eager import EagerEngine
from f5serve.engine.parity import worst_frame
from f5serve.nn.layout import Layout, Streamed
from tests.support.networks import random_inputs, streaming_network

NETWORK, TIME = streaming_network(), torch.tensor([0.4])
ENGINE = EagerEngine(NETWORK, torch.device("cpu"), "fp32", 4_096, 6)
X, CONDITION = random_inputs(NETWORK.spec, 237)


def velocity(start, end, streamed):
    return ENGINE.velocity(X[start:end], CONDITION[start:end], TIME, Layout((end - start,), (streamed,)))


def test_a_streamed_block_sees_all_of_itself_and_nothing_later():
    streamed, whole = velocity(0, 237, Streamed()), velocity(0, 237, None)
    assert worst_frame(streamed[:50], velocity(0, 50, None)) < 1e-5
    assert worst_frame(streamed[:100], velocity(0, 100, Streamed())) < 1e-5
    assert worst_frame(streamed[:90], velocity(0, 90, Streamed())) > 1e-2
    assert worst_frame(streamed, whole) > 1e-2


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.sets(st.sampled_from([50, 100, 150, 200]), min_size=1), st.permutations(range(6)))
def test_any_hops_through_any_slots_give_the_masked_whole(ends, slots):
    hops = pairwise([0, *sorted(ends), 237])
    found = [velocity(start, end, Streamed(start, tuple(slots[: end // 50]))) for start, end in hops]
    assert worst_frame(torch.cat(found), velocity(0, 237, Streamed())) < 1e-5


def test_causal_convolutions_do_not_reach_the_sequence_before():
    for streamed in (), (None, Streamed(), None):
        both = ENGINE.velocity(X, CONDITION, TIME.repeat(3), Layout((100, 40, 97), streamed))
        assert worst_frame(both[100:140], velocity(100, 140, None)) < 1e-5
        assert worst_frame(both[140:], velocity(140, 237, None)) < 1e-5
