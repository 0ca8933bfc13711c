"""The plain UNetT and the plain DiT with modulation by speaker, and the parity check on them."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.bench.upstream import import_upstream
from f5serve.checkpoint.tensors import check_layout
from f5serve.core import limits
from f5serve.core.settings import Settings
from f5serve.engine import parity
from f5serve.engine.eager import EagerEngine, RoundedEngine
from f5serve.engine.parity import check_engine, worst_frame
from f5serve.families.stock_dit import time_shapes
from f5serve.families.stock_unett import unett_network, unett_shapes
from f5serve.nn.dit import DiTSpec
from f5serve.nn.flow import Network
from f5serve.nn.layout import Layout
from f5serve.nn.unett import SKIPS, UNetTSpec
from tests.families.hum import SPEC as HUM
from tests.families.hum import Hum, HumConditioning
from tests.support.networks import seeded_network, step_inputs, streaming_network
from tests.upstream.oracle import TOLERANCE, randomised

CPU = torch.device("cpu")
UNETT = UNetTSpec(channels=80, dim=HUM.dim, depth=4, heads=2, head_dim=32, ff_dim=2 * HUM.dim, rotated=1)
SPEAKER = DiTSpec(channels=80, dim=64, depth=2, heads=2, head_dim=32, ff_dim=64, rotated=1, speaker_dim=32)
both = pytest.mark.parametrize("spec", [UNETT, SPEAKER], ids=["unett", "speaker"])


@pytest.mark.parametrize("skip", SKIPS)
@torch.no_grad()
def test_the_unett_matches_upstream(skip):
    spec = replace(UNETT, skip=skip, qk_norm=skip == "add")
    sizes = {"dim": spec.dim, "depth": 4, "heads": 2, "dim_head": 32, "ff_mult": 2, "mel_dim": 80, "pe_attn_head": 1}
    theirs = import_upstream("f5_tts.model.backbones.unett").UNetT(
        **sizes, skip_connect_type=skip, qk_norm="rms_norm" if spec.qk_norm else None
    )
    randomised(theirs.eval())
    stock = {name: w for name, w in theirs.state_dict().items() if not name.startswith(("text_embed", "rotary_embed"))}
    check_layout(stock, time_shapes(spec) | unett_shapes(spec, 160))
    x, prompt, time, layout = step_inputs(spec, (40,))
    x, prompt, text = x[None], prompt[None, :, :80], torch.arange(9)[None]
    condition = theirs.input_embed.proj(torch.cat([0 * x, prompt, theirs.text_embed(text, 40)], dim=-1))[0]
    expected, network = theirs(x, prompt, text, time)[0], unett_network(spec, stock)

    def error(**wrong):
        plain = Network(replace(spec, **wrong), network.weights).plain()
        return worst_frame(plain.velocity(x[0], condition, time, layout), expected)

    assert error() < TOLERANCE < error(rotated=2)
    assert skip != "add" or error(skip="none") > 100 * TOLERANCE


def test_a_speaker_is_one_more_bias_of_each_modulation():
    network, (x, condition, time, layout) = seeded_network(SPEAKER), step_inputs(SPEAKER, (20,))
    (own, speaker), weights = condition.split([SPEAKER.dim, SPEAKER.speaker_dim], dim=1), dict(network.weights)
    for name in [name for name in weights if name.endswith("modulation.weight")]:
        weights[name], by_speaker = weights[name].split([SPEAKER.dim, SPEAKER.speaker_dim], dim=1)
        bias = name.replace("weight", "bias")
        weights[bias] = weights[bias] + by_speaker @ F.silu(speaker[0])
    expected = Network(replace(SPEAKER, speaker_dim=0), weights).plain().velocity(x, own, time, layout)
    assert worst_frame(network.plain().velocity(x, condition, time, layout), expected) < 1e-5
    assert worst_frame(network.plain().velocity(x, torch.cat([own, 0 * speaker], dim=1), time, layout), expected) > 0.1


@both
@settings(max_examples=10, derandomize=True, deadline=None)
@given(lengths=st.lists(st.integers(1, 40), min_size=2, max_size=5))
def test_a_sequence_gets_in_any_batch_what_it_gets_alone(spec, lengths):
    plain, (x, condition, time, layout) = seeded_network(spec).plain(), step_inputs(spec, tuple(lengths))
    alone = zip(x.split(lengths), condition.split(lengths), time.split(1), strict=True)
    expected = torch.cat([plain.velocity(*one, Layout((len(one[0]),))) for one in alone])
    assert worst_frame(plain.velocity(x, condition, time, layout), expected) < 1e-5


class OneSpeaker(HumConditioning):
    """Every frame ends as the first does."""

    def prepare(self, task):
        condition = super().prepare(task)
        condition[:, SPEAKER.dim :] = condition[0, SPEAKER.dim :].clone()
        return condition


@pytest.fixture
def family(monkeypatch):
    monkeypatch.setattr(parity, "_batches", lambda _: [("batched", parity.SHORT)])
    monkeypatch.setattr(parity, "MIXED", parity.SHORT)
    monkeypatch.setattr(Hum, "load_conditioning", lambda _, device, precision, reference=False: OneSpeaker(device))
    return Hum(Settings("hum"))


@both
def test_the_check_allows_for_rounding_and_not_for_a_wrong_switch(family, spec):
    network = seeded_network(spec)
    rounded = RoundedEngine(network, CPU, 6, 6, limits.MIN_FRAME_BUDGET)
    rounded.precision = "bf16"
    report = check_engine(rounded, family, network)
    assert report.failure is None and max(row.error for row in report.rows) > parity.MEDIAN_BOUND
    wrong = EagerEngine(replace(network, spec=replace(spec, rotated=2)), CPU, "fp32", limits.MIN_FRAME_BUDGET)
    assert "median frame" in check_engine(wrong, family, network).failure


def test_the_check_tells_the_conditioning_which_probes_are_streamed(family, monkeypatch):
    network, seen, prepare = streaming_network(dim=HUM.dim, depth=1, heads=1), set(), OneSpeaker.prepare
    monkeypatch.setattr(parity, "WITH_STREAMS", (parity.HOPS, parity.SHORTEST))
    monkeypatch.setattr(
        OneSpeaker, "prepare", lambda own, task: seen.add((task.frames, task.streamed)) or prepare(own, task)
    )
    assert check_engine(EagerEngine(network, CPU, "fp32", limits.MIN_FRAME_BUDGET), family, network).failure is None
    assert {frames for frames, streamed in seen if streamed} == {parity.HOPS.frames}
