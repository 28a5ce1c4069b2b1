"""The remainder of each planned row, after subtracting the spends that link to it.

A spend never modifies its row, and the row may be edited or removed later. A spend therefore links
to its row by name, and consumes nothing if there is no match: the plan can be overstated, but never
understated.
"""

import datetime as dt
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from functools import cache
from itertools import chain, groupby

from dptui.model.identity import (
    PlanLink,
    compute_release_signature,
    get_link_name,
    get_plan_link,
    get_spend_link,
)
from dptui.model.records import SpendEntry
from dptui.model.release import PLANNED, Release, RemainderOrigin, generate_serial
from dptui.values.dates import get_nth_date

_LEAP_CYCLE_REPEATS = 17


def find_nearest_occurrence(row: Release, day: dt.date) -> int | None:
    """Return the index of the occurrence of `row` in the repeat interval of `day`, if any."""
    if not row.date or not row.repeat:
        return None
    days, months = _get_repeat_interval(row.repeat)
    if months:
        index = round((12 * (day.year - row.date.year) + day.month - row.date.month) / months)
    else:
        index = round((day - row.date).days / days)
    return index if 0 <= index < row.count else None


@cache
def _get_repeat_interval(repeat: str) -> tuple[int, int]:
    """Return the interval of `repeat` in days and in whole months."""
    first, second = dt.date.min, get_nth_date(dt.date.min, repeat, 1)
    return (second - first).days, 12 * (second.year - first.year) + second.month - first.month


def iter_remaining_rows(row: Release, first_index: int) -> Iterator[Release]:
    """Yield rows for the occurrences of `row` from `first_index` on, with unchanged due dates.

    A series that starts on the last day of a month stays on last days, so 28 February in a series
    that is due on each 28th needs a separate row.
    """
    for index in range(first_index, row.count):
        remainder = replace(row, count=row.count - index, date=row.get_due_date(index))
        offsets = range(1, min(remainder.count, _LEAP_CYCLE_REPEATS))
        if all(
            remainder.get_due_date(offset) == row.get_due_date(index + offset) for offset in offsets
        ):
            yield remainder
            return
        yield replace(remainder, count=1, repeat=None, id=None, serial=generate_serial())


class _OccurrenceTracker:
    """Tracks which occurrences of one planned row have been spent."""

    def __init__(self, row_index: int, row: Release) -> None:
        self.row_index, self.row, self.spent_count = row_index, row, 0
        self._is_spent = bytearray(row.count if row.repeat else 0)

    def consume_occurrences(self, count: int, due: dt.date | None) -> int:
        """Mark up to `count` occurrences as spent, starting at `due`, and return how many."""
        if not self.row.repeat:
            consumed_count = min(count, self.row.count - self.spent_count)
        else:
            first = find_nearest_occurrence(self.row, due) if due else self._is_spent.find(0)
            if first is None or first < 0:
                return 0
            end = min(first + count, self.row.count)
            consumed_count = self._is_spent.count(0, first, end)
            self._is_spent[first:end] = b"\1" * (end - first)
        self.spent_count += consumed_count
        return consumed_count

    def build_remaining_rows(self) -> list[Release]:
        """Return one row for each range of unspent occurrences.

        The first keeps the row's serial.
        """
        row = self.row
        segments: list[Release] = []
        for start, end in self._iter_unspent_ranges():
            for segment in iter_remaining_rows(replace(row, count=end), start):
                id, serial = (None, generate_serial()) if segments else (row.id, row.serial)
                origin = RemainderOrigin(row, start, self.spent_count)
                segments.append(replace(segment, id=id, serial=serial, origin=origin))
                start += segment.count
        return segments

    def _iter_unspent_ranges(self) -> Iterator[tuple[int, int]]:
        if not self.row.repeat:
            yield self.spent_count, self.row.count
        start = 0
        for is_spent, run in groupby(self._is_spent):
            end = start + len(list(run))
            if not is_spent:
                yield start, end
            start = end


class _CandidateRows:
    """The planned rows that a spend's link may refer to."""

    def __init__(self) -> None:
        self._all: list[_OccurrenceTracker] = []
        self._repeating: list[_OccurrenceTracker] = []
        self._by_date = defaultdict[dt.date | None, deque[_OccurrenceTracker]](deque)

    def add_tracker(self, tracker: _OccurrenceTracker) -> None:
        self._all.append(tracker)
        (self._repeating if tracker.row.repeat else self._by_date[tracker.row.date]).append(tracker)

    def assign_spend(self, spend: SpendEntry) -> None:
        rows: Iterable[_OccurrenceTracker] = self._all
        if spend.due and not self._by_date:
            rows = self._repeating
        elif spend.due or spend.row:
            non_repeating = self._by_date[spend.due]
            while non_repeating and non_repeating[0].spent_count == non_repeating[0].row.count:
                non_repeating.popleft()
            rows = chain(non_repeating, self._repeating if spend.due else ())
        elif len(self._all) > 1:  # its row's name was unique then, so prefer matching parameters
            spent = spend.release.terms.values().items()
            rows = sorted(rows, key=lambda x: not x.row.terms.values().items() <= spent)
        count = spend.release.count
        for tracker in rows:
            count -= tracker.consume_occurrences(count, spend.due)
            if not count:
                return


def compute_remainders(
    rows: Sequence[Release], spends: Sequence[SpendEntry]
) -> dict[int, list[Release]]:
    """Return the remainder of each row that `spends` have consumed from, by its index in `rows`."""
    linked = defaultdict[PlanLink, list[SpendEntry]](list)
    for spend in spends:
        if spend.plan:
            linked[get_spend_link(spend)].append(spend)
    if not linked:
        return {}
    names = {name for name, _ in linked}
    candidates = defaultdict[tuple[PlanLink, str | None], _CandidateRows](_CandidateRows)
    trackers = []
    for row_index, row in enumerate(rows):
        is_named = row.status == PLANNED and get_link_name(row) in names
        if is_named and (link := get_plan_link(row)) in linked:
            trackers.append(tracker := _OccurrenceTracker(row_index, row))
            candidates[link, None].add_tracker(tracker)
            candidates[link, compute_release_signature(row)].add_tracker(tracker)
    for link, linked_spends in linked.items():
        by_row = {
            row_signature: candidates[link, row_signature]
            for row_signature in {spend.row for spend in linked_spends}
        }
        for spend in linked_spends:
            by_row[spend.row].assign_spend(spend)
    return {
        tracker.row_index: tracker.build_remaining_rows()
        for tracker in trackers
        if tracker.spent_count
    }
