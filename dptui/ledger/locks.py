"""Recording the settings that the first spend locks, so that no edit lowers a spend's cost."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Iterator
from copy import replace

from dptui.ledger.admission import compute_existing_locks
from dptui.model.budget import LOCKED_KEYS, Budget
from dptui.model.identity import compute_digest, compute_frozen_row_digest
from dptui.model.records import (
    ChangeEntry,
    ForgetEntry,
    FrozenEntry,
    HistoryRecord,
    LockEntry,
    generate_uid,
)
from dptui.model.release import SPENT
from dptui.model.session import Session
from dptui.model.stored_ledger import get_expiry_target
from dptui.values.errors import Problem
from dptui.values.fields import format_value

_DEFAULTS = {key: Budget._field_defaults[key] for key in LOCKED_KEYS}
_TABLE_UID_PATTERN = re.compile(r"[0-9a-f]{8}-\d+")


def get_lockable_settings(session: Session) -> dict[str, object]:
    budget = {key: getattr(session.budget, key) for key in LOCKED_KEYS}
    return budget | {"adjacency": session.dataset.adjacency}


def get_locked_keys(session: Session) -> set[str]:
    """Return the keys of the settings that can no longer be changed."""
    is_locked = session.has_spend_history or session.stored_ledger.get_entries(LockEntry)
    return set(get_lockable_settings(session)) if is_locked else set()


def read_lock_settings(lock: LockEntry) -> dict[str, object]:
    return _DEFAULTS | dict(lock.settings)


def build_lock_record(session: Session) -> HistoryRecord:
    """Return the lock record. Its uid is a digest, so two git branches write identical lines."""
    settings = get_lockable_settings(session).items()
    stored_settings = [
        (key, x) for key, x in settings if key == "accounting" or x != _DEFAULTS.get(key)
    ]
    return HistoryRecord(
        compute_digest(*(x for pair in stored_settings for x in pair)),
        LockEntry(tuple(stored_settings)),
    )


def apply_locked_order(session: Session) -> Session:
    """Return `session` with the Rényi order from its lock, where it is stored so that it merges."""
    locks = session.stored_ledger.get_entries(LockEntry)
    if not locks or session.budget.order is not None:
        return session
    order = read_lock_settings(locks[0])["order"]
    return replace(session, budget=session.budget._replace(order=order))  # type: ignore[arg-type]


def find_lock_problems(session: Session) -> Iterator[Problem]:
    """Yield the settings that differ from the lock. Git branches may each lock a Rényi order."""
    locks = [read_lock_settings(lock) for lock in session.stored_ledger.get_entries(LockEntry)]
    for key, value in get_lockable_settings(session).items():
        conflicting_values = [lock[key] for lock in locks if lock.get(key, value) != value]
        if conflicting_values and (key != "order" or len(conflicting_values) == len(locks)):
            locked_value, hint = (
                (format_value(conflicting_values[0]), "set it back")
                if conflicting_values[0]
                else ("not set", "remove it")
            )
            location = "[dataset]" if key == "adjacency" else "[budget]"
            yield Problem(
                key, f"is locked: it was {locked_value} at the first spend, so {hint}", location
            )


def pin_first_spend_settings(session: Session) -> Session:
    """Return `session` with every setting that its spends' cost depends on recorded. Idempotent."""
    return (
        record_locks(session, compute_existing_locks(session))
        if session.has_spend_history
        else session
    )


def record_locks(session: Session, locked: Session) -> Session:
    """Return `session` with the budget of `locked`, and records of its lock and frozen plan."""
    session = pin_appearances(replace(session, budget=locked.budget))
    records = [] if session.stored_ledger.get_entries(LockEntry) else [build_lock_record(session)]
    digest_counts = Counter[str]()
    for row in () if session.frozen else locked.frozen:
        row = replace(row, terms=row.terms.pin_appearances(session.dataset))
        digest_counts[row_digest := compute_frozen_row_digest(row)] += 1
        records.append(HistoryRecord(f"{row_digest}-{digest_counts[row_digest]}", FrozenEntry(row)))
    return session.append_records(records) if records else session


def pin_appearances(session: Session) -> Session:
    """Copy the dataset's `appearances` into spent tables, since it may be lowered later."""
    stored_ledger, dataset = session.stored_ledger, session.dataset
    if dataset.appearances == 1:
        return session
    rows = list(stored_ledger.rows)
    for index, row in enumerate(rows):
        if row.status == SPENT and (terms := row.terms.pin_appearances(dataset)) is not row.terms:
            rows[index] = replace(row, terms=terms)
    return (
        session
        if tuple(rows) == stored_ledger.rows
        else session.replace_stored_ledger(replace(stored_ledger, rows=tuple(rows)))
    )


def record_raised_appearances(session: Session, at: dt.datetime) -> Session:
    """Record a manual increase of `appearances`, so that a later decrease refunds no spend."""
    dataset = session.dataset
    if dataset.appearances == 1:
        return session
    spends = [
        row
        for row in session.get_releases_by_status(SPENT)
        if row.uid and row.terms.pin_appearances(dataset) is not row.terms
    ]
    if not spends:
        return session
    old = min(row.terms.dataset_appearances for row in spends)
    # The change must sort after every spend, even one from a host whose clock is ahead.
    at = max([at, *(row.at for row in session.releases if row.at)])
    change = ChangeEntry("appearances", str(old), str(dataset.appearances), at=at)
    return session.append_records([HistoryRecord(generate_uid(), change)])


def expire_orphaned_voids(session: Session, at: dt.datetime) -> Session:
    """Expire each void whose table was deleted, so that it cannot match an equal row later."""
    stored_ledger = session.stored_ledger
    voids = [
        void for target, void in stored_ledger.voids.items() if _TABLE_UID_PATTERN.fullmatch(target)
    ]
    if not voids:
        return session
    uids = {*stored_ledger.compute_table_uids({void.name for void in voids}).values()}
    uids |= {row.uid for row in stored_ledger.releases}
    forgets = [
        ForgetEntry(
            get_expiry_target(x), f'The void of "{x.name}" expired', "Its row is gone", at=at
        )
        for x in voids
        if x.target not in uids
    ]
    return (
        session.append_records(HistoryRecord(generate_uid(), x) for x in forgets)
        if forgets
        else session
    )
