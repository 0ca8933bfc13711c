import threading
import weakref
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

from f5serve.core.priority_pool import PriorityPool


def test_jobs_run_by_deadline_then_by_arrival_and_closing_loses_none():
    pool, gate, ran = PriorityPool(1, "test"), threading.Event(), SimpleQueue()
    pool.submit(0, partial(gate.wait, 30))
    for deadline, name in [(9, "book"), (2, "next"), (1, "opening"), (2, "after next")]:
        pool.submit(deadline, partial(ran.put, name))
    pool.close()
    pool.submit(99, partial(ran.put, "late, on this thread"))
    gate.set()
    assert [ran.get(timeout=30) for _ in range(5)] == ["late, on this thread", "opening", "next", "after next", "book"]


def test_a_job_that_is_no_longer_wanted_is_freed_while_it_waits_and_never_runs():
    pool, gate, ran, unwanted = PriorityPool(1, "test"), threading.Event(), [], Future()
    pool.submit(0, partial(gate.wait, 30))
    job = partial(ran.append, "unwanted")
    alive = weakref.ref(job)
    pool.submit_until(unwanted, 1, job)
    pool.submit_until(Future(), 2, partial(ran.append, "wanted"))
    del job
    unwanted.cancel()
    assert alive() is None
    gate.set()
    pool.close(wait_seconds=30)
    assert ran == ["wanted"]


def test_closing_can_wait_for_a_running_job():
    pool, gate, ran = PriorityPool(2, "test"), threading.Event(), []
    pool.submit(0, lambda: ran.append(gate.wait(30)))
    threading.Timer(0.05, gate.set).start()
    pool.close(wait_seconds=30)
    assert ran == [True]
