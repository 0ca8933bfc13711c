"""The parity check passes honest rounding, and catches each kind of fault that it exists for."""

import json
import math
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from f5serve.core import limits
from f5serve.core.settings import Settings
from f5serve.engine import parity
from f5serve.engine.eager import EagerEngine, RoundedEngine
from f5serve.engine.parity import MEDIAN, STRETCH, CheckReport, check_engine, check_vocoder, worst_frame
from f5serve.families.registry import open_family
from f5serve.nn.layout import Layout
from tests.engine import doubles
from tests.families.hum import Hum
from tests.support.emulated import EmulatedEngine
from tests.support.harsh import write_variant

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def family(micro_model):
    return open_family(micro_model)


@pytest.fixture(scope="module")
def network(family):
    return family.load_network()


@pytest.fixture
def short_only(monkeypatch):
    """For faults that show at any length."""
    monkeypatch.setattr(parity, "_batches", lambda _: [("alone", parity.SHORT[:1]), ("batched", parity.SHORT)])
    monkeypatch.setattr(parity, "MIXED", parity.SHORT)


@pytest.fixture
def two_lengths(monkeypatch):
    """For the demo voice, which is slow on a CPU. Hard heads show at the longer one."""
    monkeypatch.setattr(parity, "_batches", lambda _: [("batched", (parity.SHORTEST, parity.ODD))])
    monkeypatch.setattr(parity, "MIXED", parity.SHORT[:1] * 2)


def failed(report):
    assert report.failure is not None
    return [row for row in report.rows if not row.passed]


@pytest.mark.parametrize("budget", [limits.MIN_FRAME_BUDGET, 8_200, Settings.frame_budget, 65_536])
def test_the_batches_reach_every_limit_and_pass_none(budget):
    batches = [[probe.frames for probe in batch] for _, batch in parity._batches(budget)]
    assert [limits.MAX_FRAMES] in batches
    assert max(map(len, batches)) == limits.MAX_SEQUENCES
    assert 0.99 * budget <= max(map(sum, batches)) <= budget


def rounding(network, precision):
    """A CPU is slow in bfloat16, so that is simulated."""
    if precision == "fp16":
        return EagerEngine(network, CPU, precision, limits.MIN_FRAME_BUDGET)
    if precision == "fp8":
        return EmulatedEngine(network, precision)
    engine = RoundedEngine(network, CPU, 7, 7, limits.MIN_FRAME_BUDGET)
    engine.precision = precision
    return engine


@pytest.mark.usefixtures("two_lengths")
@pytest.mark.parametrize(
    ("variant", "precision", "passes"),
    [
        ("hard heads", "fp16", True),
        ("three hard heads", "fp8", True),
        ("outliers", "fp16", True),
        ("outliers", "fp8", True),
        ("wide values", "fp16", False),  # on the plain kernels
        ("wide values", "fp8", True),
        ("wide values", "bf16", True),
    ],
)
def test_harsh_variants_pass_in_the_precisions_that_they_speak_in(variant, precision, passes, tmp_path):
    family = open_family(write_variant(variant, tmp_path))
    harsh = family.load_network()
    report = check_engine(rounding(harsh, precision), family, harsh)
    assert (report.failure is None, report.lacks) == (passes, None if passes else "precision")
    assert report.error > 1e-3


@pytest.mark.usefixtures("short_only")
def test_a_layer_that_should_stay_in_float16_earns_no_allowance_for_fp8(family, network):
    """Large channels that cancel in one layer, so that FP8's rounding of that layer swamps all else."""
    weights = {name: value.clone() for name, value in network.weights.items()}
    generator = torch.Generator().manual_seed(0)
    large, columns = 5 + 5 * torch.rand(32, generator=generator), torch.randn(network.spec.dim, 32, generator=generator)
    weights["blocks.0.ff_in.weight"][:32], weights["blocks.0.ff_in.bias"][:32] = 0, large
    weights["blocks.0.ff_out.weight"][:, :32] = (columns - (columns @ large).outer(large) / large.dot(large)) / 2
    cancelling = replace(network, weights=weights)
    assert check_engine(EmulatedEngine(cancelling, "fp8"), family, cancelling).failure is None
    all_in_fp8 = EmulatedEngine(cancelling, "fp8", float16_layers=())
    assert {row.measure for row in failed(check_engine(all_in_fp8, family, cancelling))} == {MEDIAN}
    all_in_fp8.name = "trtllm"  # which spares no layer
    assert check_engine(all_in_fp8, family, cancelling).failure is None


