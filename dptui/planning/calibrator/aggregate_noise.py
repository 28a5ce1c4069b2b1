"""The error of a total of shuffled reports, each of which has its own Laplace noise."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

lazy import numpy as np
lazy from numpy.typing import NDArray
lazy from scipy.special import betainc, gammaln, poch, xlogy

from dptui.mechanisms.noise import DiscreteLaplaceNoise, NoiseDistribution
from dptui.numerics.search import find_min_feasible

_ROUND_OFF_FACTOR = 1 + 1e-6


@dataclass(frozen=True)
class LaplaceSum(NoiseDistribution):
    """The sum of `report_count` independent Laplace variables of scale `width`."""

    report_count: int
    symbol = "scale"

    def sf(self, x: float) -> float:
        weights, tails = _compute_series(x / self.scale, self.report_count)
        return float(weights @ tails[:-1])

    def pdf(self, x: float) -> float:
        weights, tails = _compute_series(abs(x) / self.scale, self.report_count)
        return float(weights @ -np.diff(tails)) / self.scale

    def get_absolute_quantile(self, share: float) -> float:
        return self.scale * _compute_unit_margin(self.report_count, share)

    def compute_max_width(self, margin: Fraction, confidence: Fraction) -> Fraction:
        """Return the largest `width` at which the error is within `margin` at `confidence`."""
        unit_margin = _compute_unit_margin(self.report_count, float(1 - confidence))
        return margin / Fraction(unit_margin * (1 + 1e-12))

    @property
    def standard_deviation(self) -> float:
        return self.scale * math.sqrt(2 * self.report_count)

    @property
    def mean_error(self) -> float:
        return 2 * self.scale * float(poch(self.report_count, 0.5)) / math.sqrt(math.pi)


class DiscreteLaplaceSum(LaplaceSum):
    """The sum of discrete Laplace variables. Its margins and mean error are upper bounds.

    A Laplace variable is a discrete one plus an independent remainder. The discrete sum is
    symmetric and unimodal, so by Anderson's inequality it lies within round(m) at least as often
    as the continuous sum lies within m.
    """

    is_discrete = True

    def get_absolute_quantile(self, share: float) -> float:
        return math.floor(super().get_absolute_quantile(share) + 0.5)

    def compute_max_width(self, margin: Fraction, confidence: Fraction) -> Fraction:
        return super().compute_max_width(math.floor(margin) + Fraction(1, 2), confidence)

    @property
    def standard_deviation(self) -> float:
        return DiscreteLaplaceNoise(self.scale).standard_deviation * math.sqrt(self.report_count)


def _compute_series(x: float, count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the terms of P(S > x) = Σₖ Poisson(k; x)·I½(n, n − k) for n = `count`, at scale 1.

    S is the difference of two Gamma(n) variables, so S > x exactly when a Poisson(x) count plus a
    negative binomial (n, ½) count is below n. The second array has one more term than the first.
    """
    deviation = math.sqrt(x)
    first = max(0, math.floor(x - 40 * deviation))  # the Poisson mass below is under 1e-340
    stop = min(count, math.ceil(x + 10 * deviation) + 40)
    k = np.arange(min(first, stop), stop + 1, dtype=np.float64)
    weights = np.exp(xlogy(k, x) - x - gammaln(k + 1))
    return weights[:-1], np.where(k < count, betainc(count, np.maximum(count - k, 1), 0.5), 0.0)


@lru_cache(maxsize=256)
def _compute_unit_margin(report_count: int, failure_probability: float) -> float:
    noise = LaplaceSum(1.0, report_count)

    def compute_excess(margin: float) -> float:
        return 2 * noise.sf(margin) * _ROUND_OFF_FACTOR - failure_probability

    return find_min_feasible(compute_excess, 2 * noise.standard_deviation, 1e-7)
