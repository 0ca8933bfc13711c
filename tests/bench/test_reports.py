import json
from pathlib import Path

import pytest

from f5serve.bench.report import Level, Outcome, Report, load_report
from f5serve.bench.stages import stages_between

STORED = Path(__file__).with_name("report-v1.json")


def level(load=1, *, latency=0.1, seconds=10.0, errors=2, similarity=0.8, failures=0):
    good = Outcome("a", "", latency=latency, audio_seconds=5, errors=errors, units=100, similarity=similarity)
    return Level.of(load, [good] * 20 + [Outcome("b", "", cause="busy")] * failures, seconds, {})


@pytest.fixture
def compare(bench, tmp_path):
    def compare(first, second, flags="", *, code, kinds=("run", "run"), scorers=({}, {})):
        for name, levels, kind, models in zip("AB", (first, second), kinds, scorers, strict=True):
            settings, target = {"route": "whole", "steps": 16}, None if kind == "run" else 500
            report = Report(kind, "set", "today", {"model": name}, {}, settings, target, scorers=models, levels=levels)
            report.save(report.path(tmp_path / name))
        return bench(f"compare A B {flags}", code)

    return compare


@pytest.mark.parametrize(
    ("change", "regression"),
    [
        ({"latency": 0.12}, "Latency p95, ms: 100.0 to 120.0"),
        ({"seconds": 12.0}, "RTF: 0.1000 to 0.1200"),
        ({"errors": 4}, "Word error rate: 2.00% to 4.00%"),
        ({"similarity": 0.7}, "Speaker similarity: 0.800 to 0.700"),
        ({"failures": 1}, "Failed: 0 to 1"),
    ],
)
def test_each_kind_of_regression_fails_and_the_same_gain_passes(compare, change, regression):
    assert f"Regression: {regression}" in compare([level()], [level(**change)], code=1)
    assert "No regression" in compare([level(**change)], [level()], code=0)


def test_a_change_within_tolerance_passes(compare):
    assert "+5.0%" in compare([level()], [level(latency=0.105, errors=3, similarity=0.79)], code=0)
    compare([level()], [level(latency=0.12)], "--speed-tolerance 25", code=0)


def test_a_score_that_only_one_run_has_is_marked(compare):
    assert "not compared" in compare([level()], [level(similarity=None)], code=0)


@pytest.mark.parametrize(("scorer", "change"), [("asr_model", {"errors": 9}), ("speaker_model", {"similarity": 0.5})])
def test_scores_from_different_models_are_not_judged(compare, scorer, change):
    runs = [level()], [level(**change)]
    assert "not compared" in compare(*runs, code=0, scorers=({scorer: "one"}, {scorer: "other"}))
    compare(*runs, code=1, scorers=({scorer: "one"}, {scorer: "one"}))


def test_sweeps_are_judged_by_their_highest_load_and_not_by_overload(compare):
    sweeps = ("sweep", "sweep")
    held = [level(10), level(20), level(40, latency=2)]
    compare(held, [level(10), level(20), level(40, latency=9)], code=0, kinds=sweeps)
    output = compare(held, [level(10), level(15, latency=2)], code=1, kinds=sweeps)
    assert "Regression: Highest load, requests/s: 20 to 10" in output


def test_sweeps_with_nothing_in_common_do_not_pass(compare):
    missed = [level(10, latency=2)], [level(20, latency=2)]
    assert "nothing to compare" in compare(*missed, code=1, kinds=("sweep", "sweep"))


def test_a_run_is_not_compared_with_a_sweep(compare):
    assert "cannot be compared" in compare([level()], [level()], code=1, kinds=("run", "sweep"))


def test_a_stored_report_of_version_1_opens_whole(tmp_path):
    load_report(STORED).save(tmp_path / "again.json")
    stored, again = (json.loads(path.read_text(encoding="utf-8")) for path in (STORED, tmp_path / "again.json"))
    assert again == stored


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("RTF: 0.1", "is not a benchmark report"),
        ("[]", "is not a benchmark report"),
        ('{"version": 1}', "is not a benchmark report"),
        ('{"version": 99}', "format version 99"),
    ],
)
def test_another_file_is_refused(bench, tmp_path, content, message):
    (tmp_path / "other.json").write_text(content)
    assert message in bench(f"compare {STORED} other.json", code=1)


def test_stage_times_leave_out_what_came_before():
    before = {("sampler", "sum"): 9.0, ("sampler", "count"): 1.0, ("voice", "sum"): 1.0, ("voice", "count"): 1.0}
    after = before | {("sampler", "sum"): 10.0, ("sampler", "count"): 5.0}
    assert stages_between(before, after) == {"sampler": {"count": 4, "mean_ms": 250}}