def ignores_the_mask(layout):
    return Layout(layout.lengths)


def reads_the_wrong_slots(layout):
    return replace(layout, streamed=tuple(each and each._replace(slots=each.slots[::-1]) for each in layout.streamed))


@pytest.mark.usefixtures("short_only")
@pytest.mark.parametrize(
    ("fault", "cases"),
    [
        (lambda layout: layout, set()),
        (ignores_the_mask, {"streamed", "from the cache"}),
        (reads_the_wrong_slots, {"from the cache"}),
    ],
)
def test_an_engine_that_streams_is_checked_under_its_mask_and_from_its_cache(
    small_cosyvoice, fault, cases, monkeypatch
):
    class Faulty(EagerEngine):
        def velocity(self, x, condition, time, layout):
            return super().velocity(x, condition, time, fault(layout))

    monkeypatch.setattr(parity, "WITH_STREAMS", parity.WITH_STREAMS[:2])
    family = open_family(small_cosyvoice)
    network = family.load_network()
    report = check_engine(Faulty(network, CPU, "fp32", limits.MIN_FRAME_BUDGET, 9), family, network)
    assert {row.case for row in report.rows if not row.passed} == cases
    assert {"streamed", "from the cache"} <= {row.case for row in report.rows}


def test_a_vocoder_that_streams_is_checked_from_a_later_frame(small_cosyvoice, monkeypatch):
    monkeypatch.setattr(parity, "VOCODER_LENGTHS", (4, 90))
    vocoder = open_family(small_cosyvoice).vocoder
    vocode = vocoder.open(CPU)
    assert check_vocoder(vocode, vocoder, CPU).failure is None
    forgetful = check_vocoder(lambda mel, start=0: vocode(mel[:, start:].copy()), vocoder, CPU)
    assert [row.case for row in failed(forgetful)] == ["part of a stream"]


@pytest.mark.usefixtures("short_only")
def test_a_few_frames_far_off_pass_but_a_garbled_word_does_not(family, network):
    class FlipsAFewKeys(doubles.Double):
        def velocity(self, x, condition, time, layout):
            velocity = super().velocity(x, condition, time, layout)
            return torch.where(torch.from_numpy(layout.position % 20 == 0)[:, None], 0.4 * velocity, velocity)

    assert check_engine(FlipsAFewKeys(network), family, network).failure is None
    for precision in ("fp16", "fp8"):
        rows = failed(check_engine(doubles.GarblesOneWord(network, precision), family, network))
        assert {(row.frames, row.measure) for row in rows} == {(77, STRETCH), (129, STRETCH)}


@pytest.mark.usefixtures("two_lengths")
@pytest.mark.parametrize(
    ("precision", "name", "edit"),
    [("fp16", "output.weight", lambda weight: 1.05 * weight), ("fp8", "blocks.4.out.weight", torch.t)],
    ids=["5% too large", "transposed"],
)
def test_a_wrong_weight_is_caught_among_hard_heads(tmp_path, precision, name, edit):
    family = open_family(write_variant("hard heads", tmp_path))
    harsh = family.load_network()
    wrong = replace(harsh, weights=harsh.weights | {name: edit(harsh.weights[name])})
    assert {row.measure for row in failed(check_engine(doubles.Double(wrong, precision), family, harsh))} == {MEDIAN}


@pytest.mark.usefixtures("short_only")
def test_the_wrong_variant_fails_even_the_bound_of_fp8():
    family = open_family(Settings("demo"))
    demo = family.load_network()
    engine = doubles.Double(replace(demo, spec=replace(demo.spec, rotated=1)), "fp8")
    assert {row.case for row in failed(check_engine(engine, family, demo))} == {"alone", "batched"}


