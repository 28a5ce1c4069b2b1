"""Corrections to f = d/(εN): estimator error, clipping bias and the choice of noise."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple

from dptui.numerics import gaussian
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.numerics.search import find_min_feasible
from dptui.planning.study.error_model import Prior, Study, compute_log_ratio
from dptui.values.rounding import to_float_down

_COUNT_NODES, _ERROR_NODES = 40, 24
_BOUND_PROXIMITY = 0.1
_DEFAULT_DEVIATION = 1 / 6


class NoisyMeanEstimator:
    """A noisy sum divided by a noisy count of at least 1, clamped to the range.

    Both have Laplace noise of the same `scale`. For true mean t and count N + c, the error before
    clamping is (noise − t·c)/(N + c). The count noise is integrated numerically, and the sum noise
    and t in closed form. Errors are absolute values, as fractions of the range.
    """

    def __init__(self, scale: float, subjects: float) -> None:
        scale = min(scale, 1e6 * subjects)
        self._error_scale = min(scale / subjects, 0.25)
        nodes = [(index + 0.5) / _COUNT_NODES for index in range(_COUNT_NODES)]
        # Tail probabilities are squares of uniform nodes, which samples the tails densely.
        shifts = (
            (max(sign * 2 * scale * math.log(node), 1 - subjects), node / _COUNT_NODES)
            for node in nodes
            for sign in (-1, 1)
        )
        self._count_nodes = [((subjects + c) / scale, c / scale, weight) for c, weight in shifts]

    @cached_property
    def mean(self) -> float:
        """The mean error for a uniformly distributed true mean, as for `median` and `p95`."""
        upper_limit = min(30 * self._error_scale, 1.0)
        nodes = ((index + 0.5) / _ERROR_NODES for index in range(_ERROR_NODES))
        return (
            sum(2 * x * self._compute_tail(upper_limit * x * x) for x in nodes)
            * upper_limit
            / _ERROR_NODES
        )

    @cached_property
    def median(self) -> float:
        return self._find_quantile(self._compute_tail, 0.5)

    @cached_property
    def p95(self) -> float:
        return self._find_quantile(self._compute_tail, 0.05)

    @cached_property
    def worst_case_median(self) -> float:
        """The median error, maximized over the true mean, as for `worst_case_p95`."""
        return self._find_quantile(self._compute_worst_case_tail, 0.5)

    @cached_property
    def worst_case_p95(self) -> float:
        return self._find_quantile(self._compute_worst_case_tail, 0.05)

    def is_median_within(self, error: float) -> bool:
        """Return whether `worst_case_median` is at most `error`, without a quantile search."""
        return self._compute_worst_case_tail(error) <= 0.5

    def _find_quantile(
        self, compute_tail: Callable[[float], float], tail_probability: float
    ) -> float:
        guess = -1.5 * math.log(tail_probability) * self._error_scale
        return min(
            find_min_feasible(lambda error: compute_tail(error) - tail_probability, guess, 2e-4),
            1.0,
        )

    def _compute_tail(self, error: float) -> float:
        """Return the probability that the absolute error exceeds x = `error`.

        Clamping excludes the upper tail for t > 1 − x, and the lower tail for t < x.
        """
        raise_if_cancelled()
        if error >= 1:
            return 0.0
        total = 0.0
        for count, count_noise, weight in self._count_nodes:
            threshold = error * count
            upper_tail = _compute_mean_tail(threshold, threshold + count_noise * (1 - error))
            lower_tail = _compute_mean_tail(
                threshold - count_noise * error, threshold - count_noise
            )
            total += weight * (upper_tail + lower_tail)
        return total * (1 - error)

    def _compute_worst_case_tail(self, error: float) -> float:
        """Maximize over t. The count noise grows with t, so the maximum is at 1 or 1 − `error`."""
        raise_if_cancelled()
        if error >= 1:
            return 0.0

        def integrate_over_count(count_noise_factor: float) -> float:
            return sum(
                w * _compute_laplace_tail(error * n + count_noise_factor * c)
                for n, c, w in self._count_nodes
            )

        unclamped_tail = integrate_over_count(1 - error) + (
            integrate_over_count(error - 1) if error < 0.5 else 0.0
        )
        return max(integrate_over_count(-1), unclamped_tail)


@lru_cache(maxsize=256)
def _build_estimator(scale: Fraction, subjects: int) -> NoisyMeanEstimator:
    return NoisyMeanEstimator(float(scale), subjects)


def get_estimator(study: Study, subjects: int | None = None) -> NoisyMeanEstimator:
    """Return the estimator for a cohort of size `subjects` (default: the smallest cohort)."""
    return _build_estimator(study.scale, subjects or study.subjects)


def _compute_laplace_tail(z: float) -> float:
    """P(unit Laplace noise > z)."""
    return math.exp(-z) / 2 if z > 0 else 1 - math.exp(z) / 2


def _compute_mean_tail(start: float, end: float) -> float:
    """Return the mean of `_compute_laplace_tail` over [`start`, `end`]."""
    if abs(end - start) < 1e-6:
        return _compute_laplace_tail(start)
    return (_integrate_tail(start) - _integrate_tail(end)) / (end - start)


def _integrate_tail(z: float) -> float:
    return math.exp(-abs(z)) / 2 + max(-z, 0.0)


class ClippingEffect(NamedTuple):
    position: float
    """The position of the expected value: 0 at the lower bound, 1 at the upper bound."""
    clipped_fraction: float
    bias: float
    """The signed bias of the mean, as a fraction of the range."""

    @property
    def is_near_bound(self) -> bool:
        return not _BOUND_PROXIMITY < self.position < 1 - _BOUND_PROXIMITY


def estimate_clipping(prior: Prior) -> ClippingEffect | None:
    """Assume normal values around `prior.expected`, or log-normal values in a fold range."""
    low, expected, spread = prior.lower_bound, prior.expected, prior.spread
    if low is None or expected is None:
        return None
    position = (
        float(expected - low) if prior.is_linear else compute_log_ratio(expected / low)
    ) / prior.span
    deviation = _DEFAULT_DEVIATION
    if spread is not None:
        deviation = (float(spread) if prior.is_linear else compute_log_ratio(spread)) / prior.span
        deviation = min(max(deviation, 1e-100), 1e6)
    lower_z, upper_z = position / deviation, (1 - position) / deviation
    clipped = gaussian.normal_sf(lower_z) + gaussian.normal_sf(upper_z)
    return ClippingEffect(
        position,
        clipped,
        deviation * (_compute_expected_excess(lower_z) - _compute_expected_excess(upper_z)),
    )


def _compute_expected_excess(z: float) -> float:
    """E max(Z − z, 0) for a standard normal Z."""
    return math.exp(gaussian.normal_log_pdf(z)) - z * gaussian.normal_sf(z)


class NoiseCrossover(NamedTuple):
    laplace_deviation: float
    gaussian_deviation: float
    """Both are standard deviations of the noise on one sum, in units of the range."""
    min_gaussian_quantities: int
    """The minimum d at which the Gaussian variance d/μ² is below the Laplace variance 2d²/ε²."""


def compute_noise_crossover(study: Study, delta: Fraction) -> NoiseCrossover:
    mu = gaussian.find_max_mu(to_float_down(study.epsilon), to_float_down(delta))
    min_sum_count = math.floor((study.epsilon / Fraction(mu)) ** 2 / 2) + 1
    return NoiseCrossover(
        math.sqrt(2) * float(study.scale),
        math.sqrt(study.affected_sum_count) / mu * study.appearances,
        -(-min_sum_count * study.quantities // study.affected_sum_count),
    )
