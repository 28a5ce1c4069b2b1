"""Admission control: every new spend is checked against the budget, limits and reservations."""

import datetime as dt
from collections.abc import Container, Mapping, Sequence
from copy import replace

from dptui.accounting.balance import Balance, locate_charge_errors
from dptui.accounting.charge import create_charge
from dptui.accounting.rules import get_rule
from dptui.accounting.scope import BudgetScope, create_scopes
from dptui.accounting.usage import BudgetUsage
from dptui.ledger.name_checks import (
    check_declared_parts,
    check_parts,
    find_tag_problems,
    get_new_partition_notices,
)
from dptui.ledger.refusals import build_spend_rejection, format_overrun
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.mechanisms.sensitivity import CONTRIBUTION_BOUND_KEYS, find_sensitivity_problems
from dptui.model.dataset import Dataset
from dptui.model.release import PLANNED, SPENT, VOID, Release
from dptui.model.session import Session, format_release_location
from dptui.values.errors import InputError, Problem
from dptui.values.fields import is_placeholder_reason


def admit_spends(
    before: Session,
    after: Session,
    spends: Sequence[Release],
    today: dt.date,
    new_part: bool = False,
    exported_uids: Container[str] = (),
) -> Session:
    """Check `spends`, and return `after` with the settings that a first spend locks.

    Only a spend with an `over_budget_reason`, which is already published, may exceed a cap.

    Args:
        before: The session without `spends`.
        after: The session with `spends`.
        spends: The new spends, as rows of `after.releases`.
        today: The current date in the budget's time zone.
        new_part: Whether a spend may add a part to an existing partition.
        exported_uids: Spends exported from another session, which keep the contribution bounds that
            were assumed there.

    Raises:
        InputError: A spend has invalid privacy parameters, tags or part.
        OverBudgetError: The spends exceed the budget or a limit, or use reserved budget.
    """
    checked_spends = [row for row in spends if is_placeholder_reason(row.over_budget_reason or "")]
    problems = [
        problem._replace(place=format_release_location(row))
        for row in spends
        for problem in _find_term_problems(row, after.dataset)
        if not (problem.key in CONTRIBUTION_BOUND_KEYS and row.uid in exported_uids)
    ]
    if problems := [*problems, *find_tag_problems(before, spends)]:
        raise InputError(*problems)
    if not new_part:
        check_parts(before, spends)
    is_freezing = get_rule(before.budget).requires_fixed_plan and not before.has_spend_history
    parts = {row.terms.path for row in spends}
    check_declared_parts(
        before,
        [
            row
            for row in before.releases
            if not row.uid
            and (row.status == SPENT or (is_freezing and row.terms.path not in parts))
        ],
    )
    planned_parameters = _get_matched_plan_parameters(before, spends)
    locked = checked_session = compute_first_spend_locks(after, planned_parameters)
    if len(checked_spends) < len(spends):
        exempt_serials = {row.serial for row in spends} - {row.serial for row in checked_spends}
        non_exempt_rows = tuple(row for row in after.releases if row.serial not in exempt_serials)
        checked_session = compute_first_spend_locks(
            replace(after, budget=locked.budget).with_releases(non_exempt_rows), planned_parameters
        )
    for scope in create_scopes(checked_session, today):
        if covered_spends := [row for row in checked_spends if scope.covers(row)]:
            _check_scope(
                scope,
                before,
                checked_session,
                covered_spends,
                bool(scope.plan) and not after.frozen,
            )
    return locked


def _find_term_problems(spend: Release, dataset: Dataset) -> list[Problem]:
    """Validate the parameters. An already published spend needs only its contribution bound."""
    problems = [
        *spend.terms.validate_new_spend(dataset),
        *find_sensitivity_problems(spend.terms),
    ]
    if problems and not is_placeholder_reason(spend.over_budget_reason or ""):
        return [problem for problem in problems if problem.key in CONTRIBUTION_BOUND_KEYS]
    return problems


def _get_matched_plan_parameters(
    before: Session, spends: Sequence[Release]
) -> dict[int, PrivacyParameters]:
    """Return the parameters of the planned row that each first spend matches, by serial.

    A spend may be only the first segment of a planned training run.
    """
    if before.frozen:
        return {}
    charges = [create_charge(row, before.dataset) for row in spends]
    plan = before.get_releases_by_status(PLANNED)
    matched_charges = get_rule(before.budget).assign_slots(
        charges, spends, plan, before.dataset, before.budget.calendar
    )
    return {row.serial: charge.terms for row, charge in zip(spends, matched_charges, strict=True)}


def _check_scope(
    scope: BudgetScope, before: Session, after: Session, spends: list[Release], freezes_plan: bool
) -> None:
    """Raise OverBudgetError if `spends` exceed `scope` in a period or allowance they affect."""
    new_charges = [] if freezes_plan else [create_charge(row, scope.dataset) for row in spends]

    def compute_usage(rows: Sequence[Release]) -> BudgetUsage:
        try:
            return scope.compute_usage(scope.create_charges(rows), new_charges)
        except InputError as error:
            raise locate_charge_errors(scope, rows, error) from None

    spent = after.get_releases_by_status(SPENT)
    if not (usage := compute_usage(spent)).fits:
        raise build_spend_rejection(after.budget, usage, freezes_plan)
    reserved = _get_reserved_rows(scope, after)
    if reserved and not (usage := compute_usage([*spent, *reserved])).fits:
        # If the reserved rows already exceeded the cap, one of them may still be spent as planned.
        previous_usage = compute_usage(
            [*before.get_releases_by_status(SPENT), *_get_reserved_rows(scope, before)]
        )
        if (
            previous_usage.fits
            or usage.share > previous_usage.share
            or usage.delta > previous_usage.delta
        ):
            names = list(dict.fromkeys(row.name for row in reserved))
            raise build_spend_rejection(after.budget, usage, reserved=names)


def _get_reserved_rows(scope: BudgetScope, session: Session) -> list[Release]:
    return [
        row for row in session.get_releases_by_status(PLANNED) if row.reserved and scope.covers(row)
    ]


def collect_change_notices(before: Session, after: Session) -> list[str]:
    """Return warnings about the change from `before` to `after`."""
    messages = get_new_partition_notices(before, after)
    is_planned = any(row.status == PLANNED for row in after.releases)
    try:
        if is_planned and (violation := Balance(after).first_violation) and Balance(before).fits:
            messages.append(f"The plan no longer fits: {format_overrun(after.budget, violation)}.")
    except InputError as error:  # an invalid planned row must not block other spends
        messages.append(f"The plan cannot be charged: {error.problems[0]}.")
    return messages


def compute_first_spend_locks(
    session: Session, planned: Mapping[int, PrivacyParameters] | None = None
) -> Session:
    """Return `session` with what its accountant locks: a frozen plan or a Rényi order."""
    rows = [row for row in session.releases if row.status != VOID]
    if planned:
        rows = [replace(x, terms=planned[x.serial]) if x.serial in planned else x for x in rows]
    return get_rule(session.budget).lock_settings(session, rows)


def compute_existing_locks(session: Session) -> Session:
    """Return `session` with the locks that its manually entered spends imply."""
    if not session.has_spend_history:
        return session
    rule = get_rule(session.budget)
    return rule.lock_settings(session, rule.get_frozen_plan(session) or session.releases)
