"""Changing the budget, the dataset or a limit, with a recorded reason."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import replace
from typing import Any, NamedTuple

from dptui.accounting.settings import SETTINGS_FIELDS, parse_settings
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.locks import get_locked_keys
from dptui.ledger.recovery import discard_pending, get_setting_key
from dptui.ledger.settings import set_budget, set_dataset, set_limits
from dptui.ledger.validation import require_reason
from dptui.model.limit import LIMIT_FIELDS, Limit, read_limit
from dptui.model.records import ChangeEntry, Discrepancy, HistoryRecord, generate_uid
from dptui.model.session import CHANGE_FIELDS, Session
from dptui.services.changes import read_unset_keys
from dptui.values.errors import ConflictError, InputError
from dptui.values.fields import (
    Fields,
    format_suggestion,
    format_value,
    index_fields,
    normalize_key,
    normalize_name,
    parse_fields_or_raise,
)

# `by` is the author in every command, so a limit's own `by` is given as `user`.
LIMIT_ARGUMENTS = index_fields(
    *(
        field._replace(key="user") if field.key == "by" else field
        for field in LIMIT_FIELDS.values()
        if field.key != "name"
    )
)
_TEXT_ARGUMENTS = index_fields(
    LIMIT_FIELDS["name"]._replace(key="limit"), CHANGE_FIELDS["reason"], CHANGE_FIELDS["by"]
)


type AcceptPendingCallback = Callable[[Session, Sequence[Discrepancy], str, AuditInfo], Session]
"""Accepts the file's version of the given manual edits, and records the reason."""


class ConfigureRequest(NamedTuple):
    changes: Mapping[str, Any]
    """The new value of each key, or None to unset it."""
    limit_name: str | None
    remove: bool
    reason: str
    by: str | None


def read_configure_request(
    keys: Mapping[str, object],
    *,
    unset: Iterable[str] | str,
    limit: str | None,
    remove: bool,
    reason: str,
    by: str | None,
) -> ConfigureRequest:
    texts = parse_fields_or_raise({"limit": limit, "reason": reason, "by": by}, _TEXT_ARGUMENTS)
    limit_name, reason = texts.get("limit"), texts.get("reason", "")
    if limit_name is None and (remove or limit is not None):
        raise InputError.for_key("limit", "missing; give the name of the limit")
    fields = LIMIT_ARGUMENTS if limit_name else SETTINGS_FIELDS
    changes = _read_changes(keys, unset, fields)
    if remove and changes:
        raise InputError.for_key("remove", f"cannot be combined with {next(iter(changes))}")
    return ConfigureRequest(changes, limit_name, remove, reason, texts.get("by"))


def configure_session(
    session: Session,
    request: ConfigureRequest,
    audit_info: AuditInfo,
    accept_pending: AcceptPendingCallback,
) -> Session:
    """Apply `request`. If it has no changes, accept the manual edits that await a reason."""
    changes, limit_name, remove, reason, _ = request
    setting_keys = {normalize_name(f"limit {limit_name}")} if limit_name else set(changes)
    selected = [
        discrepancy
        for discrepancy in session.pending
        if not setting_keys or normalize_name(get_setting_key(discrepancy) or "") in setting_keys
    ]
    if not (changes or remove or selected):
        raise InputError.for_key("", "nothing to change; give a key and its new value")
    if session.has_spend_history:
        require_reason(reason, "a change after the first spend needs one")
    if not (changes or remove):
        return accept_pending(session, selected, reason, audit_info)
    # The session already has the file's version of a conflict, so the new value may equal it.
    if conflicts := [discrepancy for discrepancy in selected if discrepancy in session.conflicts]:
        session = accept_pending(session, conflicts, reason, audit_info)
    session = discard_pending(session, selected)
    if limit_name:
        return _change_limit(session, limit_name, None if remove else changes, reason, audit_info)
    return _change_settings(session, changes, reason, audit_info)


