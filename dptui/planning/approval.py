"""Approval of a budget and its plan, and detection of later changes."""

from collections.abc import Mapping
from typing import NamedTuple

from dptui.accounting.balance import Balance
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.name_checks import check_declared_parts
from dptui.ledger.plan_edits import record_approval
from dptui.ledger.refusals import build_over_budget_error, format_overrun
from dptui.model.records import ApprovalEntry
from dptui.model.release import PLANNED, Release
from dptui.model.session import Session
from dptui.planning.differences import ReleaseDifference, diff_releases
from dptui.values import fields
from dptui.values.fields import Field, format_value, index_fields, parse_fields_or_raise

APPROVAL_FIELDS = index_fields(
    Field("by", "Approved by", fields.parse_text, "The approving person or committee.", "you"),
    Field("note", "Note", fields.parse_text, "Where the decision is recorded.", "like minute 12"),
)
_SPEND_COUNT_KEY = "spends"
"""The settings key for the spend count at approval, which identifies later spends."""
_IGNORED_SETTING_KEYS = ("order", "audience")
"""The first spend may set `order`, and `audience` affects no cost."""


class SettingChange(NamedTuple):
    key: str
    old: str
    new: str


class ApprovalStatus(NamedTuple):
    """The latest approval and the changes made since."""

    approval: ApprovalEntry
    settings: list[SettingChange]
    releases: list[ReleaseDifference]

    @property
    def has_changed(self) -> bool:
        return bool(self.settings or self.releases)


def approve_plan(session: Session, inputs: Mapping[str, str], audit_info: AuditInfo) -> Session:
    """Return `session` with a new approval.

    Raises:
        OverBudgetError: The spends or the plan exceed the budget or a limit.
        InputError: A row names a partition outside `[partitions]`.
    """
    values = parse_fields_or_raise(inputs, APPROVAL_FIELDS)
    check_declared_parts(session, session.releases)
    balance = Balance(session, as_of=audit_info.clock.get_today(session.budget.timezone))
    if exceeded_usage := next(
        (x.spent for x in (balance, *balance.limits) if not x.spent.fits), None
    ):
        cause = f"the ledger is overspent, as {format_overrun(session.budget, exceeded_usage)}"
        message = f"Refused: {cause}. Raise the cap with a reason, then approve it."
        raise build_over_budget_error(message, session.budget, exceeded_usage)
    if balance.first_violation:
        overrun = format_overrun(session.budget, balance.first_violation)
        message = f"Refused: the plan does not fit, as {overrun}. Fix it, then approve it."
        raise build_over_budget_error(message, session.budget, balance.first_violation)
    approver = values.get("by", audit_info.by)
    approval = ApprovalEntry(
        approver,
        audit_info.at,
        values.get("note", ""),
        (*_format_settings(session).items(), (_SPEND_COUNT_KEY, str(len(_list_spends(session))))),
        tuple(map(_strip_metadata, session.get_releases_by_status(PLANNED))),
        audit_info.get_account_if_different(approver),
    )
    return record_approval(session, approval)


def _strip_metadata(row: Release) -> Release:
    """Return `row` without the fields, such as `note` and `weight`, that need no approval."""
    timing = row.count, row.date, row.repeat, row.reads
    return Release(row.name, PLANNED, row.terms, *timing, tags=row.tags, reserved=row.reserved)


def _list_spends(session: Session) -> list[Release]:
    return [row for row in session.releases if row.status != PLANNED]


def _format_settings(session: Session) -> dict[str, str]:
    values = session.budget._asdict() | session.dataset._asdict()
    settings = {
        key: format_value(x) for key, x in values.items() if x and key not in _IGNORED_SETTING_KEYS
    }
    for limit in session.limits:
        entries = (f"{key} {format_value(x)}" for key, x in limit.values().items() if key != "name")
        settings[f"limit {limit.name}"] = ", ".join(entries)
    return settings


def get_approval_status(session: Session) -> ApprovalStatus | None:
    """Return None if `session` has no approval. Spending an approved row is not a change."""
    if not session.approvals:
        return None
    approval = max(reversed(session.approvals), key=lambda entry: entry.at)
    approved_settings, current_settings = dict(approval.settings), _format_settings(session)
    spend_count = approved_settings.pop(_SPEND_COUNT_KEY, "")
    spends = sorted(_list_spends(session), key=lambda row: row.at or approval.at)
    later_spends = spends[int(spend_count) if spend_count.isdecimal() else 0 :]
    changes = (
        SettingChange(key, approved_settings.get(key, ""), current_settings.get(key, ""))
        for key in approved_settings | current_settings
    )
    return ApprovalStatus(
        approval,
        [change for change in changes if change.old != change.new],
        diff_releases(
            approval.plan,
            [*later_spends, *session.get_releases_by_status(PLANNED)],
            session.dataset.adjacency,
        ),
    )
