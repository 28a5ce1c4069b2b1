"""Budget scopes: which charges are composed, by which accountant, against which cap.

The budget is one scope, and so is each limit. A `BudgetUsage` is a function of a scope and charges.
"""

import datetime as dt
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple

from dptui.accounting import periods
from dptui.accounting.accountants.base import Accountant
from dptui.accounting.charge import Charge, create_charge, list_entries
from dptui.accounting.period_segments import PeriodSegment, SegmentSweep
from dptui.accounting.rules import AccountingRule, get_rule
from dptui.accounting.unit_loss import QueryEntry, merge_entries
from dptui.accounting.usage import BudgetUsage, select_highest_usage
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.model.limit import Limit, format_limit_location
from dptui.model.release import SPENT, VOID, Release
from dptui.model.session import Session
from dptui.values.date_ranges import Calendar, DateRange
from dptui.values.errors import InputError
from dptui.values.memoization import memoize_on_instance
lazy from dptui.accounting.accountants.frozen_plan import FrozenPlanAccountant, get_plan_key


class PrivacyFilter(NamedTuple):
    """An accountant that holds all the queries of one period, within one allowance window."""

    accountant: Accountant
    period: DateRange | None = None
    limit: Limit | None = None
    window: DateRange | None = None
    trial_count: int = 0
    """The number of trial queries that would be composed in it."""

    def annotate_usage(self, usage: BudgetUsage) -> BudgetUsage:
        if self.period is None and self.limit is None:
            return usage
        return usage._replace(period=self.period, limit=self.limit, window=self.window)


