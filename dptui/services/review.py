"""Reviewing, approving and comparing sessions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dptui.accounting.balance import Balance
from dptui.ledger.audit_info import AuditInfo
from dptui.model.session import Session
from dptui.values.errors import ConflictError, InputError, locate_errors
lazy from dptui.planning import approval, comparison
lazy from dptui.planning.review import AuditFinding, list_audit_findings


class SessionReview(NamedTuple):
    findings: Sequence[AuditFinding]
    approval_state: approval.ApprovalStatus | None
    """The latest approval, and what has changed since."""


def review_session(session: Session) -> SessionReview:
    return SessionReview(
        list_audit_findings(Balance(session)), approval.get_approval_status(session)
    )


def approve_session(
    session: Session,
    inputs: Mapping[str, str],
    audit_info: AuditInfo,
    displayed: Session | None = None,
) -> Session:
    """Record an approval.

    Raises:
        ConflictError: The settings or the releases differ from those that were `displayed`.
        OverBudgetError: The spends or the plan exceed the budget or a limit.
    """
    if displayed and _get_approved_content(session) != _get_approved_content(displayed):
        raise ConflictError("The session has changed just now. Check it, and approve again.")
    return approval.approve_plan(session, inputs, audit_info)


def _get_approved_content(session: Session) -> object:
    return session.budget, session.dataset, session.limits, session.releases


def compare_sessions(sessions: Mapping[str, Session]) -> comparison.PlanComparison:
    """Compare each session, by name, with the first, or a single one with its alternatives."""
    if not sessions:
        raise InputError.for_key("", "give the sessions to compare")
    if len(sessions) == 1:
        (session,) = sessions.values()
        if not session.alternatives:
            raise InputError.for_key(
                "", "the session has no alternative; give a second session to compare"
            )
        return comparison.compare_plans(comparison.summarize_alternatives(session))
    sides = []
    for name, session in sessions.items():
        with locate_errors(name):
            sides.append(comparison.summarize_plan(name, session))
    return comparison.compare_plans(sides)
