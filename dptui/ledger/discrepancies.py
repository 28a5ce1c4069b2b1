"""Comparing a session with an earlier version: its journal, an older file or a git revision."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from copy import replace

from dptui.ledger.locks import build_lock_record, get_lockable_settings, pin_appearances
from dptui.ledger.strictness import find_loosened_settings
from dptui.model.identity import (
    compute_record_fingerprint,
    get_digest_terms,
    get_record_identity_key,
    get_record_name_key,
)
from dptui.model.records import (
    ChangeEntry,
    Discrepancy,
    ForgetEntry,
    HistoryRecord,
    LockEntry,
    SpendEntry,
)
from dptui.model.release import SPENT, VOID, Release
from dptui.model.session import Session

_COST_INCREASING_KEYS = (
    *("count", "epsilon", "rho", "mu", "sensitivity", "steps", "epochs"),
    *("sampling_rate", "appearances", "dataset_appearances"),
)
_COST_DECREASING_KEYS = ("scale", "sigma", "noise_multiplier", "records")
_METADATA_KEYS = ("name", "note", "study", "weight", "target_margin", "locked")
"""Keys that do not affect a spend's cost, and may be edited freely."""


def find_discrepancies(old: Session, new: Session) -> list[Discrepancy]:
    """Return what `new` has lost, modified or loosened since `old` without a recorded reason."""
    old, new = pin_appearances(old), pin_appearances(new)
    before, after = old.stored_ledger.to_records(), new.stored_ledger.to_records()
    removed = [
        record for record in _subtract_records(before, after) if _is_protected_record(record)
    ]
    added = _subtract_records(after, before)
    results = list(_match_removed_records(removed, added, new))
    if (
        old.has_spend_history
        and not old.stored_ledger.get_entries(LockEntry)
        and not _has_same_locked_settings(old, new)
    ):
        results.append(Discrepancy("missing", build_lock_record(old)))
    forget_counts = Counter(entry.target for _, entry in added if isinstance(entry, ForgetEntry))
    unexplained = []
    for discrepancy in results:
        forget_counts[target := compute_record_fingerprint(discrepancy.original)] -= 1
        if forget_counts[target] < 0:
            unexplained.append(discrepancy)
    # A reason does not override another recorded change that its author had not seen.
    lost_keys = {x.key for _, (_, x), _ in unexplained if isinstance(x, ChangeEntry) and x.reason}
    explained = {
        (x.key, x.new)
        for _, x in added
        if isinstance(x, ChangeEntry) and x.reason and x.key not in lost_keys
    }
    raised = (x for x in find_loosened_settings(old, new) if (x.key, x.new) not in explained)
    return unexplained + [Discrepancy("cap_raised", HistoryRecord("", change)) for change in raised]


def _subtract_records(
    records: list[HistoryRecord], others: list[HistoryRecord]
) -> list[HistoryRecord]:
    """Return the multiset difference of `records` and `others`.

    A duplicated history line counts once, but a duplicated table counts twice.
    """

    def get_object_id(record: HistoryRecord) -> int:
        """Unchanged text parses to the same object. Hashing all rows would slow each read."""
        return id(record.release or record.entry)

    shared_ids = set(map(get_object_id, records)).intersection(map(get_object_id, others))
    candidates = [record for record in records if get_object_id(record) not in shared_ids]
    uids = {record.uid for record in candidates} - {""}
    other_counts = Counter(x for x in others if x.uid in uids or get_object_id(x) not in shared_ids)
    difference = []
    for record in candidates:
        if not other_counts[record]:
            difference.append(record)
        if record.uid:
            other_counts[record] = 1
        elif other_counts[record]:
            other_counts[record] -= 1
    return difference


def _is_protected_record(record: HistoryRecord) -> bool:
    if not isinstance(record.entry, SpendEntry):
        return True
    return record.entry.release.status == SPENT or record.entry.release.voided_at is not None


