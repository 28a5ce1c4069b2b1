"""Operations that record, import and void spends. Each returns a new, validated session."""

from collections.abc import Container, Mapping, Sequence
from copy import replace
from typing import Any, NamedTuple

from dptui.accounting.balance import check_chargeable
from dptui.accounting.rules import get_rule
from dptui.ledger.admission import admit_spends, compute_first_spend_locks
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.locks import pin_first_spend_settings, record_locks
from dptui.ledger.name_checks import check_parts, declare_new_parts
from dptui.ledger.replanning import rewrite_stored_plan
from dptui.ledger.row_edits import RowEdit, apply_row_edits, find_current_rows, find_release_index
from dptui.ledger.spend_dates import (
    check_window_has_started,
    resolve_allowance_date,
    resolve_data_window,
)
from dptui.ledger.validation import check_unique_ids, require_reason, validate_session
from dptui.model.identity import (
    compute_release_signature,
    get_import_key,
    get_plan_link,
    has_same_loss,
)
from dptui.model.records import ChangeEntry, HistoryRecord, SpendEntry, VoidEntry, generate_uid
from dptui.model.release import AUDIT_FIELDS, PLANNED, SPENT, VOID, Release, generate_serial
from dptui.model.session import Session, format_release_location
from dptui.model.tags import parse_tags
from dptui.values.date_ranges import DEFAULT_DATA_WINDOW
from dptui.values.errors import InputError, Problem
from dptui.values.fields import normalize_name, parse_fields_or_raise
from dptui.values.formatting import pluralize


class PlannedOccurrence(NamedTuple):
    """The first planned occurrence that a spend fulfils."""

    row: Release
    occurrence_index: int = 0

    @property
    def ordinal_and_total(self) -> tuple[int, int]:
        """The one-based number of this occurrence in the stored row, and that row's count."""
        stored_row, first, _ = self.row.origin or (self.row, 0, 0)
        return first + self.occurrence_index + 1, stored_row.count


class SpendRequest(NamedTuple):
    """A release to record, and the planned occurrence that it fulfils, if any."""

    release: Release
    planned: PlannedOccurrence | None = None
    stated_keys: Container[str] = ()
    """Which of `date` and `reads` the user gave, for a release that comes from the plan."""


def record_unplanned_spend(
    session: Session, release: Release, audit_info: AuditInfo, new_part: bool = False
) -> Session:
    """Record a release that was not in the plan."""
    return record_spend_requests(session, [SpendRequest(release)], audit_info, new_part)


def record_spend_requests(
    session: Session,
    requests: Sequence[SpendRequest],
    audit_info: AuditInfo,
    new_part: bool = False,
) -> Session:
    """Record `requests` atomically. The stored plan rows are not modified.

    Args:
        session: The current session.
        requests: The releases to record.
        audit_info: The user and time to record.
        new_part: Whether a spend may add a part to an existing partition.

    Returns:
        The session with one spend record for each request.

    Raises:
        InputError: A request is invalid.
        ConflictError: A planned row has changed since the request was resolved.
        OverBudgetError: The spends exceed the budget or a limit, or use reserved budget.
    """
    session = pin_first_spend_settings(session)
    spends = [x._replace(release=_prepare_spend(x, session, audit_info)) for x in requests]
    return _append_spends(session, session, spends, audit_info, new_part)


def _append_spends(
    before: Session,
    session: Session,
    spends: Sequence[SpendRequest],
    audit_info: AuditInfo,
    new_part: bool,
    exported_serials: Container[int] = (),
) -> Session:
    if unplanned_row := next((x.row for _, x, _ in spends if x and x.row.status != PLANNED), None):
        raise InputError.for_key("", f'"{unplanned_row.name}" is already {unplanned_row.status}')
    current_rows = find_current_rows(session, [planned.row for _, planned, _ in spends if planned])
    records = [
        _build_spend_record(
            session, release, planned and planned._replace(row=current_rows[planned.row.serial])
        )
        for release, planned, _ in spends
    ]
    after = session.append_records(records)
    rows = after.releases[-len(records) :]
    check_unique_ids(session, rows, replaced_rows=current_rows.values())
    validate_session(compute_first_spend_locks(after), rows)
    pairs = zip(records, spends, strict=True)
    exported_uids = {record.uid for record, x in pairs if x.release.serial in exported_serials}
    today = audit_info.clock.get_today(after.budget.timezone)
    locked = admit_spends(before, after, rows, today, new_part, exported_uids)
    if locked.frozen and not after.frozen and all(_is_as_planned(x, session) for x in spends):
        # Freeze the plan with its rows unsplit, so that every git branch freezes the same rows.
        unplanned_rows = (row for row, spend in zip(rows, spends, strict=True) if not spend.planned)
        locked = compute_first_spend_locks(
            session.with_releases((*session.releases, *unplanned_rows))
        )
    return record_locks(after, locked)


