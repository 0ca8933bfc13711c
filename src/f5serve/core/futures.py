"""Futures that their holder may cancel at any moment, so that settling one can always lose the race."""

from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

_CHECK_SECONDS = 0.05


def resolved(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


def resolve(future: Future[T], value: T) -> None:
    with suppress(InvalidStateError):
        future.set_result(value)


def fail(future: Future[Any], error: BaseException) -> None:
    with suppress(InvalidStateError):
        future.set_exception(error)


def when_done(future: Future[T], callback: Callable[[Future[T]], object]) -> None:
    """A future keeps its callbacks for good, and a cycle through one would keep its audio until a full collection."""
    held = [callback]
    future.add_done_callback(lambda done: held.pop()(done))


def then(future: Future[T], step: Callable[[T], Future[U]]) -> Future[U]:
    """Take `step` with the result, on the thread that brings it. Cancelling reaches whichever of the two is at work."""
    outer: Future[U] = Future()

    def settle(done: Future[Any]) -> None:
        if done.cancelled():
            outer.cancel()
        elif error := done.exception():
            fail(outer, error)
        else:
            resolve(outer, done.result())

    def advance(done: Future[T]) -> None:
        if done.cancelled() or done.exception():
            settle(done)
        elif not outer.done():
            try:
                inner = step(done.result())
            except Exception as error:
                fail(outer, error)
            else:
                link(outer, inner)
                when_done(inner, settle)

    link(outer, future)
    when_done(future, advance)
    return outer


def first_done(futures: Collection[Future[T]], check: Callable[[], None]) -> set[Future[T]]:
    """Wait until some are done. `check` is called meanwhile, and may raise to give up."""
    while True:
        check()
        if done := wait(futures, _CHECK_SECONDS, FIRST_COMPLETED).done:
            return done


def link(outer: Future[Any], inner: Future[Any]) -> None:
    """Cancel `inner` as soon as `outer`, which waits on it, has ended in any way."""
    when_done(outer, lambda _: inner.cancel())
