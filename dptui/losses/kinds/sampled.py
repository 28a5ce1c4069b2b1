"""Amplification by Poisson sampling, when a record is added or removed."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

from dptui.losses.base.factor import (
    Factor,
    FactorCount,
    FactorProduct,
    ParameterRounding,
    apply_group_privacy_to_product,
    build_product_cumulant,
    estimate_product_variance,
    get_single_factor,
    has_exact_profiles,
    is_product_bounded,
    make_singleton_product,
    map_factors,
    sum_failure_probabilities,
    sum_max_losses,
)
from dptui.losses.base.leaf import MIN_FACTOR_PARAMETER, estimate_profile_complexity
from dptui.losses.base.loss import LossFlattener, PrivacyLoss
from dptui.losses.bounds import ZERO, Cumulant, DpGuarantee, UnsupportedBoundError
from dptui.losses.factors.dominance import build_cover
from dptui.losses.kinds.gaussian import GaussianLoss
from dptui.numerics.cumulants import compute_randomized_response_cgf, compute_sampled_gaussian_cgf
from dptui.numerics.sampling import compute_amplified_epsilon, compute_inclusion_probability
from dptui.values.rounding import sqrt_float_up, to_float_up
lazy from dptui.losses.factors.profiles import (
    ENVELOPE_TOLERANCE,
    INNER_TOLERANCE,
    build_product_profile,
)
lazy from dptui.losses.pld.profiles import PrivacyProfile
lazy from dptui.losses.pld.sampling import (
    build_gaussian_mixture_profile,
    build_mixture_profile,
    build_sampled_profile,
    compute_sampled_count_distribution,
)

_MAX_EXPECTED_SAMPLED = 200  # above this expected count, all of a group's records count as sampled


@dataclass(frozen=True)
class PoissonSampledLoss(PrivacyLoss):
    """The loss on one Poisson sample."""

    loss: PrivacyLoss
    rate: Fraction

    @property
    def children(self) -> Sequence[PrivacyLoss]:
        return (self.loss,)

    def get_guarantee(self, group_size: int = 1) -> DpGuarantee:
        return (
            self.loss.get_guarantee().amplify_by_sampling(self.rate).apply_group_privacy(group_size)
        )

    def get_rho(self, group_size: int = 1) -> Fraction:
        return _select_smaller_summary(self.loss.get_rho, super().get_rho, group_size)

    def get_mu_squared(self, group_size: int = 1) -> Fraction:
        return _select_smaller_summary(self.loss.get_mu_squared, super().get_mu_squared, group_size)

    def get_failure_delta(self, group_size: int = 1) -> Fraction:
        """Return a δ that is valid for both the unamplified and the amplified ρ."""
        unamplified = self.loss.get_failure_delta(group_size)
        return max(unamplified, super().get_failure_delta(group_size)) if unamplified else ZERO

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        if self.rate == 1:
            return flattener.collect_factors(self.loss)
        if self.rate and (inner := flattener.collect_product(self.loss)):
            return make_singleton_product(
                PoissonSampleFactor(inner, max(to_float_up(self.rate), MIN_FACTOR_PARAMETER))
            )
        return ()


def _select_smaller_summary(
    unamplified: Callable[[int], Fraction],
    amplified_summary: Callable[[int], Fraction],
    group_size: int,
) -> Fraction:
    amount = unamplified(group_size)
    with suppress(UnsupportedBoundError):
        return min(amount, amplified_summary(group_size))
    return amount


@dataclass(frozen=True)
class PoissonSampleFactor(Factor):
    """`inner` on one Poisson sample, which each of `group_size` records enters independently."""

    inner: FactorProduct
    rate: float
    group_size: int = 1
    is_reversed: bool = False
    """Whether the record is added here when it is removed elsewhere."""

    sort_key = 150

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.inner, self.rate, self.group_size, self.is_reversed))

    @cached_property
    def _pooled(self) -> tuple[FactorProduct, float]:
        """The product and rate if all records were sampled whenever any one is."""
        return apply_group_privacy_to_product(
            self.inner, self.group_size
        ), compute_inclusion_probability(self.rate, self.group_size)

    @cached_property
    def _variance(self) -> float:
        return estimate_product_variance(self.inner) * (self.rate * self.group_size) ** 2

    @cached_property
    def complexity(self) -> int:
        return estimate_profile_complexity(self.inner) * min(self.group_size, 32)

    @property
    def is_bounded(self) -> bool:
        return is_product_bounded(self.inner)

    @property
    def has_exact_profile(self) -> bool:
        if self.group_size == 1:
            return has_exact_profiles(self.inner)
        return (
            _get_gaussian_mu(self.inner) is not None
            and self.group_size * self.rate <= _MAX_EXPECTED_SAMPLED
        )

    @property
    def is_local(self) -> bool:
        return self.group_size == 1 and all(factor.is_local for factor, _ in self.inner)

    def build_cumulant(self) -> Cumulant:
        pooled_product, rate = self._pooled
        inner, mu, max_loss = (
            build_product_cumulant(pooled_product),
            _get_gaussian_mu(pooled_product),
            self.get_max_loss(),
        )

        def cumulant(tilt: float) -> float:
            mixed = compute_amplified_epsilon(inner(tilt), rate)  # e^K is jointly convex
            if mu:
                return min(mixed, compute_sampled_gaussian_cgf(mu, rate, tilt))
            return min(mixed, compute_randomized_response_cgf(max_loss, 2, tilt))

        return cumulant

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        profile = self._build_forward_profile(tail_mass)
        return profile.swap_directions() if self.is_reversed else profile

    def _build_forward_profile(self, tail_mass: float) -> PrivacyProfile:
        pooled_product, probability = self._pooled
        inner_tail = min(tail_mass / probability, 1e-6)
        if (
            self.group_size == 1
            or self.rate >= 1
            or self.group_size * self.rate > _MAX_EXPECTED_SAMPLED
        ):
            return build_sampled_profile(
                build_product_profile(pooled_product, inner_tail), probability
            )
        counts = compute_sampled_count_distribution(self.group_size, self.rate, tail_mass)
        if mu := _get_gaussian_mu(self.inner):
            terms = [(count * mu, log_probability) for count, log_probability in counts]
            return build_gaussian_mixture_profile(
                terms,
                build_sampled_profile(
                    build_product_profile(pooled_product, inner_tail), probability
                ),
                tail_mass,
            )
        groups = (apply_group_privacy_to_product(self.inner, count) for count, _ in counts)
        tolerance = INNER_TOLERANCE if len(counts) <= 2 else ENVELOPE_TOLERANCE
        profiles = [build_product_profile(group, inner_tail, tolerance) for group in groups]
        return build_sampled_profile(
            build_mixture_profile(profiles, [log for _, log in counts], inner_tail), probability
        )

    def get_max_loss(self) -> float:
        pooled_product, rate = self._pooled
        return compute_amplified_epsilon(sum_max_losses(pooled_product), rate)

    def get_failure_probability(self) -> float:
        pooled_product, rate = self._pooled
        return rate * min(sum_failure_probabilities(pooled_product), 1.0)

    def get_total_variation(self) -> float:
        return self._pooled[1]

    def estimate_variance(self) -> float:
        return self._variance

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        if self.is_local:
            return super().apply_group_privacy(group_size)
        return make_singleton_product(replace(self, group_size=self.group_size * group_size))

    def get_family(self) -> Hashable:
        return self.is_reversed, frozenset(factor.get_family() for factor, _ in self.inner)

    def join(self, other: Self) -> Self:
        one, another = get_single_factor(self.inner), get_single_factor(other.inner)
        if isinstance(one, GaussianLoss) and isinstance(
            another, GaussianLoss
        ):  # thousands, in a schedule
            inner = make_singleton_product(one.join(another))
        else:
            inner = (
                self.inner if self.inner == other.inner else build_cover((self.inner, other.inner))
            )
        rate, group_size = max(self.rate, other.rate), max(self.group_size, other.group_size)
        return type(self)(inner, rate, group_size, self.is_reversed)

    def relax_for_comparison(self) -> Factor:
        return replace(
            self, inner=map_factors(self.inner, lambda factor: factor.relax_for_comparison())
        )

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        inner, rate = (
            rounding.round_product(self.inner, is_in_sample=True),
            rounding.round_up(self.rate),
        )
        return PoissonSampleFactor(inner, min(rate, 1.0), self.group_size, self.is_reversed)


def _get_gaussian_mu(product: FactorProduct) -> float | None:
    """Return μ if `product` is one Gaussian factor, which has exact sampling formulas."""
    factor = get_single_factor(product)
    return sqrt_float_up(factor.float_parameter) if isinstance(factor, GaussianLoss) else None
