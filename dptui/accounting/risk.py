"""Membership inference risk of a session: spent, projected, and at the budget's cap."""

from collections.abc import Sequence

from dptui.accounting.balance import Balance, compute_lifetime_usage
from dptui.accounting.rules import get_rule
from dptui.accounting.scope import PrivacyFilter
from dptui.accounting.trade_off import MembershipRisk
from dptui.accounting.usage import BudgetUsage
from dptui.model.budget import Budget


def compute_spent_risk(balance: Balance) -> MembershipRisk:
    return _compute_risk(balance, balance.spent, balance.spent_filters)


def compute_projected_risk(balance: Balance) -> MembershipRisk:
    return _compute_risk(balance, balance.projected, balance.filters)


def compute_lifetime_risk(balance: Balance) -> MembershipRisk | None:
    """Return the projected user-level risk over all periods, or None if it is unbounded."""
    usage = compute_lifetime_usage(balance)
    return usage and _compute_risk(balance, usage, ())


def compute_risk_at_cap(budget: Budget) -> MembershipRisk:
    """Return the risk of any adaptively chosen releases that `budget` admits."""
    return get_rule(budget).compute_risk_at_cap(budget)


def _compute_risk(
    balance: Balance, usage: BudgetUsage, filters: Sequence[PrivacyFilter]
) -> MembershipRisk:
    """One period's trade-off function need not bound another's, so several use only `usage`."""
    accountant = filters[0].accountant if len(filters) == 1 else None
    return balance.scope.rule.compute_risk(balance.scope.budget, usage, accountant)
