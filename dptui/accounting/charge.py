"""`Charge`: the fields of a release that accounting uses."""

import datetime as dt
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from dptui.accounting.unit_loss import QueryEntry
from dptui.mechanisms.adjacency import REPLACE
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.dataset import Dataset
from dptui.model.release import PLANNED, VOID, Release
from dptui.model.tags import NO_TAGS, Tags
from dptui.values.date_ranges import DEFAULT_DATA_WINDOW, DataWindow
from dptui.values.dates import get_repeat_ordinals


class Charge(NamedTuple):
    """`count` queries with the same privacy parameters, which include partition and sample."""

    terms: PrivacyParameters
    count: int = 1  # type: ignore[assignment]
    reads: DataWindow = DEFAULT_DATA_WINDOW
    date: dt.date | None = None
    repeat: str | None = None
    repeat_offset: int = 0
    """The number of occurrences from `date` that precede the first of these queries."""
    tags: Tags = NO_TAGS
    by: str | None = None
    is_planned: bool = True
    account: str | None = None
    allowance_date: dt.date | None = None
    group: Hashable = None
    """Set by callers of `BudgetScope.iter_peak_charges`, which never merges different groups."""

    @property
    def days(self) -> Sequence[int]:
        """The date ordinal of each query if `repeat` is set, else of `date`. Empty if undated."""
        if self.date is None:
            return ()
        if self.repeat is None:
            return (self.date.toordinal(),)
        return get_repeat_ordinals(self.date, self.repeat, self.repeat_offset, self.count)

    def slice_queries(self, start: int, count: int) -> Charge:
        """Return the charge of `count` of its queries, from index `start`."""
        return self._replace(
            count=count, repeat_offset=self.repeat_offset + start if self.repeat else 0
        )


def create_charge(row: Release, dataset: Dataset) -> Charge:
    """Return the charge of `row`. A void row has count 0; an undated spend is dated by `at`."""
    count = 0 if row.status == VOID else row.count
    if count > 1 and row.terms.disjoint and not row.repeat:
        count = min(count, _get_max_disjoint_queries(row.terms, dataset))
    date = row.date or (row.at.date() if row.at and row.status != PLANNED else None)
    reads = row.reads or DEFAULT_DATA_WINDOW
    return Charge(
        *(row.terms, count, reads, date, row.repeat, 0, row.tags, row.by),
        *(row.status == PLANNED, row.account, row.allowance_date),
    )


def create_trial_charge(row: Release, dataset: Dataset) -> Charge:
    """Return the charge of `row`, with a count of one if the row is void."""
    charge = create_charge(row, dataset)
    return charge._replace(count=charge.count or 1)


def _get_max_disjoint_queries(parameters: PrivacyParameters, dataset: Dataset) -> int:
    """Return how many disjoint queries one privacy unit can affect; twice that under replace."""
    group_size = parameters.get_group_size(dataset)
    return -(-parameters.get_records_per_unit(dataset) // group_size) * (
        2 if dataset.adjacency == REPLACE else 1
    )


def list_entries(charges: Iterable[Charge]) -> list[QueryEntry]:
    """Return the entries of the `charges` that have a nonzero count, ignoring their dates."""
    return [(charge.terms, charge.count) for charge in charges if charge.count]
