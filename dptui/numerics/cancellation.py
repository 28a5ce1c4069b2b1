"""Cooperative cancellation of long computations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_superseded: ContextVar[Callable[[], bool]] = ContextVar("is_superseded", default=lambda: False)


class ComputationCancelledError(Exception):
    """The computation was superseded, and its result is no longer needed."""


@contextmanager
def cancel_when(is_superseded: Callable[[], bool]) -> Iterator[None]:
    token = _is_superseded.set(is_superseded)
    try:
        yield
    finally:
        _is_superseded.reset(token)


def raise_if_cancelled() -> None:
    """Raise if the enclosing `cancel_when` predicate is true. Call every few milliseconds."""
    if _is_superseded.get()():
        raise ComputationCancelledError
