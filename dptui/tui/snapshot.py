"""Values derived from one state of the ledger. Each is computed at most once."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from dptui.accounting.accountants.base import Accountant
from dptui.accounting.balance import Balance
from dptui.accounting.breakdown import find_peak_period, restrict_to_periods, restrict_to_releases
from dptui.accounting.schedule import get_running_total, get_schedule, is_release_over_cap
from dptui.accounting.usage import BudgetUsage
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.planning.groups import Grouping, list_groupings
from dptui.presentation.blocks import Note
from dptui.presentation.timeline import Timeline, build_forecast_notes, is_cheap_to_evaluate
from dptui.values.date_ranges import DateRange
lazy from dptui.accounting.accountants.frozen_plan import split_fixed_plan
lazy from dptui.accounting.accountants.non_adaptive import OptimalOrderRdpAccountant
lazy from dptui.planning.fixes import OverspendFix, find_overspend_fixes
lazy from dptui.planning.review import AuditFinding, list_audit_findings
lazy from dptui.presentation.approval import build_approval_badge

_MAX_SYNCHRONOUS_ROWS = 500
_MAX_PROVISIONAL_ENTRIES = 30


class RowTotal(NamedTuple):
    usage: BudgetUsage
    is_over_cap: bool
    """Whether any of the row's queries exceeds the budget or a limit."""


class Snapshot:
    def __init__(self, session: Session) -> None:
        self.balance = Balance(session)
        self.is_fast = is_cheap_to_evaluate(self.balance)
        """Whether the budget usage is cheap enough to compute on the UI thread."""
        self.is_small = self.is_fast and len(session.releases) <= _MAX_SYNCHRONOUS_ROWS
        """Whether totalling, sorting or grouping all rows is also cheap enough for that."""
        self.row_totals: dict[bool, dict[int, RowTotal]] = {True: {}, False: {}}
        """Cached totals by row serial. Key True: running totals; False: standalone costs."""
        self.get_period_balance = cache(self._get_period_balance)
        self.get_timeline = cache(lambda period: Timeline(self.get_period_balance(period)))
        self.get_displayed_period = cache(self._get_displayed_period)

    def compute_provisional_usage(self) -> tuple[BudgetUsage, BudgetUsage] | None:
        """Return upper bounds on `spent` and `projected`, to show until the PLD bounds are ready.

        The result is None if there is no fast bound, or if it would say that the plan does not fit.
        """
        balance, scope = self.balance, self.balance.scope
        if (
            not (scope.rule.requires_fixed_plan and scope.has_single_accountant)
            or balance.session.limits
        ):
            return None
        projected = _compute_rdp_bound(balance.filters[0].accountant)
        if not (projected and projected.fits):
            return None
        spent = _compute_rdp_bound(balance.spent_filters[0].accountant)
        return spent and (spent, projected)

    def _get_period_balance(self, period: DateRange | None) -> Balance:
        return restrict_to_periods(self.balance, period) if period else self.balance

    def _get_displayed_period(self, row: Release | None) -> DateRange | None:
        """Return the period for the header and the chart, or None if all have equal usage."""
        return find_peak_period(self.balance, row) if row else self.balance.projected.period

    @cached_property
    def _row_numbers(self) -> dict[int, int]:
        return {row.serial: row_number for row_number, row in enumerate(self.balance.rows, 1)}

    def compute_row_totals(self, rows: Sequence[Release], is_running: bool) -> None:
        """Cache the totals of `rows` in `row_totals`; only of the first, unless `is_fast`."""
        balance = self.balance
        for row in rows if self.is_fast else rows[:1]:
            if is_running:
                usage = get_running_total(balance, self._row_numbers[row.serial])
            else:
                usage = restrict_to_releases(balance, [row]).projected
            self.row_totals[is_running][row.serial] = RowTotal(
                usage, is_release_over_cap(balance, row)
            )

    @cached_property
    def groupings(self) -> list[Grouping]:
        return list_groupings(self.balance.session)

    @cached_property
    def search_texts(self) -> list[str]:
        """The case-folded searchable text of each row in `balance.rows`."""
        row_fields = (
            (
                *(r.name, r.status, r.mechanism.name, r.tags, r.terms.part, r.date, r.reads),
                *(r.note, r.id, r.by, "reserved" * r.reserved, "locked" * r.locked),
            )
            for r in self.balance.rows
        )
        return [" ".join(map(str, filter(None, row))).casefold() for row in row_fields]

    @cached_property
    def first_overspend(self) -> int | None:
        return None if self.balance.fits else get_schedule(self.balance).find_first_violating_step()

    @cached_property
    def forecast_notes(self) -> list[Note]:
        return list(build_forecast_notes(self.balance))

    @cached_property
    def findings(self) -> list[AuditFinding]:
        return list_audit_findings(self.balance)

    @cached_property
    def fixes(self) -> list[OverspendFix]:
        return find_overspend_fixes(self.balance)

    @cached_property
    def approval(self) -> Note | None:
        return build_approval_badge(self.balance.session)


def _compute_rdp_bound(accountant: Accountant) -> BudgetUsage | None:
    """Bound a short fixed plan that has no unplanned queries, without the 0.1 s import of NumPy."""
    entries, unplanned_epsilon, unplanned_delta = split_fixed_plan(accountant)
    if unplanned_epsilon or unplanned_delta or len(entries) > _MAX_PROVISIONAL_ENTRIES:
        return None
    rdp = OptimalOrderRdpAccountant(accountant.budget, accountant.dataset)
    return rdp.compose_all(entries).get_usage()
