"""Plan edits as row replacements, which can be replayed on a newer file and inverted."""

from collections.abc import Sequence
from copy import replace
from itertools import chain
from typing import NamedTuple

from dptui.model.release import Release, generate_serial
from dptui.model.session import Session
from dptui.values.errors import ConflictError
from dptui.values.fields import normalize_name


class RowEdit(NamedTuple):
    """Inserts a planned row (`old` is None), removes one (`new` is None), or replaces one."""

    old: Release | None
    new: Release | None
    position: int | None = None
    """The index of the new row. The default is the old row's index, or the end."""


def invert_edits(session: Session, edits: Sequence[RowEdit]) -> list[RowEdit]:
    """Return the edits that undo `edits`.

    They affect the same rows, so concurrent edits persist.
    """
    return [
        RowEdit(edit.new, edit.old, None if edit.new and edit.position is None else old_index)
        for edit, old_index in zip(edits, _find_old_row_indices(session, edits), strict=True)
    ]


def apply_row_edits(session: Session, edits: Sequence[RowEdit]) -> list[Release]:
    """Return `session.releases` with `edits` applied."""
    slots: list[Release | None] = list(session.releases)
    insertions = []
    serials = {row.serial for row in chain(session.releases, session.stored_ledger.rows)}
    for edit, old_index in zip(edits, _find_old_row_indices(session, edits), strict=True):
        new = edit.new
        if old_index is not None:
            new = new and _inherit_identity(new, session.releases[old_index])
            slots[old_index] = new if edit.position is None else None
        elif new:
            new = _prepare_inserted_row(new, is_copy=new.serial in serials)
            serials.add(new.serial)
        if new and (old_index is None or edit.position is not None):
            insertions.append(
                (len(slots) + len(edits) if edit.position is None else edit.position, new)
            )
    rows = [row for row in slots if row]
    for index, row in sorted(insertions, key=lambda insertion: insertion[0]):
        rows.insert(index, row)
    return rows


def _inherit_identity(new: Release, old: Release) -> Release:
    known_as = old.known_as if normalize_name(new.name) == normalize_name(old.name) else None
    return replace(new, serial=old.serial, origin=old.origin, known_as=known_as, uid="")


def _prepare_inserted_row(row: Release, is_copy: bool) -> Release:
    """Give a copy a new identity. A row that an undo restores stays linked to its spends."""
    if is_copy or row.uid or (row.origin and row.origin.row.serial != row.serial):
        serial = generate_serial() if is_copy else row.serial
        return replace(row, serial=serial, origin=None, known_as=None, uid="")
    return row


def find_current_rows(session: Session, rows: Sequence[Release]) -> dict[int, Release]:
    """Return the versions of `rows` in `session`, by the serials of `rows`."""
    edits = list({row.serial: RowEdit(row, None) for row in rows}.values())
    pairs = zip(edits, _find_old_row_indices(session, edits) if edits else (), strict=True)
    return {old.serial: session.releases[index or 0] for (old, _, _), index in pairs if old}


def find_release_index(session: Session, row: Release) -> int:
    """Return the index of `row`. Raise ConflictError if it was changed or removed."""
    return _find_old_row_indices(session, [RowEdit(row, None)])[0] or 0


def _find_old_row_indices(session: Session, edits: Sequence[RowEdit]) -> list[int | None]:
    """Return the index of each old row. A reload changes serials, so rows also match by value."""
    by_name: dict[str, list[int]] = {edit.old.name: [] for edit in edits if edit.old}
    by_serial = {}
    for old_index, row in enumerate(session.releases):
        if row.name in by_name:
            by_name[row.name].append(old_index)
            by_serial[row.serial] = old_index
    claimed: set[int] = set()

    def claim_index(old: Release) -> int:
        serial_matches = [by_serial[old.serial]] if old.serial in by_serial else []
        for old_index in chain(serial_matches, by_name[old.name]):
            if old_index not in claimed and session.releases[old_index] == old:
                claimed.add(old_index)
                return old_index
        raise ConflictError(f'"{old.name}" has been changed or removed by another writer')

    return [claim_index(edit.old) if edit.old else None for edit in edits]
