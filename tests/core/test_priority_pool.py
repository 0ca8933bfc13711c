import threading
import weakref
from functools import partial
from queue import SimpleQueue

from f5serve.core.priority_pool import PriorityPool


def test_jobs_run_by_deadline_then_by_arrival_and_closing_loses_none():
    pool, gate, ran = PriorityPool(1, "test"), threading.Event(), SimpleQueue()
    pool.run(0, partial(gate.wait, 30))
    for deadline, name in [(9, "book"), (2, "next"), (1, "first"), (2, "after next")]:
        pool.run(deadline, partial(ran.put, name))
    pool.close()
    pool.run(99, partial(ran.put, "late, on this thread"))
    gate.set()
    assert [ran.get(timeout=30) for _ in range(5)] == ["late, on this thread", "first", "next", "after next", "book"]


def test_a_job_that_is_no_longer_wanted_is_freed_while_it_waits_and_never_runs():
    pool, gate, ran = PriorityPool(1, "test"), threading.Event(), []
    pool.run(0, partial(gate.wait, 30))
    job = partial(ran.append, "unwanted")
    alive = weakref.ref(job)
    unwanted = pool.run(1, job)
    pool.run(2, partial(ran.append, "wanted"))
    del job
    unwanted.cancel()
    assert alive() is None
    gate.set()
    pool.close(wait_seconds=30)
    assert ran == ["wanted"]


def test_a_jobs_result_or_error_is_in_its_future():
    pool = PriorityPool(1, "test")
    bad, good = pool.run(0, partial(int, "x")), pool.run(1, partial(int, "7"))
    assert (type(bad.exception(30)), good.result(30)) == (ValueError, 7)
    pool.close()


def test_closing_can_wait_for_a_running_job():
    pool, gate, ran = PriorityPool(2, "test"), threading.Event(), []
    pool.run(0, lambda: ran.append(gate.wait(30)))
    threading.Timer(0.05, gate.set).start()
    pool.close(wait_seconds=30)
    assert ran == [True]
