import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.bench import traffic
from f5serve.bench.report import Outcome, summarise
from f5serve.bench.settings import Loop
from f5serve.bench.sweeps import climb, search
from f5serve.core.errors import BusyError
from tests.support.scripted_triton import PATIENCE, hang, refuse, seconds_of_sound


def tried(loads, holds):
    """The loads that a sweep asks for, given which of them hold."""
    asked = [next(loads)]
    while asked[-1] is not None:
        asked.append(loads.send(holds(asked[-1])))
    return asked[:-1]


def test_a_listener_pauses_when_audio_runs_out_and_that_delays_the_rest():
    outcome = Outcome("a", "text")
    for arrived, seconds in [(0.1, 1.0), (1.0, 1.0), (2.6, 1.0), (3.5, 1.0)]:
        outcome.play(arrived, seconds)
    assert (outcome.first_audio, outcome.underruns, outcome.audio_seconds) == (0.1, 1, 4.0)
    assert (outcome.stalled_seconds, outcome.played_until) == pytest.approx((0.5, 4.6))


def test_a_quick_failure_flatters_no_figure():
    good = [Outcome("a", "", latency=step / 1000, audio_seconds=1.0) for step in range(101)]
    summary = summarise([*good, *[Outcome("b", "", audio_seconds=5.0, cause="busy")] * 50], seconds=10.1)
    assert (summary["requests"], summary["failures"]) == (151, 50)
    assert [summary[key] for key in ("rtf", "latency_p50_ms", "latency_p95_ms")] == pytest.approx([0.1, 50, 95])
    assert "first_audio_p50_ms" not in summary


def test_gaps_between_arrivals_are_exponential():
    gaps = np.diff(traffic.arrival_times(20_000, 500, seed=1))
    assert (gaps.mean(), gaps.std(), np.median(gaps)) == pytest.approx((0.025, 0.025, 0.025 * np.log(2)), rel=0.03)


def test_an_open_loop_sends_on_time_though_nothing_has_come_back():
    together, dues = threading.Barrier(50, timeout=PATIENCE), {}

    def send(number, due):
        dues[number] = due
        assert time.perf_counter() >= due - 0.001
        together.wait()

    arrivals = traffic.arrival_times(50, 0.1, seed=1)
    traffic.open_loop(send, threading.Event(), arrivals=arrivals)
    assert np.diff([dues[number] for number in range(50)]) == pytest.approx(np.diff(arrivals), abs=1e-6)


def test_a_closed_loop_bounded_by_time_ends():
    sent = []
    traffic.closed_loop(lambda number, _: sent.append(number), threading.Event(), loop=Loop(3, seconds=0.3))
    assert sorted(sent) == list(range(len(sent)))


def test_a_listener_asks_again_only_when_its_playback_ends():
    dues = []

    def send(number, due):
        dues.append(due)
        return Outcome("a", "", first_audio=0.01, audio_seconds=0.09)

    traffic.listeners(send, threading.Event(), joins=[0.0], seconds=0.35)
    assert np.diff(dues) == pytest.approx([0.1] * 3)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(capacity=st.integers(8, 5_000), start=st.integers(1, 8), whole=st.booleans())
def test_a_search_ends_within_an_eighth_of_the_capacity(capacity, start, whole):
    loads = tried(search(start, 4_096, whole=whole), lambda load: load <= capacity)
    assert len(set(loads)) == len(loads)
    assert max(loads) <= 4_096
    assert max(load for load in loads if load <= capacity) >= min(capacity, 4_096) * 7 / 8 - whole


def test_a_search_that_starts_too_high_goes_down():
    assert tried(search(8, 100, whole=True), lambda load: load <= 1) == [8, 4, 2, 1]


def test_given_loads_rise_until_two_in_a_row_miss():
    assert tried(climb([6, 5, 4, 3, 2, 1, 1]), lambda load: load in (1, 3)) == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_a_sweep_names_the_highest_rate_with_no_failure_and_plots_it(bench, serve, report, tmp_path):
    def answer(call):
        if len(triton.calls) > 2 + 2 + 4:  # the warm-up and two levels
            raise BusyError("full")
        return [seconds_of_sound()]

    triton = serve(answer)
    output = bench(f"sweep {triton.flags} --rates 10,20,30,40,50 --seconds 0.2 --target-ms 60000")
    levels = [(level["load"], level["summary"]["requests"], level["failures"]) for level in report()["levels"]]
    assert levels == [(10, 2, {}), (20, 4, {}), (30, 6, {"busy": 6}), (40, 8, {"busy": 8})]
    assert report()["highest_load"] == 20
    assert "no failure: 20 requests/s." in output
    assert (tmp_path / "bench-results/sweep-standard.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("no_pages")
class TestVerdicts:
    def test_a_slow_server_misses_the_target(self, bench, serve, report):
        triton = serve(lambda call: time.sleep(0.02) or [seconds_of_sound()])
        assert "did not hold" in bench(f"sweep {triton.flags} --rates 10 --seconds 0.1 --target-ms 10")
        assert report()["highest_load"] is None

    def test_streams_with_no_gap_hold(self, bench, serve, report):
        bench(f"streams {serve(lambda call: [seconds_of_sound(0.1)]).flags} --counts 3 --seconds 0.1 --target-ms 60000")
        assert (report()["highest_load"], report()["levels"][0]["summary"]["underruns"]) == (3, 0)

    def test_one_underrun_misses_the_target_and_cancels_the_other_streams(self, bench, serve, report):
        def answer(call):
            yield seconds_of_sound(0.1)
            if call in triton.calls[2:]:  # after the warm-up
                triton.wait_for_calls(5)
                while call is triton.calls[2] and not call.ended.wait(0.3):
                    yield seconds_of_sound(0.01)
                yield from hang(call)

        triton = serve(answer)
        bench(f"streams {triton.flags} --counts 3 --seconds 600 --target-ms 60000")
        (level,) = report()["levels"]
        assert (report()["highest_load"], level["failures"]) == (None, {"abandoned": 3})
        assert level["summary"]["underruns"] >= 1

    def test_the_time_limit_ends_a_load_and_leaves_it_out(self, bench, serve, report):
        assert "No load was held" in bench(f"sweep {serve().flags} --rates 1 --seconds 600 --time-limit 0.1")
        assert report()["levels"] == []

    def test_a_server_that_fails_when_idle_is_not_swept(self, bench, serve):
        assert "both warm-up requests failed: full" in bench(f"sweep {serve(refuse(BusyError('full'))).flags}", code=1)
