"""Reference privacy profiles in mpmath, which share no code with dptui."""

from fractions import Fraction

import mpmath
from mpmath import exp, log, mpf, ncdf, sqrt

DIGITS = 40


def to_mpf(number):
    """Convert `number` to mpf: text and fractions by exact value, a float by its binary value."""
    exact = Fraction(number)
    return mpf(exact.numerator) / exact.denominator


def _bisect_decreasing(function, high):
    low = mpf(0)
    while function(high) > 0:
        high *= 2
    for _ in range(70):
        middle = (low + high) / 2
        low, high = (middle, high) if function(middle) > 0 else (low, middle)
    return high


@mpmath.workdps(DIGITS)
def compute_gaussian_delta(epsilon, mu):
    epsilon, mu = mpf(epsilon), mpf(mu)
    return ncdf(mu / 2 - epsilon / mu) - exp(epsilon) * ncdf(-mu / 2 - epsilon / mu)


@mpmath.workdps(DIGITS)
def compute_gaussian_epsilon(mu_squared, delta):
    mu = sqrt(to_mpf(mu_squared))
    return float(
        _bisect_decreasing(lambda epsilon: compute_gaussian_delta(epsilon, mu) - to_mpf(delta), mu)
    )


@mpmath.workdps(DIGITS)
def compute_zcdp_epsilon(rho, delta):
    """Return ε at `delta`, minimized over Rényi orders by ternary search on log(order − 1)."""
    rho, delta = to_mpf(rho), to_mpf(delta)

    def compute_epsilon(log_order):
        order = 1 + exp(log_order)
        return rho * order + log(1 - 1 / order) - (log(delta) + log(order)) / (order - 1)

    low, high = mpf(-30), mpf(30)
    for _ in range(70):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, right) if compute_epsilon(left) < compute_epsilon(right) else (left, high)
    return float(max(compute_epsilon(low), 0))


def is_tight_upper_bound(actual, expected, tolerance=1e-8):
    """Return whether `actual` ≥ `expected` up to float rounding, within relative `tolerance`."""
    return expected * (1 - 1e-15) <= actual <= expected * (1 + tolerance)
