"""Privacy profiles of a product: as blocks to compose, or as one composed profile."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

from dptui.losses.base.factor import (
    Factor,
    FactorProduct,
    get_single_factor,
    has_exact_profiles,
    is_product_symmetric,
    make_singleton_product,
    sum_failure_probabilities,
    sum_max_losses,
)
from dptui.losses.base.leaf import BoundedLoss, FailureFactor, split_failure_probability
from dptui.losses.cache import SizeBoundedCache
from dptui.losses.pld import tuning
from dptui.losses.pld.discretization import ProfileBatch, ProfileBlock, compose_blocks
from dptui.losses.pld.profiles import (
    DirectedProfile,
    FloatArray,
    PrivacyProfile,
    ProfileTable,
    trim_profile,
)
from dptui.numerics.cancellation import raise_if_cancelled

INNER_TOLERANCE = tuning.GRID_TOLERANCE / 4
ENVELOPE_TOLERANCE = 2e-3
"""The grid tolerance for a profile that is already an envelope."""
_MAX_FINE_GRID_FACTORS = 4
_MAX_BATCH_ROWS = 64
_MAX_TABLE_POINTS = 1 << 14

_table_cache: SizeBoundedCache[list[ProfileTable]] = SizeBoundedCache(
    1 << 22, lambda tables: sum(len(t.deltas) for t in tables) + 999
)


def count_factor_copies(product: FactorProduct) -> int:
    return sum(count for _, count in product)


def build_profile_blocks(
    product: FactorProduct, tail_mass: float, is_added: bool
) -> list[ProfileBlock]:
    """Return the blocks for one direction. Each release truncates at most about `tail_mass`."""
    by_count: dict[int, list[Factor]] = defaultdict(list)
    for factor, count in product:
        by_count[count].append(factor)
    return [
        ProfileBlock(
            _build_batches(factors, tail_mass, is_added),
            count,
            (tuple(factors), tail_mass, is_added),
        )
        for count, factors in by_count.items()
    ]


def _build_batches(factors: list[Factor], tail_mass: float, is_added: bool) -> list[ProfileBatch]:
    batches = []
    similar: dict[Hashable, list[BoundedLoss]] = defaultdict(list)
    for factor in factors:
        if isinstance(factor, BoundedLoss):
            similar[factor.get_family(), math.frexp(factor.float_epsilon)[1]].append(factor)
        else:
            raise_if_cancelled()
            profile = _get_cached_profile(factor, tail_mass)
            profile = profile.swap_directions() if is_added else profile
            batches.append(ProfileBatch(profile, profile, 1))
    for members in similar.values():
        for start in range(0, len(members), _MAX_BATCH_ROWS):
            chunk = members[start : start + _MAX_BATCH_ROWS]
            middle = chunk[len(chunk) // 2]
            rows = middle.build_batch_profile([factor.float_epsilon for factor in chunk])
            batches.append(ProfileBatch(rows, middle.build_profile(tail_mass), len(chunk)))
    return batches


@lru_cache(maxsize=512)
def _get_cached_profile(factor: Factor, tail_mass: float) -> PrivacyProfile:
    return factor.build_profile(tail_mass)


def build_product_profile(
    product: FactorProduct, tail_mass: float, tolerance: float = INNER_TOLERANCE
) -> PrivacyProfile:
    """Return the profile of `product`. `tolerance` applies to the grid, if one is needed."""
    rest, failure_probability = split_failure_probability(product)
    if factor := get_single_factor(rest or make_singleton_product(FailureFactor(0.0))):
        profile = factor.build_profile(tail_mass)
    else:
        if len(rest) > _MAX_FINE_GRID_FACTORS and not has_exact_profiles(rest):
            tolerance = max(tolerance, ENVELOPE_TOLERANCE)
        add_flags = (False,) if is_product_symmetric(rest) else (False, True)
        directions = [
            _compose_direction(rest, tail_mass, tolerance, is_added) for is_added in add_flags
        ]
        profile = PrivacyProfile(directions[0], directions[-1])
    return (
        PrivacyProfile(
            *(_add_failure_probability(direction, failure_probability) for direction in profile)
        )
        if failure_probability
        else profile
    )


def _add_failure_probability(
    direction: DirectedProfile, failure_probability: float
) -> DirectedProfile:
    return DirectedProfile(
        lambda epsilons: (
            failure_probability + (1 - failure_probability) * direction.delta(epsilons)
        ),
        direction.max_epsilon,
    )


def _compose_direction(
    product: FactorProduct, tail_mass: float, tolerance: float, is_added: bool
) -> DirectedProfile:
    """Return the minimum over several tilts, each of which is accurate on part of the profile."""
    cache_key = product, 4096.0 ** math.floor(math.log(tail_mass, 4096)), tolerance, is_added
    tables = _table_cache.get_or_compute(cache_key, lambda: _tabulate(*cache_key))

    def min_delta(epsilons: FloatArray) -> FloatArray:
        return np.asarray(np.min([table.interpolate(epsilons) for table in tables], axis=0))

    max_loss = sum_max_losses(product)
    end = max(table.start + table.step * len(table.deltas) for table in tables)
    is_bounded = max_loss < math.inf and not sum_failure_probabilities(product)
    return trim_profile(
        _clip_to_max_loss(max_loss, min_delta) if is_bounded else min_delta,
        min(end, max_loss),
        tail_mass,
    )


def _clip_to_max_loss(
    max_loss: float, delta: Callable[[FloatArray], FloatArray]
) -> Callable[[FloatArray], FloatArray]:
    """Bound the convex profile `delta` by a chord that ends at `max_loss`.

    The flattest chord is used. A steeper one would break convexity, and discretization would then
    extend that slope along the whole profile.
    """

    def chord(epsilons: FloatArray) -> FloatArray:
        return -np.expm1(np.minimum(epsilons - max_loss, 0.0))

    corners = max_loss * (1 - 0.9 ** np.arange(256.0))
    slopes = delta(corners) / chord(corners)
    corner, slope = corners[np.argmin(slopes)], slopes.min()
    return lambda epsilons: np.where(epsilons < corner, delta(epsilons), slope * chord(epsilons))


def _tabulate(
    product: FactorProduct, tail_mass: float, tolerance: float, is_added: bool
) -> list[ProfileTable]:
    releases = count_factor_copies(product)
    blocks = build_profile_blocks(product, tail_mass / releases, is_added)
    coarse_estimate = tuning.CoarseEstimate(blocks)
    target, middle = coarse_estimate.choose_target(math.sqrt(tail_mass))
    tables = []
    for tilt in dict.fromkeys((0.0, middle, coarse_estimate.choose_target(tail_mass)[1])):
        composition = compose_blocks(blocks, tuning.choose_grid(target, tilt, releases, tolerance))
        lattice = composition.finite
        while len(lattice.masses) > _MAX_TABLE_POINTS:
            lattice = lattice.coarsen()
        tables.append(lattice.to_table(composition.infinite_mass))
    return tables
