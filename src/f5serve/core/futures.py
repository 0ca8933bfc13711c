"""Futures that their holder may cancel at any moment, so that settling one can always lose the race."""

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


def link(outer: Future[Any], inner: Future[Any]) -> None:
    """Cancel `inner` as soon as `outer`, which waits on it, has ended in any way."""
    held = [inner]  # a future keeps its callbacks, and a cycle would keep the audio until a full collection
    outer.add_done_callback(lambda _: held.pop().cancel())
