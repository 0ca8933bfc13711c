import json

import pytest
from typer.testing import CliRunner

from f5serve import __version__
from f5serve.bench.engine_tasks import mixed_tasks, operations, task_of
from f5serve.cli.main import app
from f5serve.core.limits import FRAME_RATE
from f5serve.core.options import Options
from f5serve.families.f5.load import load_checkpoint
from f5serve.families.f5.spec import ModelSpec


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
    checkpoint = load_checkpoint(micro_model)
    standard = task_of(checkpoint, Options())
    assert (len(standard.prompt_mel), standard.frames) == (500, 1_100)
    assert operations(ModelSpec(), standard) == pytest.approx(16.48e12, rel=1e-3)
    for task in mixed_tasks(checkpoint, Options(), 50):
        assert 3 <= len(task.prompt_mel) / FRAME_RATE <= 10
        assert 1 <= (task.frames - len(task.prompt_mel)) / FRAME_RATE <= 15
