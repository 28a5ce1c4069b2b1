"""Evaluates a plan with every accounting method, for comparison with the session's accountant."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from dptui.accounting.accountants.additive import AdditiveAccountant
from dptui.accounting.accountants.base import Accountant
from dptui.accounting.accountants.non_adaptive import OptimalOrderRdpAccountant, PldAccountant
from dptui.accounting.balance import Balance, get_epsilon_budget
from dptui.accounting.breakdown import build_plan_loss, get_peak_entries
from dptui.accounting.capacity import count_extra_releases, find_max_count
from dptui.accounting.measures import (
    AdvancedCompositionMeasure,
    ApproximateDpMeasure,
    AutoReserveZcdpMeasure,
    PrivacyMeasure,
)
from dptui.accounting.unit_loss import QueryEntry, merge_entries
from dptui.losses.composition import tight
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.values.errors import InputError
from dptui.values.rounding import Real

type _AccountantFactory = Callable[[Budget, Dataset, list[QueryEntry]], Accountant]


class AccountingMethod(NamedTuple):
    key: str
    label: str
    assumption: str
    create_accountant: _AccountantFactory


def _create_additive_factory(measure: type[PrivacyMeasure]) -> _AccountantFactory:
    return lambda budget, dataset, entries: AdditiveAccountant(measure(budget, dataset), entries)


ACCOUNTING_METHODS = (
    AccountingMethod(
        "basic",
        "basic",
        "nothing: choose as you go",
        _create_additive_factory(ApproximateDpMeasure),
    ),
    AccountingMethod(
        "advanced",
        "advanced",
        "each ε and δ fixed beforehand",
        _create_additive_factory(AdvancedCompositionMeasure),
    ),
    AccountingMethod(
        "zcdp", "zCDP", "this rule chosen first", _create_additive_factory(AutoReserveZcdpMeasure)
    ),
    AccountingMethod(
        "rdp", "Rényi", "the order chosen first", lambda b, d, _: OptimalOrderRdpAccountant(b, d)
    ),
    AccountingMethod(
        "tight", "PLD", "the whole plan fixed first", lambda b, d, _: PldAccountant(b, d)
    ),
)
CLOSED_FORM_PLD_METHOD = ACCOUNTING_METHODS[-1]._replace(
    create_accountant=lambda b, d, _: PldAccountant(b, d, closed_form_only=True)
)
"""Its accountant raises `UnsupportedBoundError` if the PLD ε has no closed form."""


class MethodResult(NamedTuple):
    """The result of one method. A field that does not apply is None."""

    method: AccountingMethod
    epsilon: Real | None = None
    delta: Fraction | None = None
    extra_releases: int | None = None
    bounded_by: str | None = None


def evaluate_method(
    method: AccountingMethod, balance: Balance, release: Release | None
) -> MethodResult:
    """Return the peak period's ε by `method`, and how many more queries like `release` fit."""
    session, scope_budget = balance.session, balance.scope.budget
    max_epsilon = get_epsilon_budget(session.budget)
    budget = Budget(epsilon=Fraction(max_epsilon or 0), delta=session.budget.delta)
    entries = merge_entries(get_peak_entries(balance))
    accountant = method.create_accountant(budget, session.dataset, entries)
    rule = balance.scope.rule
    if rule.method == method.key and not rule.requires_fixed_plan:  # use the session's own settings
        accountant = rule.create_accountant(scope_budget, session.dataset, entries)
    is_session_method = rule.method == method.key and not (
        scope_budget.delta_reserve or balance.scope.plan
    )
    if (
        is_session_method
        and balance.scope.has_single_accountant
        and not session.limits
        and max_epsilon is not None
    ):
        usage = balance.projected  # reuse the balance's cached count search
        if usage.epsilon == math.inf:
            return MethodResult(method)
        extra_count = count_extra_releases(balance, release)
        return MethodResult(method, usage.epsilon, usage.delta, extra_count, usage.method)
    try:
        usage = accountant.compose_all(entries).get_usage()
        if usage.epsilon in (None, math.inf):
            return MethodResult(method)
        extra_count = None
        if release is not None and max_epsilon is not None:
            extra_count = find_max_count(accountant, release.terms)
    except InputError:
        return MethodResult(method)
    return MethodResult(method, usage.epsilon, usage.delta, extra_count, usage.method)


def evaluate_all_methods(balance: Balance, release: Release | None) -> list[MethodResult]:
    return [evaluate_method(method, balance, release) for method in ACCOUNTING_METHODS]


def compute_plan_privacy_profile(session: Session) -> list[tuple[float, float]]:
    """Return the plan's finite (δ, PLD ε) points, for δ from at most 1e-12 up to 0.1."""
    min_exponent = min(-12, math.floor(math.log10(session.budget.delta or 1)))
    deltas = [10 ** (min_exponent + (-1 - min_exponent) * step / 22) for step in range(23)]
    points = zip(deltas, tight.compute_epsilon_curve(build_plan_loss(session), deltas), strict=True)
    return [(delta, epsilon) for delta, epsilon in points if epsilon < math.inf]
