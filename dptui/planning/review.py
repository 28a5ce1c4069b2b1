"""Review checks. They are advisory: the absence of findings does not show that ε is safe."""

import math
from collections.abc import Iterator, Sequence
from copy import replace
from fractions import Fraction
from typing import Literal, NamedTuple

from dptui.accounting.balance import Balance, compute_lifetime_usage, get_epsilon_budget
from dptui.accounting.breakdown import build_plan_loss
from dptui.accounting.rules import RULES, AccountingRule
from dptui.accounting.schedule import find_first_violating_release
from dptui.accounting.usage import BudgetUsage
from dptui.losses.bounds import ZERO
from dptui.mechanisms.adjacency import ADD_REMOVE
from dptui.mechanisms.dp_sgd import DpSgdMechanism
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.mechanisms.randomized_response import RandomizedResponseMechanism
from dptui.model.budget import Budget
from dptui.model.records import ChangeEntry
from dptui.model.release import PLANNED, SPENT, VOID, Release
from dptui.model.session import Session
from dptui.numerics import concentrated
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.planning.approval import ApprovalStatus, get_approval_status
from dptui.planning.calibrator.request import suggest_delta
from dptui.values.errors import InputError
from dptui.values.numbers import parse_number
from dptui.values.rounding import Real, to_float_down, to_float_up

FindingKind = Literal[
    "lost",
    "pending",
    "journal",
    "overspent",
    "plan-over",
    "noise",
    "delta",
    "presence",
    "forced",
    "raised-cap",
    "changed-dataset",
    "unapproved",
    "single-repeat",
    "epsilon",
    "lifetime",
    "unit",
    "rule",
]
SERIOUS_FINDING_KINDS: frozenset[FindingKind] = frozenset(
    {"lost", "pending", "journal", "overspent", "plan-over", "noise", "delta", "presence"}
)
"""The kinds that indicate that the declared guarantee does not hold."""

EPSILON_WARNING_THRESHOLDS = {"public": 3, "internal": 5, "model-training": 10, None: 10}
DEFAULT_RECORD_COUNT = 10_000
"""The record count that δ is compared with if the session declares none."""
_MIN_IMPROVEMENT_RATIO = 1.5
"""ε grows as the square root of the count, so this ratio allows about twice as many releases."""


class AuditFinding(NamedTuple):
    """The result of one review check. `kind` determines which optional fields are set."""

    kind: FindingKind
    balance: Balance
    """The balance of the budget, or of the exceeded limit."""
    releases: Sequence[Release] = ()
    changes: Sequence[ChangeEntry] = ()
    epsilon: Real | None = None
    delta: Fraction | None = None
    approval_status: ApprovalStatus | None = None
    recommended_balance: Balance | None = None
    """The balance of the same plan under the recommended accountant."""


def list_audit_findings(balance: Balance) -> list[AuditFinding]:
    """Return at most one finding of each kind, in decreasing order of severity."""
    checks = (
        *(
            _check_integrity,
            _check_overspend,
            _check_noise_sufficiency,
            _check_large_delta,
            _check_membership_leak,
            _check_forced_spends,
        ),
        *(
            _check_late_changes,
            _check_approval,
            _check_single_repeats,
            _check_large_epsilon,
            _check_privacy_unit,
            _check_accountant_choice,
        ),
    )
    return [finding for check in checks for finding in check(balance)]


def _check_integrity(balance: Balance) -> Iterator[AuditFinding]:
    if balance.session.lost:
        yield AuditFinding("lost", balance)
    if balance.session.pending:
        yield AuditFinding("pending", balance)
    if balance.session.journal_error:
        yield AuditFinding("journal", balance)


def _check_overspend(balance: Balance) -> Iterator[AuditFinding]:
    if balance.fits:
        return
    scopes = (balance, *balance.limits)
    if overspent := next(
        (scope_balance for scope_balance in scopes if not scope_balance.spent.fits), None
    ):
        yield AuditFinding("overspent", overspent)
    else:
        yield AuditFinding(
            "plan-over", balance, list(filter(None, [find_first_violating_release(balance)]))
        )


