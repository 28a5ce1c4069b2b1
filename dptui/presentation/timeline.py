"""The chart of cumulative privacy loss, and the forecast of budget exhaustion."""

import datetime as dt
import math
from collections.abc import Iterator
from itertools import accumulate

from dptui.accounting.balance import Balance, get_used_amount
from dptui.accounting.breakdown import restrict_to_periods
from dptui.accounting.forecast import forecast_exhaustion
from dptui.accounting.periods import find_overlapping_queries
from dptui.accounting.schedule import get_schedule
from dptui.accounting.usage import BudgetUsage
from dptui.ledger.refusals import format_usage_scope
from dptui.presentation.blocks import Chart, Fill, Note, Point, Series
from dptui.values.formatting import format_nearest
from dptui.values.rounding import to_float_up

_MAX_POINTS, _MIN_POINTS = 32, 3
_MAX_ROW_EVALUATIONS = 3_200
"""The limit on points × rows if each point needs a numerical bound or a pass over all periods."""
_RIGHT_MARGIN_FRACTION = 0.04
_MAX_CHEAP_DATED_QUERIES = 2_000


def is_cheap_to_evaluate(balance: Balance) -> bool:
    """Whether each usage of `balance` has a closed form, over a bounded number of periods."""
    account = balance.scope
    dated_counts = (charge.count if charge.repeat else 1 for charge in balance.charges)
    is_short = account.has_single_accountant or sum(dated_counts) <= _MAX_CHEAP_DATED_QUERIES
    return is_short and account.rule.has_closed_form(balance.session)


class Timeline:
    """The cumulative cost, sampled once so that moving the marker needs no recomputation.

    For a periodic budget it covers one period: that of `balance`, or else the peak period.
    """

    def __init__(self, balance: Balance) -> None:
        self._period = period = balance.projected.period
        if period and period != balance.scope.span:
            balance = restrict_to_periods(balance, period)
        self._balance = balance
        self._schedule = schedule = get_schedule(balance)
        point_count = _MAX_POINTS
        if not is_cheap_to_evaluate(balance):
            max_points = _MAX_ROW_EVALUATIONS // (len(balance.rows) + 1)
            point_count = min(max(max_points, _MIN_POINTS), _MAX_POINTS)
        spent_indices = [
            index for index in range(balance.first_planned_index) if self._is_charged(index)
        ]
        steps = schedule.find_overlapping_steps(period) if period else range(schedule.length)
        counts = [0, *accumulate(balance.rows[index].count for index in spent_indices)]
        self._steps_before = steps.start - counts[-1]
        dates = [balance.charges[index].date for index in spent_indices]
        due_dates = [
            schedule.get_due_date(steps[index])
            for index in _sample_indices(len(steps) - 1, point_count)
            if steps
        ]
        ordinals = [date.toordinal() for date in (*dates, *due_dates) if date]
        self._is_dated = bool(ordinals) and (schedule.is_dated or (bool(period) and not steps))
        self._first_day = min(ordinals, default=0)
        x_values: list[int] = counts
        if self._is_dated:
            days = (date.toordinal() if date else self._first_day for date in dates)
            x_values = [self._first_day, *accumulate(days, max)]
        ends = [0, *(index + 1 for index in spent_indices)]
        self._spent = [
            self._build_point(x_values[index], schedule.get_usage_after_recorded(ends[index]))
            for index in _sample_indices(len(spent_indices), point_count)
        ]
        planned_points = [
            self.get_point_after(steps.start + index)
            for index in _sample_indices(len(steps), point_count)[1:]
        ]
        start = min(self._spent[-1][0], planned_points[0][0]) if planned_points else 0
        self._planned = [(start, self._spent[-1][1]), *planned_points] if planned_points else []

    def _is_charged(self, row_index: int) -> bool:
        charge, calendar = self._balance.charges[row_index], self._balance.scope.budget.calendar
        if charge.count and calendar and self._period:
            return bool(find_overlapping_queries(charge, calendar, self._period))
        return bool(charge.count)

    def _build_point(self, x_value: int, usage: BudgetUsage) -> Point:
        return float(x_value), to_float_up(get_used_amount(self._balance, usage))

    def get_point_after(self, step_count: int, usage: BudgetUsage | None = None) -> Point:
        if usage is None or self._period:
            usage = self._schedule.get_usage_after(step_count)
        if not self._is_dated:
            return self._build_point(step_count - self._steps_before, usage)
        due = self._schedule.get_due_date(step_count - 1)
        return self._build_point(due.toordinal() if due else self._first_day, usage)

    def build_chart(self, marker: Point | None = None) -> Chart:
        is_dated = self._is_dated
        x_values = [x for x, _ in self._spent + self._planned]
        low, high = min(x_values), max(x_values)
        end = high + max((high - low) * _RIGHT_MARGIN_FRACTION, 1) if is_dated else high
        cap = to_float_up(self._balance.cap)

        def line(label: str, points: list[Point], fill: Fill) -> Series:
            extension = [(end, points[-1][1])] if len(points) > 1 and points[-1][0] < end else []
            return Series(
                label, _filter_finite(points + extension), "steps" if is_dated else "line", fill
            )

        is_marked = marker is not None and low <= marker[0] <= end
        series = [
            Series("budget", [(low, cap), (end, cap)], "limit"),
            line("spent", self._spent, "solid"),
            line("planned", self._planned, "light"),
            Series("this step", _filter_finite([marker] if marker and is_marked else []), "marker"),
        ]
        period_clause = f" on the data of {self._period}" if self._period else ""
        return Chart(
            f"Cumulative {self._balance.unit}{period_clause} "
            + ("over time" if is_dated else "by release"),
            [line for line in series if len(line.points) > (line.style != "marker")],
            _format_ordinal_date if is_dated else lambda x: format_nearest(float(round(x))),
            x_scale="dates" if is_dated else "whole",
        )


def _sample_indices(last_index: int, point_count: int) -> list[int]:
    return sorted({last_index * index // point_count for index in range(point_count + 1)})


def _filter_finite(points: list[Point]) -> list[Point]:
    return [point for point in points if math.isfinite(point[1])]


def _format_ordinal_date(ordinal: float) -> str:
    return dt.date.fromordinal(min(max(round(ordinal), 1), dt.date.max.toordinal())).isoformat()


def build_forecast_notes(balance: Balance) -> Iterator[Note]:
    """Yield when the budget, a period or a limit is exhausted, if the plan is dated."""
    if not (forecast := forecast_exhaustion(balance)):
        return
    date, usage = forecast
    period_unit = balance.session.budget.per
    subject, renewal = "the budget", ""
    if usage and usage.limit:
        subject = f"the budget{format_usage_scope(usage)}"
    elif period_unit:
        subject = f"the budget for the data of {(usage and usage.period) or f'one {period_unit}'}"
        renewal = f" Each other {period_unit} has its own."
    if balance.fits:
        yield Note(f"At this pace {subject} runs out on {date}.{renewal}")
    else:
        message = (
            f"{subject[0].upper()}{subject[1:]} runs out on {date}, before the plan ends.{renewal}"
        )
        yield Note(message, "bad")
