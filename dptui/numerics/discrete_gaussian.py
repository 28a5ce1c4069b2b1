"""The exact privacy profile of the discrete Gaussian mechanism with sensitivity 1."""

import math

from dptui.numerics import gaussian
from dptui.numerics.search import find_min_feasible

_MAX_SUMMED_SIGMA = 300.0


def compute_normalizer(sigma: float) -> float:
    """The sum of exp(−n²/2σ²) over the integers, by Poisson summation once that converges."""
    if sigma > 2:
        return sigma * math.sqrt(2 * math.pi)
    return 1 + 2 * sum(math.exp(-0.5 * (n / sigma) * (n / sigma)) for n in range(1, 20))


def compute_discrete_log_delta(epsilon: float, sigma: float) -> float:
    """An upper bound on ln δ(ε): Canonne, Kamath and Steinke 2020, Theorem 7."""
    variance = sigma * sigma
    threshold = epsilon * variance * (1 - 1e-15) - 0.5
    if threshold > 1e6 * sigma + 1:
        return gaussian.normal_log_pdf(min(threshold / sigma, 1e100))
    if variance < 1e-290:
        return 0.0
    if sigma > _MAX_SUMMED_SIGMA:
        # The sum exceeds its integral by at most an eighth of its slope's total variation.
        integral = gaussian.compute_log_delta(epsilon, 1 / sigma)
        error = gaussian.normal_log_pdf(threshold / sigma) - math.log(2) - 3 * math.log(sigma)
        return max(integral, error) + math.log1p(math.exp(-abs(integral - error)))
    first = math.floor(threshold) + 1
    end = math.ceil(math.sqrt(first * first + 80 * variance)) + 2
    total = sum(
        math.exp((first * first - n * n) / (2 * variance)) * -math.expm1((threshold - n) / variance)
        for n in range(first, end)
    )
    return math.log(total / compute_normalizer(sigma)) - first * first / (2 * variance) + 1e-10


def convert_sigma_to_epsilon(sigma: float, delta: float) -> float:
    """Return the minimum ε for which noise with `sigma` is (ε, `delta`)-DP."""
    if delta <= 0:
        return math.inf
    target = math.log(delta)
    if compute_discrete_log_delta(0.0, sigma) <= target:
        return 0.0
    guess = min(gaussian.convert_mu_to_epsilon(1 / sigma, delta), 1e290) or 1 / sigma
    return find_min_feasible(
        lambda epsilon: compute_discrete_log_delta(epsilon, sigma) - target, guess
    )
