import weakref
from concurrent.futures import Future

from f5serve.core.futures import fail, link, resolve


def test_a_link_cancels_the_inner_future_and_then_lets_it_go():
    outer, inner, seen = Future(), Future(), []
    link(outer, inner)
    inner.add_done_callback(lambda future: seen.append((future.cancelled(), outer)))
    alive = weakref.ref(inner)
    del inner
    outer.set_result(0)
    assert seen == [(True, outer)] and alive() is None


def test_settling_a_cancelled_future_changes_nothing():
    future = Future()
    future.cancel()
    resolve(future, 1)
    fail(future, ValueError())
    assert future.cancelled()
