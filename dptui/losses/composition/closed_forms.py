"""Bounds on ε that need no numerical composition."""

import math
from contextlib import suppress
from fractions import Fraction

from dptui.losses.base.factor import (
    ROUND_OFF_MARGIN,
    EpsilonBound,
    FactorProduct,
    get_single_factor,
    sum_floats_rounded_up,
    sum_max_losses,
)
from dptui.losses.base.leaf import BoundedLoss
from dptui.losses.base.loss import PrivacyLoss
from dptui.losses.bounds import UnsupportedBoundError
from dptui.losses.kinds.concentrated import ZCDP_METHOD
from dptui.numerics import concentrated
from dptui.values.rounding import Real, to_float_down, to_float_up

PLAIN_SUM = "plain sum"
CLOSED_FORM = "closed form"
UNBOUNDED = EpsilonBound(math.inf, "no finite bound")

_TOLERANCE = 1e-4


def select_min_bound(*bounds: EpsilonBound) -> EpsilonBound:
    """Return the bound with the smallest ε; the first one on a tie."""
    return min(bounds, key=lambda bound: bound.epsilon)


def bound_by_basic_composition(loss: PrivacyLoss, delta: Real) -> EpsilonBound:
    """Return the basic-composition bound at `delta`, in exact arithmetic."""
    with suppress(UnsupportedBoundError):
        guarantee = loss.get_guarantee()
        if guarantee.delta <= delta:
            return EpsilonBound(guarantee.epsilon, PLAIN_SUM)
    return UNBOUNDED


def bound_by_zcdp(loss: PrivacyLoss, delta: Real) -> EpsilonBound:
    """Convert the exact total ρ, so that the result equals the zCDP accountant's."""
    with suppress(UnsupportedBoundError):
        remaining_delta = to_float_down(Fraction(delta) - loss.get_failure_delta())
        epsilon = concentrated.convert_rho_to_epsilon(to_float_up(loss.get_rho()), remaining_delta)
        if remaining_delta > 0 and epsilon < math.inf:
            return EpsilonBound(epsilon, ZCDP_METHOD)
    return UNBOUNDED


def find_exact_bound(product: FactorProduct, delta: float) -> EpsilonBound | None:
    """Return a tight closed-form bound or None. `product` must have no failure factor."""
    if delta <= 0:
        return UNBOUNDED
    if (
        sum_floats_rounded_up(factor.get_total_variation() * count for factor, count in product)
        <= delta
    ):
        return EpsilonBound(0.0, CLOSED_FORM)
    return _find_single_factor_bound(product, delta) or _find_bound_near_max_loss(product, delta)


def bound_by_split_composition(product: FactorProduct, delta: float) -> EpsilonBound:
    """Return the ε of the Gaussian noise plus the other ε's, which can be below a grid's."""
    noise = tuple((f, n) for f, n in product if not isinstance(f, BoundedLoss))
    if (bound := _find_single_factor_bound(noise, delta)) is None:
        return UNBOUNDED
    rest = sum_max_losses(tuple(item for item in product if item not in noise))
    return EpsilonBound(
        sum_floats_rounded_up((float(bound.epsilon), rest)), f"{bound.method} plus a plain sum"
    )


def _find_single_factor_bound(product: FactorProduct, delta: float) -> EpsilonBound | None:
    factor = get_single_factor(product)
    return factor.compute_closed_form(delta) if factor else None


def _find_bound_near_max_loss(product: FactorProduct, delta: float) -> EpsilonBound | None:
    """Return a bound if ε is between the maximum loss T, of probability p, and the next atom.

    Then δ(T − g) is p(1 − e^−g). The density of n Laplace releases, at most half their atom's
    probability, adds at most pg(e^(ng/4) − 1).
    """
    log_probability, spacing, laplace_count, epsilons = 0.0, math.inf, 0, []
    for factor, count in product:
        if not isinstance(factor, BoundedLoss) or (atom := factor.get_top_atom()) is None:
            return None
        odds, gap, has_density = atom
        log_probability += count * -math.log1p(odds)
        if log_probability < math.log(delta) + 1e-3:
            return None
        spacing = min(spacing, gap)
        laplace_count += count if has_density else 0
        epsilons.append(factor.float_epsilon * count)
    log_fraction = math.log(delta) - log_probability
    max_loss = sum_floats_rounded_up(epsilons)
    max_gap = -math.log1p(-math.exp(log_fraction))
    density = math.log1p((1 + max_gap) * math.expm1(min(laplace_count * max_gap / 4, 700)))
    min_gap = -math.log1p(-math.exp(log_fraction - density - 1e-11))
    if max_gap > spacing or density > 690:
        min_gap = 0.0
    if max_gap - min_gap > _TOLERANCE * (max_loss - max_gap):
        return None
    return EpsilonBound((max_loss - min_gap) * ROUND_OFF_MARGIN, CLOSED_FORM)
