"""Maps each charge to the periods that it is charged in.

No function iterates over periods. A charge is stored as a sparse difference array of its query
count per period, so a regularly repeating release has entries only at its start and end.
"""

import datetime as dt
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from dptui.accounting.charge import Charge
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.values.date_ranges import MAX_DAY, MIN_DAY, Calendar, DataWindow, DateRange
from dptui.values.dates import get_repeat_ordinals

type CountChanges = Sequence[tuple[int, int]]
"""Pairs of a period index and its query count minus that of the previous period."""


class PeriodCoverage(NamedTuple):
    """The index of the first and of the last period that each query reads. Both are sorted."""

    first_indices: Sequence[int]
    last_indices: Sequence[int]
    changes: CountChanges
    is_bounded: bool

    def clip_changes(self, low: int, high: int) -> CountChanges:
        """Return `changes` restricted to the period indices in [`low`, `high`]."""
        if low > high or self.last_indices[-1] < low or self.first_indices[0] > high:
            return ()
        if low <= self.first_indices[0] and self.last_indices[-1] <= high:
            return self.changes
        initial_count = bisect_right(self.first_indices, low) - bisect_left(self.last_indices, low)
        interior_changes = [pair for pair in self.changes if low < pair[0] <= high]
        return [
            (low, initial_count),
            *interior_changes,
            (high + 1, -initial_count - sum(n for _, n in interior_changes)),
        ]


def get_coverage(charge: Charge, calendar: Calendar) -> tuple[PeriodCoverage, int]:
    """Return the coverage of `charge`, and the number of queries per element of it."""
    repeats = (charge.repeat, charge.repeat_offset, charge.count) if charge.repeat else None
    return _compute_coverage(
        charge.reads, charge.date, repeats, calendar
    ), 1 if repeats else charge.count


@lru_cache(maxsize=16_384)
def _compute_coverage(
    reads: DataWindow,
    date: dt.date | None,
    repeats: tuple[str, int, int] | None,
    calendar: Calendar,
) -> PeriodCoverage:
    if date and repeats:
        first_days, last_days = reads.get_bounds(get_repeat_ordinals(date, *repeats))
    else:
        first_days, last_days = ([day] for day in reads.get_range(date))
    first_indices, last_indices = (
        calendar.get_period_indices(first_days),
        calendar.get_period_indices(last_days),
    )
    is_bounded = DateRange(first_days[0], last_days[-1]).is_bounded
    return PeriodCoverage(
        first_indices, last_indices, compute_count_changes(first_indices, last_indices), is_bounded
    )


def compute_count_changes(
    first_indices: Sequence[int], last_indices: Sequence[int]
) -> CountChanges:
    if len(first_indices) == 1:
        return (first_indices[0], 1), (last_indices[0] + 1, -1)
    start_counts, end_counts = Counter(first_indices), Counter([last + 1 for last in last_indices])
    changed_periods = {period for period, _ in start_counts.items() ^ end_counts.items()}
    return [(period, start_counts[period] - end_counts[period]) for period in changed_periods]


def find_overlapping_queries(charge: Charge, calendar: Calendar, span: DateRange) -> range:
    """Return the indices of the queries of `charge` that read a period overlapping `span`."""
    coverage, multiplicity = get_coverage(charge, calendar)
    first, last = calendar.get_period_indices(span)
    return range(
        bisect_left(coverage.last_indices, first) * multiplicity,
        bisect_right(coverage.first_indices, last) * multiplicity,
    )


def sweep_periods[Key: Hashable, Amount: (int, Fraction, Fraction | int)](
    contributions: Iterable[tuple[CountChanges, Key, Amount]],
) -> Iterator[tuple[int, int, dict[Key, Amount]]]:
    """Yield (first index, last index, changes by key) for each segment with constant totals.

    Each of `contributions` adds its amount to its key's total once per query that reads a period.
    """
    events: dict[int, dict[Key, Amount]] = defaultdict(dict)
    for changes, key, amount in contributions:
        for period, change in changes:
            event = events[period]
            event[key] = event[key] + amount * change if key in event else amount * change
    periods = sorted(period for period, event in events.items() if any(event.values()))
    for period, next_period in zip(periods, periods[1:], strict=False):  # noqa: RUF007
        raise_if_cancelled()
        yield period, next_period - 1, events[period]


def apply_changes[Key: Hashable, Amount: (int, Fraction, Fraction | int)](
    totals: dict[Key, Amount], changes: Iterable[tuple[Key, Amount]]
) -> None:
    """Add `changes` to `totals` in place, and delete each total that becomes zero."""
    for key, change in changes:
        if total := totals[key] + change if key in totals else change:
            totals[key] = total
        else:
            totals.pop(key, None)


def get_period_span(calendar: Calendar, first: int, last: int) -> DateRange:
    return DateRange(calendar.get_period(first).first, calendar.get_period(last).last)


def get_representative_period(calendar: Calendar, segment: DateRange) -> DateRange | None:
    """Return the first period of `segment`, else its last; None if both ends are unbounded."""
    if segment.first > MIN_DAY:
        return calendar.find_period(segment.first)
    return calendar.find_period(segment.last) if segment.last < MAX_DAY else None


def group_by_window(
    charges: Iterable[Charge], calendar: Calendar
) -> dict[int | None, list[Charge]]:
    """Group `charges` by the index of the window that contains their date; None if undated."""
    windows: dict[int | None, list[Charge]] = defaultdict(list)
    for charge in charges:
        days = [charge.allowance_date.toordinal()] if charge.allowance_date else charge.days
        indices = calendar.get_period_indices(days)
        if len(indices) <= 1:
            windows[indices[0] if indices else None].append(charge)
            continue
        start = 0
        for index, count in Counter(indices).items():
            windows[index].append(charge.slice_queries(start, count))
            start += count
    return windows
