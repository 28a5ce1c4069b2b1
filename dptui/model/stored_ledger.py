"""The ledger as it is stored: user-edited tables, and records that dptui appends.

Other packages read the views derived from these, so two versions of a file can be merged by keeping
the lines of both.
"""

import datetime as dt
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dptui.model.dataset import Dataset
from dptui.model.identity import (
    PlanLink,
    compute_digest,
    compute_release_fingerprint,
    get_cost_key,
    get_frozen_row_key,
    get_plan_link,
)
from dptui.model.records import (
    ApprovalEntry,
    ChangeEntry,
    ForgetEntry,
    FrozenEntry,
    HistoryEntry,
    HistoryRecord,
    SpendEntry,
    VoidEntry,
)
from dptui.model.release import PLANNED, SPENT, VOID, Release
from dptui.model.remainders import compute_remainders
from dptui.values.input_limits import MAX_APPEARANCES


@dataclass(frozen=True)
class StoredLedger:
    rows: tuple[Release, ...] = ()
    """The [[release]] tables: the plan as written, and manually entered spends."""
    frozen_rows: tuple[Release, ...] = ()
    change_rows: tuple[ChangeEntry, ...] = ()
    records: tuple[HistoryRecord, ...] = ()
    """In file order. A merge can duplicate a record."""

    def append_records(self, records: Iterable[HistoryRecord]) -> StoredLedger:
        return replace(self, records=(*self.records, *records))

    def replace_releases(self, rows: Iterable[Release]) -> StoredLedger:
        """Return a copy that has `rows` as its [[release]] tables, and no spend or void records."""
        return replace(self, rows=tuple(rows), records=self._non_spend_records)

    def replace_frozen_plan(self, rows: Iterable[Release]) -> StoredLedger:
        """Return a copy that has `rows` as its [[frozen]] tables, and no frozen records."""
        records = tuple(x for x in self.records if not isinstance(x.entry, FrozenEntry))
        return replace(self, frozen_rows=tuple(rows), records=records)

    @cached_property
    def _non_spend_records(self) -> tuple[HistoryRecord, ...]:
        """Cached, because each limit and each subtotal derives a what-if session."""
        return tuple(x for x in self.records if not isinstance(x.entry, SpendEntry | VoidEntry))

    def to_records(self) -> list[HistoryRecord]:
        """Return all rows and records, with each table as a record that has an empty uid."""
        table_entries: list[HistoryEntry] = [
            *map(SpendEntry, self.rows),
            *map(FrozenEntry, self.frozen_rows),
        ]
        table_entries += self.change_rows
        return [*(HistoryRecord("", entry) for entry in table_entries), *self.records]

    @classmethod
    def from_records(cls, records: Sequence[HistoryRecord]) -> StoredLedger:
        table_entries = [entry for uid, entry in records if not uid]
        return cls(
            tuple(entry.release for entry in table_entries if isinstance(entry, SpendEntry)),
            tuple(entry.release for entry in table_entries if isinstance(entry, FrozenEntry)),
            tuple(entry for entry in table_entries if isinstance(entry, ChangeEntry)),
            tuple(record for record in records if record.uid),
        )

    def get_entries[Kind: HistoryEntry](self, kind: type[Kind]) -> list[Kind]:
        return self._entries_by_type.get(kind, [])

    @cached_property
    def _entries_by_type(self) -> dict[type, list[Any]]:
        """Return the entries by type. Only identical records count once."""
        by_kind = defaultdict[type, list[HistoryEntry]](list)
        for _, entry in self._distinct_records:
            by_kind[type(entry)].append(entry)
        return by_kind

    @cached_property
    def _distinct_records(self) -> list[HistoryRecord]:
        """Return the records without repeats. Spends that share a uid get derived uids."""
        records = []
        versions: dict[str, list[HistoryEntry]] = {}
        for record in self.records:
            uid, entry = record
            earlier = versions.setdefault(uid, [])
            if entry in earlier:
                continue
            if earlier and isinstance(entry, SpendEntry):
                # Stored voids target the digest of the cost, so it stays the first choice.
                uid = f"{uid}-{compute_digest(*get_cost_key(entry))}"
                if duplicate_count := sum(get_cost_key(x) == get_cost_key(entry) for x in earlier):
                    uid += f"-{duplicate_count + 1}"
                record = HistoryRecord(uid, entry._replace(release=replace(entry.release, uid=uid)))
            earlier.append(entry)
            records.append(record)
        return records

    @cached_property
    def voids(self) -> dict[str, VoidEntry]:
        """Return the first void of each target, leaving out those that have expired."""
        expired = {forget.target for forget in self.get_entries(ForgetEntry)}
        active = (
            x for x in reversed(self.get_entries(VoidEntry)) if get_expiry_target(x) not in expired
        )
        return {void.target: void for void in active}

    @cached_property
    def remainders(self) -> dict[int, list[Release]]:
        return compute_remainders(self.rows, self.get_entries(SpendEntry))

    @cached_property
    def releases(self) -> tuple[Release, ...]:
        """The tables, with planned rows reduced to their remainders, then the recorded spends."""
        rows, spends = list(self.rows), _get_spends_at_peak_appearances(self._distinct_records)
        if voids := self.voids:
            for index, uid in self.compute_table_uids(
                {void.name for void in voids.values()}
            ).items():
                rows[index] = _apply_void(rows[index], voids.get(uid))
            spends = [_apply_void(row, voids.get(row.uid)) for row in spends]
        if remainders := self.remainders:
            rows = [
                segment
                for row_index, row in enumerate(rows)
                for segment in remainders.get(row_index, (row,))
            ]
        return (*rows, *spends)

    @cached_property
    def changes(self) -> tuple[ChangeEntry, ...]:
        return (*self.change_rows, *self.get_entries(ChangeEntry))

    @cached_property
    def approvals(self) -> tuple[ApprovalEntry, ...]:
        return tuple(sorted(self.get_entries(ApprovalEntry), key=lambda approval: approval.at))

    @cached_property
    def frozen(self) -> tuple[Release, ...]:
        """The frozen plan. If two git branches each froze a plan, the union of both."""
        largest_by_key: dict[tuple[object, ...], Release] = {}
        for uid, entry in self.records if self.get_entries(FrozenEntry) else ():
            if isinstance(entry, FrozenEntry):
                row = entry.release
                key = uid, get_frozen_row_key(row)
                if largest_by_key.setdefault(key, row).count < row.count:
                    largest_by_key[key] = row
        return (*self.frozen_rows, *largest_by_key.values()) if largest_by_key else self.frozen_rows

    @cached_property
    def shared_links(self) -> set[PlanLink]:
        """The plan links that more than one planned row has."""
        counts = Counter(get_plan_link(row) for row in self.rows if row.status == PLANNED)
        return {link for link, rows in counts.items() if rows > 1}

    def compute_table_uids(self, names: Container[str]) -> dict[int, str]:
        """Return a content-derived uid, by row index, for each spent table named in `names`."""
        uids, fingerprint_counts = {}, Counter[str]()
        for index, row in enumerate(self.rows):
            if row.name in names and row.status == SPENT:
                fingerprint_counts[row_fingerprint := compute_release_fingerprint(row)] += 1
                uids[index] = f"{row_fingerprint}-{fingerprint_counts[row_fingerprint]}"
        return uids


