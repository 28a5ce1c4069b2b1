"""Tail probabilities and error measures of noise distributions. dptui never samples from them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

from dptui.numerics import discrete_gaussian, gaussian
from dptui.numerics.search import find_max_integer

DEFAULT_CONFIDENCE = Fraction(95, 100)
_ROUND_OFF_FACTOR = 1 + 1e-13


@dataclass(frozen=True)
class NoiseDistribution(ABC):
    """A zero-centred distribution whose `scale` is a Laplace b or a Gaussian σ."""

    scale: float
    symbol: ClassVar[str]
    """The display name of `scale`."""
    is_discrete: ClassVar[bool] = False

    @abstractmethod
    def sf(self, x: float) -> float:
        """Return the survival function P(noise > x), for `x` ≥ 0."""

    @abstractmethod
    def pdf(self, x: float) -> float: ...

    @abstractmethod
    def get_absolute_quantile(self, tail_probability: float) -> float:
        """Return the smallest m with P(|noise| > m) ≤ `tail_probability`."""

    @property
    @abstractmethod
    def standard_deviation(self) -> float: ...

    @property
    @abstractmethod
    def mean_error(self) -> float: ...

    def get_margin(self, confidence: Fraction = DEFAULT_CONFIDENCE) -> float:
        """Return the margin of error: the half-width of the interval at `confidence`."""
        return self.get_absolute_quantile(float(1 - confidence))

    @property
    def median_error(self) -> float:
        return self.get_absolute_quantile(0.5)


class LaplaceNoise(NoiseDistribution):
    symbol = "scale"

    def sf(self, x: float) -> float:
        return math.exp(-x / self.scale) / 2

    def pdf(self, x: float) -> float:
        return self.sf(abs(x)) / self.scale

    def get_absolute_quantile(self, tail_probability: float) -> float:
        return -self.scale * math.log(tail_probability) * _ROUND_OFF_FACTOR

    @property
    def standard_deviation(self) -> float:
        return math.sqrt(2) * self.scale

    @property
    def mean_error(self) -> float:
        return self.scale


class DiscreteLaplaceNoise(NoiseDistribution):
    symbol = "scale"
    is_discrete = True

    def sf(self, x: float) -> float:
        return math.exp(-(math.floor(x) + 1) / self.scale) / (1 + math.exp(-1 / self.scale))

    def pdf(self, x: float) -> float:
        return math.tanh(0.5 / self.scale) * math.exp(-abs(x) / self.scale)

    def get_absolute_quantile(self, tail_probability: float) -> float:
        quantile = -self.scale * math.log(tail_probability * (1 + math.exp(-1 / self.scale)) / 2)
        return max(0, math.ceil(quantile * _ROUND_OFF_FACTOR) - 1)

    @property
    def standard_deviation(self) -> float:
        return math.sqrt(2 * math.exp(-1 / self.scale)) / -math.expm1(-1 / self.scale)

    @property
    def mean_error(self) -> float:
        return 2 * math.exp(-1 / self.scale) / -math.expm1(-2 / self.scale)


class GaussianNoise(NoiseDistribution):
    symbol = "σ"

    def sf(self, x: float) -> float:
        return gaussian.normal_sf(x / self.scale)

    def pdf(self, x: float) -> float:
        return math.exp(gaussian.normal_log_pdf(x / self.scale)) / self.scale

    def get_absolute_quantile(self, tail_probability: float) -> float:
        return self.scale * gaussian.normal_isf(tail_probability / 2) * _ROUND_OFF_FACTOR

    @property
    def standard_deviation(self) -> float:
        return self.scale

    @property
    def mean_error(self) -> float:
        return self.scale * math.sqrt(2 / math.pi)


class DiscreteGaussianNoise(NoiseDistribution):
    """Summed term by term for small σ, and by the Euler–Maclaurin formula for large σ."""

    symbol = "σ"
    is_discrete = True
    _MAX_SUMMED_SIGMA = 50

    def _sum_tail_moment(self, first: int, power: int) -> float:
        ratios = (n / self.scale for n in range(first, first + math.ceil(10 * self.scale) + 2))
        total = sum(weight * z**power for z in ratios if (weight := math.exp(-z * z / 2)))
        return total * self.scale**power * self.pdf(0)

    def sf(self, x: float) -> float:
        if self.scale <= self._MAX_SUMMED_SIGMA:
            return self._sum_tail_moment(math.floor(x) + 1, power=0)
        z, step = min((math.floor(x) + 0.5) / self.scale, 40), self.scale**-2
        # Truncating after the second correction overestimates the tail, which is safe for δ.
        correction = z * step * (7 * (z * z - 3) * step / 5760 - 1 / 24)
        return gaussian.normal_sf(z) + math.exp(gaussian.normal_log_pdf(z)) * correction

    def pdf(self, x: float) -> float:
        ratio = x / self.scale
        return math.exp(-ratio * ratio / 2) / discrete_gaussian.compute_normalizer(self.scale)

    def get_absolute_quantile(self, tail_probability: float) -> float:
        continuous = math.ceil(GaussianNoise(self.scale).get_absolute_quantile(tail_probability))
        if continuous > 1e12:
            return continuous
        return find_max_integer(
            lambda m: 2 * self.sf(m - 1) > tail_probability, continuous + 1, continuous
        )

    @property
    def standard_deviation(self) -> float:
        return self.scale if self.scale > 2 else math.sqrt(2 * self._sum_tail_moment(1, power=2))

    @property
    def mean_error(self) -> float:
        if self.scale <= self._MAX_SUMMED_SIGMA:
            return 2 * self._sum_tail_moment(1, power=1)
        return math.sqrt(2 / math.pi) * (self.scale - 1 / (12 * self.scale))
