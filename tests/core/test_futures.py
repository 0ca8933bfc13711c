import weakref
from concurrent.futures import Future

import pytest

from f5serve.core.futures import fail, link, resolve, resolved, then


def test_a_link_cancels_the_inner_future_and_then_lets_it_go():
    outer, inner, seen = Future(), Future(), []
    link(outer, inner)
    inner.add_done_callback(lambda future: seen.append((future.cancelled(), outer)))
    alive = weakref.ref(inner)
    del inner
    outer.set_result(0)
    assert seen == [(True, outer)] and alive() is None


def test_a_chain_gives_the_last_result_or_the_first_error():
    assert then(resolved(2), lambda number: resolved(number + 1)).result(0) == 3
    broken = then(resolved(0), lambda number: resolved(1 / number))
    assert isinstance(then(broken, resolved).exception(0), ZeroDivisionError)


@pytest.mark.parametrize("stage", [0, 1])
@pytest.mark.parametrize("by_holder", [True, False])
def test_a_cancellation_passes_along_a_chain_either_way(stage, by_holder):
    stages = Future(), Future()
    chain = then(stages[0], lambda _: stages[1])
    if stage:
        stages[0].set_result(None)
    (chain if by_holder else stages[stage]).cancel()
    assert chain.cancelled() and stages[stage].cancelled()


def test_settling_a_cancelled_future_changes_nothing():
    future = Future()
    future.cancel()
    resolve(future, 1)
    fail(future, ValueError())
    assert future.cancelled()
