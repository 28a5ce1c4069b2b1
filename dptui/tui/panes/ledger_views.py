"""The summary views of the ledger pane. Each is computed off the UI thread."""

from collections.abc import Callable, Iterable, Iterator
from math import log10
from typing import NamedTuple

from dptui.accounting.balance import get_session_frozen_plan
from dptui.accounting.breakdown import compute_release_share
from dptui.accounting.rules import get_rule
from dptui.accounting.schedule import find_first_violating_release, get_schedule
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.planning.groups import Grouping, sort_releases
from dptui.presentation.balance import (
    build_limit_blocks,
    build_method_comparison_table,
    build_partition_blocks,
    build_period_blocks,
    build_user_level_row,
    build_violation_note,
    format_accountant_name,
)
from dptui.presentation.blocks import Block, Chart, KeyValueList, Note, Series
from dptui.presentation.groups import build_group_chart
from dptui.presentation.release import build_release_details, format_margin_of_error
from dptui.tui.listing import GroupHeader, ListingEntry
from dptui.tui.snapshot import Snapshot
from dptui.values.formatting import format_percent
lazy from dptui.accounting.comparison import compute_plan_privacy_profile, evaluate_all_methods
lazy from dptui.presentation.approval import build_approval_blocks
lazy from dptui.presentation.fixes import format_overspend_fix
lazy from dptui.presentation.history import build_recent_history
lazy from dptui.presentation.review import build_finding_blocks
lazy from dptui.presentation.risk import build_risk_view

_MAX_CHARTED_GROUPINGS = 3


class ViewContext(NamedTuple):
    """The current state of the ledger table, from which a view is built."""

    snapshot: Snapshot
    row: Release | None
    grouped_by: Grouping | None


class LedgerView(NamedTuple):
    key: str
    label: str
    tooltip: str
    build_blocks: Callable[[ViewContext], Iterable[Block]]
    get_dependencies: Callable[[ViewContext], object] = lambda _: None
    """Returns the state, besides the snapshot, whose change requires a rebuild."""
    is_applicable: Callable[[Session], bool] = lambda _: True


def build_entry_details(entry: ListingEntry, snapshot: Snapshot) -> list[Block]:
    if isinstance(entry, GroupHeader):
        items = [("Releases", f"{len(entry.rows):,}"), ("Share of the budget", entry.bar.text)]
        if noisy_rows := [row for row in entry.rows if row.mechanism.noise_distribution]:
            least_accurate = sort_releases(snapshot.balance, noisy_rows, "margin", descending=True)[
                0
            ]
            margin = format_margin_of_error(least_accurate.terms, snapshot.balance.session)
            items.append(("Least accurate", f"{least_accurate.name}, {margin}"))
        return [KeyValueList(items)]
    items = build_release_details(entry, snapshot.balance.session)
    if not snapshot.balance.session.budget.per and (
        share := compute_release_share(snapshot.balance, entry)
    ):
        items.append(("Share of budget", format_percent(share)))
    return [KeyValueList(items)]


def _build_frozen_plan_notes(session: Session) -> Iterator[Note]:
    if get_session_frozen_plan(session):
        yield Note(
            "The whole frozen plan is charged; figures here count only the listed rows.", "muted"
        )


def build_fix_suggestions(snapshot: Snapshot) -> Iterator[Note]:
    """Yield a summary of the first two fixes for a plan that does not fit."""
    if not snapshot.fixes:
        yield Note("No change to the plan fixes it.")
        return
    summary = "; or ".join(
        description[0].lower() + description[1:]
        for description in map(format_overspend_fix, snapshot.fixes[:2])
    )
    yield Note(f"Press f to fix it: {summary}.")


def _build_overspend_notes(snapshot: Snapshot) -> Iterator[Note]:
    if not snapshot.balance.fits:
        row = find_first_violating_release(snapshot.balance)
        cause = f' The first overspend is "{row.name}".' if row else ""
        yield Note(build_violation_note(snapshot.balance).text + cause, "bad")
        yield from build_fix_suggestions(snapshot)


