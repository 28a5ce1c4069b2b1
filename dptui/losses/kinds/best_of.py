"""Private hyperparameter tuning: the best of a random, secret number of trials
(docs/theory/bounds.md).
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from typing import NamedTuple, Self

from dptui.losses.base.factor import (
    Factor,
    FactorCount,
    FactorProduct,
    ParameterRounding,
    build_product_cumulant,
    estimate_product_variance,
    make_singleton_product,
    sum_failure_probabilities,
    sum_max_losses,
)
from dptui.losses.base.leaf import (
    FailureFactor,
    estimate_profile_complexity,
    split_failure_probability,
)
from dptui.losses.base.loss import LossFlattener, PrivacyLoss
from dptui.losses.bounds import ZERO, Cumulant, DpGuarantee, UnsupportedBoundError
from dptui.losses.factors.dominance import build_cover
from dptui.losses.factors.flatten import ROUNDING_RELAXATION, merge_expensive_factors
from dptui.losses.kinds.concentrated import ZcdpLoss
from dptui.numerics.cumulants import compute_randomized_response_cgf
from dptui.numerics.search import find_min_feasible
from dptui.values.rounding import round_up, sqrt_decimal_up, to_float_up

LOGARITHMIC, GEOMETRIC, POISSON = TRIAL_DISTRIBUTIONS = ("logarithmic", "geometric", "poisson")

_MARGIN = 1 + 1e-12
_TILTS_PER_OCTAVE = 32
_MAX_TILT_INDEX = 480 * _TILTS_PER_OCTAVE


class TrialCountDistribution(NamedTuple):
    """Poisson, or truncated negative binomial with η = 0 (logarithmic) or η = 1 (geometric)."""

    mean: float
    name: str

    @property
    def eta_plus_one(self) -> int:
        return 2 if self.name == GEOMETRIC else 1

    @property
    def log_inverse_gamma(self) -> float:
        """An upper bound on ln(1/γ). The logarithmic distribution has mean (1/γ − 1)/ln(1/γ)."""
        log_mean = math.log(self.mean) * _MARGIN
        if self.name == GEOMETRIC or not log_mean:
            return log_mean
        return _solve_log_inverse_gamma(log_mean)

    @property
    def log_mean(self) -> float:
        """ln of the mean, allowing for the probability that a Poisson count is zero."""
        return math.log(self.mean + math.exp(-self.mean) * (self.name == POISSON)) * _MARGIN


@lru_cache(maxsize=64)
def _solve_log_inverse_gamma(log_mean: float) -> float:
    return find_min_feasible(
        lambda x: log_mean + 1e-14 - x - math.log(-math.expm1(-x) / x), log_mean
    )


@dataclass(frozen=True)
class BestOfTrialsLoss(PrivacyLoss):
    """Only the best trial is released. The trial count follows `distribution` with this `mean`."""

    loss: PrivacyLoss
    mean: Fraction
    distribution: str

    @property
    def _trials(self) -> TrialCountDistribution:
        if self.distribution not in TRIAL_DISTRIBUTIONS or self.mean < 1:
            raise ValueError(
                f"invalid trial count: distribution {self.distribution!r} with mean {self.mean}; "
                f"expected one of {TRIAL_DISTRIBUTIONS} and a mean of at least 1"
            )
        return TrialCountDistribution(to_float_up(self.mean), self.distribution)

    @property
    def children(self) -> Sequence[PrivacyLoss]:
        return (self.loss,)

    def get_guarantee(self, group_size: int = 1) -> DpGuarantee:
        """Return (2 + η)ε, which holds unless some trial fails."""
        (epsilon, delta), trials = self.loss.get_guarantee(), self._trials
        if self.distribution == POISSON:
            selection_epsilon = self.mean * round_up(
                math.tanh(to_float_up(epsilon) / 2) * _MARGIN, 12
            )
        else:
            selection_epsilon = trials.eta_plus_one * epsilon
        return DpGuarantee(
            epsilon + selection_epsilon, min(self.mean * delta, Fraction(1))
        ).apply_group_privacy(group_size)

    def get_rho(self, group_size: int = 1) -> Fraction:
        """Return the cumulant bound with K(λ) = ρλ(1 + λ), at its optimal order."""
        rho, trials = self.loss.get_rho(group_size), self._trials

        def root(factor: float) -> Fraction:
            return sqrt_decimal_up(rho * Fraction(factor))

        if self.distribution == POISSON:
            selection_cost = self.mean * root(0.5)  # by Pinsker's inequality
        else:
            selection_cost = 2 * trials.eta_plus_one * root(trials.log_inverse_gamma)
        total = rho + 2 * root(trials.log_mean) + selection_cost
        with suppress(UnsupportedBoundError):
            return min(total, super().get_rho(group_size))
        return total

    def get_failure_delta(self, group_size: int = 1) -> Fraction:
        """Return a δ that is valid for both of the bounds that `get_rho` chooses between."""
        any_failure_delta = min(self.mean * self.loss.get_failure_delta(group_size), Fraction(1))
        return (
            max(any_failure_delta, super().get_failure_delta(group_size))
            if any_failure_delta
            else ZERO
        )

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        trial = flattener.collect_product(self.loss)
        rest, failure_probability = (
            split_failure_probability(trial)[0],
            sum_failure_probabilities(trial),
        )
        if failure_probability and flattener.group_size > 1:  # chained Rényi bounds do not cover δ
            noise = flattener.collect_product(ZcdpLoss(self.get_rho()))
            return noise + make_singleton_product(
                FailureFactor.from_delta(self.get_failure_delta(flattener.group_size))
            )
        if (merged := merge_expensive_factors(rest)) != rest:
            flattener.record_relaxation(ROUNDING_RELAXATION)
        selection = make_singleton_product(SelectionFactor(merged, self._trials)) if rest else ()
        return selection + make_singleton_product(
            FailureFactor.from_delta(failure_probability * self._trials.mean * _MARGIN)
        ) * bool(failure_probability)


@dataclass(frozen=True)
class SelectionFactor(Factor):
    """The best of several runs of `trial`, excluding its failure probability."""

    trial: FactorProduct
    trials: TrialCountDistribution

    sort_key = 160
    is_symmetric = True

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.trial, self.trials.mean, TRIAL_DISTRIBUTIONS.index(self.trials.name)))

    @cached_property
    def _trial_variance(self) -> float:
        return estimate_product_variance(self.trial)

    @cached_property
    def complexity(self) -> int:
        return 4 * estimate_profile_complexity(self.trial)

    def get_max_loss(self) -> float:
        max_loss = sum_max_losses(self.trial)
        if self.trials.name == POISSON:
            return (max_loss + self.trials.mean * math.tanh(max_loss / 2)) * _MARGIN
        return max_loss * (1 + self.trials.eta_plus_one) * _MARGIN

    def estimate_variance(self) -> float:
        return self._trial_variance * (1 + self.trials.eta_plus_one) ** 2

    def build_cumulant(self) -> Cumulant:
        """Papernot and Steinke 2022, Theorems 2 and 6. A higher order bounds every lower one."""
        trial_cumulant, trials, max_loss = (
            cache(build_product_cumulant(self.trial)),
            self.trials,
            self.get_max_loss(),
        )
        start = round(-math.log2(min(max(self._trial_variance, 1e-280), 1e280)) / 2)

        def minimize(function: Callable[[float], float]) -> tuple[float, float]:
            return _minimize_over_tilts(function, start * _TILTS_PER_OCTAVE)

        if trials.name == POISSON:

            def selection_cost(tilt: float) -> float:
                epsilon = math.log1p(1 / tilt)
                log_delta, _ = minimize(
                    lambda t: trial_cumulant(t) - t * (epsilon + math.log1p(1 / t)) - math.log1p(t)
                )
                return trials.mean * math.exp(min(log_delta + 1e-9, 0.0))
        else:
            log_inverse_gamma = trials.log_inverse_gamma
            unit_cost = min(
                log_inverse_gamma,
                minimize(lambda t: (trial_cumulant(t) + log_inverse_gamma) / (1 + t))[0],
            )

            def selection_cost(tilt: float) -> float:
                return trials.eta_plus_one * unit_cost

        def divergence(tilt: float) -> float:
            return (trial_cumulant(tilt) + trials.log_mean) / tilt + selection_cost(tilt)

        lowest, best = minimize(divergence)
        return lambda tilt: min(
            tilt * (lowest if tilt <= best else divergence(tilt)) * _MARGIN,
            compute_randomized_response_cgf(max_loss, 2, tilt),
        )

    def get_family(self) -> Hashable:
        return (
            SelectionFactor,
            self.trials.name,
            frozenset(factor.get_family() for factor, _ in self.trial),
        )

    def join(self, other: Self) -> Self:
        trial = self.trial if self.trial == other.trial else build_cover((self.trial, other.trial))
        return type(self)(trial, max(self.trials, other.trials))

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        return replace(self, trial=rounding.round_product(self.trial, is_in_sample=True))


def _minimize_over_tilts(
    function: Callable[[float], float], tilt_index: int
) -> tuple[float, float]:
    """Return a near-minimal value and its tilt, by pattern search on a cache-friendly grid."""

    def evaluate(tilt_index: int) -> tuple[float, float]:
        tilt = 2 ** (tilt_index / _TILTS_PER_OCTAVE)
        return function(tilt) if abs(tilt_index) < _MAX_TILT_INDEX else math.inf, tilt

    best, stride = evaluate(tilt_index), 2 * _TILTS_PER_OCTAVE
    while stride:
        probe, step = min((evaluate(tilt_index + step), step) for step in (-stride, stride))
        if probe[0] < best[0] - 1e-6 * abs(best[0]) and probe[0] > -700:
            best, tilt_index = probe, tilt_index + step
        else:
            stride //= 2
    return best
