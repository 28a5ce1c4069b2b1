"""Input checks that the ledger operations share."""

from collections.abc import Iterable, Sequence

from dptui.accounting.balance import Balance, check_chargeable
from dptui.model.release import Release
from dptui.model.session import (
    CHANGE_FIELDS,
    Session,
    find_release_list_problems,
    format_release_location,
)
from dptui.values.errors import InputError, Problem
from dptui.values.fields import parse_fields_or_raise


def require_reason(reason: str, hint: str, key: str = "reason") -> str:
    values = parse_fields_or_raise({key: reason}, {key: CHANGE_FIELDS["reason"]._replace(key=key)})
    if key not in values:
        raise InputError.for_key(key, f"missing; {hint}")
    return str(values[key])


def check_unique_ids(
    session: Session, rows: Iterable[Release], replaced_rows: Iterable[Release] = ()
) -> None:
    """Raise InputError if one of `rows` reuses an id, other than one of `replaced_rows`."""
    if not (rows_with_id := [row for row in rows if row.id]):
        return
    used_ids = {row.id for row in session.releases} - {row.id for row in replaced_rows}
    for row in rows_with_id:
        if row.id in used_ids:
            raise InputError(
                Problem("id", f'"{row.id}" is already in use', format_release_location(row))
            )
        used_ids.add(row.id)


def validate_session(session: Session, new_rows: Sequence[Release]) -> Session:
    if problems := list(find_release_list_problems(session.releases)):
        raise InputError(*problems)
    if session.frozen:
        Balance(session)  # a new row can displace another from the frozen plan
    elif new_rows:
        check_chargeable(session, new_rows)
    return session
