"""The plan as a sequence of steps in order of due date, with running totals."""

import datetime as dt
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, repeat
from threading import RLock
from typing import NamedTuple

from dptui.accounting.accountants.base import Accountant
from dptui.accounting.balance import Balance
from dptui.accounting.capacity import RemainingCapacity, find_max_count
from dptui.accounting.charge import Charge, create_charge, list_entries
from dptui.accounting.periods import find_overlapping_queries
from dptui.accounting.scope import BudgetScope
from dptui.accounting.usage import BudgetUsage
from dptui.model.release import VOID, Release
from dptui.values.date_ranges import MIN_DAY, DataWindow, DateRange
from dptui.values.dates import get_repeat_ordinals
from dptui.values.memoization import memoize_on_instance

_MAX_REPLAY_SNAPSHOTS = 64


class ScheduleStep(NamedTuple):
    row: Release
    occurrence: int
    """The zero-based index of this step within `row.count`."""

    @property
    def date(self) -> dt.date | None:
        return self.row.get_due_date(self.occurrence)

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of queries. Disjoint queries compose in parallel only within one step."""
        return self.row.count // _count_steps(self.row)


def _count_steps(row: Release) -> int:
    return 1 if row.terms.disjoint and not row.repeat else row.count


class _StepRange(NamedTuple):
    """Consecutive steps of one row, stored in constant space whatever its count."""

    due: int
    row_index: int
    """The index in `Balance.rows`."""
    first_occurrence: int
    length: int


class RunningTotal:
    """The usage of `scope` at any position in a sequence of `length` queries.

    `get_charges(start, end)` returns the charges of the queries at positions [start, end).
    """

    def __init__(
        self, scope: BudgetScope, get_charges: Callable[[int, int], list[Charge]], length: int
    ) -> None:
        self.scope, self._get_charges, self._length = scope, get_charges, length
        self._lock = RLock()  # the accountant is mutable, and the app uses several threads
        self._accountant: Accountant | None = None
        self._position = 0
        self._snapshots: dict[int, Callable[[], BudgetUsage]] = {}
        self._usage_cache: dict[tuple[int, tuple[object, ...]], BudgetUsage] = {}

    def get_usage_after(self, position: int, trial_charge: Charge | None = None) -> BudgetUsage:
        """Return the highest usage at `position` of any period, or of those `trial_charge` reads.

        The unused queries of a frozen plan are not counted.
        """
        key = (
            position,
            () if trial_charge is None or self.scope.has_single_accountant else trial_charge[1:],
        )
        if key not in self._usage_cache:
            if self.scope.has_single_accountant:
                usage = self._get_snapshot(position)()._replace(limit=self.scope.limit)
            else:
                trial = [trial_charge] if trial_charge and trial_charge.count else []
                usage = self.scope.compute_usage(
                    self._get_charges(0, position), trial, includes_unused_plan=False
                )
            self._usage_cache[key] = usage
        return self._usage_cache[key]

    def count_extra_after(self, position: int, query: Charge) -> int | None:
        """Return how many more queries like `query` fit at `position`."""
        if not self.scope.has_single_accountant:
            filters = self.scope.create_filters(
                self._get_charges(0, position), [query], includes_unused_plan=False
            )
            return RemainingCapacity(filters, query.count).find_max_count(query.terms)
        with self._lock:
            return find_max_count(self._advance_accountant(position), query.terms)

    def _get_snapshot(self, position: int) -> Callable[[], BudgetUsage]:
        with self._lock:
            if position not in self._snapshots:
                self._advance_accountant(position)
            return self._snapshots[position]

    def _advance_accountant(self, position: int) -> Accountant:
        """Return the accountant at `position`.

        Moving backward replays from the start, so it also snapshots the preceding positions.
        """
        # Detach it first, so that a cancellation discards the partly updated accountant.
        accountant, self._accountant = self._accountant, None
        stops = range(position, position + 1)
        if accountant is None or position < self._position:
            if accountant is not None:
                stops = range(max(position - _MAX_REPLAY_SNAPSHOTS, 0), position + 1)
            accountant = self.scope.create_accountant(
                list_entries(self._get_charges(0, self._length))
            )
            self._position = 0
        for stop in stops:
            accountant.compose_all(list_entries(self._get_charges(self._position, stop)))
            self._position = stop
            self._snapshots.setdefault(stop, accountant.defer_usage())
        self._accountant = accountant
        return accountant


class Schedule:
    """A read-only view of the plan as zero-indexed steps.

    It owns all running totals. Their positions are one per recorded row, then one per step.
    """

    def __init__(self, balance: Balance) -> None:
        self.session = balance.session
        self._rows, self._recorded_count = balance.rows, balance.first_planned_index
        planned = self._rows[self._recorded_count :]
        self.length = sum(map(_count_steps, planned))
        self.is_dated = any(row.date for row in planned)
        self._scopes = [balance.scope, *balance.limit_scopes]
        self._extra_counts: dict[int, int | None] = {}

    @cached_property
    def _ranges(self) -> list[_StepRange]:
        """The step ranges by due date. An undated row inherits the date of the previous row."""
        ranges: list[tuple[int, int, int, int]] = []
        due = MIN_DAY
        for index, row in enumerate(self._rows[self._recorded_count :], self._recorded_count):
            due = row.date.toordinal() if row.date else due
            if row.date and row.repeat:
                days = get_repeat_ordinals(row.date, row.repeat, 0, row.count)
                ranges += zip(days, repeat(index), range(row.count), repeat(1))
            else:
                ranges.append((due, index, 0, _count_steps(row)))
        return list(map(_StepRange._make, sorted(ranges)))

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(step_range.length for step_range in self._ranges)]

    @cached_property
    def _starts_by_row(self) -> dict[int, list[int]]:
        starts: dict[int, list[int]] = {}
        for step_range, start in zip(self._ranges, self._starts, strict=False):
            starts.setdefault(step_range.row_index, []).append(start)
        return starts

    def _find_range_index(self, step_index: int) -> int:
        return bisect_right(self._starts, step_index) - 1

    def get_step(self, step_index: int) -> ScheduleStep:
        index = self._find_range_index(step_index)
        step_range = self._ranges[index]
        return ScheduleStep(
            self._rows[step_range.row_index],
            step_range.first_occurrence + step_index - self._starts[index],
        )

    def get_due_date(self, step_index: int) -> dt.date | None:
        """Return the date of the step, or of the previous dated row; None if there is none."""
        due = self._ranges[self._find_range_index(step_index)].due
        return None if due == MIN_DAY else dt.date.fromordinal(due)

    def _count_row_steps(self, row: int, step_count: int) -> int:
        """Return how many steps of `row` are among the first `step_count` steps."""
        starts = self._starts_by_row[row]
        if self._rows[row].repeat:
            return bisect_left(starts, step_count)
        return min(max(step_count - starts[0], 0), _count_steps(self._rows[row]))

    def _get_step_index(self, row: int, occurrence: int) -> int:
        starts = self._starts_by_row[row]
        return starts[occurrence] if self._rows[row].repeat else starts[0] + occurrence

    def count_queries_by_serial(self, length: int) -> dict[int, int]:
        """Return the query count of each planned row, by serial, in the first `length` steps."""
        return {
            row.serial: self._count_row_steps(index, length) * ScheduleStep(row, 0).count
            for index, row in enumerate(self._rows[self._recorded_count :], self._recorded_count)
        }

    def _create_running_total(self, scope: BudgetScope) -> RunningTotal:
        charges = scope.create_charges(self._rows)

        def get_charges(start: int, end: int) -> list[Charge]:
            if (start, end) == (0, self._recorded_count + self.length):
                return charges
            results = charges[start : min(end, self._recorded_count)]
            first, last = max(start - self._recorded_count, 0), end - self._recorded_count
            if last <= first:
                return results
            low, high = self._find_range_index(first), self._find_range_index(last - 1) + 1
            rows: Sequence[int] = range(self._recorded_count, len(charges))
            if high - low < len(rows):
                rows = sorted({step_range.row_index for step_range in self._ranges[low:high]})
            for row in rows:
                before, after = self._count_row_steps(row, first), self._count_row_steps(row, last)
                if after > before:
                    results.append(self._slice_charge(charges[row], row, before, after - before))
            return results

        return RunningTotal(scope, get_charges, self._recorded_count + self.length)

    def _slice_charge(self, charge: Charge, row: int, start: int, step_count: int) -> Charge:
        is_whole = step_count == _count_steps(self._rows[row]) or not charge.count
        return charge if is_whole else charge.slice_queries(start, step_count)

    @cached_property
    def _totals(self) -> list[RunningTotal]:
        """The running total of the balance's scope, followed by that of each limit."""
        return [self._create_running_total(scope) for scope in self._scopes]

    def _get_step_charge(self, step_index: int) -> Charge:
        """Return the charge of the step at `step_index`."""
        index = self._find_range_index(step_index)
        step_range = self._ranges[index]
        charge = create_charge(self._rows[step_range.row_index], self.session.dataset)
        return self._slice_charge(
            charge,
            step_range.row_index,
            step_range.first_occurrence + step_index - self._starts[index],
            1,
        )

    def get_usage_after(self, step_count: int) -> BudgetUsage:
        """Return the peak period's usage after the spends and the first `step_count` steps."""
        return self._totals[0].get_usage_after(self._recorded_count + step_count)

    def get_usages_around(self, step_index: int) -> tuple[BudgetUsage, BudgetUsage]:
        """Return the usage before and after a step, in the peak period that it reads."""
        total, position, trial_charge = (
            self._totals[0],
            self._recorded_count + step_index,
            self._get_step_charge(step_index),
        )
        after = total.get_usage_after(position + 1, trial_charge)
        if after.period:
            trial_charge = Charge(trial_charge.terms, reads=DataWindow(*after.period))
        return total.get_usage_after(position, trial_charge), after

    def find_step_violation(self, step_index: int) -> BudgetUsage | None:
        """Return the usage of a scope of this step that exceeds its cap after it, or None."""
        return self._find_violation(
            self._recorded_count + step_index + 1, self._get_step_charge(step_index)
        )

    def find_violation_after(self, step_count: int) -> BudgetUsage | None:
        """Return the usage of a scope that exceeds its cap after `step_count` steps, or None."""
        return self._find_violation(self._recorded_count + step_count)

    def _find_violation(
        self, position: int, trial_charge: Charge | None = None
    ) -> BudgetUsage | None:
        for total in self._totals:
            is_covered = trial_charge is None or total.scope.covers(trial_charge)
            if is_covered and not (usage := total.get_usage_after(position, trial_charge)).fits:
                return usage
        return None

    def get_usage_after_recorded(self, row_count: int) -> BudgetUsage:
        """Return the peak period's usage after the first `row_count` spent and void rows."""
        return self._totals[0].get_usage_after(row_count)

    def _get_end_position(self, row: int) -> int:
        if row < self._recorded_count:
            return row + 1
        return (
            self._recorded_count + self._get_step_index(row, _count_steps(self._rows[row]) - 1) + 1
        )

    def get_usage_through_row(self, row: int) -> BudgetUsage:
        """Return the usage after the last step of `row`, in the peak period that it reads."""
        trial_charge = create_charge(self._rows[row], self.session.dataset)
        return self._totals[0].get_usage_after(self._get_end_position(row), trial_charge)

    def is_row_over_cap(self, row: int) -> bool:
        """Whether a scope that `row` is charged to exceeds its cap after the row's last step."""
        trial_charge = create_charge(self._rows[row], self.session.dataset)
        return self._find_violation(self._get_end_position(row), trial_charge) is not None

    def find_overlapping_steps(self, span: DateRange) -> range:
        """Return the indices from the first to the last step that reads a period of `span`."""
        scope, step_indices = self._totals[0].scope, []
        calendar = scope.budget.calendar
        for row, charge in enumerate(
            scope.create_charges(self._rows[self._recorded_count :]), self._recorded_count
        ):
            if (
                calendar
                and charge.count
                and (queries := find_overlapping_queries(charge, calendar, span))
            ):
                last = min(queries[-1], _count_steps(self._rows[row]) - 1)
                step_indices += [
                    self._get_step_index(row, queries[0]),
                    self._get_step_index(row, last),
                ]
        return range(min(step_indices), max(step_indices) + 1) if step_indices else range(0)

    def count_extra_after(self, step_index: int) -> int | None:
        """Return how many more queries like the step at `step_index` fit directly after it."""
        if step_index not in self._extra_counts:
            query, position = (
                self._get_step_charge(step_index),
                self._recorded_count + step_index + 1,
            )
            totals = (total for total in self._totals if total.scope.covers(query))
            results = (total.count_extra_after(position, query) for total in totals)
            self._extra_counts[step_index] = min(
                (n for n in results if n is not None), default=None
            )
        return self._extra_counts[step_index]

    def find_first_violating_step(self) -> int | None:
        """Return the index of the first step that exceeds the budget or a limit, or None."""
        if not self.length or not self.find_violation_after(self.length):
            return None

        def is_over(step_count: int) -> bool:
            return self.find_violation_after(step_count) is not None

        step_range = bisect_left(self._starts, True, lo=1, key=is_over)
        start, end = self._starts[step_range - 1 : step_range + 1]
        return start + bisect_left(range(start + 1, end), True, key=is_over)

    def find_violating_release(self) -> Release | None:
        """Return the first release, spent or else planned, that exceeds a cap, or None."""
        if self._find_violation(self._recorded_count):
            rows = range(self._recorded_count)
            return self._rows[
                bisect_left(rows, True, key=lambda n: bool(self._find_violation(n + 1)))
            ]
        step_index = self.find_first_violating_step()
        return None if step_index is None else self.get_step(step_index).row


@memoize_on_instance
def get_schedule(balance: Balance) -> Schedule:
    return Schedule(balance)


def get_running_total(balance: Balance, row_count: int) -> BudgetUsage:
    """Return the usage once the last of the first `row_count` rows has been released in full.

    Planned queries run in the order of their dates. With `per`, the usage is the highest of any
    period that the row reads.
    """
    schedule = get_schedule(balance)
    return (
        schedule.get_usage_through_row(row_count - 1)
        if row_count
        else schedule.get_usage_after_recorded(0)
    )


@memoize_on_instance
def find_first_violating_release(balance: Balance) -> Release | None:
    """Return the release with which the ledger first exceeds the budget or a limit."""
    return None if balance.fits else get_schedule(balance).find_violating_release()


def is_release_over_cap(balance: Balance, row: Release) -> bool:
    """Whether some query of `row` runs after the budget or a limit is exceeded."""
    index = _index_rows(balance)[row.serial]
    return not balance.fits and row.status != VOID and get_schedule(balance).is_row_over_cap(index)


@memoize_on_instance
def _index_rows(balance: Balance) -> dict[int, int]:
    return {row.serial: index for index, row in enumerate(balance.rows)}
