"""Futures that their holder may cancel at any moment, so that settling one can always lose the race."""

from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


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


def link(outer: Future[Any], inner: Future[Any]) -> None:
    """Cancel `inner` as soon as `outer`, which waits on it, has ended in any way."""
    when_done(outer, lambda _: inner.cancel())
