"""Which candidate is chosen, what is remembered of it, and what `f5serve check` prints."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from f5serve.cli.main import app
from f5serve.core.errors import InputError, SetupError
from f5serve.core.pruning import prune
from f5serve.engine import build, cache, cache_use, parity, registry
from f5serve.engine.parity import CheckReport, CheckRow
from f5serve.engine.registry import ENGINES, VOCODERS
from f5serve.families.registry import open_family
from tests.engine.doubles import Double, candidate

pytestmark = pytest.mark.slow


@pytest.fixture
def times():
    """The milliseconds that each name takes for a usual step and a full one, in place of the clock's."""
    return {"trtllm": (1, 8), "tensorrt": (2, 16), "torch": (3, 24)}


@pytest.fixture(autouse=True)
def checked(tmp_path, monkeypatch, times):
    """The names checked so far. Checks stay in this process and at short lengths, to be quick."""
    tried = []

    def run_here(candidate, family, folder, *, build, real=cache.run_check):
        tried.append(candidate.name)
        report = real(candidate, family, folder, build=build)
        return replace(report, step_ms=report.step_ms and times[candidate.name])

    def run_here_too(candidate, settings, folder, log, *, build):
        return run_here(candidate, open_family(settings), folder, build=build)

    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "check_in_child", run_here_too)
    monkeypatch.setattr(cache, "run_check", run_here)
    monkeypatch.setattr(build, "_time", lambda step, device: 0)
    monkeypatch.setattr(parity, "_batches", lambda _: [("batched", parity.SHORT)])
    monkeypatch.setattr(parity, "MIXED", parity.SHORT)
    monkeypatch.setattr(parity, "LONGEST", parity.ODD)
    monkeypatch.setattr(parity, "VOCODER_LENGTHS", (4, 77))
    return tried


@pytest.fixture
def hopper(monkeypatch):
    """The precisions and kernels of an H100, on the CPU."""

    def kernels(settings):
        return ["plain"] if settings.precision == "fp32" else ["hopper", "portable", "plain"]

    def precisions(settings):
        return ["fp16", "bf16", "fp32"] if settings.precision == "auto" else [settings.precision]

    monkeypatch.setattr(registry, "allowed_kernels", kernels)
    monkeypatch.setattr(registry, "precisions_to_try", precisions)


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


def select_engine(settings, **choices):
    return registry.select_engine(open_family(settings), **choices)


def select_vocoder(settings, **choices):
    return registry.select_vocoder(open_family(settings), **choices)


def chosen(settings):
    return select_engine(settings).chosen


def ways(selection):
    return [(row["name"], row["precision"], row["kernels"], row["chosen"]) for row in selection.rows()]


def with_values_scaled(settings, folder, factor):
    """The same function, with one block's values multiplied by `factor`."""
    file = shutil.copytree(settings.model, folder) / "model.safetensors"
    weights, layer = (
        {n: w.clone() for n, w in load_file(file).items()},
        "ema_model.transformer.transformer_blocks.0.attn",
    )
    weights[f"{layer}.to_v.weight"] *= factor
    weights[f"{layer}.to_v.bias"] *= factor
    weights[f"{layer}.to_out.0.weight"] /= factor
    file.unlink()
    save_file(weights, file)
    return replace(settings, model=str(folder))


@pytest.mark.parametrize(
    ("trtllm", "tensorrt", "winner"),
    [
        ((4, 30), (5, 40), "torch"),
        ((4, 30), (2, 16), "tensorrt"),
        ((3.12, 24.96), (3, 24), "trtllm"),
        ((3.18, 25.44), (4, 30), "torch"),
        ((2.7, 48), (4, 30), "torch"),
        ((6, 22), (4, 30), "torch"),
    ],
    ids=["torch", "tensorrt", "4% behind", "6% behind", "slow when full", "slow when alone"],
)
def test_auto_tries_all_and_takes_the_fastest(auto, plant, checked, times, trtllm, tensorrt, winner):
    plant("trtllm"), plant("tensorrt")
    times.update(trtllm=trtllm, tensorrt=tensorrt)
    assert (chosen(auto).candidate.name, checked) == (winner, ["trtllm", "tensorrt", "torch"])
    assert chosen(replace(auto, engine="trtllm")).candidate.name == "trtllm"


def test_an_engine_is_timed_on_one_request_and_on_a_full_step(micro_model):
    family = open_family(micro_model)
    steps = build._engine_steps(Double(network := family.load_network()), family.vocoder.mel, network.spec.dim)
    assert [len(step()) for step in steps] == [2_200, 3_300]


