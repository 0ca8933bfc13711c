"""Which candidate is chosen, what is remembered of it, and what `f5serve check` prints."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from f5serve.cli.main import app
from f5serve.core.errors import InputError, SetupError
from f5serve.engine import parity, select, vetting
from f5serve.engine.cache import Entry
from f5serve.engine.candidates import ENGINES, VOCODERS
from f5serve.engine.selection import Report, Row
from f5serve.engine.trial import run_trial
from tests.engine.doubles import candidate


@pytest.fixture(autouse=True)
def trials(tmp_path, monkeypatch):
    """The names tried so far. Trials stay in this process and at short lengths, to be quick."""
    tried = []

    def run_here(candidate, settings, folder, log=None, *, build):
        tried.append(candidate.name)
        return run_trial(candidate, settings, folder, build=build)

    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(vetting, "run_isolated", run_here)
    monkeypatch.setattr(vetting, "run_trial", run_here)
    monkeypatch.setattr(parity, "_batches", lambda _: [("batched", parity.SHORT)])
    monkeypatch.setattr(parity, "MIXED", parity.SHORT)
    monkeypatch.setattr(parity, "LONGEST", parity.ODD)
    monkeypatch.setattr(parity, "VOCODER_LENGTHS", (4, 77))
    return tried


@pytest.fixture
def auto(micro_model):
    return replace(micro_model, engine="auto", device="cpu")


@pytest.fixture
def plant(monkeypatch):
    def plant(name, role="engine", **behaviour):
        monkeypatch.setitem(ENGINES if role == "engine" else VOCODERS, name, candidate(name, role=role, **behaviour))

    return plant


def check(settings, *flags):
    return CliRunner().invoke(app, ["check", "--model", settings.model, "--device", "cpu", *flags])


def test_auto_tries_trtllm_first_and_stops_at_the_first_to_pass(auto, plant, trials):
    plant("trtllm"), plant("tensorrt")
    assert (select.select_engine(auto).name, trials) == ("trtllm", ["trtllm"])


FAULTS = {
    "it needs a GPU": {"needs_gpu": True},
    "it failed to import: libnvinfer": {"versions": "tests.engine.doubles:missing_library"},
    "it failed to build: RuntimeError: no tactic fits": {"builder": "refuse"},
    "it failed to load: RuntimeError: no tactic fits": {"loader": "refuse"},
    "parity checks: its worst frame is off": {"loader": "leaky"},
}


@pytest.mark.parametrize("cause", FAULTS)
def test_auto_says_why_and_goes_on_but_a_named_engine_stops(auto, plant, caplog, cause):
    plant("trtllm", **FAULTS[cause]), plant("tensorrt")
    selection = select.select_engine(auto)
    assert selection.name == "tensorrt"
    assert cause in selection.dropped["trtllm"]
    assert f"Dropped the trtllm engine: {selection.dropped['trtllm']}" in caplog.text
    with pytest.raises(SetupError, match=f"The trtllm engine cannot serve: .*{cause}"):
        select.select_engine(replace(auto, engine="trtllm"))


def test_when_none_passes_each_reason_is_given(auto, plant):
    plant("torch", loader="leaky")
    with pytest.raises(SetupError, match=r"No engine can serve:\n  trtllm: it needs.*\n  tensorrt: .*\n  torch: .*off"):
        select.select_engine(auto)


def test_the_vocoder_gets_the_same_treatment(auto, plant):
    plant("tensorrt", role="vocoder", loader="quiet_vocoder")
    selection = select.select_vocoder(auto, allow_plan=True)
    assert (selection.name, list(selection.dropped)) == ("torch", ["tensorrt"])
    with pytest.raises(SetupError, match="The tensorrt vocoder cannot serve: it failed 2 of 2 parity checks"):
        select.select_vocoder(replace(auto, engine="tensorrt"), allow_plan=True)
    assert select.select_vocoder(replace(auto, engine="tensorrt"), allow_plan=False).name == "torch"


def test_a_fault_in_the_models_files_stops_before_any_build(auto, plant, trials, tmp_path):
    plant("trtllm")
    (tmp_path / "vocab.txt").write_text(" \na\n")
    with pytest.raises(InputError, match="2,546 text embedding rows"):
        select.select_engine(replace(auto, vocab=str(tmp_path / "vocab.txt")))
    assert trials == []


def test_a_second_start_repeats_no_build_and_no_check(auto, plant, trials, tmp_path):
    plant("trtllm", builder="refuse"), plant("tensorrt")
    engine, vocoder = select.select_engine(auto), select.select_vocoder(auto, allow_plan=True)
    assert trials == ["trtllm", "tensorrt", "torch"]
    moved = replace(auto, model=str(shutil.copytree(auto.model, tmp_path / "moved")), max_queue=3)
    again = select.select_engine(moved)
    assert (replace(again, dropped=engine.dropped), select.select_vocoder(moved, allow_plan=True)) == (engine, vocoder)
    assert "earlier start; `f5serve check` tries again" in again.dropped["trtllm"]
    assert len(trials) == 3


def test_whatever_shapes_an_engine_is_in_its_key(auto, plant, trials, monkeypatch):
    plant("trtllm")
    folders = {select.select_engine(s).folder for s in (auto, replace(auto, variant="v0"))}
    folders.add(select.select_engine(replace(auto, frame_budget=9_000)).folder)
    for name, value in [("_versions", lambda _: {"tensorrt": "11"}), ("_source_digest", lambda: "upgraded")]:
        monkeypatch.setattr(vetting, name, value)
        folders.add(select.select_engine(auto).folder)
    assert len(folders) == len(trials) == 5


@pytest.mark.parametrize("name", ["plan", "verdict.json"])
def test_a_damaged_entry_is_built_again(auto, plant, trials, name):
    plant("trtllm")
    (select.select_engine(auto).folder / name).write_text("{")
    assert (select.select_engine(auto).folder / "plan").read_text() == "built"
    assert len(trials) == 2


def test_replicas_that_start_together_build_once(auto, plant, trials):
    plant("trtllm")
    with ThreadPoolExecutor(3) as pool:
        assert len({selection.folder for selection in pool.map(select.select_engine, [auto] * 3)}) == 1
    assert trials == ["trtllm"]


def test_an_entry_appears_whole_or_not_at_all():
    entry = Entry("engine-a", {})

    def interrupted(folder):
        (folder / "plan").write_text("half")
        assert not entry.folder.exists()
        raise KeyboardInterrupt

    with entry.locked(), pytest.raises(KeyboardInterrupt):
        entry.write(interrupted)
    assert [path.suffix for path in entry.folder.parent.iterdir()] == [".lock"]


def test_an_entry_of_format_1_still_opens(tmp_path):
    folder = tmp_path / "cache/engines-v1/engine-a-7fc4eb5a3e3847cf"
    folder.mkdir(parents=True)
    row = {"case": "alone", "frames": 50, "error": 0.001, "bound": 0.04}
    verdict = {"key": {"weights": "0"}, "sizes": {"plan": 5}, "report": {"rows": [row], "failure": None}}
    (folder / "verdict.json").write_text(json.dumps(verdict))
    (folder / "plan").write_text("built")
    assert Entry("engine-a", {"weights": "0"}).read() == Report((Row("alone", 50, 0.001, 0.04),))


def test_a_cache_that_cannot_be_written_names_its_variable(auto, tmp_path):
    Path(tmp_path, "cache").write_text("a file")
    with pytest.raises(SetupError, match="Set F5SERVE_CACHE_DIR"):
        select.select_engine(auto)


def test_check_prints_errors_by_engine_and_length(auto):
    result = check(auto)
    assert result.exit_code == 0
    assert "trtllm engine: not tried, because it needs a GPU" in result.output
    assert "torch engine, fp32 on cpu: passed" in result.output
    assert "torch vocoder, fp32 on cpu: passed" in result.output
    rows = [line.split() for line in result.output.splitlines() if line.lstrip().startswith("batched")]
    assert [(row[1], row[-1]) for row in rows] == [("50", "ok"), ("77", "ok"), ("129", "ok"), ("333", "ok")]


def test_check_fails_on_a_leak_and_on_a_named_engine_that_cannot_run(auto, plant):
    assert check(auto, "--engine", "trtllm").exit_code == 1
    plant("trtllm", loader="leaky")
    result = check(auto)
    assert result.exit_code == 1
    assert "trtllm engine, fp32 on cpu: FAILED" in result.output


def test_check_revises_what_a_start_remembers(auto, plant):
    for loader, chosen in [("leaky", "torch"), ("sound", "trtllm"), ("refuse", "trtllm"), ("leaky", "torch")]:
        plant("trtllm", loader=loader)  # one that fails to load, as when a server holds the GPU, keeps its pass
        check(auto)
        assert select.select_engine(auto).name == chosen


def test_an_engine_without_fp8_is_not_tried_in_it(auto):
    with pytest.raises(SetupError, match="not fp8"):
        vetting.vet(ENGINES["tensorrt"], replace(auto, precision="fp8"), "any weights")
