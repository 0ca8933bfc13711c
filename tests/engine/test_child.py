"""Checks in real child processes."""

import re
import sys
import time
from dataclasses import asdict, replace

import psutil
import pytest

from f5serve.core.errors import InputError
from f5serve.engine import registry
from f5serve.engine.child import TIME_LIMIT_VARIABLE, check_in_child
from f5serve.families.registry import open_family
from tests.engine.doubles import Double, candidate
from tests.support.programs import started

pytestmark = pytest.mark.slow


def eventually(find):
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def builder_processes(log):
    match = re.search(r"processes (\d+) (\d+)\.", log.read_text()) if log.exists() else None
    return match and [int(pid) for pid in match.groups()]


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_auto_outlives_a_builder_that_crashes(micro_model, tmp_path, monkeypatch):
    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(registry, "ENGINES", {"a": candidate("a", builder="crash"), "b": candidate("b")})
    family = open_family(replace(micro_model, engine="auto", device="cpu"))
    selection = registry.select_engine(family)

    crashed, chosen = selection.results
    assert chosen is selection.chosen
    assert len(chosen.report.step_ms) == 2
    assert {row.frames for row in chosen.report.rows if row.case == "alone"} == {50, 333, 1_100, 2_049, 4_096}
    assert "its process was killed by SIGSEGV" in crashed.report.failure
    [log] = tmp_path.glob("*/engine-a-*.log")
    assert str(log) in crashed.report.failure
    assert "in crash" in log.read_text()
    assert eventually(lambda: all(map(ended, builder_processes(log))))
    assert not list(tmp_path.rglob("half a plan"))

    assert isinstance(registry.open_engine(family), Double)


def test_a_builder_that_hangs_is_stopped(micro_model, tmp_path, monkeypatch):
    monkeypatch.setenv(TIME_LIMIT_VARIABLE, "0.5")
    before = psutil.Process().children()
    report = check_in_child(candidate("a", builder="hang"), micro_model, tmp_path, tmp_path / "log", build=True)
    assert report.failure == f"it did not finish within 0.5 s, the limit set by {TIME_LIMIT_VARIABLE}"
    assert set(psutil.Process().children()) <= set(before)


def test_a_builder_does_not_outlive_a_server_that_is_killed(micro_model, tmp_path, pytestconfig):
    program = f"""
from f5serve.engine.child import *
hanging, folder = Candidate(**{asdict(candidate("a", builder="hang"))}), Path({str(tmp_path)!r})
sys.path.append({str(pytestconfig.rootpath)!r})
check_in_child(hanging, Settings.from_flat({micro_model.flat()}), folder, folder / "log", build=True)
"""
    with started([sys.executable, "-c", program]):
        pids = eventually(lambda: builder_processes(tmp_path / "log"))
        assert not any(map(ended, pids))
    assert eventually(lambda: all(map(ended, pids)))


@pytest.mark.parametrize("limit", ["soon", "0", "nan"])
def test_a_wrong_time_limit(micro_model, tmp_path, monkeypatch, limit):
    monkeypatch.setenv(TIME_LIMIT_VARIABLE, limit)
    with pytest.raises(InputError, match=f"{TIME_LIMIT_VARIABLE} must be a number of seconds above 0"):
        check_in_child(candidate("a"), micro_model, tmp_path, tmp_path / "log", build=True)
