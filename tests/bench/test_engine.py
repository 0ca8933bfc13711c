import json
from unittest import mock

import pytest
import torch
from typer.testing import CliRunner

from f5serve import __version__
from f5serve.bench.engine import EngineBench, EngineRuns, mixed_tasks, operations, task_of, with_steps
from f5serve.cli.main import app
from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine.registry import open_engine
from f5serve.families.f5.spec import STOCK_SPECS, ModelSpec
from f5serve.families.registry import open_family
from tests.families.hum import Hum

pytestmark = pytest.mark.slow


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", "engine", "--device", "cpu", *map(str, arguments)])


def test_ours_and_upstream_are_timed_on_the_same_request(micro_model, tmp_path):
    pytest.importorskip("f5_tts")
    result = bench("--model", micro_model.model, "--requests", 1, "--also-steps", 1, "-o", tmp_path / "report.json")
    assert result.exit_code == 0, result.output
    assert "The tensorrt engine cannot serve: it needs a GPU" in result.output
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["device"], report["steps"], report["f5serve"]) == ("cpu", 16, __version__)
    ours, upstream = report["results"]
    assert (ours["name"], upstream["name"], list(ours["by_steps"])) == ("torch", "upstream", ["1"])
    assert ours["mel_error"] < 1e-6 and 0 < upstream["mel_error"] < 1e-4


@pytest.mark.parametrize("fault", [AttributeError("numpy has no long"), torch.OutOfMemoryError("no room")])
def test_our_figures_are_kept_when_upstream_fails(micro_model, tmp_path, monkeypatch, fault):
    monkeypatch.setattr("f5serve.bench.engine.load_upstream", mock.Mock(side_effect=fault))
    result = bench("--model", micro_model.model, "--engine", "torch", "--requests", 1, "-o", tmp_path / "report.json")
    assert result.exit_code == 0, result.output
    assert f"Upstream was not timed. {type(fault).__name__}: {fault}" in result.output
    assert [each["name"] for each in json.loads((tmp_path / "report.json").read_text())["results"]] == ["torch"]


def test_random_weights_need_no_download(monkeypatch):
    small = ModelSpec(dim=64, depth=1, heads=1, ff_dim=64, text_dim=32, text_layers=0)
    monkeypatch.setitem(STOCK_SPECS, "F5TTS_v1_Base", small)
    result = bench("--random-weights", "--no-upstream", "--engine", "torch", "--requests", 1)
    assert result.exit_code == 0, result.output
    assert "F5TTS_v1_Base with random weights on cpu at 16 steps" in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "demo", "--random-weights"], "must be one of F5TTS_v1_Base"),
        (["--also-steps", 0], "from 1 to 128"),
        (["--output", "no/such/folder.json"], "does not exist"),
    ],
)
def test_bad_flags_fail_before_any_work(arguments, message):
    result = bench(*arguments)
    assert result.exit_code == 1 and message in result.output


def test_the_workloads_are_those_that_the_docs_describe(micro_model):
    family = open_family(micro_model)
    [standard] = with_steps(family, [task_of(family)])
    assert (len(standard.prompt), standard.frames) == (500, 1_100)
    assert operations(ModelSpec().dit, standard) == pytest.approx(16.48e12, rel=1e-3)
    for task in mixed_tasks(family, 50):
        assert 3 <= len(task.prompt) / family.info.frame_rate <= 10
        assert 1 <= (task.frames - len(task.prompt)) / family.info.frame_rate <= 15


def test_a_family_with_a_language_model_has_its_flow_timed(small_cosyvoice):
    family = open_family(small_cosyvoice)
    [standard] = with_steps(family, [task_of(family)])
    assert (standard.frames, len(standard.times) - 1, standard.weights) == (587, 10, (1.7, -0.7))


def test_another_family_is_timed_at_its_own_rate_and_steps_and_without_upstream():
    hum = Hum(Settings("hum", device="cpu"))
    [standard] = with_steps(hum, [task_of(hum)])
    assert (standard.prompt.shape, len(standard.times) - 1) == ((267, 80), hum.info.defaults.steps)
    timer = EngineBench(hum, hum.load_network(), EngineRuns(repeats=1, requests=1))
    assert timer.ours("torch", lambda: open_engine(hum)).mel_error < 1e-6
    with pytest.raises(SetupError, match="only F5-TTS"):
        timer.upstream()