def _has_same_locked_settings(old: Session, new: Session) -> bool:
    """Compare the locked settings, ignoring a Rényi order that `old` did not store."""
    overrides = {} if old.budget.order else {"order": None}
    return get_lockable_settings(old) == get_lockable_settings(new) | overrides


def _match_removed_records(
    removed: list[HistoryRecord], added: list[HistoryRecord], new: Session
) -> Iterator[Discrepancy]:
    """Pair each of `removed` with its new version in `added`, and yield the discrepancies."""
    for get_key in (get_record_identity_key, get_record_name_key):
        added_by_key = defaultdict[object, deque[HistoryRecord]](deque)
        for record in added:
            added_by_key[get_key(record)].append(record)
        unpaired = []
        for original in removed:
            if (key := get_key(original)) is None or not added_by_key[key]:
                unpaired.append(original)
            elif discrepancy := _classify_modification(original, added_by_key[key].popleft(), new):
                yield discrepancy
        removed, added = (
            unpaired,
            [record for records in added_by_key.values() for record in records],
        )
    yield from (Discrepancy("missing", original) for original in removed)


def _classify_modification(
    original: HistoryRecord, current: HistoryRecord, session: Session
) -> Discrepancy | None:
    if not isinstance(original.entry, SpendEntry) or not isinstance(current.entry, SpendEntry):
        return Discrepancy("cheapened", original, current)
    old, new = original.entry.release, current.entry.release
    if old.status == VOID:
        is_reverted = get_record_identity_key(original) == get_record_identity_key(current)
        return (
            Discrepancy("missing", original, current if is_reverted else None)
            if new.status == SPENT
            else None
        )
    is_same_event = _is_only_annotated(old, new, session)
    raised = replace(old, terms=old.terms.pin_appearances(session.dataset))
    is_same_cost = (
        get_digest_terms(new) in map(get_digest_terms, (old, raised)) and new.count == old.count
    )
    if (is_same_event and is_same_cost) or (new.status == VOID and new.void_reason):
        return None
    times = ((old.at, new.at), (old.date, new.date))
    # Distinct spends with the same name.
    if not original.uid and any(a and b and a != b for a, b in times):
        return Discrepancy("missing", original)
    if _is_cost_no_lower(old, new) or _is_cost_no_lower(raised, new):
        return Discrepancy("cheapened", original, current)
    is_increased = is_same_event and _is_cost_no_lower(new, old)
    return Discrepancy("increased" if is_increased else "replaced", original, current)


def _is_only_annotated(old: Release, new: Release, session: Session) -> bool:
    """Return whether no edit can lower the charge, ignoring `terms` and `count`."""
    uses_dates = session.budget.per or any(limit.resets for limit in session.limits)
    optional_keys = (
        "id",
        "by",
        "account",
        "over_budget_reason",
        *(() if uses_dates else ("date", "at", "reads")),
    )
    ignored_keys = [
        "terms",
        "count",
        *_METADATA_KEYS,
        *(key for key in optional_keys if getattr(old, key) is None),
    ]
    ignored_keys += ["tags"] if set(old.tags) <= set(new.tags) else []
    return replace(new, **{key: getattr(old, key) for key in ignored_keys}) == old


def _is_cost_no_lower(row: Release, other: Release) -> bool:
    """Return whether the keys alone show that `row` costs at least `other` under any accountant."""
    defaults = {"sensitivity": 1, "dataset_appearances": 1, "delta": 0}
    values, other_values = (
        {**defaults, **x.terms.values(), "count": x.count} for x in (row, other)
    )
    # Only a declared δ is a cost; any other δ is the point at which ε is evaluated. Less noise
    # lowers the δ of a threshold.
    increasing_keys = (*_COST_INCREASING_KEYS, *(() if "mechanism" in values else ("delta",)))
    decreasing_keys = () if "threshold" in values else _COST_DECREASING_KEYS
    return values.keys() == other_values.keys() and all(
        values[key] == other_values[key]
        or key in (increasing_keys if values[key] > other_values[key] else decreasing_keys)
        for key in values
    )
