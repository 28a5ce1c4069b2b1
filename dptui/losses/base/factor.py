"""Factors and products of factors. Parameters are rounded up: a larger one means more loss."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple, Self

from dptui.losses.bounds import Cumulant, round_up_to_bits
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.values.rounding import Real
lazy from dptui.losses.pld.profiles import PrivacyProfile
lazy from dptui.losses.pld.renyi_profiles import build_profile_from_cumulant

ROUND_OFF_MARGIN = 1 + 1e-15
"""A multiplier that covers the round-off of a few floating-point operations."""
_CUMULANT_MARGIN = 1 + 1e-12
_MAX_CHAIN_TERMS = 16
MAX_ROUNDING_BITS = 13


class EpsilonBound(NamedTuple):
    epsilon: Real
    method: str


@dataclass(frozen=True)
class Factor:
    """A privacy loss with float parameters that the numerical methods can compose.

    Only `build_cumulant` is required. Every default is a valid upper bound.
    """

    sort_key = 1000
    """The position of this class in a product, unique among classes.

    Floating-point results depend on the order of factors, so changing a key can change ε.
    """

    represents_its_bucket = False
    """Whether a rounded factor replaces its bucket, instead of the bucket's dominating member."""

    @property
    def epsilon_parameter(self) -> float | None:
        """The ε that parameterizes a pure-DP factor, or None for any other factor."""
        return None

    @property
    def complexity(self) -> int:
        """The relative computation time of this factor; Laplace noise is 1."""
        return 8

    @property
    def is_bounded(self) -> bool:
        """Whether the factor has a pure-DP ε, even one that overflows a float."""
        return self.get_max_loss() < math.inf

    @property
    def is_symmetric(self) -> bool:
        """Whether the add and remove directions have the same privacy profile."""
        return False

    @property
    def has_exact_profile(self) -> bool:
        """Whether the profile is one mechanism's; an envelope can compose worse than any one."""
        return False

    @property
    def has_transfer_property(self) -> bool:
        """Whether a group's worst case has all records in one partition.

        docs/theory/pld-accounting.md has the proof.
        """
        return False

    @property
    def is_local(self) -> bool:
        """Whether records are randomized independently, so that a group's losses compose."""
        return False

    @property
    def relaxation(self) -> str | None:
        """The name of the relaxation, if this factor overstates the releases that it replaces."""
        return None

    @abstractmethod
    def build_cumulant(self) -> Cumulant:
        """Return an upper bound on the cumulant in both directions, excluding failure events."""
        raise NotImplementedError

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        """Return the privacy profile δ(ε); by default, converted from the cumulant.

        About `tail_mass` of δ may remain beyond the profile's `max_epsilon`.
        """
        return build_profile_from_cumulant(
            _get_cached_cumulant(self), self.estimate_variance(), self.get_max_loss(), tail_mass
        )

    def compute_closed_form(self, delta: float) -> EpsilonBound | None:
        """Return the ε of this factor alone at `delta`, or None if that needs a grid."""
        return None

    def get_max_loss(self) -> float:
        """Return the basic-composition ε, excluding failure events."""
        return math.inf

    def get_failure_probability(self) -> float:
        """Return an upper bound on the probability of an infinite loss."""
        return 0.0

    def get_total_variation(self) -> float:
        """Return an upper bound on δ(0)."""
        return 1.0

    def estimate_variance(self) -> float:
        """Return the approximate variance of the loss, which is used for ranking, not bounds."""
        return self.build_cumulant()(1.0)

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        """Return the loss of `group_size` records; by default, by Hölder's inequality."""
        return (
            ((self, group_size),)
            if self.is_local
            else make_singleton_product(ChainedGroupFactor(self, group_size))
        )

    def apply_partition_move(self, is_entering: bool) -> Factor:
        """Return the loss when a replaced record enters this factor's partition or leaves it."""
        return self

    def get_family(self) -> Hashable:
        """Return a key shared by all factors that `join` accepts together with this one."""
        return self

    def join(self, other: Self) -> Self:
        """Return a factor that dominates both this one and `other`, which has the same family."""
        if other != self:
            raise NotImplementedError
        return self

    def relax_for_comparison(self) -> Factor:
        """Return a slightly larger loss in a larger family, or this factor if there is none."""
        return self

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        """Return a slightly larger loss whose parameters are shared with similar factors."""
        return self

    @classmethod
    def sort_factors(cls, counts: Mapping[Self, int]) -> Iterable[FactorCount]:
        """Return `counts` as (factor, count) pairs in canonical order, highest variance last."""
        # Two passes: one sort of 100,000 tuples would hold the GIL and block other threads.
        ordered = (
            sorted(sorted(counts, key=hash), key=_estimate_variance) if len(counts) > 1 else counts
        )
        return [(factor, counts[factor]) for factor in ordered]


