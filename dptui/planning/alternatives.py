"""Alternative plans for the same budget, stored in the session for comparison and adoption."""

from collections import Counter
from collections.abc import Iterator
from copy import replace
from itertools import zip_longest

from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.plan_edits import apply_plan_edits, set_alternatives
from dptui.ledger.row_edits import RowEdit
from dptui.model.release import PLANNED, SPENT, Release, generate_serial
from dptui.model.remainders import iter_remaining_rows
from dptui.model.session import AlternativePlan, Session
from dptui.planning.differences import RowKey, get_row_key, group_by_row_key
from dptui.values import fields
from dptui.values.errors import InputError
from dptui.values.fields import (
    Field,
    format_suggestion,
    index_fields,
    normalize_name,
    parse_fields_or_raise,
)

ALTERNATIVE_FIELDS = index_fields(
    Field("name", "Name", fields.parse_text, "A unique name for this plan.", "like More for blocks")
)


def save_alternative(session: Session, name: str, audit_info: AuditInfo) -> Session:
    """Return `session` with a copy of the current plan stored as `name`."""
    name = parse_fields_or_raise({"name": name}, ALTERNATIVE_FIELDS).get("name", "")
    if not name:
        raise InputError.for_key("name", "missing; give a name for the alternative")
    if any(normalize_name(other.name) == normalize_name(name) for other in session.alternatives):
        raise InputError.for_key(
            "name", "is in use; choose another, or discard that alternative first"
        )
    rows = tuple(
        replace(row, serial=generate_serial()) for row in session.get_releases_by_status(PLANNED)
    )
    return set_alternatives(
        session, (*session.alternatives, AlternativePlan(name, rows, audit_info.at))
    )


def discard_alternative(session: Session, name: str) -> Session:
    discarded = get_alternative(session, name)
    return set_alternatives(session, tuple(x for x in session.alternatives if x is not discarded))


def get_alternative(session: Session, name: str) -> AlternativePlan:
    for alternative in session.alternatives:
        if normalize_name(alternative.name) == normalize_name(name):
            return alternative
    hint = format_suggestion(name, (alternative.name for alternative in session.alternatives))
    raise InputError.for_key("name", f'no alternative is called "{name}"{hint}')


def build_adoption_edits(session: Session, name: str) -> list[RowEdit]:
    """Return the edits that replace the plan with alternative `name`, omitting equal rows."""
    current_rows = group_by_row_key(session.get_releases_by_status(PLANNED))
    alternative_rows = group_by_row_key(_iter_unspent_rows(session, get_alternative(session, name)))
    pairs = (
        zip_longest(current_rows.get(key, ()), alternative_rows.get(key, ()))
        for key in current_rows | alternative_rows
    )
    return [RowEdit(old, new) for matched_rows in pairs for old, new in matched_rows if old != new]


def adopt_alternative(session: Session, name: str) -> Session:
    return apply_plan_edits(session, build_adoption_edits(session, name))


def _iter_unspent_rows(session: Session, alternative: AlternativePlan) -> Iterator[Release]:
    """Yield the rows of `alternative`, minus the queries spent since it was saved."""
    spent, saved_at = Counter[RowKey](), alternative.at
    for row in session.get_releases_by_status(SPENT):
        if saved_at and row.at and row.at > saved_at:
            spent[get_row_key(row)] += row.count
    for row in alternative.releases:
        spent_count = min(spent[get_row_key(row)], row.count)
        spent[get_row_key(row)] -= spent_count
        yield from iter_remaining_rows(row, spent_count) if spent_count else [row]
