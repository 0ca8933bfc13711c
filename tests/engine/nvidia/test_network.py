"""patch/ on the converter's output, through a double of TensorRT-LLM and our runner."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.engine.parity import check_engine
from f5serve.engine.tensorrt.runner import PlanEngine
from f5serve.engine.trtllm import fp8
from f5serve.engine.trtllm.build import build_flags
from f5serve.engine.trtllm.convert import convert
from f5serve.families.f5.seeded import write_seeded_model
from f5serve.families.f5.spec import STOCK_SPECS
from f5serve.families.registry import open_family
from f5serve.vocoders.vocos import VocosSpec
from tests.engine.nvidia import trtllm_double
from tests.engine.nvidia.models import BATCHES, SPECS, assert_neighbours_change_nothing, error_of

pytestmark = pytest.mark.slow

BUDGET = limits.MIN_FRAME_BUDGET
FORMAT_1 = Path(__file__).with_name("format_1.json")


@pytest.fixture
def built(gpu, tmp_path):
    def from_folder(dtype="float32", precision="fp32"):
        program = trtllm_double.trtllm_build(build_flags(tmp_path, tmp_path, 16, dtype, BUDGET, generation=9))
        settings = Settings(precision=precision, frame_budget=BUDGET)
        return PlanEngine("trtllm", gpu.store(program, tmp_path / "rank0.engine"), settings)

    return from_folder


@pytest.fixture
def engine_for(built, tmp_path):
    def convert_and_build(network, dtype="float32", precision="fp32", peaks=None):
        convert(network, tmp_path, dtype, peaks)
        return built(dtype, precision)

    return convert_and_build


@pytest.mark.parametrize("model", SPECS)
@pytest.mark.parametrize("batch", BATCHES)
def test_matches_the_reference(engine_for, network_of, model, batch):
    network = network_of(model)
    assert error_of(engine_for(network), network, BATCHES[batch]) < 1e-4


@pytest.mark.parametrize("model", SPECS)
@pytest.mark.parametrize(("dtype", "bound"), [("float16", 5e-3), ("bfloat16", 4e-2)])
def test_half_precision_is_strongly_typed_and_close(engine_for, network_of, model, dtype, bound):
    network = network_of(model)
    assert 1e-4 < error_of(engine_for(network, dtype), network, BATCHES["mixed"]) < bound


@pytest.mark.parametrize("name", ["F5TTS_v1_Base", "F5TTS_Small"])
def test_stock_widths(engine_for, name, tmp_path):
    spec = replace(STOCK_SPECS[name], depth=1, text_layers=0)
    network = open_family(
        write_seeded_model(tmp_path / "model", spec, VocosSpec(dim=8, ff_dim=8, depth=1))
    ).load_network()
    assert error_of(engine_for(network), network, (33, 50)) < 1e-4


def test_the_comparison_tells_v0_from_v1(engine_for, network_of):
    v1 = network_of("v1")
    assert error_of(engine_for(replace(v1, spec=replace(v1.spec, rotated=1))), v1, BATCHES["odd"]) > 1e-2


def test_keeps_sequences_apart(engine_for, network_of):
    network = network_of("v1")
    assert_neighbours_change_nothing(engine_for(network, "float16"), network.spec)


def test_passes_the_check_that_serving_runs(engine_for, family_of, network_of):
    network = network_of("v0 with options")
    report = check_engine(engine_for(network), family_of("v0 with options"), network)
    assert report.failure is None
    assert limits.MAX_FRAMES in {row.frames for row in report.rows}


def test_fp8_scales_are_measured_and_fit(engine_for, family_of, network_of, tmp_path):
    family, network = family_of("v1"), network_of("v1")
    # A gain that the next layer undoes: the same model, with activations far beyond what a scale of 1 holds.
    dit = dict(network.weights)
    for name in ("weight", "bias"):
        dit[f"blocks.1.qkv.{name}"] = dit[f"blocks.1.qkv.{name}"].clone()
        dit[f"blocks.1.qkv.{name}"][2 * network.spec.attention_dim :] *= 2000
    dit["blocks.1.out.weight"] = dit["blocks.1.out.weight"] / 2000
    loud = replace(network, weights=dit)

    usual, peaks = (
        fp8.measure_peaks(family, each, family.vocoder.mel, torch.device("cpu")) for each in (network, loud)
    )
    assert peaks == pytest.approx(usual | {"blocks.1.out": 2000 * usual["blocks.1.out"]}, rel=1e-3)
    fitting, clipping = (error_of(engine_for(loud, "float16", "fp8", p), loud, (90, 61)) for p in (peaks, usual))
    assert clipping > 2 * fitting

    engine = engine_for(network, "float16", "fp8", usual)
    assert 5e-3 < error_of(engine, network, BATCHES["mixed"]) < 0.15
    assert_neighbours_change_nothing(engine, network.spec)

    weights = load_file(tmp_path / "rank0.safetensors")
    for layer, peak in usual.items():
        assert weights[f"{layer}.weight"].float().abs().max() == fp8.LARGEST
        assert peak < weights[f"{layer}.activation_scaling_factor"] * fp8.LARGEST < 3 * peak


def test_a_weight_too_large_for_the_type_is_named(network_of, tmp_path):
    network = network_of("v1")
    with pytest.raises(InputError, match=r"output.bias reaches 100000, which does not fit float16"):
        convert(
            replace(network, weights=network.weights | {"output.bias": torch.full((100,), 1e5)}), tmp_path, "float16"
        )
    assert not any(tmp_path.iterdir())


def test_a_checkpoint_stored_in_format_1_builds(built, network_of, tmp_path):
    network, stored = network_of("v0 with options"), json.loads(FORMAT_1.read_text())
    convert(network, tmp_path, "float32")
    assert {name: list(w.shape) for name, w in load_file(tmp_path / "rank0.safetensors").items()} == stored["weights"]
    (tmp_path / "config.json").write_text(json.dumps(stored["config"]))
    assert error_of(built(), network, BATCHES["shortest"]) < 1e-4

    (tmp_path / "config.json").write_text(json.dumps(stored["config"] | {"format_version": 99}))
    with pytest.raises(ValueError, match=r"config.json has 99. Convert the model again"):
        built()


def test_padded_input_is_refused(engine_for, network_of, monkeypatch):
    monkeypatch.setattr(trtllm_double.network.plugin_config, "remove_input_padding", False)
    with pytest.raises(ValueError, match="Leave out --remove_input_padding disable"):
        engine_for(network_of("v1"))