@dataclass(frozen=True)
class ChainedGroupFactor(Factor):
    """Group privacy for any factor, by Hölder's inequality on a chain of adjacent datasets."""

    factor: Factor
    group_size: int

    sort_key = 40
    relaxation = "Rényi bounds chained over records"

    def build_cumulant(self) -> Cumulant:
        """Return the sum over j < k of (1 + λ)kλ·K(t)/t(t + 1), at t = kλ + j.

        K(t)/t is increasing, so each run of terms is bounded using its last term.
        """
        record_cumulant, group_size = self.factor.build_cumulant(), self.group_size

        def cumulant(tilt: float) -> float:
            base, run_count = (
                group_size * tilt,
                min(group_size, math.ceil(_MAX_CHAIN_TERMS / max(tilt / 4, 1))),
            )
            edges = pairwise(
                group_size * run_index // run_count for run_index in range(run_count + 1)
            )
            return (1 + tilt) * sum_floats_rounded_up(
                record_cumulant(last := base + (end - 1))
                * (base / last)
                * (end - start)
                / (base + start + 1)
                for start, end in edges
            )

        return cumulant

    def get_max_loss(self) -> float:
        return self.factor.get_max_loss() * self.group_size * ROUND_OFF_MARGIN

    def get_failure_probability(self) -> float:
        """Return 1 if the factor can fail: the chain does not bound how δ grows."""
        return 1.0 if self.factor.get_failure_probability() else 0.0

    def estimate_variance(self) -> float:
        return self.factor.estimate_variance() * self.group_size * self.group_size

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        return make_singleton_product(ChainedGroupFactor(self.factor, self.group_size * group_size))

    def get_family(self) -> Hashable:
        return self.group_size, self.factor.get_family()

    def join(self, other: Self) -> Self:
        return type(self)(self.factor.join(other.factor), self.group_size)


class ParameterRounding(NamedTuple):
    bits: int
    is_in_sample: bool = False
    is_only_factor: bool = False
    """Whether the factor is the only one in its product."""
    min_epsilon: float = 0.0
    """Raising every smaller ε to this value adds at most 1e-5 of the basic-composition ε."""

    @property
    def is_coarse(self) -> bool:
        """Whether integer parameters should be discarded too."""
        return self.bits < MAX_ROUNDING_BITS - 2

    def round_up(self, number: float) -> float:
        return round_up_to_bits(number, self.bits)

    def round_product(self, product: FactorProduct, is_in_sample: bool = False) -> FactorProduct:
        bounded = [(epsilon, n) for f, n in product if (epsilon := f.epsilon_parameter) is not None]
        min_epsilon = 1e-5 * max(bounded)[0] / sum(n for _, n in bounded) if bounded else 0.0
        rounding = ParameterRounding(self.bits, is_in_sample, len(product) == 1, min_epsilon)
        if is_in_sample:
            return build_product(
                (factor.round_parameters(rounding), count) for factor, count in product
            )
        factors, counts = zip(*product, strict=True) if product else ((), ())
        return build_product(
            zip(_select_bucket_representatives(factors, rounding), counts, strict=True)
        )


@lru_cache(maxsize=64)  # a search changes only the counts
def _select_bucket_representatives(
    factors: tuple[Factor, ...], rounding: ParameterRounding
) -> list[Factor]:
    """Map each factor to the join of its bucket, which preserves parameters that all share."""
    keys = []
    representatives: dict[Factor, Factor] = {}
    for factor in factors:
        raise_if_cancelled()
        keys.append(key := factor.round_parameters(rounding))
        if key.represents_its_bucket or key.get_family() != factor.get_family():
            representatives[key] = key
        else:
            representatives[key] = (
                representatives[key].join(factor) if key in representatives else factor
            )
    return [representatives[key] for key in keys]


