"""Base classes for the loss of one query. With float parameters, a leaf is also a factor."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

lazy import numpy as np

from dptui.losses.base.factor import (
    ROUND_OFF_MARGIN,
    Factor,
    FactorCount,
    FactorProduct,
    ParameterRounding,
    get_single_factor,
    make_singleton_product,
    sum_complexities,
    sum_floats_rounded_up,
)
from dptui.losses.base.loss import LossFlattener, PrivacyLoss
from dptui.losses.bounds import (
    ZERO,
    Cumulant,
    DpGuarantee,
    UnsupportedBoundError,
    to_exact_fraction,
)
from dptui.numerics.cumulants import compute_randomized_response_cgf
from dptui.values.rounding import Real, to_float_up
lazy from dptui.losses.pld.profiles import FloatArray, PrivacyProfile, build_symmetric_profile

MIN_FACTOR_PARAMETER = 1e-140
"""Smaller parameters are raised to this, or to its square, so that no square underflows."""
_SINGLE_FACTOR_COMPLEXITY, _PRODUCT_COMPLEXITY = 8, 30


class LeafLoss(PrivacyLoss, Factor):
    """A subclass needs one of `get_guarantee`, `get_rho` and `build_cumulant`.

    Overriding the other methods tightens its bounds.
    """

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        if self.get_failure_delta():
            raise NotImplementedError(
                f"{type(self).__name__} has a nonzero δ and must override to_factors"
            )
        return make_singleton_product(self)

    def get_max_loss(self) -> float:
        try:
            return to_float_up(self.get_guarantee().epsilon)
        except UnsupportedBoundError:
            return math.inf

    def build_cumulant(self) -> Cumulant:
        rho, max_loss = to_float_up(self.get_rho()), self.get_max_loss()
        return lambda tilt: min(
            rho * tilt * (1 + tilt), compute_randomized_response_cgf(max_loss, 2, tilt)
        )


@dataclass(frozen=True)
class BoundedLoss(LeafLoss):
    """A symmetric loss bounded by `epsilon` and monotone in it, which is composed in batches."""

    epsilon: Real

    complexity = 1
    is_bounded = is_symmetric = has_exact_profile = represents_its_bucket = True

    @abstractmethod
    def compute_deltas(self, gaps: FloatArray, epsilons: FloatArray) -> FloatArray:
        """Return δ at `epsilons + gaps`, for `gaps` ≤ 0; one row per row of `epsilons`."""
        raise NotImplementedError

    def get_top_atom(self) -> tuple[float, float, bool] | None:
        """Describe the point mass at the maximum loss ε, or return None if there is none.

        Returns:
            The odds against that loss, the gap to the next atom, and whether a density fills
            the gap. Such a density must be at most half the top atom's probability.
        """
        return None

    @property
    def float_epsilon(self) -> float:
        return to_float_up(self.epsilon)

    @property
    def epsilon_parameter(self) -> float:
        return self.float_epsilon

    def replace_epsilon(self, epsilon: float) -> Self:
        return type(self)(epsilon, *self._other_parameters)

    def get_guarantee(self, group_size: int = 1) -> DpGuarantee:
        return DpGuarantee(to_exact_fraction(self.epsilon), ZERO).apply_group_privacy(group_size)

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        return (
            make_singleton_product(
                self.replace_epsilon(max(self.float_epsilon, MIN_FACTOR_PARAMETER))
            )
            if self.epsilon
            else ()
        )

    def get_max_loss(self) -> float:
        return self.float_epsilon

    def estimate_variance(self) -> float:
        epsilon = self.float_epsilon
        return epsilon * epsilon

    def build_cumulant(self) -> Cumulant:
        return partial(compute_randomized_response_cgf, self.float_epsilon, 2)

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        return self.build_batch_profile([self.float_epsilon])

    def build_batch_profile(self, epsilons: list[float]) -> PrivacyProfile:
        """Return a profile with one row for each of `epsilons`."""
        column = np.array(epsilons)[:, None] if len(epsilons) > 1 else np.asarray(epsilons[0])
        return build_symmetric_profile(
            lambda points: self.compute_deltas(np.minimum(points - column, 0.0), column),
            max(epsilons),
        )

    def get_family(self) -> Hashable:
        return type(self), *self._other_parameters

    @property
    def _other_parameters(self) -> list[object]:
        """All parameters but ε."""
        names: tuple[str, ...] = self.__match_args__
        return [getattr(self, name) for name in names[1:]]

    @classmethod
    def sort_factors(cls, counts: Mapping[Self, int]) -> Iterable[FactorCount]:
        items = list(counts.items())
        if len(cls.__match_args__) > 1:
            items.sort(key=lambda item: hash(item[0]))
        return sorted(items, key=lambda item: item[0].epsilon)

    def join(self, other: Self) -> Self:
        return other if other.epsilon > self.epsilon else self

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        return self.replace_epsilon(self._round_epsilon(rounding))

    def _round_epsilon(self, rounding: ParameterRounding) -> float:
        return rounding.round_up(max(self.float_epsilon, rounding.min_epsilon))


class AdditiveLoss(LeafLoss):
    """A loss with one parameter, which is additive under composition."""

    is_symmetric = has_transfer_property = True

    @classmethod
    def _from_parameter(cls, parameter: float) -> Self:
        return cls(parameter)  # type: ignore[call-arg]  # each subclass names its one field

    @property
    @abstractmethod
    def parameter(self) -> Real:
        raise NotImplementedError

    @property
    def float_parameter(self) -> float:
        return to_float_up(self.parameter)

    @classmethod
    def sort_factors(cls, counts: Mapping[Self, int]) -> Iterable[FactorCount]:
        epsilons = [
            leaf.float_parameter if n == 1 else leaf.float_parameter * n * ROUND_OFF_MARGIN
            for leaf, n in counts.items()
        ]
        return make_singleton_product(
            cls._from_parameter(
                epsilons[0] if len(epsilons) == 1 else sum_floats_rounded_up(epsilons)
            )
        )

    def get_guarantee(self, group_size: int = 1) -> DpGuarantee:
        if self.parameter:
            raise UnsupportedBoundError
        return DpGuarantee(ZERO, ZERO)

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        return (
            make_singleton_product(
                self._from_parameter(max(self.float_parameter, MIN_FACTOR_PARAMETER**2))
            )
            if self.parameter
            else ()
        )

    def get_max_loss(self) -> float:
        return math.inf

    def estimate_variance(self) -> float:
        return self.float_parameter

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        return make_singleton_product(
            self._from_parameter(
                self.float_parameter * (group_size * group_size * ROUND_OFF_MARGIN)
            )
        )

    def get_family(self) -> Hashable:
        family: type = type(self)
        return family

    def join(self, other: Self) -> Self:
        return other if other.parameter > self.parameter else self

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        return (
            self._from_parameter(rounding.round_up(self.float_parameter))
            if rounding.is_in_sample
            else self
        )


@dataclass(frozen=True)
class FailureFactor(AdditiveLoss):
    """A (0, δ) guarantee: the loss is infinite with probability δ, and otherwise zero."""

    hazard: float
    """−ln(1 − δ), which is additive under composition."""

    sort_key = 90
    is_bounded = has_exact_profile = True

    @staticmethod
    def from_delta(delta: Real) -> FailureFactor:
        probability = to_float_up(delta)
        return FailureFactor(
            -math.log1p(-probability) * ROUND_OFF_MARGIN if probability < 1 else math.inf
        )

    @property
    def parameter(self) -> float:
        return self.hazard

    def build_cumulant(self) -> Cumulant:
        return lambda tilt: 0.0

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        probability = self.get_failure_probability()
        return build_symmetric_profile(lambda epsilons: probability + 0 * epsilons, 1e-100)

    def get_max_loss(self) -> float:
        return 0.0

    def get_failure_probability(self) -> float:
        return min(-math.expm1(-self.hazard) * ROUND_OFF_MARGIN, 1.0)

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        """Return this factor unchanged: its release has already scaled δ for the group."""
        return make_singleton_product(self)


def split_failure_probability(product: FactorProduct) -> tuple[FactorProduct, float]:
    """Return `product` without its failure factor, and that factor's probability."""
    for position, (factor, _) in enumerate(product):
        if isinstance(factor, FailureFactor):
            return product[:position] + product[position + 1 :], factor.get_failure_probability()
    return product, 0.0


def estimate_profile_complexity(product: FactorProduct) -> int:
    """Return the relative time to build the profile of `product`; one factor needs no grid."""
    factor = get_single_factor(split_failure_probability(product)[0])
    return (
        max(factor.complexity, _SINGLE_FACTOR_COMPLEXITY)
        if factor
        else _PRODUCT_COMPLEXITY + sum_complexities(product)
    )
