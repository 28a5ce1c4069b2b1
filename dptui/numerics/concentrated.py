"""Conversions from Rényi DP and zCDP to (ε, δ)."""

import math
from functools import lru_cache

from dptui.numerics.search import find_max_feasible, find_min_feasible


def convert_renyi_to_epsilon(divergence: float, excess_order: float, delta: float) -> float:
    """Return ε at `delta`, for a `divergence` of order 1 + `excess_order`.

    Canonne, Kamath and Steinke 2020, Proposition 12.
    """
    gain = math.log1p(1 / excess_order) + math.log1p(excess_order) / excess_order
    cost = divergence - math.log(delta) / excess_order
    return max(0.0, cost * (1 + 1e-14) - gain * (1 - 1e-14))


def convert_rho_to_epsilon(rho: float, delta: float) -> float:
    """Return the ε of `rho`-zCDP at `delta`, at the optimal Rényi order."""
    if rho == 0:
        return 0.0
    if delta <= 0 or rho == math.inf:
        return math.inf
    log_inverse_delta = max(-math.log(delta), 1e-16)
    # Every order gives a valid bound; the best is where the bound's derivative vanishes.
    excess_order = find_min_feasible(
        lambda t: log_inverse_delta - rho * t * t - math.log1p(t),
        math.sqrt(log_inverse_delta) / math.sqrt(rho),
        1e-8,
    )
    return convert_renyi_to_epsilon(rho * (1 + excess_order), excess_order, delta)


@lru_cache(maxsize=4096)
def find_max_rho(epsilon: float, delta: float) -> float:
    """Return the maximum ρ for which ρ-zCDP converts to (`epsilon`, `delta`)."""
    if delta <= 0:
        return 0.0
    log_inverse_delta = max(-math.log(delta), 1e-16)
    guess = (epsilon / (math.sqrt(log_inverse_delta + epsilon) + math.sqrt(log_inverse_delta))) ** 2
    return find_max_feasible(
        lambda rho: convert_rho_to_epsilon(rho, delta) - epsilon, max(guess, delta * delta)
    )
