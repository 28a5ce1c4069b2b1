"""Privacy loss measured against a cap."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from dptui.model.limit import Limit
from dptui.values.date_ranges import DateRange
from dptui.values.rounding import Real


class BudgetUsage(NamedTuple):
    epsilon: Real | None
    """None only for a budget in ρ with δ = 0, which has no conversion to ε."""
    delta: Fraction
    share: Real
    """The used fraction of the budget, in the budget's unit."""
    exceeds: str | None
    """The exceeded budget key (epsilon, rho, delta or delta_reserve), or None."""
    rho: Fraction | None = None
    mu: float | None = None
    method: str | None = None
    """The bound that a non-adaptive accountant used for ε."""
    order: Fraction | None = None
    """The Rényi order at which it was computed."""
    period: DateRange | None = None
    """The period of a renewing budget. None if all periods have the same usage."""
    limit: Limit | None = None
    """The limit that it was measured against, or None for the budget."""
    window: DateRange | None = None
    """The allowance window, if `limit` resets."""

    @property
    def fits(self) -> bool:
        return self.exceeds is None

    @property
    def sort_key(self) -> tuple[Real, Real]:
        """`share`, then the loss, which breaks ties: with a cap of 0, every share is infinite."""
        return self.share, self.rho or self.epsilon or 0.0


def select_highest_usage(usages: Iterable[BudgetUsage]) -> BudgetUsage:
    """Return the first of `usages` that is nearest to its cap, or furthest above it."""
    return max(usages, key=lambda usage: (not usage.fits, usage.sort_key))


def compute_budget_share(used: Real, budget: Real) -> Real:
    return used / budget if budget else math.inf if used else Fraction(0)