def get_expiry_target(void: VoidEntry) -> str:
    """Return the `target` of the `ForgetEntry` that makes `void` expire."""
    return f"void-{compute_digest(void.target, void.reason, void.by, void.at)}"


def _apply_void(row: Release, void: VoidEntry | None) -> Release:
    if void is None:
        return row
    return replace(row, status=VOID, void_reason=void.reason, voided_by=void.by, voided_at=void.at)


def _get_spends_at_peak_appearances(records: Sequence[HistoryRecord]) -> list[Release]:
    """Return the spends in `records`, in order, each with `dataset_appearances` at its peak.

    A spend is charged at the highest `appearances` that the dataset has had since it was recorded.
    Records are never edited, so the peak is derived from the later changes and spends.
    """
    entries = [entry for _, entry in records if isinstance(entry, SpendEntry | ChangeEntry)]
    spends = {index: x.release for index, x in enumerate(entries) if isinstance(x, SpendEntry)}
    if any(_get_appearances(entry) > 1 for entry in entries):
        peak = Dataset()
        for index in reversed(_sort_indices_by_time(entries)):
            if (appearances := _get_appearances(entries[index])) > peak.appearances:
                peak = Dataset(appearances=appearances)
            row = spends.get(index)
            if row and (terms := row.terms.pin_appearances(peak)) is not row.terms:
                spends[index] = replace(row, terms=terms)
    return list(spends.values())


def _get_appearances(entry: HistoryEntry) -> int:
    if isinstance(entry, SpendEntry):
        return entry.release.terms.dataset_appearances
    if isinstance(entry, ChangeEntry) and entry.key == "appearances":
        values = [float(text) for text in (entry.old, entry.new) if text.isdecimal()]
        return int(min(max(values, default=1), MAX_APPEARANCES))
    return 1


def _sort_indices_by_time(entries: Sequence[SpendEntry | ChangeEntry]) -> list[int]:
    """Sort by time, since merges reorder lines. An entry with no time follows its predecessor."""
    times, time = [], dt.datetime.min.replace(tzinfo=dt.UTC)
    for entry in entries:
        time = (entry.release.at if isinstance(entry, SpendEntry) else entry.at) or time
        times.append(time)
    return sorted(range(len(entries)), key=times.__getitem__)