@pytest.mark.parametrize(("plan", "winner"), [((2, 16), "tensorrt"), ((4, 30), "torch")])
def test_the_faster_vocoder_is_taken(auto, plant, times, plan, winner):
    plant("tensorrt", role="vocoder", loader="sound_vocoder")
    times["tensorrt"] = plan
    assert select_vocoder(auto, allow_plan=True).chosen.candidate.name == winner


@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize(("factor", "cause"), [(2**16, "not finite"), (2**20, "not finite")])
def test_auto_precision_widens_on_the_same_kernels_and_says_so(auto, plant, tmp_path, caplog, factor, cause):
    plant("torch", loader="in_its_precision")
    wide = with_values_scaled(replace(auto, engine="torch"), tmp_path / "wide", factor)
    selection = select_engine(wide)
    assert ways(selection) == [("torch", "fp16", "hopper", False), ("torch", "bf16", "hopper", True)]
    assert cause in selection.rows()[0]["reason"]
    assert "fails its check in fp16, so it runs in bf16" in caplog.text
    json.dumps(selection.rows(), allow_nan=False)
    with pytest.raises(SetupError, match=f"(?s){cause}.*--precision auto goes on"):
        chosen(replace(wide, precision="fp16"))


@pytest.mark.usefixtures("hopper")
def test_float32_is_built_only_if_nothing_else_can_serve(auto, plant, tmp_path):
    plant("tensorrt", loader="in_its_precision"), plant("torch", loader="in_its_precision")
    wide = with_values_scaled(auto, tmp_path / "wide", 2**20)
    assert [way[1] for way in ways(select_engine(wide)) if way[0] == "tensorrt"] == ["fp16"]
    named = select_engine(replace(wide, engine="tensorrt"))
    assert ways(named) == [("tensorrt", "fp16", None, False), ("tensorrt", "fp32", None, True)]
    assert "passes the range of fp16" in named.rows()[0]["reason"]


@pytest.mark.usefixtures("hopper")
def test_kernels_that_do_not_load_give_way_to_others_that_are_checked(auto, plant):
    plant("torch", loader="without_hopper")
    selection = select_engine(replace(auto, engine="torch"))
    assert ways(selection) == [("torch", "fp16", "hopper", False), ("torch", "fp16", "portable", True)]
    assert selection.chosen.report.rows


@pytest.mark.usefixtures("hopper")
def test_kernels_that_passed_and_then_do_not_load_are_an_error(auto, plant, monkeypatch):
    monkeypatch.setattr(build.Candidate, "is_reference", lambda *_: False)
    plant("torch")
    settings = replace(auto, engine="torch")
    assert chosen(settings).candidate.kernels == "hopper"
    plant("torch", loader="without_hopper")
    with pytest.raises(RuntimeError, match="no compiler"):
        registry.open_engine(open_family(settings))


@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize("loader", ["out_of_memory", "without_cublas_memory"])
def test_a_full_gpu_does_not_condemn_the_fast_kernels(auto, plant, checked, times, loader):
    times["trtllm"] = (9, 90)
    plant("trtllm"), plant("torch", loader=loader, builder=None)
    assert chosen(auto).candidate.name == "trtllm"
    plant("torch", loader="in_its_precision", builder=None)
    assert (chosen(auto).candidate.kernels, checked) == ("hopper", ["trtllm", "torch", "torch"])


def test_a_failure_in_triton_outlasts_a_check_but_not_naming_the_engine(auto, plant):
    plant("trtllm")
    note = chosen(auto).failure_note
    note.write_text("The model f5_tts failed: no plugin")
    selection = select_engine(auto, afresh=True)
    assert selection.chosen.candidate.name == "torch"
    assert selection.rows()[0]["reason"].endswith(f"no plugin. Delete {note} to try it again")
    assert chosen(replace(auto, engine="trtllm")).failure_note == note


def test_a_check_on_a_busy_gpu_does_not_change_the_choice(auto, plant, times):
    plant("trtllm")
    for measured, kept, winner in [
        ((4, 30), (4, 30), "torch"),
        ((1, 8), (1, 8), "trtllm"),
        ((9, 90), (1, 8), "trtllm"),
    ]:
        times["trtllm"] = measured
        select_engine(auto, afresh=True)
        selection = select_engine(auto)
        assert (selection.results[0].report.step_ms, selection.chosen.candidate.name) == (kept, winner)