@pytest.mark.usefixtures("short_only")
def test_the_bound_of_fp16_widens_only_for_weights_that_are_sensitive_to_it(family, network):
    offset = {"position.second.bias": network.weights["position.second.bias"] + 100}  # which every norm takes out again
    sensitive = replace(network, weights=network.weights | offset)
    report = check_engine(EagerEngine(sensitive, CPU, "fp16", limits.MIN_FRAME_BUDGET), family, sensitive)
    assert report.failure is None
    assert max(row.error for row in report.rows if row.measure == MEDIAN) > parity.MEDIAN_BOUND

    louder = replace(network, weights=network.weights | {"output.weight": 1.05 * network.weights["output.weight"]})
    assert {row.bound for row in failed(check_engine(doubles.Double(louder), family, network))} == {parity.MEDIAN_BOUND}


def test_half_precision_that_overflows_only_at_the_longest_length(family, network):
    weights = {name: value.clone() for name, value in network.weights.items() if not name.startswith("blocks.1.")}
    width = network.spec.attention_dim
    weights["blocks.0.qkv.weight"][:width] = weights["blocks.0.qkv.bias"][:width] = (
        0  # so every key has the same weight
    )
    weights["blocks.0.qkv.bias"][-width:] = 20  # 4,096 such values pass 65,504, and 2,049 do not
    model = replace(network, spec=replace(network.spec, depth=1), weights=weights)
    report = check_engine(doubles.SumsValuesInHalf(model), family, model)
    assert {(row.frames, row.error) for row in failed(report)} == {(limits.MAX_FRAMES, math.inf)}
    assert "not finite at 4,096 frames" in report.failure
    assert CheckReport.from_dict(json.loads(json.dumps(asdict(report)))) == report


@pytest.mark.usefixtures("short_only")
@pytest.mark.parametrize(
    "build",
    [
        lambda network: doubles.GapOneFrameShort(network, "fp8"),
        lambda network: doubles.AttendsOneKeyTooFar(network, "fp8"),
        doubles.Fp8WithOneScale,
    ],
    ids=["convolution", "attention", "dynamic scale"],
)
def test_a_leak_smaller_than_rounding_is_caught_by_changing_the_neighbours(family, network, build):
    assert {row.case for row in failed(check_engine(build(network), family, network))} == {"neighbours changed"}


@pytest.mark.usefixtures("short_only")
def test_one_time_for_a_whole_batch(family, network):
    cases = {row.case for row in failed(check_engine(doubles.OneTimeForAll(network), family, network))}
    assert cases == {"batched", "neighbours changed"}


def test_one_wrong_frame_is_not_hidden_by_the_rest():
    expected = torch.ones(4_096, 100)
    found = expected.clone()
    found[-1] *= 1.5
    assert worst_frame(found, expected) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda samples: samples[:-1], "it made 767 samples from 4 frames, not 768"),
        (lambda samples: np.append(samples[:-256], np.zeros(256, np.float32)), "its worst frame is off"),
        (lambda samples: samples * (np.nan if len(samples) > 10**6 else 1), "not finite at 4,096 frames"),
    ],
    ids=["short", "silent tail", "overflow"],
)
def test_a_faulty_vocoder(family, fault, message):
    vocode = family.vocoder.open(CPU)
    assert message in check_vocoder(lambda mel: fault(vocode(mel)), family.vocoder, CPU).failure


@pytest.mark.usefixtures("short_only")
def test_a_family_of_another_rate_and_mel_is_checked_alike():
    hum = Hum(Settings("hum"))
    network, vocode = hum.load_network(), hum.vocoder.open(CPU)
    assert check_engine(doubles.Double(network), hum, network).failure is None
    assert failed(check_engine(doubles.GarblesOneWord(network), hum, network))
    assert check_vocoder(vocode, hum.vocoder, CPU).failure is None
    assert (
        "1,920 samples from 4 frames, not 2,560" in check_vocoder(lambda m: vocode(m)[640:], hum.vocoder, CPU).failure
    )
