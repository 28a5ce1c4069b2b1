"""The exact privacy profile of the Gaussian mechanism, where μ = sensitivity / σ."""

import math
from functools import lru_cache
lazy from statistics import NormalDist

from dptui.numerics.search import find_max_feasible, find_min_feasible

# Both margins are far above the rounding error, and far below the displayed precision.
_LOG_DELTA_MARGIN = 1e-10
_MARGIN = 1e-13

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_GAUSS_LEGENDRE = ((0.5 - 0.15**0.5, 5 / 18), (0.5, 8 / 18), (0.5 + 0.15**0.5, 5 / 18))


def normal_sf(x: float) -> float:
    """Return the survival function P(Z > x) of a standard normal Z."""
    return 0.5 * math.erfc(x / math.sqrt(2))


def normal_isf(tail: float) -> float:
    """Return the inverse survival function: the x with P(Z > x) = `tail`."""
    return -NormalDist().inv_cdf(tail)


def normal_log_pdf(x: float) -> float:
    return -0.5 * x * x - _LOG_ROOT_TWO_PI


def _compute_mills_ratio(x: float) -> float:
    """Return the normal survival function divided by the normal density."""
    if x < 25:
        return normal_sf(x) / math.exp(normal_log_pdf(x))
    return (1 - _compute_mills_slope(x)) / x


def _compute_mills_slope(x: float) -> float:
    """Minus the derivative of the Mills ratio, by its asymptotic series in the far tail."""
    if x < 25:
        return 1 - x * _compute_mills_ratio(x)
    series = 0.0
    for odd in range(19, 0, -2):
        series = odd / (x * x) * (1 - series)
    return series


def compute_log_delta(epsilon: float, mu: float) -> float:
    """Return an upper bound on ln δ(`epsilon`).

    Balle and Wang 2018, Theorem 8, rearranged to avoid catastrophic cancellation.
    """
    threshold = epsilon / mu * (1 - 1e-15) - mu / 2
    if threshold > 1e6:
        return normal_log_pdf(threshold)
    if mu < 0.05:
        gap = sum(
            weight * _compute_mills_slope(threshold + mu * node) for node, weight in _GAUSS_LEGENDRE
        )
        exact = normal_log_pdf(threshold) + math.log(mu) + math.log(gap)
    elif threshold > 0:
        exact = normal_log_pdf(threshold) + math.log(
            _compute_mills_ratio(threshold) - _compute_mills_ratio(threshold + mu)
        )
    else:
        far_tail = math.exp(normal_log_pdf(threshold)) * _compute_mills_ratio(threshold + mu)
        exact = math.log(normal_sf(threshold) - far_tail)
    return min(0.0, exact + _LOG_DELTA_MARGIN)


def convert_mu_to_epsilon(mu: float, delta: float) -> float:
    """Return the minimum ε for which `mu`-GDP implies (ε, `delta`)-DP."""
    if mu == 0:
        return 0.0
    if delta <= 0 or mu > 1e140:
        return math.inf
    target = math.log(delta)
    if compute_log_delta(0.0, mu) <= target:
        return 0.0
    guess = mu * (mu / 2 + 0.8 * math.sqrt(-2 * target))
    return find_min_feasible(lambda epsilon: compute_log_delta(epsilon, mu) - target, guess) * (
        1 + _MARGIN
    )


@lru_cache(maxsize=4096)
def find_max_mu(epsilon: float, delta: float) -> float:
    """Return the maximum μ for which μ-GDP implies (`epsilon`, `delta`)-DP."""
    if delta <= 0:
        return 0.0
    target = math.log(delta)
    tail = 0.8 * math.sqrt(-2 * target)
    guess = max(2 * epsilon / (math.sqrt(tail * tail + 2 * epsilon) + tail + 1e-9), delta)
    return find_max_feasible(lambda mu: compute_log_delta(epsilon, mu) - target, guess) * (
        1 - _MARGIN
    )


def convert_pure_epsilon_to_mu(epsilon: float) -> float:
    """Return the minimum μ for which `epsilon`-DP implies μ-GDP.

    The two trade-off functions touch at the corner of the pure-DP one.
    """
    if epsilon < 1e-4:
        return epsilon * math.sqrt(math.pi / 2) * (1 + _MARGIN)  # the tangent, which lies above
    if epsilon > 700:
        return 2 * math.sqrt(2 * epsilon)  # from P(Z > x) ≤ exp(−x²/2)/2
    return 2 * normal_isf(1 / (1 + math.exp(epsilon))) * (1 + 1e-10)
