"""The error model f = d/(εN): the mean error of d noisy means, as a fraction of their range.

Values scaled to the public range have sensitivity 1. Each of d sums gets ε/d, so its Laplace noise
has scale d/ε, and the mean divides that by N. With k records per privacy unit, f is k times larger.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from dptui.planning.calibrator.amounts import MAX_STORABLE_AMOUNT, simplify_down, simplify_up
from dptui.values.rounding import round_down

_ROUND_OFF_FACTOR = 1 - 1e-14


class Prior(NamedTuple):
    """The public range. In a fold range, lengths are differences of natural logarithms."""

    size: Fraction
    """The ratio of the upper bound to the lower bound, or their difference in a linear range."""
    is_linear: bool = False
    lower_bound: Fraction | None = None
    expected: Fraction | None = None
    spread: Fraction | None = None
    """The standard deviation between subjects: a factor in a fold range, otherwise absolute."""

    @property
    def span(self) -> float:
        return float(self.size) if self.is_linear else compute_log_ratio(self.size)

    @property
    def bounds(self) -> tuple[Fraction, Fraction]:
        lower_bound = Fraction(not self.is_linear) if self.lower_bound is None else self.lower_bound
        return lower_bound, lower_bound + self.size if self.is_linear else lower_bound * self.size

    def compute_error(self, noise_ratio: Fraction | float) -> float:
        """Return the fold-error exp(f·S) or the linear error f·S, where S is `span`."""
        length = float(noise_ratio) * self.span
        return length if self.is_linear else math.exp(length) if length < 700 else math.inf

    def compute_noise_ratio(self, error: Fraction) -> Fraction:
        """Return the f that gives `error`: exact if rational, otherwise rounded down."""
        if self.is_linear:
            return error / self.size
        noise_ratio = compute_log_ratio(error) / self.span
        rational = Fraction(noise_ratio).limit_denominator(100)
        if (
            rational.numerator <= 100
            and error**rational.denominator == self.size**rational.numerator
        ):
            return rational
        return Fraction(noise_ratio * _ROUND_OFF_FACTOR)


class Study(NamedTuple):
    """A study with a value for every variable of the error model."""

    quantities: int
    epsilon: Fraction
    """The total ε per privacy unit."""
    cohorts: tuple[int, ...]
    """The size of each cohort. Cohorts are disjoint, so each uses the full `epsilon`."""
    priors: tuple[Prior, ...] = ()
    """Empty, one prior for all quantities, or one per quantity."""
    appearances: int = 1
    can_move: bool = False
    """Whether a record may change cohort, as under replace adjacency."""
    target: Fraction | None = None
    """The target value of f."""
    target_error: Fraction | None = None
    """The target as a fold-error or linear error, if it was given in that form."""

    @property
    def subjects(self) -> int:
        """The size of the smallest cohort, which has the largest error."""
        return min(self.cohorts)

    @property
    def prior(self) -> Prior | None:
        """The widest prior, which has the largest error at a given f."""
        return max(self.priors, key=lambda prior: prior.size, default=None)

    @property
    def affected_sum_count(self) -> int:
        """The number of noisy sums that one record can affect."""
        return self.quantities * (2 if self.can_move and len(self.cohorts) > 1 else 1)

    @property
    def scale(self) -> Fraction:
        """The Laplace scale for each sum, in units of the range."""
        return self.affected_sum_count * self.appearances / self.epsilon

    @property
    def f(self) -> Fraction:
        return self.scale / self.subjects

    @property
    def epsilon_per_sum(self) -> Fraction:
        """The ε of one sum for one record."""
        return simplify_down(1 / self.scale)

    def replace_subjects(self, subjects: int) -> Study:
        """Return a copy whose smallest cohort has size `subjects`."""
        min_size = self.subjects
        cohorts = (subjects if size == min_size else max(size, subjects) for size in self.cohorts)
        return self._replace(cohorts=tuple(cohorts))

    def solve_epsilon(self, target: Fraction) -> Fraction:
        return simplify_up(self.epsilon * self.f / target)

    def solve_subjects(self, target: Fraction) -> int:
        return math.ceil(self.scale / target)

    def solve_quantities(self, target: Fraction) -> int:
        return math.floor(self.quantities * target / self.f)

    def solve_prior(self, error: Fraction, is_linear: bool) -> Prior:
        """Return the widest prior whose error is at most `error`."""
        if is_linear:
            return Prior(min(simplify_down(error / self.f), MAX_STORABLE_AMOUNT), is_linear)
        span = min(compute_log_ratio(error) / float(self.f), 200.0)
        nearest = Fraction(math.exp(span)).limit_denominator(1000)
        if nearest > 1 and Prior(nearest).compute_noise_ratio(error) == self.f:
            return Prior(nearest)
        return Prior(1 + round_down(math.expm1(span * _ROUND_OFF_FACTOR)))


def compute_log_ratio(ratio: Fraction) -> float:
    """Return ln(`ratio`) without loss of precision near 1."""
    return math.log1p(float(ratio - 1)) if ratio > Fraction(1, 2) else math.log(float(ratio))