def _is_as_planned(spend: SpendRequest, session: Session) -> bool:
    """Return whether `spend` is unplanned, or costs exactly what its planned occurrence does."""
    release, planned, _ = spend
    if planned is None:
        return True
    row, day = planned.row, planned.row.get_due_date(planned.occurrence_index)
    date_ranges = {(x.reads or DEFAULT_DATA_WINDOW).get_range(day) for x in (row, release)}
    has_same_window = day is not None and release.date == day and len(date_ranges) == 1
    is_whole = release.count == row.count or not row.terms.disjoint
    return (
        (has_same_window or not session.budget.per)
        and is_whole
        and has_same_loss(release.terms, row.terms, session.dataset)
    )


def _build_spend_record(
    session: Session, release: Release, planned: PlannedOccurrence | None
) -> HistoryRecord:
    uid = generate_uid()
    release = replace(release, uid=uid, serial=generate_serial(), origin=None, known_as=None)
    if planned is None or planned.row.terms.path != release.terms.path:
        return HistoryRecord(uid, SpendEntry(release))
    row, occurrence_index = planned
    if release.count > row.count - occurrence_index:
        raise InputError.for_key(
            "count", f'only {row.count - occurrence_index:,} of "{row.name}" are planned'
        )
    stored_row, _, spent = row.origin or (row, 0, 0)
    # The last spend inherits the serial, and so the app's selection.
    if spent + release.count == stored_row.count:
        release = replace(release, serial=row.serial)
    elif release.id == row.id and release.count < row.count:
        release = replace(release, id=None)
    has_shared_link = get_plan_link(stored_row) in session.stored_ledger.shared_links
    due = row.get_due_date(occurrence_index) if stored_row.repeat or has_shared_link else None
    row_signature = compute_release_signature(stored_row) if has_shared_link else None
    return HistoryRecord(
        uid, SpendEntry(release, stored_row.known_as or stored_row.name, row_signature, due)
    )


def _prepare_spend(request: SpendRequest, session: Session, audit_info: AuditInfo) -> Release:
    """Return the spent release, with its cost inputs resolved and its plan-only keys reset."""
    release, planned, stated_keys = request
    if planned is None:
        stated_keys = {key for key in ("date", "reads") if getattr(release, key)}
    release = resolve_data_window(release, stated_keys, session, audit_info.clock)
    audit_values = {"by": audit_info.by, "account": audit_info.account}
    audit_values["over_budget_reason"] = release.over_budget_reason
    keys: dict[str, Any] = dict.fromkeys(AUDIT_FIELDS) | parse_fields_or_raise(
        audit_values, AUDIT_FIELDS
    )
    keys |= {"at": audit_info.at, "reserved": False, "locked": False, "weight": Release.weight}
    if release.count == 1:
        keys["repeat"] = None
    release = replace(
        release, status=SPENT, terms=release.terms.pin_for_spend(session.dataset), **keys
    )
    due = planned and planned.row.get_due_date(planned.occurrence_index)
    return _add_planned_tags(
        resolve_allowance_date(release, due, session, audit_info.clock), planned
    )


def _prepare_imported_spend(
    row: Release, planned: PlannedOccurrence | None, session: Session, audit_info: AuditInfo
) -> Release:
    """Return `row` ready to record. It keeps its date and user, as it is a past release."""
    clock, timezone = audit_info.clock, session.budget.timezone
    check_window_has_started(row, clock.get_possible_dates(timezone)[-1])
    row = replace(row, terms=row.terms.pin_appearances(session.dataset))
    last_date = row.allowance_date or row.get_due_date(row.count - 1) or (row.at and row.at.date())
    if last_date and last_date > clock.get_today(timezone):
        row = resolve_allowance_date(row, None, session, clock)
    account = audit_info.get_account_if_different(row.by)
    if any(limit.by and limit.covers(row.tags, account) for limit in session.limits):
        row = replace(row, account=account)  # a `by` column must not escape the importer's limit
    return _add_planned_tags(row, planned)


def _add_planned_tags(release: Release, planned: PlannedOccurrence | None) -> Release:
    """Add the planned row's tags, so that the spend counts against that row's limits."""
    if planned is None or set(planned.row.tags) <= set(release.tags):
        return release
    return replace(release, tags=parse_tags([*planned.row.tags, *release.tags]))


