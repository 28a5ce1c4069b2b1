"""Filtering, sorting and grouping of the ledger's rows. It affects only the display."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from dptui.model.release import Release
from dptui.planning.groups import Grouping, compute_group_subtotals, sort_releases
from dptui.presentation.blocks import Bar
from dptui.presentation.groups import build_group_bar
from dptui.tui.snapshot import Snapshot


class ListingOptions(NamedTuple):
    filter_terms: tuple[str, ...] = ()
    """A row is listed only if its search text contains all of these."""
    sort_column: str = ""
    is_descending: bool = False
    grouping: Grouping | None = None
    collapsed_groups: frozenset[str] = frozenset()

    @property
    def sort_order(self) -> tuple[str, bool]:
        return self.sort_column, self.is_descending

    @property
    def is_chronological(self) -> bool:
        """Whether the rows are in chronological order, which running totals require."""
        return not (self.sort_column or self.grouping)

    def describe_grouping(self) -> str:
        return f"grouped by {self.grouping.label}" if self.grouping else ""


class GroupHeader(NamedTuple):
    bar: Bar
    rows: Sequence[Release]
    is_collapsed: bool = False

    @property
    def name(self) -> str:
        return self.bar.label


type ListingEntry = Release | GroupHeader


class Listing:
    def __init__(self, snapshot: Snapshot, options: ListingOptions) -> None:
        self.snapshot, self.options = snapshot, options
        self.rows, groups = _filter_sort_and_group(
            snapshot, options._replace(collapsed_groups=frozenset())
        )
        """The rows that match the filter, including those in collapsed groups."""
        self.groups = [g._replace(is_collapsed=g.name in options.collapsed_groups) for g in groups]
        entries: list[ListingEntry] = []
        for group in self.groups:
            entries += [group] if group.is_collapsed else [group, *group.rows]
        self.entries: Sequence[ListingEntry] = entries or self.rows

    def find_index(self, target: ListingEntry | None, nearest_index: int) -> int | None:
        """Return the index in `entries` of `target`, an entry of an earlier listing, or None.

        A row in a collapsed group maps to the index of its group header. Of several matches,
        the one closest to `nearest_index` is returned.
        """
        entries = self.entries
        if isinstance(target, GroupHeader):
            groups = (
                (position, x) for position, x in enumerate(entries) if isinstance(x, GroupHeader)
            )
            return next((position for position, group in groups if group.name == target.name), None)
        for row in find_matching_rows([target] if target else [], self.rows):
            indices = [position for position, entry in enumerate(entries) if entry is row] or [
                position
                for position, entry in enumerate(entries)
                if isinstance(entry, GroupHeader) and any(member is row for member in entry.rows)
            ]
            return min(indices, key=lambda index: abs(index - nearest_index), default=None)
        return None

    def get_group_at(self, index: int) -> GroupHeader | None:
        preceding = self.entries[index::-1] if self.groups else ()
        return next((entry for entry in preceding if isinstance(entry, GroupHeader)), None)


@lru_cache(maxsize=1)
def _filter_sort_and_group(
    snapshot: Snapshot, options: ListingOptions
) -> tuple[Sequence[Release], list[GroupHeader]]:
    """Return the rows and groups. Cached, so that collapsing a group recomputes no subtotal."""
    balance, (filter_terms, column, descending, grouping, _) = snapshot.balance, options
    matches = rows = balance.rows
    if filter_terms:
        texts = zip(rows, snapshot.search_texts, strict=True)
        matches = rows = [row for row, text in texts if all(term in text for term in filter_terms)]
    if column:
        rows = sort_releases(balance, matches, column, descending)
    if not (grouping and matches):
        return rows, []
    groups = compute_group_subtotals(balance, grouping, matches)
    if column in ("each", "cost"):
        groups.sort(key=lambda group: group.projected, reverse=descending)
    rank = {row.serial: index for index, row in enumerate(rows)}
    return rows, [
        GroupHeader(
            build_group_bar(g, grouping, balance), sorted(g.rows, key=lambda r: rank[r.serial])
        )
        for g in groups
    ]


def find_matching_rows(previous_rows: Iterable[Release], rows: Sequence[Release]) -> list[Release]:
    """Return the `rows` that match `previous_rows` by serial, or else by equality.

    Equality is needed because reloading the file creates rows with new serials.
    """
    missing = {row.serial: row for row in previous_rows}
    matches = [row for row in rows if missing.pop(row.serial, None)] if missing else []
    if missing:
        names, equal_counts = {row.name for row in missing.values()}, Counter(missing.values())
        for row in rows:
            if row.name in names and equal_counts[row]:
                equal_counts[row] -= 1
                matches.append(row)
    return matches
