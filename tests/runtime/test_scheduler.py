"""The scheduler alone, with a fake clock."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.core import limits
from f5serve.runtime.scheduler import BULK_TURN, PRESSED_BULK_TURN, Scheduler, Work
from f5serve.runtime.step_times import StepTimes

BUDGET = 8_192

entries = st.builds(
    Work,
    frames=st.integers(1, 2 * limits.MAX_FRAMES),
    sequences=st.integers(1, 2),
    deadline=st.floats(0, 30),
    bulk=st.booleans(),
    first=st.booleans(),
    alone=st.sampled_from([False] * 5 + [True]),
)


def scheduler_of(*queued):
    """On a device whose steps take 0.5 ms, and 1 ms more for each 1,000 of their weight."""
    times, now = StepTimes(), 0.0
    for weight in [1_000, 9_000] * 20:
        times.began(now, weight, 2)
        now += 5e-4 + 1e-6 * weight
    scheduler = Scheduler(BUDGET, times)
    for entry in queued:
        scheduler.add(entry)
    return scheduler


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(entries, st.integers(1, 4)), max_size=40))
def test_every_chunk_gets_just_its_steps_within_the_limits(arrivals):
    scheduler, left, now = scheduler_of(), dict(arrivals), 0.0
    waiting = [entry for entry, _ in arrivals]
    while waiting or scheduler:
        for entry in waiting[:3]:
            scheduler.add(entry)
        del waiting[:3]
        step, now = scheduler.next_step(now), now + 0.02
        assert step and len(set(step)) == len(step)
        assert sum(entry.frames for entry in step) <= BUDGET
        assert len(step) == 1 or not any(entry.alone for entry in step)
        for entry in step:
            left[entry] -= 1
            if not left[entry]:
                scheduler.remove(entry)
    assert not any(left.values())


def test_earliest_deadline_goes_first_and_ties_in_order_of_arrival():
    late, first, second = Work(4_000, 2, 9), Work(4_000, 2, 5), Work(4_000, 2, 5)
    assert scheduler_of(late, first, second).next_step(0) == [first, second]


def test_a_small_chunk_takes_the_room_that_a_large_one_leaves():
    first, large, small = Work(5_000, 2, 1), Work(5_000, 2, 2), Work(1_000, 2, 3)
    assert scheduler_of(first, large, small).next_step(0) == [first, small]


def test_a_step_holds_no_more_sequences_than_an_engine_takes():
    step = scheduler_of(*(Work(10, 2, 0) for _ in range(50))).next_step(0)
    assert sum(entry.sequences for entry in step) == limits.MAX_SEQUENCES


def test_a_first_chunk_keeps_its_steps_small_until_others_fall_due():
    opening, later = Work(1_200, 2, 0, first=True, steps=16), Work(2_500, 2, 5, steps=16)
    scheduler = scheduler_of(later, opening)
    assert scheduler.next_step(0) == [opening]
    assert scheduler.next_step(4.9) == [opening, later]


def test_a_first_chunk_shares_its_steps_when_the_queue_is_long_until_it_is_late():
    opening, later = Work(1_200, 2, 0, first=True, steps=16), [Work(2_000, 2, 1.5, steps=16) for _ in range(20)]
    scheduler = scheduler_of(*later, opening)
    assert scheduler.next_step(0) == [opening, later[0]]
    assert scheduler.next_step(0.1) == [opening]


def test_a_chunk_near_its_deadline_is_not_slowed_by_others_unless_it_has_passed():
    near, far = Work(2_000, 2, 0.15, steps=16), Work(4_000, 2, 9, steps=16)
    scheduler = scheduler_of(near, far)
    assert [scheduler.next_step(now) for now in (-1, 0, 1)] == [[near, far], [near], [near, far]]


@pytest.mark.parametrize(
    ("deadline", "first", "turn"),
    [(99, False, BULK_TURN), (10, False, PRESSED_BULK_TURN), (20, True, PRESSED_BULK_TURN)],
)
def test_live_work_goes_before_bulk_which_is_never_starved(deadline, first, turn):
    bulk = Work(BUDGET, 2, 0, bulk=True)
    scheduler = scheduler_of(bulk, *(Work(4_000, 2, deadline, first=first) for _ in range(10)))
    turns = [index for index in range(3 * turn) if bulk in scheduler.next_step(20)]
    assert turns == [turn - 1, 2 * turn - 1, 3 * turn - 1]


def test_removing_twice_is_harmless():
    gone, kept = Work(10, 1, 0), Work(10, 1, 0)
    scheduler = scheduler_of(gone, kept)
    scheduler.remove(gone)
    scheduler.remove(gone)
    assert scheduler.next_step(0) == [kept]