def _build_chart_view(context: ViewContext) -> Iterator[Block]:
    snapshot, session = context.snapshot, context.snapshot.balance.session
    if not session.releases:
        name, advice = format_accountant_name(session), get_rule(session.budget).advice
        yield Note(f"Accountant: {name}. {advice}", "muted")
        return
    yield from _build_overspend_notes(snapshot)
    yield from _build_frozen_plan_notes(session)
    if snapshot.balance.fits:
        yield from snapshot.forecast_notes
    if groupings := _select_charted_groupings(context):
        yield from (build_group_chart(snapshot.balance, grouping) for grouping in groupings)
    else:
        yield snapshot.get_timeline(snapshot.get_displayed_period(context.row)).build_chart()


def _select_charted_groupings(context: ViewContext) -> list[Grouping]:
    """Return the groupings to chart instead of the timeline.

    The result is empty if there are spends or dates, since only then is row order meaningful. The
    table's own grouping sorts last, because the table already shows its bars.
    """
    balance, groupings = context.snapshot.balance, context.snapshot.groupings
    if balance.first_planned_index or get_schedule(balance).is_dated:
        return []
    candidates = (grouping for grouping in groupings if grouping.kind in ("tag", "part"))
    return sorted(candidates, key=lambda grouping: grouping == context.grouped_by)[
        :_MAX_CHARTED_GROUPINGS
    ]


def _get_chart_dependencies(context: ViewContext) -> object:
    renewal_period = context.snapshot.balance.session.budget.per
    return context.grouped_by, renewal_period and context.row


def _build_periods_view(context: ViewContext) -> list[Block]:
    balance = context.snapshot.balance
    if not (blocks := build_period_blocks(balance)):
        return [Note("No release's data window covers a period yet.", "muted")]
    return [*blocks, KeyValueList([build_user_level_row(balance)])]


def _build_limits_view(context: ViewContext) -> list[Block]:
    return [
        *build_limit_blocks(context.snapshot.balance),
        Note("Press B to edit the limits.", "muted"),
    ]


def _build_methods_view(context: ViewContext) -> Iterator[Block]:
    balance, session = context.snapshot.balance, context.snapshot.balance.session
    if session.latest_release is None:
        yield Note("Add a release to compare the accountants.", "muted")
        return
    yield from _build_frozen_plan_notes(session)
    yield build_method_comparison_table(evaluate_all_methods(balance, context.row), session)
    if points := [
        (log10(delta), epsilon) for delta, epsilon in compute_plan_privacy_profile(session)
    ]:
        yield Chart("PLD ε of the plan, at each δ", [Series("", points)], x_scale="log")


def _build_partitions_view(context: ViewContext) -> list[Block]:
    return list(build_partition_blocks(context.snapshot.balance))


def _has_partitions(session: Session) -> bool:
    return any(row.terms.part for row in session.releases)


def _build_risk_view(context: ViewContext) -> list[Block]:
    return build_risk_view(context.snapshot.balance)


def _build_review_view(context: ViewContext) -> list[Block]:
    snapshot = context.snapshot
    fixes = () if snapshot.balance.fits else build_fix_suggestions(snapshot)
    return [*fixes, *build_finding_blocks(snapshot.findings)]


def _build_history_view(context: ViewContext) -> list[Block]:
    session = context.snapshot.balance.session
    return [
        *(build_approval_blocks(session) if session.approvals else ()),
        *build_recent_history(session),
    ]


LEDGER_VIEWS = {
    view.key: view
    for view in (
        LedgerView(
            "c",
            "Chart",
            "Chart the cumulative cost against the budget",
            _build_chart_view,
            _get_chart_dependencies,
        ),
        LedgerView(
            "P",
            "Periods",
            "Show the privacy loss of each period",
            _build_periods_view,
            is_applicable=lambda session: bool(session.budget.per),
        ),
        LedgerView(
            "L",
            "Limits",
            "Show each limit's balance",
            _build_limits_view,
            is_applicable=lambda session: bool(session.limits),
        ),
        LedgerView(
            "m",
            "Methods",
            "Compare the accountants, and chart ε against δ",
            _build_methods_view,
            lambda context: context.row,
        ),
        LedgerView(
            "p",
            "Partitions",
            "Show subtotals by partition",
            _build_partitions_view,
            is_applicable=_has_partitions,
        ),
        LedgerView("w", "Risk", "Show the disclosure risk that this ε implies", _build_risk_view),
        LedgerView("r", "Review", "Review the session", _build_review_view),
        LedgerView("h", "History", "Show who spent or changed what, and when", _build_history_view),
    )
}