FAULTS = {
    "it needs a GPU": {"needs_gpu": True},
    "it failed to import: libnvinfer": {"versions": "tests.engine.doubles:missing_library"},
    "it failed to build: RuntimeError: no tactic fits": {"builder": "refuse"},
    "it failed to load: RuntimeError: no tactic fits": {"loader": "refuse"},
    "parity checks: its": {"loader": "leaky"},
}


@pytest.mark.parametrize("cause", FAULTS)
def test_auto_says_why_and_goes_on_but_a_named_engine_stops(auto, plant, cause):
    plant("trtllm", **FAULTS[cause]), plant("tensorrt")
    selection = select_engine(auto)
    assert selection.chosen.candidate.name == "tensorrt"
    assert cause in selection.rows()[0]["reason"]
    assert cause in registry.format_table(selection.rows()).splitlines()[1]
    with pytest.raises(SetupError, match=f"The trtllm engine cannot serve: .*{cause}"):
        chosen(replace(auto, engine="trtllm"))


def test_when_none_passes_each_reason_is_given(auto, plant):
    plant("torch", loader="leaky")
    with pytest.raises(SetupError, match=r"No engine can serve:\n  trtllm .*needs.*\n  tensorrt .*\n  torch .*off"):
        chosen(auto)


def test_the_vocoder_gets_the_same_treatment(auto, plant):
    plant("tensorrt", role="vocoder", loader="quiet_vocoder")
    assert [row["chosen"] for row in select_vocoder(auto, allow_plan=True).rows()] == [False, True]
    with pytest.raises(SetupError, match="The tensorrt vocoder cannot serve: it failed 2 of 2 parity checks"):
        _ = select_vocoder(replace(auto, engine="tensorrt"), allow_plan=True).chosen
    assert select_vocoder(replace(auto, engine="tensorrt"), allow_plan=False).chosen.candidate.name == "torch"


def test_a_fault_in_the_models_files_stops_before_any_build(auto, plant, checked, tmp_path):
    plant("trtllm")
    (tmp_path / "vocab.txt").write_text(" \na\n")
    with pytest.raises(InputError, match="2,546 text embedding rows"):
        select_engine(replace(auto, vocab=str(tmp_path / "vocab.txt")))
    assert checked == []


def test_a_second_start_repeats_no_build_and_no_check(auto, plant, checked, tmp_path):
    plant("trtllm", builder="refuse"), plant("tensorrt")

    def table(settings):
        return select_engine(settings).rows() + select_vocoder(settings, allow_plan=True).rows()

    first = table(auto)
    assert checked == ["trtllm", "tensorrt", "torch", "torch"]
    moved = replace(auto, model=str(shutil.copytree(auto.model, tmp_path / "moved")), max_queue=3)
    assert (table(moved), len(checked)) == (first, 4)


def test_whatever_shapes_an_engine_is_in_its_key(auto, plant, checked, monkeypatch):
    plant("trtllm")
    folders = {chosen(s).folder for s in (auto, replace(auto, variant="v0"))}
    folders.add(chosen(replace(auto, frame_budget=9_000)).folder)
    for name, value in [("_versions", lambda *_: {"tensorrt": "11"}), ("_source_digest", lambda: "upgraded")]:
        monkeypatch.setattr(cache, name, value)
        folders.add(chosen(auto).folder)
    assert len(folders) == checked.count("trtllm") == 5


def test_the_source_digest_covers_every_package_and_the_kernels(monkeypatch):
    read = []
    monkeypatch.setattr(cache, "file_digest", lambda file: read.append(file.as_posix()))
    cache._source_digest.__wrapped__()
    for ending in ("nn/dit.py", "vocos/kernels.py", "f5/family.py", "hopper/linear.cu", ".cuh", "patch/network.py"):
        assert any(file.endswith(ending) for file in read), ending


@pytest.mark.parametrize("name", ["plan", "result.json"])
def test_a_damaged_entry_is_built_again(auto, plant, checked, name):
    plant("trtllm")
    (chosen(auto).folder / name).write_text("{")
    assert (chosen(auto).folder / "plan").read_text() == "built"
    assert checked.count("trtllm") == 2


def test_replicas_that_start_together_build_once(auto, plant, checked):
    plant("trtllm")
    with ThreadPoolExecutor(3) as pool:
        assert len({result.folder for result in pool.map(chosen, [auto] * 3)}) == 1
    assert checked == ["trtllm", "torch"]