@dataclass(frozen=True)
class BudgetScope:
    budget: Budget
    """The cap, the accounting rule and the periods of this scope."""
    dataset: Dataset
    limit: Limit | None = None
    plan: tuple[Release, ...] = ()
    """The frozen plan, which is charged in full whether or not it is used."""
    span: DateRange | None = None
    """If not None, only the periods that overlap it are evaluated."""
    allowance_calendar: Calendar | None = None
    """The reset schedule of a limit, or None if it never resets."""
    window: DateRange | None = None
    """If not None, only the allowance window that contains its first day is evaluated."""
    today: dt.date = dt.date.min
    """The date that selects the current allowance window of a limit that resets."""

    @property
    def rule(self) -> AccountingRule:
        return get_rule(self.budget)

    @property
    def has_single_accountant(self) -> bool:
        """Whether the scope has neither periods nor allowance windows."""
        return not (self.budget.per or self.allowance_calendar)

    def covers(self, charge: Charge | Release) -> bool:
        return self.limit is None or self.limit.covers(charge.tags, charge.by, charge.account)

    def create_charges(self, rows: Sequence[Release]) -> list[Charge]:
        """Return one charge per row. Its count is 0 if the row is void or outside this scope."""
        charges = [create_charge(row, self.dataset) for row in rows]
        if self.limit:
            return [c if self.covers(c) else c._replace(count=0) for c in charges]
        return (
            self.rule.assign_slots(charges, rows, self.plan, self.dataset, self.budget.calendar)
            if self.plan
            else charges
        )

    @cached_property
    def frozen_charges(self) -> list[Charge]:
        """The charges of the frozen plan, including rows that were voided after the freeze."""
        rows = (replace(row, status=SPENT) if row.status == VOID else row for row in self.plan)
        return [create_charge(row, self.dataset) for row in rows]

    def create_accountant(
        self,
        entries: Sequence[QueryEntry],
        frozen_entries: Sequence[QueryEntry] | None = None,
        includes_unused_plan: bool = False,
    ) -> Accountant:
        """Return an empty accountant in which `entries` will be composed.

        `frozen_entries` is the subset of the frozen plan that it holds. It defaults to the whole
        plan.
        """
        if not self.plan:
            return self.rule.create_accountant(self.budget, self.dataset, entries)
        if frozen_entries is None:
            frozen_entries = merge_entries(list_entries(self.frozen_charges))
        return FrozenPlanAccountant(
            self.budget, self.dataset, frozen_entries, entries, includes_unused_plan
        )

    def compute_usage(
        self,
        charges: Iterable[Charge],
        trial: Sequence[Charge] = (),
        includes_unused_plan: bool = True,
    ) -> BudgetUsage:
        """Return the highest usage of any period, or of any period that `trial` reads."""
        return compute_worst_case_usage(self.create_filters(charges, trial, includes_unused_plan))

    def create_filters(
        self,
        charges: Iterable[Charge],
        trial: Sequence[Charge] = (),
        includes_unused_plan: bool = True,
    ) -> list[PrivacyFilter]:
        """Return every filter that can have the highest usage.

        Args:
            charges: The charges to compose.
            trial: Candidate charges. If any, only the filters that they reach are returned.
            includes_unused_plan: Whether the unused queries of a frozen plan are counted.

        Raises:
            InputError: The accountant has no bound for some charge.
        """
        results, calendar = [], self.budget.calendar
        for window, window_charges, window_trial in self._group_by_allowance(
            [c for c in charges if c.count], trial
        ):
            if calendar:
                peaks = self._create_peak_filters(
                    calendar, window_charges, window_trial, includes_unused_plan
                )
            else:
                accountant = self._compose_entries(
                    list_entries(window_charges), None, includes_unused_plan
                )
                peaks = [
                    PrivacyFilter(
                        accountant, trial_count=sum(charge.count for charge in window_trial)
                    )
                ]
            results += [
                privacy_filter._replace(limit=self.limit, window=window) for privacy_filter in peaks
            ]
        if not results:
            count = sum(charge.count for charge in trial)
            accountant = self.create_accountant((), ())
            return [
                PrivacyFilter(
                    accountant,
                    self._get_selected_period(),
                    self.limit,
                    self._get_selected_window(),
                    count,
                )
            ]
        return results

    def list_period_usages(
        self, charges: Iterable[Charge], includes_unused_plan: bool = True
    ) -> list[tuple[DateRange, Callable[[], BudgetUsage]]]:
        """Return the date range of each period segment, and a callable that computes its usage."""
        calendar = self.budget.calendar
        if calendar is None:
            return []
        segments = self._create_segments(
            calendar, [charge for charge in charges if charge.count], ()
        )

        def compute_usage(segment: PeriodSegment) -> BudgetUsage:
            entries, frozen_entries = (
                segments.get_entries(segment.charged_counts),
                segments.get_entries(segment.frozen_counts),
            )
            return self._compose_entries(entries, frozen_entries, includes_unused_plan).get_usage()

        return [
            (
                periods.get_period_span(calendar, segment.first, segment.last),
                partial(compute_usage, segment),
            )
            for segment in segments.list_segments()
        ]

    def iter_peak_charges(self, charges: Iterable[Charge]) -> Iterator[list[Charge]]:
        """Yield the charges of each period and allowance window that is a peak for some costs."""
        for _, window_charges, _ in self._group_by_allowance([c for c in charges if c.count], ()):
            if calendar := self.budget.calendar:
                segments = SegmentSweep(
                    calendar, self.span, ((), window_charges, ()), attrgetter("terms", "group")
                )
                yield from (
                    segments.get_charges(segment.charged_counts)
                    for segment in segments.find_peaks()
                )
            else:
                yield window_charges

    def _get_selected_window(self) -> DateRange | None:
        day = self.window.first if self.window else self.today.toordinal()
        return self.allowance_calendar.find_period(day) if self.allowance_calendar else None

    def _get_selected_period(self) -> DateRange | None:
        calendar = self.budget.calendar
        return (
            periods.get_representative_period(calendar, self.span)
            if calendar and self.span
            else None
        )

    def _group_by_allowance(
        self, charges: list[Charge], trial: Sequence[Charge]
    ) -> Iterator[tuple[DateRange | None, list[Charge], Sequence[Charge]]]:
        """Yield (window, charges, trial charges) for each allowance window.

        An undated planned charge counts in the current and all later windows. An undated spend
        counts in every window.
        """
        calendar = self.allowance_calendar
        if calendar is None:
            yield None, charges, trial
            return
        dated, window_trial = (
            periods.group_by_window(group, calendar) for group in (charges, trial)
        )
        undated, undated_trial = dated.pop(None, []), window_trial.pop(None, [])
        (current_index,) = calendar.get_period_indices([self.today.toordinal()])
        indices = {current_index, *(n for n in (*dated, *window_trial) if n is not None)}
        for index in (
            calendar.get_period_indices(self.window[:1]) if self.window else sorted(indices)
        ):
            window_charges, trial_charges = (
                [
                    *group.get(index, ()),
                    *(c for c in undated_group if index >= current_index or not c.is_planned),
                ]
                for group, undated_group in ((dated, undated), (window_trial, undated_trial))
            )
            if trial_charges or not trial:
                yield calendar.get_period(index), window_charges, trial_charges

    def _create_segments(
        self, calendar: Calendar, charges: Sequence[Charge], trial: Sequence[Charge]
    ) -> SegmentSweep:
        return SegmentSweep(
            calendar, self.span, (self.frozen_charges, charges, trial), self.get_query_key
        )

    def get_query_key(self, charge: Charge) -> Hashable:
        """Return a key that is equal for queries that this account cannot distinguish."""
        return get_plan_key(charge.terms, self.dataset) if self.plan else charge.terms

    def _create_peak_filters(
        self,
        calendar: Calendar,
        charges: Sequence[Charge],
        trial: Sequence[Charge],
        includes_unused_plan: bool,
    ) -> list[PrivacyFilter]:
        segments = self._create_segments(calendar, charges, trial)
        weight_accountant = self.create_accountant(list_entries(charges), ())
        accountants: dict[Hashable, Accountant] = {}

        def get_accountant(segment: PeriodSegment) -> Accountant:
            key = tuple(segment.charged_counts.items()), tuple(segment.frozen_counts.items())
            if key not in accountants:
                entries, frozen_entries = (
                    segments.get_entries(segment.charged_counts),
                    segments.get_entries(segment.frozen_counts),
                )
                accountants[key] = self._compose_entries(
                    entries, frozen_entries, includes_unused_plan
                )
            return accountants[key]

        peaks = segments.find_peaks(weight_accountant.get_weights, includes_unused_plan)
        if not weight_accountant.has_fixed_costs:
            peaks = segments.prune_by_bound(
                peaks, lambda segment: get_accountant(segment).get_usage()
            )
        return [
            PrivacyFilter(
                get_accountant(segment),
                periods.get_representative_period(
                    calendar, periods.get_period_span(calendar, segment.first, segment.last)
                ),
                trial_count=sum(segment.trial_counts.values()),
            )
            for segment in peaks
        ]

    def _compose_entries(
        self,
        entries: list[QueryEntry],
        frozen_entries: list[QueryEntry] | None,
        includes_unused_plan: bool,
    ) -> Accountant:
        return self.create_accountant(entries, frozen_entries, includes_unused_plan).compose_all(
            entries
        )


