"""Progress reports and cancellation checks for long imports and exports."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from dptui.numerics.cancellation import raise_if_cancelled

_REPORT_INTERVAL_ROWS = 2_000


class Progress(NamedTuple):
    action: str
    completed_count: int
    total: int

    def __str__(self) -> str:
        fraction = self.completed_count / self.total
        return f"{self.action} {self.completed_count:,} of {self.total:,} rows ({fraction:.0%})"


_listener: ContextVar[Callable[[Progress], object] | None] = ContextVar("listener", default=None)


@contextmanager
def listen_to_progress(listener: Callable[[Progress], object]) -> Iterator[None]:
    """Send the progress reports of the current context to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(action: str, completed_count: int, total: int) -> None:
    """Raise if the job is cancelled. Otherwise notify the listener, if the job is long."""
    raise_if_cancelled()
    if total > _REPORT_INTERVAL_ROWS and (listener := _listener.get()):
        listener(Progress(action, completed_count, max(completed_count, total)))


def track_progress[T](action: str, rows: Iterable[T], total: int) -> Iterator[T]:
    """Yield `rows`, and report progress every `_REPORT_INTERVAL_ROWS` rows."""
    for completed_count, row in enumerate(rows):
        if not completed_count % _REPORT_INTERVAL_ROWS:
            report_progress(action, completed_count, total)
        yield row
