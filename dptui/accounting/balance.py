"""The spent and projected usage of a session, which the app, commands and admission all use.

Functions of a balance are in `capacity`, `schedule`, `breakdown` and `forecast`.
"""

import datetime as dt
import math
from collections.abc import Iterable, Sequence
from copy import replace
from fractions import Fraction
from functools import cached_property

from dptui.accounting.accountants.base import Accountant
from dptui.accounting.charge import create_charge, list_entries
from dptui.accounting.rules import get_rule
from dptui.accounting.scope import (
    BudgetScope,
    PrivacyFilter,
    compute_worst_case_usage,
    create_limit_scopes,
    get_budget_scope,
)
from dptui.accounting.usage import BudgetUsage
from dptui.model.budget import Budget
from dptui.model.release import PLANNED, SPENT, Release
from dptui.model.session import Session, format_release_location
from dptui.numerics import concentrated
from dptui.values.clock import read_clock
from dptui.values.errors import InputError, Problem
from dptui.values.memoization import Memoizable, memoize_on_instance
from dptui.values.rounding import Real, to_float_down, to_float_up


class Balance(Memoizable):
    """The usage of one scope. Construction is linear in the rows, and usage is computed lazily.

    Args:
        session: The releases, the budget and the limits.
        scope: What to measure against. Defaults to the session's budget.
        as_of: The current date. Defaults to the system clock's date in the budget's timezone.

    Raises:
        InputError: The accountant has no bound for some release. The error names each one.
    """

    def __init__(
        self, session: Session, scope: BudgetScope | None = None, as_of: dt.date | None = None
    ) -> None:
        self.session = session
        self.as_of = as_of or read_clock().get_today(session.budget.timezone)
        self.scope = scope or get_budget_scope(session)
        recorded_rows = [row for row in session.releases if row.status != PLANNED]
        self.rows = recorded_rows + session.get_releases_by_status(PLANNED)
        """Spent and void rows, then planned ones, each in the file's order."""
        self.first_planned_index = len(recorded_rows)
        self.charges = self.scope.create_charges(self.rows)
        """One charge per element of `rows`."""
        try:
            self.filters = self.scope.create_filters(self.charges)
        except InputError as error:
            raise locate_charge_errors(self.scope, self.rows, error) from None
        self.limit_scopes = [
            replace(limit_scope, span=self.scope.span)
            for limit_scope in create_limit_scopes(session, self.as_of)
        ]

    @cached_property
    def spent_filters(self) -> list[PrivacyFilter]:
        if self.first_planned_index == len(self.rows) and not self.scope.plan:
            return self.filters
        return self.scope.create_filters(
            self.charges[: self.first_planned_index], includes_unused_plan=False
        )

    @cached_property
    def spent(self) -> BudgetUsage:
        return compute_worst_case_usage(self.spent_filters)

    @cached_property
    def projected(self) -> BudgetUsage:
        return compute_worst_case_usage(self.filters)

    @cached_property
    def limits(self) -> list[Balance]:
        return [
            create_sub_balance(self, scope, filter(scope.covers, self.rows))
            for scope in self.limit_scopes
        ]

    @cached_property
    def first_violation(self) -> BudgetUsage | None:
        """The projected usage that exceeds the budget, or else a limit; None if the plan fits."""
        if not self.projected.fits:
            return self.projected
        return next(
            (
                limit_balance.projected
                for limit_balance in self.limits
                if not limit_balance.projected.fits
            ),
            None,
        )

    @property
    def fits(self) -> bool:
        """Whether the spends and the plan fit the budget and every limit."""
        return self.first_violation is None

    @property
    def unit(self) -> str:
        """The unit of `cap`: ε or ρ."""
        return "ε" if self.session.budget.rho is None else "ρ"

    @property
    def cap(self) -> Fraction:
        return self.session.budget.cap


def create_sub_balance(balance: Balance, scope: BudgetScope, rows: Iterable[Release]) -> Balance:
    """Return the balance of `rows` alone in `scope`, without the session's limits."""
    session = (
        replace(balance.session, budget=scope.budget, limits=())
        .with_releases(rows)
        .with_frozen_plan(())
    )
    return Balance(session, scope, balance.as_of)


def get_usage_unit(balance: Balance, usage: BudgetUsage) -> str:
    """Return the unit of the cap that `usage` was measured against: ε or ρ."""
    return "ε" if _get_usage_budget(balance, usage).rho is None else "ρ"