def _check_noise_sufficiency(balance: Balance) -> Iterator[AuditFinding]:
    results: dict[PrivacyParameters, bool] = {}

    def has_insufficient_noise(row: Release) -> bool:
        if row.terms not in results:
            raise_if_cancelled()
            results[row.terms] = row.mechanism.get_required_noise() is not None
        return results[row.terms]

    if insufficient := [
        row for row in balance.rows if row.status != VOID and has_insufficient_noise(row)
    ]:
        yield AuditFinding("noise", balance, insufficient)


def get_record_count(session: Session) -> int | None:
    """Return `dataset.records`, or otherwise the maximum `records` of any release."""
    record_counts = (row.terms.values().get("records", 0) for row in session.releases)
    return session.dataset.records or max(record_counts, default=0) or None


def _check_large_delta(balance: Balance) -> Iterator[AuditFinding]:
    delta = max(balance.session.budget.delta, balance.projected.delta)
    if delta * (get_record_count(balance.session) or DEFAULT_RECORD_COUNT) >= 1:
        yield AuditFinding("delta", balance, delta=delta)


def _check_membership_leak(balance: Balance) -> Iterator[AuditFinding]:
    """Randomized response reveals the report count, so it does not satisfy add-remove DP."""
    rows = (row for row in balance.rows if row.status != VOID)
    if balance.session.dataset.adjacency == ADD_REMOVE and (
        local := [
            row for row in rows if isinstance(row.mechanism.innermost, RandomizedResponseMechanism)
        ]
    ):
        yield AuditFinding("presence", balance, local)


def _check_forced_spends(balance: Balance) -> Iterator[AuditFinding]:
    if forced := [
        row for row in balance.session.get_releases_by_status(SPENT) if row.over_budget_reason
    ]:
        yield AuditFinding("forced", balance, forced)


def _check_single_repeats(balance: Balance) -> Iterator[AuditFinding]:
    """Check for `repeat` without `count`, which is valid only in hand-edited or stored rows."""
    rows = (row for row in balance.session.get_releases_by_status(PLANNED) if not row.origin)
    if single := [row for row in rows if row.repeat and row.count == 1]:
        yield AuditFinding("single-repeat", balance, single)


def _check_late_changes(balance: Balance) -> Iterator[AuditFinding]:
    session = balance.session
    late = _list_changes_after_first_spend(session)
    if raised := [
        change
        for change in late
        if change.key in ("epsilon", "rho", "delta") and _is_increase(change)
    ]:
        yield AuditFinding("raised-cap", balance, changes=raised)
    # The ledger rejects both changes, but the history of an older file may contain them.
    if altered := [
        change
        for change in late
        if change.key == "adjacency" or _lowers_spent_cost(change, session)
    ]:
        yield AuditFinding("changed-dataset", balance, changes=altered)


def _list_changes_after_first_spend(session: Session) -> list[ChangeEntry]:
    """Compare timestamps. Break ties by `reason`, which is required after the first spend."""
    if not (session.has_spend_history and session.changes):
        return []
    times = [row.at for row in session.releases if row.status != PLANNED]
    first = min(filter(None, times), default=None)
    is_first_known = all(times)

    def is_late(change: ChangeEntry) -> bool:
        if change.at is None or (first and change.at > first):
            return True
        return bool(change.reason) and (change.at == first or not is_first_known)

    return list(filter(is_late, session.changes))


def _parse_amount(text: str) -> Fraction | None:
    try:
        return parse_number(text)
    except ValueError:
        return None


def _is_increase(change: ChangeEntry) -> bool:
    """Return whether the cap increased. A new unit or an unparsable value counts as an increase."""
    old, new = _parse_amount(change.old), _parse_amount(change.new)
    return bool(change.new) and (old is None or new is None or new > old)


def _lowers_spent_cost(change: ChangeEntry, session: Session) -> bool:
    """Return whether `change` lowered the `appearances` charged for an earlier spend."""
    if change.key != "appearances":
        return False
    earlier = (
        row.terms
        for row in session.get_releases_by_status(SPENT)
        if not (row.terms.appearances or (row.at and change.at and row.at >= change.at))
    )
    old_value = _parse_amount(change.old) or 0
    return any(parameters.get_group_size(session.dataset) < old_value for parameters in earlier)


