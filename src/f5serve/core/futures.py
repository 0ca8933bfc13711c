"""Futures that their holder may cancel at any moment, so that settling one can always lose the race."""

from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_CHECK_SECONDS = 0.05


def resolve(future: Future[T], value: T) -> None:
    with suppress(InvalidStateError):
        future.set_result(value)


def fail(future: Future[Any], error: BaseException) -> None:
    with suppress(InvalidStateError):
        future.set_exception(error)


def when_done(future: Future[T], then: Callable[[Future[T]], object]) -> None:
    """A future keeps its callbacks for good, and a cycle through one would keep its audio until a full collection."""
    held = [then]
    future.add_done_callback(lambda done: held.pop()(done))


def first_done(futures: Collection[Future[T]], check: Callable[[], None]) -> set[Future[T]]:
    """Wait until some are done. `check` is called meanwhile, and may raise to give up."""
    while True:
        check()
        if done := wait(futures, _CHECK_SECONDS, FIRST_COMPLETED).done:
            return done


def link(outer: Future[Any], inner: Future[Any]) -> None:
    """Cancel `inner` as soon as `outer`, which waits on it, has ended in any way."""
    when_done(outer, lambda _: inner.cancel())
