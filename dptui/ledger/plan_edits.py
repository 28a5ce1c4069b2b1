"""Operations on the plan, its alternatives and its approvals, and edits of single steps."""

from collections.abc import Sequence
from copy import replace

from dptui.accounting.schedule import ScheduleStep
from dptui.ledger.locks import pin_first_spend_settings
from dptui.ledger.name_checks import declare_new_parts
from dptui.ledger.replanning import rewrite_stored_plan
from dptui.ledger.row_edits import RowEdit, apply_row_edits, find_release_index
from dptui.ledger.validation import check_unique_ids, validate_session
from dptui.model.records import ApprovalEntry, HistoryRecord, generate_uid
from dptui.model.release import PLANNED, Release, generate_serial
from dptui.model.remainders import iter_remaining_rows
from dptui.model.session import AlternativePlan, Session
from dptui.values.errors import InputError


def apply_plan_edits(session: Session, edits: Sequence[RowEdit]) -> Session:
    """Apply `edits` atomically. The resulting plan may exceed the budget.

    Raises:
        InputError: An edit targets a spend, or a new row is invalid or reuses an id.
        ConflictError: The `old` row of an edit is no longer in `session`.
    """
    if any(row and row.status != PLANNED for edit in edits for row in (edit.old, edit.new)):
        raise InputError.for_key(
            "", "a spend cannot be changed or removed, only voided with a reason"
        )
    edits = [edit._replace(new=edit.new and _clear_over_budget_reason(edit.new)) for edit in edits]
    session = pin_first_spend_settings(session)
    changed = session.replace_stored_ledger(
        rewrite_stored_plan(session.stored_ledger, apply_row_edits(session, edits))
    )
    new_rows = [edit.new for edit in edits if edit.new]
    changed = replace(changed, partitions=declare_new_parts(session, new_rows))
    rows_with_new_id = [new for old, new, _ in edits if new and not (old and old.id == new.id)]
    check_unique_ids(
        session, rows_with_new_id, replaced_rows=[edit.old for edit in edits if edit.old]
    )
    return validate_session(changed, new_rows)


def _clear_over_budget_reason(row: Release) -> Release:
    """Clear `over_budget_reason`, so that a copy of a spend cannot bypass admission."""
    return replace(row, over_budget_reason=None) if row.over_budget_reason else row


def set_alternatives(session: Session, alternatives: Sequence[AlternativePlan]) -> Session:
    return replace(session, alternatives=tuple(alternatives))


def record_approval(session: Session, approval: ApprovalEntry) -> Session:
    return pin_first_spend_settings(session).append_records(
        [HistoryRecord(generate_uid(), approval)]
    )


def extract_step_row(step: ScheduleStep) -> Release:
    """Return `step` as a separate row."""
    if step.row.count == step.count:
        return step.row
    return _copy_with_new_identity(replace(step.row, count=1, date=step.date, repeat=None))


def copy_as_planned(row: Release) -> Release:
    """Return a planned copy of `row`, without its identity and audit fields."""
    if row.status == PLANNED:
        return _copy_with_new_identity(row)
    terms = replace(row.terms, dataset_appearances=1)
    return Release(
        row.name, PLANNED, terms, row.count, tags=row.tags, note=row.note, study=row.study
    )


def _copy_with_new_identity(row: Release) -> Release:
    return replace(row, id=None, serial=generate_serial(), origin=None, known_as=None)


def build_step_edits(session: Session, step: ScheduleStep, new: Release | None) -> list[RowEdit]:
    """Return the edits that replace `step` with `new`, or skip it if `new` is None.

    The other steps of its row keep their parameters and dates.
    """
    row, occurrence = step
    if new is None and not row.repeat:
        return [RowEdit(row, replace(row, count=row.count - 1) if row.count > step.count else None)]
    before = [replace(row, count=occurrence)] if occurrence else []
    after = [
        _copy_with_new_identity(part) if occurrence else part
        for part in iter_remaining_rows(row, occurrence + 1)
    ]
    return _build_split_edits(session, row, [*before, *([new] if new else []), *after])


def _build_split_edits(session: Session, row: Release, parts: Sequence[Release]) -> list[RowEdit]:
    successor = next(
        (part for part in parts if part.serial == row.serial), parts[0] if parts else None
    )
    first_index = find_release_index(session, row)
    insertions = [
        RowEdit(None, part, first_index + offset)
        for offset, part in enumerate(parts)
        if part is not successor
    ]
    return [RowEdit(row, successor), *insertions]
