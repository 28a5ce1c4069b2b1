"""Operations that change the budget, the dataset or the limits, and record each change."""

from collections.abc import Mapping, Sequence
from copy import replace

from dptui.accounting.balance import Balance
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.locks import get_lockable_settings, get_locked_keys, pin_first_spend_settings
from dptui.ledger.validation import require_reason, validate_session
from dptui.model.budget import CAP_KEYS, Budget
from dptui.model.dataset import Dataset
from dptui.model.limit import Limit, find_limit_list_problems
from dptui.model.records import ChangeEntry, HistoryRecord, generate_uid
from dptui.model.session import Session
from dptui.values.errors import InputError
from dptui.values.fields import format_value


def set_budget(session: Session, budget: Budget, reason: str, audit_info: AuditInfo) -> Session:
    """Return `session` with `budget`, and a record of each changed cap.

    Raises:
        InputError: A locked setting changes, or `reason` is blank after the first spend.
    """
    session = pin_first_spend_settings(session)
    if session.has_spend_history and budget.order is None:  # keep the locked Rényi order
        budget = budget._replace(order=session.budget.order)
    keys = (*CAP_KEYS, "timezone") if session.has_spend_history else CAP_KEYS
    old, new = (
        {key: format_value(getattr(x, key)) for key in keys} for x in (session.budget, budget)
    )
    changed = _record_setting_changes(
        session, replace(session, budget=budget), old, new, reason, audit_info
    )
    return validate_session(changed, changed.releases)


def set_dataset(session: Session, dataset: Dataset, reason: str, audit_info: AuditInfo) -> Session:
    """Return `session` with `dataset`.

    Raising `appearances` raises the cost of past spends, but lowering it refunds nothing.
    """
    session = pin_first_spend_settings(session)
    keys = ["appearances"] if session.has_spend_history else []
    old, new = (
        {key: format_value(getattr(x, key)) for key in keys} for x in (session.dataset, dataset)
    )
    return pin_first_spend_settings(
        _record_setting_changes(
            session, replace(session, dataset=dataset), old, new, reason, audit_info
        )
    )


def set_limits(
    session: Session, limits: Sequence[Limit], reason: str, audit_info: AuditInfo
) -> Session:
    if problems := list(find_limit_list_problems(limits)):
        raise InputError(*problems)
    session = pin_first_spend_settings(session)
    old, new = (
        {get_limit_change_key(x): format_limit_settings(x) for x in group}
        for group in (session.limits, limits)
    )
    changed = _record_setting_changes(
        session, replace(session, limits=tuple(limits)), old, new, reason, audit_info
    )
    Balance(changed)
    return changed


def get_limit_change_key(limit: Limit) -> str:
    """Return the `key` of the history entries that record changes to `limit`."""
    return f"limit {limit.name}"


def format_limit_settings(limit: Limit | None) -> str:
    values = limit.values().items() if limit else ()
    return ", ".join(f"{key} {format_value(value)}" for key, value in values if key != "name")


def _record_setting_changes(
    before: Session,
    after: Session,
    old: Mapping[str, str],
    new: Mapping[str, str],
    reason: str,
    audit_info: AuditInfo,
) -> Session:
    """Return `after` with a record of each setting that differs between `old` and `new`."""
    settings, locked = get_lockable_settings(after), get_locked_keys(before)
    for key, value in get_lockable_settings(before).items():
        if key in locked and value != settings[key]:
            raise InputError.for_key(
                key, "is locked: it is valid only if set before the first spend"
            )
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    if keys and (before.has_spend_history or reason.strip()):
        reason = require_reason(reason, f"changing {keys[0]} after a spend needs one")
    changes = (
        ChangeEntry(
            key, old.get(key, ""), new.get(key, ""), reason.strip(), audit_info.by, audit_info.at
        )
        for key in keys
    )
    return (
        after.append_records(HistoryRecord(generate_uid(), change) for change in changes)
        if keys
        else after
    )
