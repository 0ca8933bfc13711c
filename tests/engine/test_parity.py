"""The parity check passes honest rounding, and catches each kind of fault that it exists for."""

import json
import math
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from f5serve.checkpoint.load import load_checkpoint
from f5serve.checkpoint.vocoder import load_vocoder
from f5serve.core import limits
from f5serve.core.settings import Settings
from f5serve.engine import parity
from f5serve.engine.eager import EagerEngine
from f5serve.engine.parity import BOUNDS, check_engine, check_vocoder, worst_frame
from f5serve.engine.selection import Report
from f5serve.engine.torch_vocoder import TorchVocoder
from tests.engine import doubles

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def checkpoint(micro_model):
    return load_checkpoint(micro_model)


@pytest.fixture
def short_only(monkeypatch):
    """For faults that show at any length."""
    monkeypatch.setattr(parity, "_batches", lambda _: [("alone", parity.SHORT[:1]), ("batched", parity.SHORT)])
    monkeypatch.setattr(parity, "MIXED", parity.SHORT)


def failed(report):
    assert report.failure is not None
    return [row for row in report.rows if not row.passed]


@pytest.mark.parametrize("budget", [limits.MIN_FRAME_BUDGET, 8_200, Settings.frame_budget, 65_536])
def test_the_batches_reach_every_limit_and_pass_none(budget):
    batches = [[probe.frames for probe in batch] for _, batch in parity._batches(budget)]
    assert [limits.MAX_FRAMES] in batches
    assert max(map(len, batches)) == limits.MAX_SEQUENCES
    assert 0.99 * budget <= max(map(sum, batches)) <= budget


@pytest.mark.usefixtures("short_only")
@pytest.mark.parametrize("precision", ["fp16", "fp8"])
def test_honest_rounding_passes_with_room_on_trained_weights(precision):
    demo = load_checkpoint(Settings("demo"))
    engine = doubles.Fp8(demo) if precision == "fp8" else EagerEngine(demo, CPU, "fp16", limits.MIN_FRAME_BUDGET)
    report = check_engine(engine, demo)
    assert report.failure is None
    assert BOUNDS[precision] / 30 < max(row.error for row in report.rows) < BOUNDS[precision] / 2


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
    assert max(row.error for row in report.rows) > BOUNDS["fp16"]

    louder = replace(checkpoint, dit=checkpoint.dit | {"output.weight": 1.05 * checkpoint.dit["output.weight"]})
    assert {row.bound for row in failed(check_engine(doubles.Double(louder), checkpoint))} == {BOUNDS["fp16"]}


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
