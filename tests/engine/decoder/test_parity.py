"""What the decoder's check passes and refuses, and which decoder is then chosen."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

from f5serve.cli.main import app
from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine import build, cache, parity, registry
from f5serve.engine.decoder.parity import CHANGED, MEDIAN, MISDRAWN, MOVED, check_decoder, check_tasks, probe
from f5serve.families.cosyvoice.seeded import write_seeded_model
from f5serve.families.registry import open_family
from tests.engine.decoder.doubles import Double, FeelsItsNeighbours, ForgetsItsFirstKey, NeverMasksAStop
from tests.support.decoders import (
    QWEN2,
    RULE,
    edited,
    hard_head,
    huge_key_biases,
    massive_activations,
    seeded_model,
    wide_values,
)

MODEL = seeded_model(sampling=replace(RULE, stops=range(100, 120)))


def check(engine, model, is_reference=False):
    return check_tasks(engine, model, [probe(model.spec, length, 10) for length in (5, 40)], others=2)


def failures(engine, model=MODEL):
    report = check(engine, model)
    assert bool(report.failure) == (not all(row.passed for row in report.rows))
    return {row.measure for row in report.rows if not row.passed}


@pytest.mark.slow
def test_a_sound_decoder_passes_the_whole_check_up_to_the_longest_task_that_it_takes():
    report = check_decoder(Double(MODEL, "bf16"), MODEL)
    assert report.failure is None
    assert max(row.frames for row in report.rows) == 1_024 - 32


@pytest.mark.parametrize("edit", [massive_activations, hard_head])
def test_a_harsh_model_passes_in_float16(edit):
    model = edited(MODEL, edit)
    assert not failures(Double(model, "fp16"), model)


@pytest.mark.parametrize(
    ("fault", "measures"),
    [(FeelsItsNeighbours, {CHANGED}), (ForgetsItsFirstKey, {MEDIAN, MOVED}), (NeverMasksAStop, {MISDRAWN})],
)
def test_each_planted_fault_fails_its_own_measure(fault, measures):
    assert failures(fault(MODEL, "bf16")) == measures


@pytest.mark.parametrize("switch", [{"rope_base": 1e4}, {"qkv_bias": False}, {"first_output": 79}, {"eps": 1e-4}])
def test_another_model_fails_even_under_the_loosest_bound(switch):
    assert MEDIAN in failures(Double(replace(MODEL, spec=replace(QWEN2, **switch)), "bf16"))


@pytest.mark.parametrize("switch", [{"top_k": 2}, {"top_p": 0.95}, {"window": 0}])
def test_another_sampling_rule_fails(switch):
    assert failures(Double(replace(MODEL, sampling=replace(MODEL.sampling, **switch)))) == {MISDRAWN}


@pytest.fixture
def select(monkeypatch, tmp_path):
    """The ways that are tried for a model on an Ampere GPU, with doubles in place of its kernels."""

    def select(model, precision="auto", fused=Double):
        def load(model, settings, folder, *, kernels):
            return (Double if kernels == "plain" else fused)(model, settings.precision)

        monkeypatch.setattr(registry, "open_torch_decoder", load)
        family = SimpleNamespace(
            settings=Settings(device="cpu", precision=precision, engine="trtllm"),
            fingerprint="seeded",
            vocoder=SimpleNamespace(mel=None),
            load_language_model=lambda: model,
        )
        return registry.select_decoder(family)

    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(registry, "allowed_kernels", lambda settings: registry.kernel_sets((8, 0), settings.precision))
    monkeypatch.setattr(cache, "_source_digest", lambda: "")
    monkeypatch.setattr(build, "check_decoder", check)
    return select


def ways(selection):
    """All but the last were dropped."""
    assert selection.chosen is selection.results[-1]
    return [f"{row['precision']} {row['kernels']}" for row in selection.rows()]


@pytest.mark.parametrize(
    ("precision", "way"),
    [("auto", "fp16 portable"), ("fp8", "fp16 portable"), ("bf16", "bf16 portable"), ("fp32", "fp32 plain")],
)
def test_the_precision_decides_where_it_begins_and_the_engine_does_not(select, precision, way):
    assert ways(select(MODEL, precision)) == [way]


def test_wide_values_go_on_to_bfloat16_and_the_log_says_so(select, caplog):
    selection = select(edited(MODEL, wide_values))
    assert ways(selection) == ["fp16 portable", "bf16 portable"]
    assert "not finite after 5 tokens" in selection.rows()[0]["reason"]
    assert "runs on the torch decoder (bf16, portable)" in caplog.text


def test_what_sixteen_bits_cannot_hold_goes_on_to_float32(select):
    """The doubles do not centre their keys."""
    assert ways(select(edited(MODEL, huge_key_biases))) == ["fp16 portable", "bf16 portable", "fp32 plain"]


def raising(error):
    def load(model, precision):
        raise error

    return load


def test_kernels_that_do_not_load_give_way_to_the_plain_model(select):
    assert ways(select(MODEL, fused=raising(SetupError("no compiler")))) == ["fp16 portable", "fp32 plain"]


def test_a_full_gpu_is_an_error_and_does_not_condemn_the_kernels(select):
    with pytest.raises(SetupError, match=r"torch decoder cannot serve: it failed to load.*out of memory"):
        _ = select(MODEL, fused=raising(torch.OutOfMemoryError("CUDA out of memory"))).chosen
    assert ways(select(MODEL)) == ["fp16 portable"]


def test_weights_that_are_not_finite_cannot_serve(select):
    with pytest.raises(SetupError, match="not finite"):
        _ = select(edited(MODEL, lambda weights, _: weights["norm.weight"].fill_(torch.nan))).chosen


@pytest.mark.slow
def test_the_command_checks_a_familys_decoder_and_fails_with_it(tmp_path, monkeypatch):
    """The other roles are spared their checks, to be quick."""
    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(build, "check_engine", lambda *_, **__: parity.CheckReport())
    monkeypatch.setattr(build, "check_vocoder", lambda *_: parity.CheckReport())
    monkeypatch.setattr(build, "_time", lambda step, device: 1)
    command = ["check", "--model", write_seeded_model(tmp_path / "model").model, "--device", "cpu"]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0
    assert "torch decoder (fp32, plain): passed" in result.output
    assert re.search("torch decoder .* passed, chosen", result.output)
    monkeypatch.setattr(registry, "EagerDecoder", lambda model, device: FeelsItsNeighbours(model))
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 1
    assert "torch decoder (fp32, plain): FAILED" in result.output


@pytest.mark.gpu
def test_on_a_gpu_a_family_gets_the_fused_kernels_checked_in_a_child(tmp_path):
    family = open_family(replace(write_seeded_model(tmp_path), device="cuda"))
    assert ways(registry.select_decoder(family)) == ["fp16 portable"]
    assert registry.open_decoder(family).precision == "fp16"