def test_what_this_process_chose_is_not_pruned_until_it_lets_go(auto, plant, monkeypatch):
    plant("trtllm")
    plan = chosen(auto).folder / "plan"
    monkeypatch.setattr(cache_use, "GRACE_SECONDS", 0)
    assert prune(cache_use.prunable_engines(), 0, None).in_use == 2 and plan.exists()
    while cache_use._held:
        cache_use._held.popitem()[1].close()
    assert prune(cache_use.prunable_engines(), 0, None).removed == 2 and not plan.exists()
    assert chosen(auto).folder / "plan" == plan and plan.read_text() == "built"


def test_an_entry_appears_whole_or_not_at_all():
    entry = cache.CacheEntry("engine-a", {})

    def interrupted(folder):
        (folder / "plan").write_text("half")
        assert not entry.folder.exists()
        raise KeyboardInterrupt

    with entry.locked(), pytest.raises(KeyboardInterrupt):
        entry.write(interrupted)
    assert [path.suffix for path in entry.folder.parent.iterdir()] == [".lock"]


def test_an_entry_of_format_2_still_opens(tmp_path):
    folder = tmp_path / "cache/engines-v2/engine-a-7fc4eb5a3e3847cf"
    folder.mkdir(parents=True)
    row = {"case": "alone", "frames": 50, "error": 0.001, "bound": 0.04, "measure": "worst frame"}
    report = {"rows": [row], "failure": None, "lacks": None, "step_ms": [1, 8]}
    record = {"key": {"weights": "0"}, "sizes": {"plan": 5}, "report": report}
    (folder / "result.json").write_text(json.dumps(record))
    (folder / "plan").write_text("built")
    assert cache.CacheEntry("engine-a", {"weights": "0"}).read() == CheckReport(
        (CheckRow("alone", 50, 0.001, 0.04),), step_ms=(1, 8)
    )


def test_a_full_disk_is_the_hosts_fault(auto, monkeypatch):
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(SetupError, match=r"Cannot write .*the disk is full"):
        select_engine(auto)


def test_a_cache_that_cannot_be_written_names_its_variable(auto, tmp_path):
    Path(tmp_path, "cache").write_text("a file")
    with pytest.raises(SetupError, match="Set F5SERVE_CACHE_DIR"):
        select_engine(auto)


def test_check_prints_errors_by_length_and_the_table_of_a_start(auto):
    result = check(auto)
    assert result.exit_code == 0
    assert "torch engine (fp32, plain): passed" in result.output
    assert "torch vocoder (fp32): passed" in result.output
    rows = [line.split() for line in result.output.splitlines() if "batched" in line and "stretch" in line]
    assert [(row[1], row[-1]) for row in rows] == [("50", "ok"), ("77", "ok"), ("129", "ok"), ("333", "ok")]
    table = registry.format_table(select_engine(auto).rows() + select_vocoder(auto, allow_plan=True).rows())
    assert table in result.output
    assert table.splitlines()[1].endswith("dropped: it needs a GPU, and runs only F5-TTS")
    assert table.splitlines()[3].endswith("3.00 ms     24.00 ms  passed, chosen")


@pytest.mark.usefixtures("hopper")
def test_check_passes_a_model_that_needs_a_wider_precision(auto, plant, tmp_path):
    plant("torch", loader="in_its_precision")
    wide = with_values_scaled(auto, tmp_path / "wide", 2**20)
    assert [check(wide, "--precision", precision).exit_code for precision in ("auto", "fp16")] == [0, 1]


def test_check_fails_on_a_leak_and_on_a_named_engine_that_cannot_run(auto, plant):
    assert check(auto, "--engine", "trtllm").exit_code == 1
    plant("trtllm", loader="leaky")
    result = check(auto)
    assert result.exit_code == 1
    assert "trtllm engine (fp32): FAILED" in result.output


def test_check_revises_what_a_start_remembers(auto, plant):
    for loader, winner in [("leaky", "torch"), ("sound", "trtllm"), ("refuse", "trtllm"), ("leaky", "torch")]:
        plant("trtllm", loader=loader)  # one that fails to load, as when a server holds the GPU, keeps its pass
        check(auto)
        assert chosen(auto).candidate.name == winner


@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize("precision", ["fp8", "bf16"])
def test_an_engine_is_not_tried_in_a_precision_that_it_lacks(auto, checked, precision):
    with pytest.raises(SetupError, match=f"not {precision}"):
        chosen(replace(auto, engine="tensorrt", precision=precision))
    assert checked == []
