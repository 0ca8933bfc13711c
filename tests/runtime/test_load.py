"""What is learned of a device, and who is refused. Listeners are simulated, in virtual time."""

from dataclasses import replace

import pytest

from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError
from f5serve.runtime import load as limits
from f5serve.runtime.load import Demand, Load, Owed
from f5serve.runtime.step_times import FULL_STEP, StepTimes
from tests.support.simulation import FP16, OPTIONS, PACE, PROMPT, CosyVoice, Gpu, Simulation

SLOW = replace(FP16, slower=5.0)


def learned(*steps):
    """From each step's weight and seconds."""
    times, now = StepTimes(), 0.0
    for weight, seconds in steps:
        times.began(now, weight, 2)
        now += seconds
    return times


def a_load(rate=1e-6):
    return Load(learned(*[(FULL_STEP, FULL_STEP * rate)] * 40), refuses=True)


def add(load, now, stream="new", *, due_in=0.0, first=True, continues=True):
    chunk = Chunk("x" * (25 if first else 200), OPTIONS, stream=stream, due_in=due_in, first=first, continues=continues)
    load.add(owed := Owed.of(chunk, PACE, PROMPT, now, in_parts=False), now, is_new=first)
    return owed


def test_light_steps_show_what_a_full_device_could_do():
    times = learned(*[(weight, 1e-3 + 1e-6 * weight) for weight in (500, 2_500)] * 50)
    assert times.rate == pytest.approx(1e-6 + 1e-3 / FULL_STEP, rel=0.05)


def test_neither_a_cold_start_nor_a_stall_is_taken_for_the_devices_speed():
    usual = [(FULL_STEP, 0.007)] * 100
    assert learned((FULL_STEP, 9.0), *usual, (FULL_STEP, 9.0), *usual).rate == pytest.approx(1e-6, rel=0.05)
    assert not learned(*usual[:10]).rate


def test_however_slow_the_device_it_refuses_only_new_streams_and_never_when_idle():
    load = a_load(rate=1.0)
    owed = [add(load, 0), add(load, 0, first=False)]
    with pytest.raises(BusyError, match="starve"):
        add(load, 0, "another")
    for each in owed:
        load.remove(each, 1, 0.0)
    add(load, 1, "another")


def test_one_late_chunk_refuses_nobody_but_several_that_are_stuck_do():
    load = a_load()
    add(load, 0, first=False)
    load.remove(add(load, 9), 9, 0.0)
    for _ in range(limits.STUCK_CHUNKS - 1):
        add(load, 9, first=False)
    with pytest.raises(BusyError):
        add(load, 19)


def test_a_full_vocoder_refuses_streams_for_which_the_engine_has_room():
    load = a_load()
    add(load, 0)
    load.vocoding(limits.MOST_VOCODING)
    with pytest.raises(BusyError):
        add(load, 0)
    load.vocoding(-1)
    add(load, 0)


@pytest.mark.parametrize(("continues", "later", "is_refused"), [(True, 1, True), (False, 1, False), (True, 9, False)])
def test_streams_that_go_on_keep_their_room_until_they_fall_silent(continues, later, is_refused):
    load = a_load()
    for stream in range(300):
        load.remove(add(load, 0, str(stream), first=False, continues=continues), 0, 14.0)
    assert load.share(1) > 1 and not load.share(15)
    if is_refused:
        with pytest.raises(BusyError):
            add(load, later)
    else:
        add(load, later)


def test_a_second_chunk_counts_while_it_is_on_its_way_and_then_once():
    def accepted(*, second_sent, later=0.0):
        """New streams, after one whose first chunk is made."""
        load, count = a_load(rate=5e-6), 0
        load.remove(first := add(load, 0, "early"), 0, first.demand.seconds)
        if second_sent:
            load.add(replace(first, demand=first.following), 0, is_new=False)
        with pytest.raises(BusyError):
            while count < 100:
                add(load, later, str(count))
                count += 1
        return count

    gone_elsewhere = accepted(second_sent=False, later=limits.AWAITED_SECONDS)
    assert 0 < accepted(second_sent=True) == accepted(second_sent=False) < gone_elsewhere


def test_a_server_that_only_queues_starves_its_listeners_past_capacity():
    assert Simulation(FP16, "replies", refuses=False).run(220, 15).dry > 0.1


@pytest.mark.parametrize(("workload", "listeners"), [("replies", 160), ("paragraphs", 180)])
def test_nobody_is_refused_near_capacity_and_bulk_work_takes_only_what_is_left(workload, listeners):
    alone, beside = (Simulation(FP16, workload, bulk=bulk).run(listeners, 20) for bulk in (0, 24))
    assert alone.holds and beside.holds and beside.bulk
    assert 0.8 < alone.load < 1 and beside.load == pytest.approx(alone.load, rel=0.05)


@pytest.mark.parametrize(
    ("gpu", "workload", "capacity", "seconds"),
    [(FP16, "replies", 170, 20), (FP16, "paragraphs", 200, 30), (SLOW, "replies", 33, 90), (SLOW, "books", 45, 150)],
)
def test_past_capacity_the_device_stays_full_and_listeners_do_not_run_dry(gpu, workload, capacity, seconds):
    result = Simulation(gpu, workload).run(round(1.3 * capacity), seconds, ramp=40 if workload == "books" else None)
    assert result.refused and result.dry < 0.005 and result.playing > 0.9 * capacity


@pytest.mark.parametrize(("speed", "callers"), [(1.5, 35), (2.0, 27)])
def test_audio_that_is_played_faster_counts_for_more(speed, callers):
    result = Simulation(SLOW, "paragraphs", speed=speed).run(callers)
    assert result.refused and result.dry < 0.005 and 0.9 < result.load < 1.1


def test_a_language_model_that_fills_the_idle_time_is_not_taken_for_a_full_device():
    gpu = replace(FP16, slower=1.5)
    held, over = (CosyVoice(gpu).run(listeners, 15) for listeners in (120, 400))
    assert not held.refused and not held.dry and held.load < 0.5
    assert over.refused and over.dry < 0.005 and over.load > 0.8


class Uncached(CosyVoice):
    """A sentence of 300 tokens after a clip of 266 frames, in hops that each solve all before them again."""

    HOPS, ENDS = (64, 50, 200, 286), (350, 400, 600, 866)
    TOKENS = 300

    def _tokens_for(self, hop):
        return min(self.TOKENS, (self.ENDS[hop] - 266) // 2 + 3)

    def _add(self, frames, steps, done, **work):
        (sentence,) = done.args
        end = self.ENDS[sentence.hops]
        self.load.hop_begun(sentence.owed, Demand.of(end, 2, steps, frames / 50), last=end == self.ENDS[-1])
        self.load.hopped(end, frames)
        super()._add(end, steps, done, **work)


def test_hops_that_grow_dearer_starve_nobody_past_capacity_since_each_is_counted(monkeypatch):
    gpu = Gpu(row=4e-7, fixed=1.5e-3, attention=3e-10, slower=2.0)
    counted = Uncached(gpu).run(220, 15)
    monkeypatch.setattr(Load, "hop_begun", lambda *_, last: None)
    averaged = Uncached(gpu).run(220, 15)
    assert counted.refused and counted.dry < 0.005 and averaged.dry > 0.1
    assert counted.playing > 0.8 * averaged.playing