def _estimate_variance(factor: Factor) -> float:
    return factor.estimate_variance()


_SORT_KEY = attrgetter("sort_key")

type FactorCount = tuple[Factor, int]
type FactorProduct = tuple[FactorCount, ...]
"""A sequential composition, as (factor, count) pairs."""


def build_product(items: Iterable[FactorCount]) -> FactorProduct:
    """Return `items` in canonical order, with equal factors merged and additive ones summed."""
    items = tuple(items)
    if len(items) == 1 and items[0][1] == 1:
        return items
    counts_by_class: dict[type[Factor], dict[Factor, int]] = defaultdict(dict)
    for factor, count in items:
        counts = counts_by_class[type(factor)]
        counts[factor] = counts.get(factor, 0) + count
    return tuple(
        [
            item
            for factor_class in sorted(counts_by_class, key=_SORT_KEY)
            for item in factor_class.sort_factors(counts_by_class[factor_class])
        ]
    )


def make_singleton_product(factor: Factor) -> FactorProduct:
    return ((factor, 1),)


def repeat_factors(items: Iterable[FactorCount], count: int) -> Iterator[FactorCount]:
    return ((factor, times * count) for factor, times in items)


def map_factors(product: FactorProduct, transform: Callable[[Factor], Factor]) -> FactorProduct:
    """Apply `transform` to each factor. Return `product` itself if none changes."""
    changed = tuple((transform(factor), count) for factor, count in product)
    return product if changed == product else build_product(changed)


@lru_cache(maxsize=256)
def apply_group_privacy_to_product(product: FactorProduct, group_size: int) -> FactorProduct:
    """Return the loss of `group_size` records. Failure factors must already cover the group."""
    if group_size == 1:
        return product
    return build_product(
        item
        for f, count in product
        for item in repeat_factors(f.apply_group_privacy(group_size), count)
    )


def get_single_factor(product: FactorProduct) -> Factor | None:
    """Return the only factor of `product` if its count is 1, else None."""
    return product[0][0] if len(product) == 1 and product[0][1] == 1 else None


def sum_floats_rounded_up(amounts: Iterable[float]) -> float:
    try:
        return math.fsum(amounts) * ROUND_OFF_MARGIN
    except OverflowError:
        return math.inf


@lru_cache(maxsize=2048)
def _get_cached_cumulant(factor: Factor) -> Cumulant:
    """Cache cumulant values: each search step evaluates the same orders on similar factors."""
    return lru_cache(maxsize=256)(factor.build_cumulant())


def build_product_cumulant(product: FactorProduct) -> Cumulant:
    terms = [
        (_get_cached_cumulant(f) if f.complexity > 1 else f.build_cumulant(), count)
        for f, count in product
    ]
    return lambda tilt: (
        sum_floats_rounded_up([term(tilt) * count for term, count in terms]) * _CUMULANT_MARGIN
    )


def sum_max_losses(product: FactorProduct) -> float:
    return sum_floats_rounded_up([factor.get_max_loss() * count for factor, count in product])


def sum_failure_probabilities(product: FactorProduct) -> float:
    return sum_floats_rounded_up(
        [factor.get_failure_probability() * count for factor, count in product]
    )


def estimate_product_variance(product: FactorProduct) -> float:
    return sum([factor.estimate_variance() * count for factor, count in product])


def sum_complexities(product: FactorProduct) -> int:
    return sum([factor.complexity for factor, _ in product])


def is_product_bounded(product: FactorProduct) -> bool:
    return all(factor.is_bounded for factor, _ in product)


def is_product_symmetric(product: FactorProduct) -> bool:
    return all(factor.is_symmetric for factor, _ in product)


def has_exact_profiles(product: FactorProduct) -> bool:
    return all(factor.has_exact_profile for factor, _ in product)


def get_product_sort_key(product: FactorProduct) -> tuple[float, int, list[int]]:
    """Return a sort key independent of row order. Numbers hash equally in every process."""
    raise_if_cancelled()
    return (
        estimate_product_variance(product),
        hash(product),
        [factor.sort_key for factor, _ in product],
    )
