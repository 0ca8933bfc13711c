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
from f5serve.engine.parity import MEDIAN, STRETCH, Report, check_engine, check_vocoder, worst_frame
from f5serve.families.f5.load import load_checkpoint
from f5serve.vocoders.torch_vocoder import TorchVocoder
from f5serve.vocoders.vocos_checkpoint import load_vocoder
from tests.engine import doubles
from tests.support.harsh import write_variant

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def checkpoint(micro_model):
    return load_checkpoint(micro_model)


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


def rounding(checkpoint, precision):
    """A CPU is slow in bfloat16, so that is simulated."""
    if precision == "fp16":
        return EagerEngine(checkpoint, CPU, precision, limits.MIN_FRAME_BUDGET)
    if precision == "fp8":
        return doubles.Fp8(checkpoint)
    engine = RoundedEngine(checkpoint, CPU, 7, 7, limits.MIN_FRAME_BUDGET)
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
        ("wide values", "fp16", False),
        ("wide values", "bf16", True),
    ],
)
def test_harsh_variants_pass_in_the_precisions_that_they_speak_in(variant, precision, passes, tmp_path):
    harsh = load_checkpoint(write_variant(variant, tmp_path))
    report = check_engine(rounding(harsh, precision), harsh)
    assert (report.failure is None, report.lacks) == (passes, None if passes else "precision")
    assert report.error > 1e-3


@pytest.mark.usefixtures("short_only")
def test_a_few_frames_far_off_pass_but_a_garbled_word_does_not(checkpoint):
    class FlipsAFewKeys(doubles.Double):
        def velocity(self, x, condition, time, layout):
            velocity = super().velocity(x, condition, time, layout)
            return torch.where(torch.from_numpy(layout.position % 20 == 0)[:, None], 0.4 * velocity, velocity)

    assert check_engine(FlipsAFewKeys(checkpoint), checkpoint).failure is None
    for precision in ("fp16", "fp8"):
        rows = failed(check_engine(doubles.GarblesOneWord(checkpoint, precision), checkpoint))
        assert {(row.frames, row.measure) for row in rows} == {(77, STRETCH), (129, STRETCH)}


@pytest.mark.usefixtures("two_lengths")
@pytest.mark.parametrize(
    ("precision", "name", "edit"),
    [("fp16", "output.weight", lambda weight: 1.05 * weight), ("fp8", "blocks.4.out.weight", torch.t)],
    ids=["5% too large", "transposed"],
)
def test_a_wrong_weight_is_caught_among_hard_heads(tmp_path, precision, name, edit):
    harsh = load_checkpoint(write_variant("hard heads", tmp_path))
    wrong = replace(harsh, dit=harsh.dit | {name: edit(harsh.dit[name])})
    assert {row.measure for row in failed(check_engine(doubles.Double(wrong, precision), harsh))} == {MEDIAN}


@pytest.mark.usefixtures("short_only")
def test_the_wrong_variant_fails_even_the_bound_of_fp8():
    demo = load_checkpoint(Settings("demo"))
    engine = doubles.Double(replace(demo, spec=demo.spec.as_variant("v0")), "fp8")
    assert {row.case for row in failed(check_engine(engine, demo))} == {"alone", "batched"}


@pytest.mark.usefixtures("short_only")
def test_the_bound_of_fp16_widens_only_for_weights_that_are_sensitive_to_it(checkpoint):
    offset = {"position.second.bias": checkpoint.dit["position.second.bias"] + 100}  # which every norm takes out again
    sensitive = replace(checkpoint, dit=checkpoint.dit | offset)
    report = check_engine(EagerEngine(sensitive, CPU, "fp16", limits.MIN_FRAME_BUDGET), sensitive)
    assert report.failure is None
    assert max(row.error for row in report.rows if row.measure == MEDIAN) > parity.MEDIAN_BOUND

    louder = replace(checkpoint, dit=checkpoint.dit | {"output.weight": 1.05 * checkpoint.dit["output.weight"]})
    assert {row.bound for row in failed(check_engine(doubles.Double(louder), checkpoint))} == {parity.MEDIAN_BOUND}


def test_half_precision_that_overflows_only_at_the_longest_length(checkpoint):
    dit = {name: value.clone() for name, value in checkpoint.dit.items() if not name.startswith("blocks.1.")}
    width = checkpoint.spec.attention_dim
    dit["blocks.0.qkv.weight"][:width] = dit["blocks.0.qkv.bias"][:width] = 0  # so every key has the same weight
    dit["blocks.0.qkv.bias"][-width:] = 20  # 4,096 such values pass 65,504, and 2,049 do not
    model = replace(checkpoint, spec=replace(checkpoint.spec, depth=1), dit=dit)
    report = check_engine(doubles.SumsValuesInHalf(model), model)
    assert {(row.frames, row.error) for row in failed(report)} == {(limits.MAX_FRAMES, math.inf)}
    assert "not finite at 4,096 frames" in report.failure
    assert Report.from_dict(json.loads(json.dumps(asdict(report)))) == report


@pytest.mark.usefixtures("short_only")
@pytest.mark.parametrize(
    "build",
    [
        lambda checkpoint: doubles.GapOneFrameShort(checkpoint, "fp8"),
        lambda checkpoint: doubles.AttendsOneKeyTooFar(checkpoint, "fp8"),
        doubles.Fp8WithOneScale,
    ],
    ids=["convolution", "attention", "dynamic scale"],
)
def test_a_leak_smaller_than_rounding_is_caught_by_changing_the_neighbours(checkpoint, build):
    assert {row.case for row in failed(check_engine(build(checkpoint), checkpoint))} == {"neighbours changed"}


@pytest.mark.usefixtures("short_only")
def test_one_time_for_a_whole_batch(checkpoint):
    cases = {row.case for row in failed(check_engine(doubles.OneTimeForAll(checkpoint), checkpoint))}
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
def test_a_faulty_vocoder(micro_model, fault, message):
    vocos = load_vocoder(micro_model)
    vocode = TorchVocoder(vocos, CPU)
    assert message in check_vocoder(lambda mel: fault(vocode(mel)), vocos, CPU).failure
