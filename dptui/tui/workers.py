"""Run computations off the UI thread, and cancel those that a newer request supersedes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from threading import Event
from time import thread_time

from textual.dom import DOMNode
from textual.worker import WorkType

from dptui.numerics.cancellation import cancel_when, raise_if_cancelled
from dptui.tui import tuning
from dptui.values.errors import DptuiError

_PENDING_DELAY_SECONDS = 0.06
"""The delay before a pending state is displayed. It prevents flicker for fast results."""

_executor = ThreadPoolExecutor(16, "answers")
_priority_jobs: set[object] = set()
"""Running jobs that delay the start of all others, so that the balance is computed first."""


class _Job[T]:
    """A thread pool task. After `cancel`, it stops at its next cancellation check."""

    def __init__(self, compute: Callable[[], T]) -> None:
        self.cpu_seconds = 0.0
        self._cancel_event = Event()
        self.future = _executor.submit(self._run, compute)

    def _run(self, compute: Callable[[], T]) -> T:
        start = thread_time()
        try:
            with cancel_when(self._cancel_event.is_set):
                raise_if_cancelled()
                return compute()
        finally:
            self.cpu_seconds = thread_time() - start

    def cancel(self) -> None:
        self._cancel_event.set()

    async def wait_for_result(self, has_priority: bool = False) -> T:
        if has_priority:
            _priority_jobs.add(self)
        try:
            return await asyncio.wrap_future(self.future)
        finally:
            _priority_jobs.discard(self)
            self.cancel()


async def _wait_for_priority_jobs() -> None:
    while _priority_jobs:
        await asyncio.sleep(_PENDING_DELAY_SECONDS / 4)


async def run_in_thread[T](compute: Callable[[], T]) -> T:
    """Return `compute()`, run in the thread pool. Cancelling the await also cancels the job."""
    await _wait_for_priority_jobs()
    return await _Job(compute).wait_for_result()


class LatestResultWorker:
    """Delivers the result of the most recent `submit` call, and discards all earlier ones."""

    def __init__(
        self, owner: DOMNode, on_error: Callable[[DptuiError], object], has_priority: bool = False
    ) -> None:
        self._owner, self._on_error, self._has_priority = owner, on_error, has_priority
        self._group = f"latest {id(self)}"
        self._cancel_job: Callable[[], object] = lambda: None
        self._pending_timer: asyncio.TimerHandle | None = None
        self._show_pending: Callable[[], object] = lambda: None
        self._was_fast = True

    def cancel(self) -> None:
        self._cancel_work()
        self._cancel_timer()

    def submit[T](
        self,
        compute: Callable[[], T],
        on_result: Callable[[T], object],
        on_pending: Callable[[], object],
        synchronous: bool | None = None,
    ) -> None:
        """Cancel the previous request and run `compute`.

        Args:
            compute: The computation. A `DptuiError` that it raises is passed to `on_error`.
            on_result: Receives the result, on the UI thread.
            on_pending: Called if there is no result after `_PENDING_DELAY_SECONDS`.
            synchronous: If true, run `compute` on the UI thread. If false, never block. If None,
                block for up to `tuning.SAME_FRAME_SECONDS` if the previous job was that fast.
        """
        self._cancel_work()
        job = None
        if synchronous:
            self._deliver_result(compute, on_result)
            return
        if synchronous is None and self._was_fast and not _priority_jobs:
            job = _Job(compute)
            self._cancel_job = job.cancel
            self._was_fast = bool(wait([job.future], tuning.SAME_FRAME_SECONDS).done)
            if self._was_fast:
                self._deliver_result(job.future.result, on_result)
                return
        # The timer starts at the first pending request, so fast typing cannot postpone it.
        self._show_pending = on_pending
        self._pending_timer = self._pending_timer or asyncio.get_running_loop().call_later(
            _PENDING_DELAY_SECONDS, self._notify_pending
        )
        work: WorkType[None] = partial(self._await_job, job, compute, on_result)
        self._owner.run_worker(work, group=self._group)

    def _cancel_work(self) -> None:
        self._cancel_job()
        self._owner.workers.cancel_group(self._owner, self._group)

    def _cancel_timer(self) -> None:
        if self._pending_timer:
            self._pending_timer.cancel()
        self._pending_timer = None

    def _notify_pending(self) -> None:
        self._pending_timer = None
        if self._owner.is_attached:
            self._show_pending()

    async def _await_job[T](
        self, job: _Job[T] | None, compute: Callable[[], T], on_result: Callable[[T], object]
    ) -> None:
        if job is None and not self._has_priority:
            await _wait_for_priority_jobs()
        job = job or _Job(compute)
        with suppress(DptuiError):
            await job.wait_for_result(self._has_priority)
        self._was_fast = job.cpu_seconds < tuning.SAME_FRAME_SECONDS
        self._deliver_result(job.future.result, on_result)

    def _deliver_result[T](
        self, get_result: Callable[[], T], on_result: Callable[[T], object]
    ) -> None:
        self._cancel_timer()
        try:
            result = get_result()
        except DptuiError as error:
            self._on_error(error)
        else:
            on_result(result)
