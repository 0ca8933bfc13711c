"""CosyVoice 2's U-Net against upstream's `CausalConditionalDecoder`, which loaded the same weights."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.nn import unet
from f5serve.nn.layout import Layout, Streamed
from tests.support.unet import seeded_unet, unet_inputs

SPEC = unet.UNetSpec(channels=8, dim=32, middle=2, depth=2, heads=2, head_dim=8, block=5)
FRAMES, TIME, BOUND = 17, 0.3, 1e-4
MODEL = seeded_unet(SPEC).plain()
UPSTREAM = dict(np.load(Path(__file__).with_name("upstream") / "estimator.npz"))


def alone(model, x, condition, streamed, time=TIME):
    return model.velocity(x, condition, torch.tensor([time]), Layout((len(x),), (Streamed(),) * streamed))


def error(model, case="streamed"):
    return np.abs(alone(model, *unet_inputs(SPEC, FRAMES), case == "streamed").numpy() - UPSTREAM[case]).max()


@pytest.mark.parametrize("case", ["whole", "streamed"])
def test_the_velocity_is_upstreams(case):
    assert error(MODEL, case) < BOUND


@pytest.mark.parametrize("change", [{"block": 4}, {"block": FRAMES}, {"heads": 1, "head_dim": 16}])
def test_the_comparison_fails_on_a_wrong_spec(change):
    assert error(seeded_unet(replace(SPEC, **change)).plain()) > BOUND


@pytest.mark.parametrize("switch", [(unet, "EPS", 1e-6), (F, "gelu", partial(F.gelu, approximate="tanh"))])
def test_the_comparison_fails_on_the_dits_epsilon_or_gelu(switch, monkeypatch):
    monkeypatch.setattr(*switch)
    assert error(seeded_unet(SPEC).plain()) > BOUND


def test_the_comparison_fails_if_any_weight_is_wrong():
    model = seeded_unet(SPEC).plain()
    for name, weight in model.named_parameters():
        weight.copy_(weight.flip(0))
        assert error(model) > BOUND, name
        weight.copy_(weight.flip(0))
    assert error(model) < BOUND


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 14), st.booleans(), st.floats(0, 1, width=32)), min_size=1, max_size=4))
def test_a_sequence_reads_nothing_of_its_neighbours_not_even_nan(sequences):
    lengths, streamed, times = zip(*sequences, strict=True)
    layout = Layout(lengths, tuple(Streamed() if each else None for each in streamed))
    x, condition = unet_inputs(SPEC, layout.frames)
    for index, start in enumerate(layout.starts):
        own = slice(start, start + lengths[index])
        spoilt = torch.full_like(x, torch.nan)
        spoilt[own] = x[own]
        found = MODEL.velocity(spoilt, condition, torch.tensor(times), layout)[own]
        assert (found - alone(MODEL, x[own], condition[own], streamed[index], times[index])).abs().max() < BOUND


@pytest.mark.parametrize("blocks", [1, 3])
def test_later_frames_leave_a_streams_finished_blocks_unchanged(blocks):
    (x, condition), end = unet_inputs(SPEC, FRAMES), blocks * SPEC.block
    hop, whole = alone(MODEL, x[:end], condition[:end], True), alone(MODEL, x, condition, True)
    assert (hop - whole[:end]).abs().max() < BOUND
