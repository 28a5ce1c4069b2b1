"""Differences between two lists of releases, matched by name and partition."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.release import PLANNED, VOID, Release
from dptui.model.tags import split_tag_path
from dptui.values.errors import InputError
from dptui.values.fields import normalize_name
from dptui.values.memoization import memoize_on_instance

type RowKey = tuple[str, tuple[str, ...]]


class ReleaseDifference(NamedTuple):
    """The rows of one name. `before` is empty for an addition, and `after` for a removal."""

    name: str
    before: Sequence[Release]
    after: Sequence[Release]


def get_row_key(row: Release) -> RowKey:
    return normalize_name(row.name), row.terms.path


def group_by_row_key(rows: Iterable[Release]) -> dict[RowKey, list[Release]]:
    """Group non-void `rows` by key. Spending or editing one query splits a row into several."""
    rows_by_key = defaultdict(list)
    for row in rows:
        if row.status != VOID:
            rows_by_key[get_row_key(row)].append(row)
    return dict(rows_by_key)


def diff_releases(
    before: Iterable[Release], after: Iterable[Release], adjacency: str
) -> list[ReleaseDifference]:
    """Return the changes from `before` to `after`. Spending a query as planned is no change."""
    old_rows, new_rows = group_by_row_key(before), group_by_row_key(after)
    pairs = ((old_rows.get(key, []), new_rows.get(key, [])) for key in old_rows | new_rows)
    return [
        ReleaseDifference((new or old)[0].name, old, new)
        for old, new in pairs
        if list(map(_get_plan_signature, old)) != list(map(_get_plan_signature, new))  # fast path
        and (
            _count_queries(old, adjacency) != _count_queries(new, adjacency)
            or _is_rescheduled(old, new)
        )
    ]


def _get_plan_signature(row: Release) -> Hashable:
    return row.terms, row.tags, _get_timing(row)


def _is_rescheduled(old: Sequence[Release], new: Sequence[Release]) -> bool:
    timings = set(map(_get_timing, old))
    unmatched = (row for row in new if row.status == PLANNED and _get_timing(row) not in timings)
    return not all(any(_is_subseries(row, other) for other in old) for row in unmatched)


def _count_queries(rows: Iterable[Release], adjacency: str) -> Counter[Hashable]:
    query_counts = Counter[Hashable]()
    for row in rows:
        query_counts[
            _get_equivalence_key(row.terms, adjacency), frozenset(map(split_tag_path, row.tags))
        ] += row.count
    return query_counts


@memoize_on_instance
def _get_equivalence_key(parameters: PrivacyParameters, adjacency: str) -> Hashable:
    """Return a key that is equal for parameters with the same privacy loss and accuracy."""
    try:
        loss: Hashable = parameters.get_loss(adjacency)
    except InputError:  # planned under a different adjacency
        loss = parameters
    margin = parameters.mechanism.describe_margin(None)
    return loss, margin, parameters.shared_sample, parameters.disjoint, parameters.appearances


def _get_timing(row: Release) -> Hashable:
    return row.date, row.repeat, row.count, row.reads, row.reserved


def _is_subseries(row: Release, series: Release) -> bool:
    """Return whether `row` has the data window of `series` and dates within its range."""
    if (row.reads, row.reserved) != (series.reads, series.reserved):
        return False
    first, last = row.date, row.get_due_date(row.count - 1)
    start, end = series.date, series.get_due_date(series.count - 1)
    if not (first and last and start and end):
        return first == start
    return start <= first and last <= end and (row.count == 1 or row.repeat == series.repeat)
