"""Rényi DP: the divergence of a loss at one order, and its ε at the optimal order."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache
from typing import NamedTuple

from dptui.losses.base.factor import (
    ROUND_OFF_MARGIN,
    FactorProduct,
    build_product_cumulant,
    estimate_product_variance,
    sum_complexities,
    sum_failure_probabilities,
)
from dptui.losses.base.loss import PrivacyLoss
from dptui.losses.bounds import UnsupportedBoundError
from dptui.losses.composition.closed_forms import bound_by_basic_composition, bound_by_zcdp
from dptui.losses.factors.flatten import bucket_factors, flatten_loss, merge_expensive_factors
from dptui.losses.factors.partition_cases import expand_partition_cases
from dptui.numerics import concentrated
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.values.rounding import Real, to_float_down, to_float_up

_MAX_COMPLEXITY = 2048
_CASE_COMPLEXITY_LIMIT = 512
_MAX_PRECISE_COMPLEXITY = 128
_MAX_LOG_TILT = 340.0


class RenyiCost(NamedTuple):
    divergence: Fraction
    delta: Fraction
    """The failure probability that `divergence` excludes."""


def compute_renyi_cost(loss: PrivacyLoss, order: Real, *, is_rough: bool = False) -> RenyiCost:
    """Return the Rényi divergence of `loss` in the worse direction, rounded up.

    Args:
        loss: The privacy loss.
        order: The Rényi order, greater than 1.
        is_rough: Merge similar noise levels, which is faster and slightly looser.

    Raises:
        UnsupportedBoundError: The divergence is infinite.
    """
    product, tilt = flatten_loss(loss).product, to_float_up(order - 1)
    product = merge_expensive_factors(product) if is_rough else product
    divergence = build_product_cumulant(product)(tilt) / tilt * ROUND_OFF_MARGIN
    if not divergence < math.inf:
        raise UnsupportedBoundError
    failure_probability = sum_failure_probabilities(product)
    # The exact δ lets a declared one fill its reserve; the product's is smaller on a sample.
    delta = (
        min(Fraction(failure_probability), loss.get_failure_delta())
        if failure_probability
        else Fraction(0)
    )
    return RenyiCost(Fraction(divergence), delta)


def compute_renyi_epsilon(loss: PrivacyLoss, delta: Real) -> float:
    """Return ε at the optimal Rényi order; it never exceeds the zCDP bound.

    Args:
        loss: The privacy loss.
        delta: The total δ, from which the releases' failure probabilities are subtracted.
    """
    product = flatten_loss(loss).product
    if not product:
        return 0.0
    epsilon = min(
        to_float_up(bound_by_zcdp(loss, delta).epsilon),
        _compute_worst_case_epsilon(product, to_float_down(delta)),
    )
    return (
        epsilon
        if epsilon < math.inf
        else to_float_up(bound_by_basic_composition(loss, delta).epsilon)
    )


@lru_cache(maxsize=8)  # shared by the PLD bound and the comparison of accountants
def _compute_worst_case_epsilon(product: FactorProduct, delta: float) -> float:
    product = merge_expensive_factors(product)
    product = (
        bucket_factors(product, _MAX_COMPLEXITY) if len(product) > _MAX_COMPLEXITY // 8 else product
    )
    cases = expand_partition_cases(
        product, min(_CASE_COMPLEXITY_LIMIT // sum_complexities(product), 16)
    )
    return max(
        min(
            _bound_at_optimal_order(
                case, (delta - sum_failure_probabilities(case)) / ROUND_OFF_MARGIN
            ),
            _bound_by_variance(case, delta),
        )
        for case in cases
    )


def _bound_by_variance(product: FactorProduct, delta: float) -> float:
    """Return ε from order 2 alone, which is tighter for a very small loss.

    The likelihood ratio has mean 1 and variance v = e^K(1) − 1. By Scarf's bound on its mean
    excess, δ(ε) ≤ (√(v + t²) − t)/2, where t = e^ε − 1.
    """
    if delta <= 0 or estimate_product_variance(product) > 1 or sum_failure_probabilities(product):
        return math.inf
    variance = math.expm1(min(build_product_cumulant(product)(1.0), 700)) * (1 + 1e-12)
    return math.log1p(max(variance / (4 * delta) - delta, 0.0)) * (1 + 1e-12)


def _bound_at_optimal_order(product: FactorProduct, delta: float) -> float:
    if delta <= 0:
        return math.inf
    cumulant = build_product_cumulant(product)

    def epsilon(log_tilt: float) -> float:
        raise_if_cancelled()
        if abs(log_tilt) > _MAX_LOG_TILT:
            return math.inf
        tilt = math.exp(log_tilt)
        return concentrated.convert_renyi_to_epsilon(cumulant(tilt) / tilt, tilt, delta)

    variance = min(max(estimate_product_variance(product), 1e-280), 1e280)
    guess = min(math.sqrt((1 - 2 * math.log(delta)) / variance), 1 / delta)
    return _minimize_by_pattern_search(
        epsilon,
        math.log(guess),
        1e-5 if sum_complexities(product) <= _MAX_PRECISE_COMPLEXITY else 1e-3,
    )


def _minimize_by_pattern_search(
    function: Callable[[float], float], start: float, precision: float
) -> float:
    """Minimize `function` by doubling, then halving, the stride. Integer starts reuse caches."""
    evaluate = cache(function)
    best, stride = float(round(start)), 1.0
    while (
        evaluate(best) == math.inf and best > start - 32
    ):  # a cumulant may be finite only near zero
        best -= 2
    for direction in (-1, 1):
        while evaluate(best + direction * stride) < evaluate(best):
            best, stride = best + direction * stride, 2 * stride
    while stride > 1e-3 and evaluate(best) > 0:
        best = min((best, best - stride, best + stride), key=evaluate)
        if max(evaluate(best - stride), evaluate(best + stride)) <= evaluate(best) * (
            1 + precision
        ):
            break
        stride /= 2
    return evaluate(best)