def void_spent_release(
    session: Session, row: Release, reason: str, audit_info: AuditInfo
) -> Session:
    """Void the spend `row`, which was never published. The row stays in the ledger.

    Raises:
        InputError: `row` is not spent, or `reason` is blank.
        ConflictError: `row` is no longer in `session`.
    """
    if row.status != SPENT:
        raise InputError.for_key("", f'only a spend can be voided; "{row.name}" is {row.status}')
    reason = require_reason(reason, "say why nothing was published", "void_reason")
    index = find_release_index(session, row)
    session = pin_first_spend_settings(session)
    row, stored_ledger = session.releases[index], session.stored_ledger
    if row.uid:
        return session.append_records(
            [
                HistoryRecord(
                    generate_uid(),
                    VoidEntry(row.uid, row.name, reason, audit_info.by, audit_info.at),
                )
            ]
        )
    # A table has no uid, and a void of its content would also match an equal table added later.
    voided = replace(
        row, status=VOID, void_reason=reason, voided_by=audit_info.by, voided_at=audit_info.at
    )
    rows = tuple(voided if x.serial == row.serial else x for x in stored_ledger.rows)
    return session.replace_stored_ledger(replace(stored_ledger, rows=rows))


def append_imported_rows(
    session: Session,
    rows: Sequence[Release],
    audit_info: AuditInfo,
    frozen: Sequence[Release] = (),
    *,
    new_part: bool = False,
    planned: Mapping[int, Release] | None = None,
    allow_duplicates: bool = False,
    exported_serials: Container[int] = (),
) -> Session:
    """Append imported rows atomically.

    Args:
        session: The current session.
        rows: The planned, spent and void rows to append.
        audit_info: The user and time of the import.
        frozen: The frozen plan that `rows` were exported with.
        new_part: Whether a row may add a part to an existing partition.
        planned: The planned row that each spent row fulfils, by the spent row's serial.
        allow_duplicates: Whether a row may equal an existing spend.
        exported_serials: The serials of the rows that dptui itself exported.

    Raises:
        InputError: A row is invalid or a duplicate.
        OverBudgetError: The spends exceed the budget or a limit, or use reserved budget.
    """
    if not allow_duplicates:
        _reject_duplicate_imports(session, rows)
    if frozen and (session.has_spend_history or session.releases):
        raise InputError.for_key("", "a frozen plan can only be imported into an empty session")
    if not new_part:
        check_parts(session, rows)
    session = before = pin_first_spend_settings(session)
    if unspent := [row for row in rows if row.status != SPENT]:
        check_unique_ids(session, unspent)
        view = apply_row_edits(session, [RowEdit(None, row) for row in unspent])
        session = session.replace_stored_ledger(rewrite_stored_plan(session.stored_ledger, view))
        session = replace(session, partitions=declare_new_parts(before, unspent))
    if frozen and get_rule(session.budget).requires_fixed_plan:
        session = record_locks(session, session.with_frozen_plan(frozen))
    occurrences = {serial: PlannedOccurrence(row) for serial, row in (planned or {}).items()}
    spends = [
        SpendRequest(
            _prepare_imported_spend(row, occurrences.get(row.serial), session, audit_info),
            occurrences.get(row.serial),
        )
        for row in rows
        if row.status == SPENT
    ]
    if not spends:
        return pin_first_spend_settings(validate_session(session, rows))
    if unspent and not session.frozen:
        check_chargeable(session, unspent)
    change = ChangeEntry(
        "import", "", pluralize(len(spends), "spent row"), "", audit_info.by, audit_info.at
    )
    return _append_spends(
        before,
        session.append_records([HistoryRecord(generate_uid(), change)]),
        spends,
        audit_info,
        new_part=True,
        exported_serials=exported_serials,
    )


def _reject_duplicate_imports(session: Session, rows: Sequence[Release]) -> None:
    spent = [row for row in rows if row.status == SPENT]
    names = {normalize_name(row.name) for row in spent}
    existing_keys = {
        get_import_key(row, session.dataset)
        for row in session.get_releases_by_status(SPENT)
        if normalize_name(row.name) in names
    }
    message = (
        "is already in the ledger; if it was published twice, give it another name, date or id"
    )
    if existing_keys and (
        duplicates := [
            row for row in spent if get_import_key(row, session.dataset) in existing_keys
        ]
    ):
        raise InputError(
            *(Problem("", message, format_release_location(row)) for row in duplicates)
        )