def get_used_amount(balance: Balance, usage: BudgetUsage) -> Real:
    """Return `usage` in the unit of its cap."""
    return (usage.epsilon if get_usage_unit(balance, usage) == "ε" else usage.rho) or Fraction(0)


def get_remaining_amount(balance: Balance, usage: BudgetUsage) -> Real:
    """Return the cap of `usage` minus the used amount, which is negative if it is exceeded."""
    cap = _get_usage_budget(balance, usage).cap
    return subtract_rounded_down(cap, get_used_amount(balance, usage)) or Fraction(0)


def _get_usage_budget(balance: Balance, usage: BudgetUsage) -> Budget:
    """A usage from `get_capacity` may be that of a limit, which has a cap of its own."""
    budget = balance.session.budget
    return usage.limit.derive_budget(budget) if usage.limit and not balance.scope.limit else budget


def get_epsilon_budget(budget: Budget) -> Real | None:
    """Return the budget in ε. A budget in ρ is converted, or is None if it has no δ."""
    if budget.rho is None or not budget.delta:
        return budget.epsilon
    delta = to_float_down(budget.unreserved_delta)
    return concentrated.convert_rho_to_epsilon(to_float_up(budget.rho), delta)


def get_remaining_epsilon(balance: Balance) -> Real | None:
    return subtract_rounded_down(
        get_epsilon_budget(balance.session.budget), balance.projected.epsilon
    )


@memoize_on_instance
def compute_lifetime_usage(balance: Balance) -> BudgetUsage | None:
    """Return the plan's usage for a privacy unit that is in every period; None if unbounded."""
    scope = balance.scope
    if not scope.budget.per:
        return balance.projected
    try:
        return scope.rule.compute_lifetime_usage(
            scope.budget, scope.dataset, balance.charges, scope.frozen_charges
        )
    except InputError:  # the accountant has no bound at this group size
        return None


def locate_charge_errors(
    scope: BudgetScope, rows: Sequence[Release], error: InputError
) -> InputError:
    """Return an error that names each of `rows` that has no bound, or else `error`."""
    charges = scope.create_charges(rows)
    accountant = scope.create_accountant(list_entries(charges))
    problems: list[Problem] = []
    for row, charge in zip(rows, charges, strict=True):
        try:
            accountant.compose_all(list_entries([charge]))
        except InputError as row_error:
            problems += row_error.add_location(format_release_location(row)).problems
    return InputError(*problems) if problems else error


def check_chargeable(session: Session, rows: Sequence[Release]) -> list[PrivacyFilter]:
    """Return the budget's filters with only `rows` composed.

    Raises:
        InputError: The accountant has no bound for some row. The error names each such row.
    """
    scope = get_budget_scope(session)
    try:
        return scope.create_filters(scope.create_charges(rows))
    except InputError as error:
        raise locate_charge_errors(scope, rows, error) from None


def compute_committed_usage(session: Session, release: Release | None = None) -> BudgetUsage:
    """Return the irrevocable usage: that of the spends and of the whole frozen plan.

    It is the highest of any period, or of any period that `release` reads.
    """
    spends = session.get_releases_by_status(SPENT)
    if release is None or not session.budget.per:
        return compute_worst_case_usage(check_chargeable(session, spends))
    scope = get_budget_scope(session)
    return scope.compute_usage(
        scope.create_charges(spends), [create_charge(release, session.dataset)]
    )


def get_session_frozen_plan(session: Session) -> tuple[Release, ...]:
    return get_rule(session.budget).get_frozen_plan(session)


def uses_basic_composition(session: Session) -> bool:
    """Whether a further release is charged by basic composition."""
    return get_rule(session.budget).sums_epsilons or bool(get_session_frozen_plan(session))


def create_session_accountant(session: Session) -> Accountant:
    """Return an empty accountant in which all the rows of `session` can be composed."""
    scope = get_budget_scope(session)
    return scope.create_accountant(list_entries(scope.create_charges(session.releases)))


def subtract_rounded_down(minuend: Real | None, subtrahend: Real | None) -> Real | None:
    """Return `minuend - subtrahend`: exact for fractions, and None if either is None."""
    if minuend is None or subtrahend is None:
        return None
    if isinstance(minuend, Fraction) and isinstance(subtrahend, Fraction):
        return minuend - subtrahend
    try:
        return to_float_down(Fraction(minuend) - Fraction(subtrahend))
    except OverflowError:
        return -math.inf
