"""The default δ and the cost of a proposed release, for the calibrator and the planner."""

from fractions import Fraction
from typing import Literal, NamedTuple

from dptui.accounting.accountants.additive import AdditiveAccountant
from dptui.accounting.balance import Balance, create_session_accountant, uses_basic_composition
from dptui.accounting.capacity import get_usage_with_release
from dptui.accounting.measures import ApproximateDpMeasure
from dptui.accounting.rules import get_rule
from dptui.accounting.usage import BudgetUsage
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.mechanisms.pure import PureDpMechanism
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.planning.calibrator.request import suggest_delta
from dptui.values.errors import InputError
from dptui.values.memoization import memoize_on_instance


def create_unbudgeted_session(dataset: Dataset) -> Session:
    """Return a placeholder session, for a command that is given none."""
    return Session(Budget(), dataset=dataset)


def has_budget(session: Session) -> bool:
    return session.budget != Budget()


def get_default_delta(session: Session) -> Fraction:
    """Return the default δ for Gaussian noise: the accountant's conversion δ, if it has one."""
    budget = session.budget
    if uses_basic_composition(session) or not budget.delta:
        return get_default_release_delta(session)
    return budget.unreserved_delta


def get_default_release_delta(session: Session) -> Fraction:
    """Return a per-release δ that suits the record count and is at most a tenth of the δ cap."""
    budget, suggested = session.budget, suggest_delta(session.dataset.records)
    return min(suggested, (budget.delta_reserve or budget.delta) / 10) or suggested


def compute_basic_usage(parameters: PrivacyParameters, count: int, session: Session) -> BudgetUsage:
    """Return the usage of `count` queries per privacy unit, by basic composition."""
    measure = ApproximateDpMeasure(session.budget, session.dataset)
    return AdditiveAccountant(measure).get_usage_with(parameters, count)


_get_empty_accountant = memoize_on_instance(create_session_accountant)
"""Memoized, because creating an accountant reads every row: too slow for each keystroke."""


class ReleaseCost(NamedTuple):
    """The cost of a release per privacy unit, in the session's privacy measure."""

    usage: BudgetUsage
    basis: Literal["basic", "upper_bound", "alone", "native"]
    """`upper_bound` is basic composition under another accountant; `alone` is a non-additive ε."""
    failure_delta: Fraction = Fraction(0)


def compute_release_cost(
    parameters: PrivacyParameters, count: int, session: Session
) -> ReleaseCost:
    if uses_basic_composition(session):
        return ReleaseCost(compute_basic_usage(parameters, count, session), "basic")
    rule, loss = get_rule(session.budget), parameters.get_loss(session.dataset.adjacency)
    delta = loss.get_failure_delta(parameters.get_group_size(session.dataset)) * count
    if (
        rule.requires_fixed_plan
        and isinstance(parameters.mechanism.innermost, PureDpMechanism)
        and not (delta or parameters.mechanism.is_numerical)
    ):
        return ReleaseCost(compute_basic_usage(parameters, count, session), "upper_bound")
    usage = _get_empty_accountant(session).get_usage_with(parameters, count)
    return ReleaseCost(usage, "native" if rule.native_symbol else "alone", delta)


def get_usage_after_plan(release: Release | None, balance: Balance) -> BudgetUsage:
    """Return the usage of the plan plus `release`. Raise InputError if `release` is None."""
    if release is None:
        accounting = balance.session.budget.accounting
        raise InputError.for_key(
            "session", f"its accountant, {accounting}, cannot charge this release as given"
        )
    return get_usage_with_release(balance, release)


def fits_after_plan(release: Release | None, balance: Balance) -> bool | None:
    """Return whether `release` fits the budget and every limit, or None without a budget."""
    if not has_budget(balance.session):
        return None
    return release is not None and get_usage_after_plan(release, balance).fits
