"""The balance header. For a renewing budget, it displays the highlighted row's period."""

from collections.abc import Callable
from functools import partial

from dptui.accounting.capacity import count_extra_releases
from dptui.model.release import Release
from dptui.presentation.balance import format_extra_count, format_user_level_loss
from dptui.presentation.blocks import Note
from dptui.tui.drawing.balance import (
    HeaderTotals,
    build_header_totals,
    build_provisional_totals,
    render_title_line,
    render_totals_line,
    render_usage_bar,
)
from dptui.tui.drawing.lines import Line, Span
from dptui.tui.snapshot import Snapshot
from dptui.tui.widgets.canvas import Canvas
from dptui.tui.workers import LatestResultWorker
from dptui.tui.workspace import Workspace
from dptui.values.formatting import PENDING


class _AsyncValue[T]:
    """A header value with its own worker, so that a slow value does not delay the others."""

    def __init__(self, header: Canvas, fallback: T, pending: T, has_priority: bool = False) -> None:
        self.value, self._header, self._pending = fallback, header, pending
        self._is_provisional = False
        self._worker = LatestResultWorker(header, lambda _: self._set_value(fallback), has_priority)

    def recompute(self, compute: Callable[[], T], synchronous: bool | None = None) -> None:
        pending = self.value if self._is_provisional else self._pending
        self._is_provisional = False
        self._worker.submit(
            compute, self._set_value, partial(self._set_value, pending), synchronous
        )

    def set_provisional(self, value: T) -> None:
        """Display `value` instead of the pending placeholder during the next `recompute`."""
        self.value, self._is_provisional = value, True

    def _set_value(self, value: T) -> None:
        self.value = value
        self._header.redraw()


class BalanceHeader(Canvas):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._totals = _AsyncValue(self, HeaderTotals(), HeaderTotals(), has_priority=True)
        self._extra_count = _AsyncValue(self, "", f"{PENDING} more fit")
        self._user_level_loss = _AsyncValue(self, "", "")
        self._approval = _AsyncValue[Note | None](self, None, None)
        self._displayed_snapshot: Snapshot | None = None

    def show_first_totals(self, row: Release | None) -> None:
        """Set the totals for the first frame, without waiting for a numerical bound."""
        snapshot = self._workspace.snapshot
        if snapshot.is_fast:
            self._show_totals(row)
        elif bounds := snapshot.compute_provisional_usage():
            self._totals.set_provisional(build_provisional_totals(snapshot.balance, *bounds))

    def _show_totals(self, row: Release | None) -> None:
        snapshot = self._workspace.snapshot
        self._totals.recompute(
            lambda: build_header_totals(
                snapshot.get_period_balance(snapshot.get_displayed_period(row)), snapshot.balance
            ),
            snapshot.is_fast or None,
        )

    def update_for_row(self, row: Release | None) -> None:
        """Update the header. The remaining capacity is counted in copies of `row`."""
        snapshot = self._workspace.snapshot
        balance, is_new = snapshot.balance, snapshot is not self._displayed_snapshot
        self._displayed_snapshot, renews = snapshot, bool(balance.session.budget.per)
        if is_new or renews:
            self._show_totals(row)
        self._extra_count.recompute(
            lambda: format_extra_count(count_extra_releases(balance, row)) if row else "",
            snapshot.is_small or None,
        )
        if is_new and (renews or self._user_level_loss.value):
            self._user_level_loss.recompute(
                partial(format_user_level_loss, balance), synchronous=False
            )
        if is_new and (balance.session.approvals or self._approval.value):
            self._approval.recompute(lambda: snapshot.approval, synchronous=False)

    def _get_save_status(self) -> Span:
        workspace = self._workspace
        if workspace.load_error:
            return "out of date", "bad"
        if workspace.is_saving:
            return "saving…", "muted"
        if workspace.has_failed_to_save:
            return "NOT saved", "bad"
        return ("saved", "muted") if workspace.is_writable else ("read-only", "warning")

    def draw(self, width: int, height: int) -> list[Line]:
        balance, totals, badge = self._workspace.balance, self._totals.value, self._approval.value
        status_spans = [
            *([(f"{badge.text}  ", badge.tone)] if badge else []),
            self._get_save_status(),
        ]
        return [
            render_title_line(self._workspace.file.path.name, balance, totals, status_spans, width),
            render_usage_bar(totals, width),
            render_totals_line(
                balance, totals, self._extra_count.value, self._user_level_loss.value, width
            ),
        ]