def compute_worst_case_usage(filters: Sequence[PrivacyFilter]) -> BudgetUsage:
    """Return the highest usage of `filters`. ε and δ may peak in different periods."""
    usages = [
        privacy_filter.annotate_usage(privacy_filter.accountant.get_usage())
        for privacy_filter in filters
    ]
    if len(usages) == 1:
        return usages[0]
    highest = select_highest_usage(usages)
    return max(usages, key=lambda usage: usage.sort_key)._replace(
        delta=max(usage.delta for usage in usages),
        exceeds=highest.exceeds,
        period=highest.period,
        window=highest.window,
    )


@memoize_on_instance
def get_budget_scope(session: Session) -> BudgetScope:
    rule = get_rule(session.budget)
    plan = rule.get_frozen_plan(session)
    # Raising `appearances` raises the whole plan's cost, and a spend at that value pins it.
    max_appearances = (
        max((row.terms.dataset_appearances for row in session.releases), default=1) if plan else 1
    )
    if max_appearances > session.dataset.appearances:
        raised_dataset = session.dataset._replace(appearances=max_appearances)
        plan = tuple(replace(row, terms=row.terms.pin_appearances(raised_dataset)) for row in plan)
    return BudgetScope(rule.resolve_budget(session), session.dataset, plan=plan)


def create_limit_scopes(session: Session, today: dt.date) -> list[BudgetScope]:
    """Return one scope per limit.

    A limit only subdivides the budget, so it freezes no plan and locks no Rényi order.
    """
    budget, scopes = session.budget, []
    for limit in session.limits:
        limit_budget = limit.derive_budget(budget)
        if problems := list(get_rule(limit_budget).validate_budget(limit_budget)):
            raise InputError(*problems).add_location(format_limit_location(limit))
        allowances = Calendar(limit.resets) if limit.resets else None
        budget_calendar = budget.calendar
        if (
            allowances
            and budget_calendar
            and allowances.is_month_based == budget_calendar.is_month_based
        ):
            allowances = allowances._replace(anchor_date=budget_calendar.anchor_date)
        scopes.append(
            BudgetScope(
                limit_budget, session.dataset, limit, allowance_calendar=allowances, today=today
            )
        )
    return scopes


def create_scopes(session: Session, today: dt.date) -> list[BudgetScope]:
    """Return the scope of the budget, followed by the scope of each limit."""
    return [get_budget_scope(session), *create_limit_scopes(session, today)]