def _check_approval(balance: Balance) -> Iterator[AuditFinding]:
    if (status := get_approval_status(balance.session)) and status.has_changed:
        yield AuditFinding("unapproved", balance, approval_status=status)


def _check_large_epsilon(balance: Balance) -> Iterator[AuditFinding]:
    session = balance.session
    threshold = EPSILON_WARNING_THRESHOLDS[session.dataset.audience]
    delta = session.budget.delta
    if session.budget.rho is not None and not delta:
        delta = suggest_delta(get_record_count(session))

    def convert_to_epsilon(epsilon: Real | None, rho: Fraction | None) -> Real:
        if epsilon is None:
            return concentrated.convert_rho_to_epsilon(
                to_float_up(rho or ZERO), to_float_down(delta)
            )
        return epsilon

    plan, cap = (
        balance.projected,
        convert_to_epsilon(get_epsilon_budget(balance.session.budget), session.budget.rho),
    )
    if threshold < (total := convert_to_epsilon(plan.epsilon, plan.rho)) < math.inf:
        yield AuditFinding(
            "epsilon", balance, balance.rows, epsilon=total, delta=plan.delta or delta
        )
    elif cap > threshold:
        yield AuditFinding("epsilon", balance, epsilon=cap, delta=delta)
    elif session.budget.per:
        lifetime_usage = compute_lifetime_usage(balance)
        if (
            lifetime_usage is None
            or convert_to_epsilon(lifetime_usage.epsilon, lifetime_usage.rho) > threshold
        ):
            yield AuditFinding("lifetime", balance)


def _check_privacy_unit(balance: Balance) -> Iterator[AuditFinding]:
    if not balance.session.dataset.unit:
        yield AuditFinding("unit", balance)


def _check_accountant_choice(balance: Balance) -> Iterator[AuditFinding]:
    """Recommend another accountant, preferring fully adaptive composition to a fixed plan."""
    session, current_usage, current_rule = balance.session, balance.projected, balance.scope.rule
    if (
        session.has_spend_history
        or current_rule.requires_fixed_plan
        or not (get_epsilon_budget(balance.session.budget) and current_usage.epsilon)
    ):
        return
    has_training = any(isinstance(row.mechanism.innermost, DpSgdMechanism) for row in balance.rows)
    candidate_rules = (
        rule for rule in RULES.values() if rule is not current_rule and not rule.sums_epsilons
    )
    for rule in sorted(
        candidate_rules,
        key=lambda r: (r.requires_fixed_plan, has_training and not r.credits_sampled_training),
    ):
        candidate = _compute_balance_with_rule(rule, balance)
        if candidate and _is_significant_improvement(candidate.projected, current_usage):
            yield AuditFinding("rule", balance, recommended_balance=candidate)
            return


def _is_significant_improvement(candidate: BudgetUsage, current_usage: BudgetUsage) -> bool:
    if (
        candidate.epsilon is None
        or current_usage.epsilon is None
        or candidate.exceeds not in (None, "epsilon")
    ):
        return False
    return candidate.epsilon * _MIN_IMPROVEMENT_RATIO <= current_usage.epsilon or (
        candidate.fits and not current_usage.fits
    )


def _compute_balance_with_rule(rule: AccountingRule, balance: Balance) -> Balance | None:
    """Return the balance under `rule`, or None if `rule` does not support the plan."""
    session, budget = balance.session, balance.session.budget
    delta = budget.delta or suggest_delta(get_record_count(session))
    try:
        reserves_delta = "delta_reserve" in rule.keys and not rule.requires_fixed_plan
        reserve = build_plan_loss(session).get_failure_delta() if reserves_delta else ZERO
        cap = Fraction(get_epsilon_budget(balance.session.budget) or 0)
        candidate_budget = Budget(
            cap, None, delta, rule.name, reserve, per=budget.per, starts=budget.starts
        )
        return (
            Balance(replace(session, budget=candidate_budget, limits=()))
            if reserve < delta
            else None
        )
    except InputError:
        return None
