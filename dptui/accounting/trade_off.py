"""Trade-off functions: bounds on membership inference that follow from a DP guarantee.

An attacker who knows all other records tests for one privacy unit. A guarantee bounds the true
positive rate (TPR) at each false positive rate (FPR), and every risk value derives from that bound.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from dptui.numerics import gaussian
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.numerics.search import find_local_minimum, find_min_feasible
from dptui.values.rounding import Real, to_float_down, to_float_up

RISK_ROUNDING_FACTOR = 1 + 1e-12
_MAX_FINITE_LOSS = 700.0
"""A loss above this is treated as infinite, since e^loss would overflow."""
_PLOT_STEPS = 16


class TradeOffFunction(Protocol):
    def compute_tpr(self, fpr: float) -> float:
        """Return the maximum TPR at `fpr`, which must be in (0, 1)."""

    def compute_log_likelihood_ratio(self, tpr: float) -> float:
        """Return the maximum ln(TPR / FPR) of a test whose TPR is `tpr`."""


class ApproximateDpTradeOff(NamedTuple):
    """(ε, δ)-DP: Kairouz, Oh and Viswanath 2015, Theorem 2.1."""

    epsilon: float
    delta: float = 0.0

    def compute_tpr(self, fpr: float) -> float:
        if self.epsilon > _MAX_FINITE_LOSS:
            return 1.0
        odds = math.exp(self.epsilon)
        return min(odds * fpr + self.delta, 1 - (1 - self.delta - fpr) / odds)

    def compute_log_likelihood_ratio(self, tpr: float) -> float:
        if not self.delta:
            return self.epsilon
        if tpr <= self.delta:
            return math.inf
        return self.epsilon - math.log1p(-self.delta / tpr)


class GdpTradeOff(NamedTuple):
    """μ-Gaussian DP, whose TPR at FPR α is Φ(Φ⁻¹(α) + μ): Dong, Roth and Su 2022."""

    mu: float

    def compute_tpr(self, fpr: float) -> float:
        return gaussian.normal_sf(gaussian.normal_isf(fpr) - self.mu)

    def compute_log_likelihood_ratio(self, tpr: float) -> float:
        if not tpr:
            return math.inf
        fpr = gaussian.normal_sf(gaussian.normal_isf(tpr) + self.mu)
        return math.log(tpr / fpr) if fpr > 1e-300 else math.inf


class ZcdpTradeOff(NamedTuple):
    """δ-approximate ρ-zCDP, which allows a higher TPR than Gaussian noise of the same ρ.

    A binary test is post-processing, so ρ bounds its Rényi divergences in both directions.
    """

    rho: float
    delta: float = 0.0

    def compute_tpr(self, fpr: float) -> float:
        rate = fpr / (1 - self.delta)
        if rate >= 1:
            return 1.0
        log_ratio = self._find_min_infeasible_log_ratio(
            lambda s: (math.log(rate) + s, math.log(rate))
        )
        return self.delta + (1 - self.delta) * rate * math.exp(min(log_ratio, -math.log(rate)))

    def compute_log_likelihood_ratio(self, tpr: float) -> float:
        if tpr <= self.delta:
            return math.inf
        log_rate = math.log((tpr - self.delta) / (1 - self.delta))
        log_ratio = self._find_min_infeasible_log_ratio(lambda s: (log_rate, log_rate - s))
        return log_ratio - math.log1p(-self.delta / tpr)

    def _find_min_infeasible_log_ratio(
        self, log_rates: Callable[[float], tuple[float, float]]
    ) -> float:
        if self.rho > _MAX_FINITE_LOSS:
            return math.inf
        guess = self.rho + 3 * math.sqrt(self.rho) + 1e-12
        return find_min_feasible(
            lambda s: self.rho - _compute_rho_lower_bound(*log_rates(s)), guess, 1e-6
        )


def _compute_rho_lower_bound(log_tpr: float, log_fpr: float) -> float:
    """A lower bound on the ρ of any mechanism that admits a test with these rates."""
    if log_tpr >= 0:
        return math.inf
    present, absent = ((x, math.log(-math.expm1(x))) for x in (log_tpr, log_fpr))
    return max(
        _compute_max_divergence_ratio(present, absent),
        _compute_max_divergence_ratio(absent, present),
    )


def _compute_max_divergence_ratio(first: tuple[float, float], second: tuple[float, float]) -> float:
    """Return max D_α/α over α, for two Bernoulli distributions given as log probabilities."""

    def compute_ratio(log_tilt: float) -> float:
        tilt = math.exp(log_tilt)
        low, high = sorted(p + tilt * (p - q) for p, q in zip(first, second, strict=True))
        round_off = 1e-14 * (1 - (1 + tilt) * (sum(first) + sum(second)))
        return (high + math.log1p(math.exp(low - high)) - round_off) / (tilt * (1 + tilt))

    # Any order gives a valid bound, so a search that missed the maximum would only overstate risk.
    return compute_ratio(
        find_local_minimum(lambda x: -compute_ratio(x) if -14 < x < 30 else math.inf, 0, 4, 0.01)
    )


class MembershipRisk(NamedTuple):
    """The pointwise minimum of the valid bounds `curves`. If there are none, TPR equals FPR."""

    curves: Sequence[TradeOffFunction] = ()
    failure_probability: float = 0.0
    """The probability of an output whose posterior exceeds `compute_posterior_bound()`."""

    def compute_tpr(self, fpr: Real) -> Real:
        """Return the maximum TPR at `fpr`, rounded up."""
        if not self.curves:
            return fpr
        min_tpr = min(curve.compute_tpr(to_float_up(fpr)) for curve in self.curves)
        return min(1.0, min_tpr * RISK_ROUNDING_FACTOR)

    def compute_roc_points(self) -> list[tuple[float, float]]:
        """Return (FPR, TPR) points for a plot, including the corner so that it is not cut off.

        The guarantee is symmetric in the two hypotheses, so the second half reflects the first.
        """
        if not self.curves:
            return [(0.0, 0.0), (1.0, 1.0)]
        corner = find_min_feasible(
            lambda x: 1 - x - self.compute_tpr(min(max(x, 1e-12), 0.5)), 0.25, 1e-4
        )
        half = []
        for step in range(_PLOT_STEPS + 1):
            raise_if_cancelled()
            rate = max(min(corner, 0.5) * (step / _PLOT_STEPS) ** 2, 1e-12)
            half.append((rate, float(self.compute_tpr(rate))))
        return [*half, *((max(1 - y, half[-1][0]), 1 - x) for x, y in reversed(half[:-1]))]

    def compute_posterior_bound(self) -> float:
        """Return the maximum posterior belief from a prior of 50%, rounded up.

        The outputs with a likelihood ratio above e^s form a test. If its TPR reached
        `failure_probability`, its log likelihood ratio would exceed s, which `curves` rule out.
        """
        if not self.curves:
            return 0.5
        log_ratio = min(
            curve.compute_log_likelihood_ratio(self.failure_probability) for curve in self.curves
        )
        return min(1.0, RISK_ROUNDING_FACTOR / (1 + math.exp(-log_ratio)))


def create_risk(curves: Sequence[TradeOffFunction], delta: Real) -> MembershipRisk:
    """Return the risk of `curves`, with a failure probability of at most 100 × `delta`.

    δ is not the probability that the loss exceeds ε, which can be far larger. The loss exceeds
    about ε + 0.01 with probability at most 100δ.
    """
    failure_probability = (
        min(to_float_down(100 * delta), math.sqrt(to_float_down(delta)), 1) / RISK_ROUNDING_FACTOR
    )
    return MembershipRisk(curves, failure_probability) if curves else MembershipRisk()


def create_approximate_dp_risk(epsilon: Real, delta: Real) -> MembershipRisk:
    curve = ApproximateDpTradeOff(to_float_up(epsilon), min(to_float_up(delta), 1.0))
    return create_risk([curve] if epsilon or delta else [], delta)