def apply_settings(
    session: Session, requested: Session, reason: str, audit_info: AuditInfo
) -> Session:
    """Copy the name, the budget and the dataset of `requested` to `session`."""
    session = set_dataset(session, requested.dataset, reason, audit_info)
    return replace(set_budget(session, requested.budget, reason, audit_info), name=requested.name)


def replace_limit(
    session: Session, old: Limit | None, new: Limit | None, reason: str, audit_info: AuditInfo
) -> Session:
    """Add `new` (no `old`), remove `old` (no `new`) or replace it.

    Raises:
        ConflictError: `old` is no longer in `session`.
    """
    limits = list(session.limits)
    if old and old not in limits:
        raise ConflictError("Someone has changed this limit meanwhile. Open it again.")
    index = limits.index(old) if old else len(limits)
    limits[index : index + 1] = [new] if new else []
    return set_limits(session, limits, reason, audit_info)


def get_locked_settings(session: Session) -> dict[str, object]:
    """Return the value of each setting that can no longer change, by key."""
    locked = get_locked_keys(session)
    return {key: value for key, value in get_settings(session).items() if key in locked}


def get_settings(session: Session) -> dict[str, object]:
    return {"name": session.name, **session.budget._asdict(), **session.dataset._asdict()}


def _read_changes(
    keys: Mapping[str, object], unset: Iterable[str] | str, fields: Fields
) -> dict[str, Any]:
    """Return the new value of each key, or None for one that is unset or superseded."""
    for key in {
        normalize_key(key) for key, value in keys.items() if value is not None
    } - fields.keys():
        if key in LIMIT_ARGUMENTS:
            raise InputError.for_key(
                "limit", f"missing; {key} is a key of a limit, so give its name"
            )
        if key in SETTINGS_FIELDS:
            raise InputError.for_key(key, "is not a key of a limit; change it in a separate call")
    values = parse_fields_or_raise(keys, fields)
    unset_keys = read_unset_keys(unset, values, fields)
    return dict.fromkeys(sorted(unset_keys | _find_superseded_keys(values, fields))) | values


def _find_superseded_keys(keys: Collection[str], fields: Fields) -> set[str]:
    """Return the alternatives to `keys`, such as `rho` for `epsilon`."""
    return {
        other
        for key in keys
        for other, field in fields.items()
        if key in field.alternative_keys or other in fields[key].alternative_keys
    }


def _change_settings(
    session: Session, changes: Mapping[str, object], reason: str, audit_info: AuditInfo
) -> Session:
    old_values = get_settings(session)
    requested = parse_settings({**old_values, **changes})
    updated = apply_settings(session, requested, reason, audit_info)
    if not reason:
        return updated
    # The ledger records only the keys that need a reason. Record `reason` for the others too.
    recorded_keys = {change.key for change in updated.changes[len(session.changes) :]}
    return updated.append_records(
        HistoryRecord(
            generate_uid(),
            ChangeEntry(
                key,
                format_value(old_values[key]),
                format_value(value),
                reason,
                audit_info.by,
                audit_info.at,
            ),
        )
        for key, value in get_settings(updated).items()
        if value != old_values[key] and key not in recorded_keys
    )


def _change_limit(
    session: Session,
    name: str,
    changes: Mapping[str, object] | None,
    reason: str,
    audit_info: AuditInfo,
) -> Session:
    """Add or change the limit `name`, or remove it if `changes` is None."""
    existing = next(
        (limit for limit in session.limits if normalize_name(limit.name) == normalize_name(name)),
        None,
    )
    if changes is not None:
        values = existing.values() if existing else {"name": name}
        values |= {"by" if key == "user" else key: value for key, value in changes.items()}
        return replace_limit(session, existing, read_limit(values), reason, audit_info)
    if not existing:
        suggestion = format_suggestion(name, (limit.name for limit in session.limits))
        raise InputError.for_key("limit", f'there is no limit "{name}"{suggestion}')
    return replace_limit(session, existing, None, reason, audit_info)
