"""Reconciling a session with an earlier version, so that the stricter of the two applies."""

import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from copy import replace

from dptui.accounting.rules import get_rule
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.locks import apply_locked_order, get_lockable_settings, pin_appearances
from dptui.ledger.strictness import (
    copy_settings,
    find_loosened_settings,
    is_calendar_as_strict,
    is_valid_budget,
    tighten_settings,
)
from dptui.ledger.validation import require_reason
from dptui.model.identity import compute_record_fingerprint
from dptui.model.records import (
    ChangeEntry,
    Discrepancy,
    ForgetEntry,
    FrozenEntry,
    HistoryRecord,
    LockEntry,
    SpendEntry,
    VoidEntry,
    generate_uid,
)
from dptui.model.release import SPENT, Release
from dptui.model.session import Session
from dptui.model.stored_ledger import StoredLedger

_CALENDAR_KEYS = ("per", "starts")
_ACCOUNTANT_KEYS = ("accounting", "delta_reserve", "order")


def reconcile_sessions(
    old: Session, new: Session, discrepancies: Sequence[Discrepancy], is_explicit: bool = False
) -> Session:
    """Return `new` with its lost records, and with each setting in `old` that is stricter.

    The result's `lost`, `pending` and `conflicts` classify `discrepancies`. If `is_explicit`, as in
    `dptui restore`, reverted voids and basic composition are reinstated too.
    """
    losses = [x for x in discrepancies if x.is_loss]
    reverted_voids = [] if is_explicit else _find_reverted_voids(new, losses)
    session, superseded, conflicts = _reconcile_locks(old, new, losses, is_explicit)
    excluded = {*reverted_voids, *superseded, *conflicts}
    lost = tuple(x for x in losses if x not in excluded)
    session = apply_locked_order(_restore_records(session, lost))

    loosened = {key: x for x in discrepancies if (key := get_setting_key(x))}
    session, incomparable = tighten_settings(session, old, loosened)
    conflicts += [x for key, x in loosened.items() if key in incomparable]
    # A recorded change that was lost together with its effect is written back with its record.
    lost_keys = {
        x.original.entry.key
        for x in lost
        if isinstance(x.original.entry, ChangeEntry) and x.original.entry.reason
    }
    resolved_keys = incomparable | (set(loosened) if is_explicit else lost_keys)
    awaiting_reason = [x for key, x in loosened.items() if key not in resolved_keys]
    pending = (*conflicts, *awaiting_reason, *reverted_voids)
    return replace(session, lost=lost, pending=pending, conflicts=tuple(conflicts))


def get_setting_key(discrepancy: Discrepancy) -> str | None:
    """Return the key of the cap, limit or `appearances` that `discrepancy` loosens, if any."""
    entry = discrepancy.original.entry
    return (
        entry.key if discrepancy.kind == "cap_raised" and isinstance(entry, ChangeEntry) else None
    )


def _find_reverted_voids(new: Session, losses: Sequence[Discrepancy]) -> list[Discrepancy]:
    """Return the lost voids of spends that `new` charges. One lost with its spend is no refund."""
    voids = [x for x in losses if x.kind == "missing" and isinstance(x.original.entry, VoidEntry)]
    reverted_rows = [x for x in losses if x.kind == "missing" and x.modified]
    if not voids:
        return reverted_rows
    # Altered spends count as charged, because a void's target is the unaltered version.
    altered = _restore_records(new, [x for x in losses if x.kind != "missing"])
    names = {x.original.entry.name for x in voids if isinstance(x.original.entry, VoidEntry)}
    charged = {row.uid for row in altered.get_releases_by_status(SPENT)}
    charged |= (
        set(altered.stored_ledger.compute_table_uids(names).values())
        - altered.stored_ledger.voids.keys()
    )
    return [
        *reverted_rows,
        *(
            x
            for x in voids
            if isinstance(x.original.entry, VoidEntry) and x.original.entry.target in charged
        ),
    ]


def _reconcile_locks(
    old: Session, new: Session, losses: Sequence[Discrepancy], is_explicit: bool
) -> tuple[Session, list[Discrepancy], list[Discrepancy]]:
    """Return `new` with the stricter locked settings, the locks that it supersedes, and conflicts.

    A lock that disagrees with the resulting settings is never restored: the file would not load.
    """
    locks = [x for x in losses if isinstance(x.original.entry, LockEntry)]
    if not locks:
        return new, [], []
    edited_count = sum(x.modified is not None for x in locks)
    has_own_lock = len(new.stored_ledger.get_entries(LockEntry)) > edited_count
    session = new
    if not has_own_lock:
        # Any accountant but basic composition could admit more than the file's does.
        keys = list(_ACCOUNTANT_KEYS) if is_explicit and old.budget.accounting == "basic" else []
        keys += _CALENDAR_KEYS if is_calendar_as_strict(old.budget, new.budget) else ()
        budget = new.budget._replace(**{key: getattr(old.budget, key) for key in keys})
        if is_valid_budget(budget):
            session = replace(new, budget=budget)

    old_settings = get_lockable_settings(old)
    differing = {key for key, x in get_lockable_settings(session).items() if x != old_settings[key]}
    if has_own_lock or None in (old.budget.order, session.budget.order):
        differing.discard("order")  # each branch's first spend may choose its own Rényi order
    if not differing:
        return session, [], []
    is_superseded = (
        differing <= set(_CALENDAR_KEYS)
        and is_calendar_as_strict(session.budget, old.budget)
        # An edited lock stays in the file, so the settings must still agree with it.
        and not (edited_count and session.budget != new.budget)
    )
    if is_superseded:
        order = session.budget.order or old.budget.order  # the dropped lock may hold the only copy
        return replace(session, budget=session.budget._replace(order=order)), locks, []
    frozen = [x for x in losses if isinstance(x.original.entry, FrozenEntry)]
    return new, [], [*locks, *(() if get_rule(new.budget).requires_fixed_plan else frozen)]


