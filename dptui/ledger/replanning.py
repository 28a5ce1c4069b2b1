"""Converting an edit of the plan's remainders into an edit of the stored rows."""

from collections.abc import Callable, Iterator, Sequence
from copy import replace
from itertools import count, groupby

from dptui.model.records import SpendEntry
from dptui.model.release import PLANNED, Release
from dptui.model.stored_ledger import StoredLedger
from dptui.values.fields import normalize_name


class _RowRewrite:
    """Adjacent rows of the expected view, and the current candidate for their stored form."""

    def __init__(
        self, expected_rows: list[Release], candidates: Iterator[list[Release]], is_edited: bool
    ) -> None:
        self.expected_rows, self.is_edited, self._candidates = expected_rows, is_edited, candidates
        self.stored_rows = next(candidates)

    def select_next_candidate(self) -> None:
        self.stored_rows = next(self._candidates)


def rewrite_stored_plan(stored_ledger: StoredLedger, view: Sequence[Release]) -> StoredLedger:
    """Return a ledger whose releases are `view`, which may differ only in its planned rows.

    A partly spent row is edited in place if its spends still link to it. Otherwise its remainder is
    stored under a link name that no spend uses.
    """
    stored_by_serial = {row.serial: row for row in stored_ledger.rows}
    expected_rows = [
        row if row.status == PLANNED else stored_by_serial.get(row.serial, row)
        for row in view
        if not row.uid
    ]
    if not any(spend.plan for spend in stored_ledger.get_entries(SpendEntry)):
        return replace(stored_ledger, rows=tuple(_clear_origin(row) for row in expected_rows))
    rewrites = list(_generate_rewrites(stored_ledger, expected_rows))
    while True:
        new = replace(
            stored_ledger, rows=tuple(row for rewrite in rewrites for row in rewrite.stored_rows)
        )
        if not (failed := _find_failed_rewrites(rewrites, new)):
            return new
        for rewrite in [rewrite for rewrite in failed if rewrite.is_edited] or failed:
            rewrite.select_next_candidate()


def _generate_rewrites(
    stored_ledger: StoredLedger, expected_rows: list[Release]
) -> Iterator[_RowRewrite]:
    """Yield the rewrites in order. A fully spent row is in no view, and follows its predecessor."""
    unedited, generate_name = (
        set(map(id, stored_ledger.releases)),
        _create_name_generator(stored_ledger),
    )
    groups = [(serial, list(group)) for serial, group in groupby(expected_rows, _get_stored_serial)]
    kept_serials = {serial for serial, _ in groups}
    exhausted_rewrites: dict[int | None, list[_RowRewrite]] = {}
    previous_serial = None
    for index, row in enumerate(stored_ledger.rows):
        if row.serial in kept_serials:
            previous_serial = row.serial
        elif stored_ledger.remainders.get(index) == []:
            exhausted_rewrites.setdefault(previous_serial, []).append(
                _RowRewrite([], iter([[row], []]), is_edited=False)
            )
    yield from exhausted_rewrites.pop(None, ())
    for serial, group in groups:
        yield _RowRewrite(
            group,
            _generate_candidates(group, generate_name),
            not unedited.issuperset(map(id, group)),
        )
        yield from exhausted_rewrites.pop(serial, ())


def _get_stored_serial(row: Release) -> int:
    return row.origin.row.serial if row.origin else row.serial


def _generate_candidates(
    segments: list[Release], generate_name: Callable[[str], str]
) -> Iterator[list[Release]]:
    """Yield stored forms of `segments`, from the smallest edit to one that no spend links to."""
    first = segments[0]
    if first.origin:
        old, _, spent_count = first.origin
        link = old.known_as or old.name
        merged_row = replace(
            first,
            count=spent_count + sum(segment.count for segment in segments),
            date=old.date if old.repeat else first.date,
            repeat=old.repeat,
            known_as=None if normalize_name(link) == normalize_name(first.name) else link,
            origin=None,
        )
        yield [old if (merged_row, merged_row.serial) == (old, old.serial) else merged_row]
    yield [_clear_origin(segment) for segment in segments]
    yield [
        replace(segment, origin=None, known_as=generate_name(segment.name)) for segment in segments
    ]


def _clear_origin(row: Release) -> Release:
    return replace(row, origin=None) if row.origin else row


def _create_name_generator(stored_ledger: StoredLedger) -> Callable[[str], str]:
    used_names: set[str] = set()

    def generate_name(name: str) -> str:
        if not used_names:
            used_names.update(
                normalize_name(spend.plan or "") for spend in stored_ledger.get_entries(SpendEntry)
            )
            used_names.update(
                normalize_name(row.known_as or row.name) for row in stored_ledger.rows
            )
        names = (f"{name[:200]} ({number})" for number in count(2))
        unused_name = next(name for name in names if normalize_name(name) not in used_names)
        used_names.add(normalize_name(unused_name))
        return unused_name

    return generate_name


def _find_failed_rewrites(
    rewrites: list[_RowRewrite], stored_ledger: StoredLedger
) -> list[_RowRewrite]:
    failed, index, remainders = [], 0, stored_ledger.remainders
    for rewrite in rewrites:
        rows = enumerate(rewrite.stored_rows, index)
        if [
            segment for row_index, row in rows for segment in remainders.get(row_index, (row,))
        ] != rewrite.expected_rows:
            failed.append(rewrite)
        index += len(rewrite.stored_rows)
    return failed