def _restore_records(session: Session, lost: Sequence[Discrepancy]) -> Session:
    """Return `session` with the records in `lost`. No budget refuses a published spend."""
    if not lost:
        return session
    repairs, added = {}, []
    for kind, original, current in lost:
        if current is None or (kind == "replaced" and not original.uid):
            added.append(original)
        else:
            repairs[_get_object_key(current)] = _build_restored_record(current, original)
            added += [current] if kind == "replaced" else []
    records = pin_appearances(session).stored_ledger.to_records()
    stored_ledger = StoredLedger.from_records(
        [*(repairs.get(_get_object_key(x), x) for x in records), *added]
    )
    return session.replace_stored_ledger(
        replace(stored_ledger, rows=tuple(_drop_duplicate_ids(stored_ledger.rows)))
    )


def _get_object_key(record: HistoryRecord) -> tuple[bool, int]:
    row = record.release
    return (True, row.serial) if row else (False, id(record.entry))


def _build_restored_record(current: HistoryRecord, original: HistoryRecord) -> HistoryRecord:
    """Return `original`. A table takes the serial of `current`, and so keeps its comments."""
    if original.uid or not (original.release and current.release):
        return original
    kind = SpendEntry if isinstance(original.entry, SpendEntry) else FrozenEntry
    return HistoryRecord("", kind(replace(original.release, serial=current.release.serial)))


def _drop_duplicate_ids(rows: Sequence[Release]) -> Iterator[Release]:
    ids = set()
    for row in rows:
        yield replace(row, id=None) if row.id and row.id in ids else row
        ids.add(row.id)


def split_pending(
    session: Session, file_session: Session, pending: Sequence[Discrepancy], at: dt.datetime
) -> tuple[Session, Session]:
    """Return the versions of `session` for the file and for the journal.

    Each keeps its side of `pending`, so that a write neither accepts nor undoes a manual edit.
    """
    pending_changes = [x.original.entry for x in pending if get_setting_key(x)]
    # A setting that the operation changed no longer matches its pending change.
    changes = [x for x in find_loosened_settings(session, file_session) if x in pending_changes]
    latest = {x.key: x._replace(at=None) for x in session.changes}
    if notes := [x._replace(at=at) for x in changes if latest.get(x.key) != x]:
        session = session.append_records(HistoryRecord(generate_uid(), note) for note in notes)
    reverted_voids = [x for x in pending if x.is_loss]
    return (
        copy_settings(file_session, session, {x.key for x in changes}),
        _restore_records(session, reverted_voids),
    )


def accept_pending(
    session: Session,
    file_session: Session,
    selected: Sequence[Discrepancy],
    describe: Callable[[Discrepancy], str],
    reason: str,
    audit_info: AuditInfo,
) -> Session:
    """Return `session` with the file's side of `selected` in effect, and `reason` recorded."""
    keys = {key for x in selected if (key := get_setting_key(x))}
    session = record_accepted_discrepancies(
        copy_settings(file_session, session, keys), selected, describe, reason, audit_info
    )
    return discard_pending(session, selected)


def discard_pending(session: Session, selected: Sequence[Discrepancy]) -> Session:
    """Return `session` with `selected` no longer pending, so that a write stores its own values."""
    return replace(
        session,
        pending=tuple(x for x in session.pending if x not in selected),
        conflicts=tuple(x for x in session.conflicts if x not in selected),
    )


def record_accepted_discrepancies(
    session: Session,
    discrepancies: Sequence[Discrepancy],
    describe: Callable[[Discrepancy], str],
    reason: str,
    audit_info: AuditInfo,
) -> Session:
    """Return `session` with a record of `reason` for each of `discrepancies`."""
    reason = require_reason(reason, "explain why the file's version is correct")
    entries = (
        ChangeEntry(*x.original.entry[:3], reason, audit_info.by, audit_info.at)
        if x.kind == "cap_raised" and isinstance(x.original.entry, ChangeEntry)
        else ForgetEntry(
            compute_record_fingerprint(x.original),
            describe(x),
            reason,
            audit_info.by,
            audit_info.at,
        )
        for x in discrepancies
    )
    return (
        session.append_records(HistoryRecord(generate_uid(), entry) for entry in entries)
        if discrepancies
        else session
    )
