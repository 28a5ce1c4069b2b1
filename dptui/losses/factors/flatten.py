"""Flatten a loss tree, rounding parameters up to bound the number of distinct factors."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache

from dptui.losses.base.factor import (
    MAX_ROUNDING_BITS,
    Factor,
    FactorCount,
    FactorProduct,
    ParameterRounding,
    build_product,
    build_product_cumulant,
    estimate_product_variance,
    sum_complexities,
)
from dptui.losses.base.leaf import AdditiveLoss, BoundedLoss
from dptui.losses.base.loss import FlattenedLoss, LossFlattener, PrivacyLoss
from dptui.losses.factors.dominance import ChoiceFactor, repeat_cover

ROUNDING_RELAXATION = "rounded-up releases"
_MAX_COMPLEXITY = 8192
_MAX_EXPENSIVE_FACTORS = 32
_MAX_VARIANCE_INCREASE = 0.01
_MAX_CHOICES = 64
_MAX_DISTINCT_COUNTS = 128
_COUNT_BITS = 4
_MIN_NEIGHBOUR_RATIO = 0.995


def flatten_loss(loss: PrivacyLoss) -> FlattenedLoss:
    """Return a product of bounded complexity that dominates `loss`."""
    flattener = LossFlattener(1)
    return _limit_complexity(flattener, flattener.collect_product(loss), _MAX_COMPLEXITY)


def flatten_branch(
    factors: Callable[[LossFlattener], Iterable[FactorCount]], group_size: int
) -> FlattenedLoss:
    """Flatten a subtree, leaving headroom so that a search can add a release without rounding."""
    flattener = LossFlattener(group_size)
    return _limit_complexity(flattener, build_product(factors(flattener)), _MAX_COMPLEXITY - 256)


def _limit_complexity(
    flattener: LossFlattener, product: FactorProduct, max_complexity: int
) -> FlattenedLoss:
    smaller = bucket_factors(product, max_complexity)
    relaxation = flattener.relaxation if smaller is product else ROUNDING_RELAXATION
    return FlattenedLoss(_round_counts(smaller), relaxation, flattener.has_group)


def bucket_factors(product: FactorProduct, max_complexity: int) -> FactorProduct:
    """Return `product` if it is within `max_complexity`, else a smaller one that dominates it."""
    if sum_complexities(product) <= max_complexity:
        return product
    product = _limit_choices(product, _MAX_CHOICES)
    bits = MAX_ROUNDING_BITS + 1
    while (excess := sum_complexities(product) / max_complexity) > 1:
        if bits == 1:
            return _collapse_families(product)
        # One bit fewer leaves at least a quarter as many factors.
        bits = max(bits - math.ceil(math.log(excess, 4)), 1)
        product = ParameterRounding(bits).round_product(product)
        if bits <= MAX_ROUNDING_BITS // 2:
            product = _limit_choices(product, 1)
    return product


@lru_cache(maxsize=8)
def merge_expensive_factors(product: FactorProduct) -> FactorProduct:
    """Merge similar training runs and samples, if that adds at most 1% to the variance."""
    if _count_expensive_factors(product) <= _MAX_EXPENSIVE_FACTORS:
        return product
    expensive = tuple(item for item in product if not _is_cheap(item[0]))
    cheap = tuple(item for item in product if _is_cheap(item[0]))

    def is_close(bits: int) -> bool:
        """Check two measures, because one heavy tail can dominate either."""
        rounded_factors = _round_large_families(expensive, bits)
        return all(
            measure(rounded_factors)
            <= measure(expensive) + _MAX_VARIANCE_INCREASE * (measure(expensive) + measure(cheap))
            for measure in (estimate_product_variance, _compute_cumulant_at_one)
        )

    precisions = range(1, MAX_ROUNDING_BITS - 3)
    precision_index = bisect_left(precisions, True, key=is_close)
    if precision_index == len(precisions):
        return product
    rounded_factors = _round_large_families(expensive, precisions[precision_index])
    return (
        build_product(cheap + rounded_factors)
        if _count_expensive_factors(rounded_factors) < _count_expensive_factors(expensive)
        else product
    )


def _is_cheap(factor: Factor) -> bool:
    return isinstance(factor, BoundedLoss | AdditiveLoss)


def _count_expensive_factors(product: FactorProduct) -> int:
    """Return the size of the largest expensive family in any option; only those can merge."""
    families = Counter(f.get_family() for f, _ in product if not _is_cheap(f))
    inner = (
        _count_expensive_factors(x)
        for f, _ in product
        if isinstance(f, ChoiceFactor)
        for x in f.options
    )
    return max((0, *families.values(), *inner))


@lru_cache(maxsize=256)
def _round_large_families(product: FactorProduct, bits: int) -> FactorProduct:
    """Round parameters to `bits` bits where there are many expensive factors."""
    choices = [
        (
            ChoiceFactor(tuple(_round_large_families(option, bits) for option in factor.options)),
            count,
        )
        for factor, count in product
        if isinstance(factor, ChoiceFactor)
    ]
    cheap = [item for item in product if _is_cheap(item[0])]
    rest = tuple(x for x in product if not _is_cheap(x[0]) and not isinstance(x[0], ChoiceFactor))
    rounded_factors = (
        ParameterRounding(bits).round_product(rest)
        if len(rest) > _MAX_EXPENSIVE_FACTORS // 4
        else rest
    )
    return build_product((*cheap, *choices, *rounded_factors))


@lru_cache(maxsize=256)
def _compute_cumulant_at_one(product: FactorProduct) -> float:
    return build_product_cumulant(product)(1.0)


def _round_counts(product: FactorProduct) -> FactorProduct:
    """Round counts by moving copies to a slightly larger ε; each distinct count costs an FFT."""
    if len({count for _, count in product}) <= _MAX_DISTINCT_COUNTS:
        return product
    counts = [count for _, count in product]
    for index in range(len(product) - 1, 0, -1):
        (lower, _), (upper, _) = product[index - 1 : index + 1]
        if isinstance(lower, BoundedLoss) and isinstance(upper, BoundedLoss):
            is_close = (
                _MIN_NEIGHBOUR_RATIO * upper.float_epsilon
                < lower.float_epsilon
                <= upper.float_epsilon
            )
            if is_close and lower.get_family() == upper.get_family():
                unit = 1 << max(counts[index].bit_length() - _COUNT_BITS, 0)
                moved = min(-counts[index] % unit, counts[index - 1])
                counts[index - 1 : index + 1] = counts[index - 1] - moved, counts[index] + moved
    return tuple((factor, n) for (factor, _), n in zip(product, counts, strict=True) if n)


def _limit_choices(product: FactorProduct, max_choices: int) -> FactorProduct:
    choices = [item for item in product if isinstance(item[0], ChoiceFactor)]
    if len(choices) <= max_choices:
        return product
    items = [item for item in product if not isinstance(item[0], ChoiceFactor)]
    items += [
        item for choice, count in choices[:-max_choices] for item in repeat_cover(choice, count)
    ]
    return build_product(items + choices[-max_choices:])


def _collapse_families(product: FactorProduct) -> FactorProduct:
    """Join each family into one factor. Bounded losses are already few, and are kept."""
    joined: dict[Hashable, FactorCount] = {}
    for original, count in product:
        factor: Factor = original.relax_for_comparison()
        family = factor if isinstance(factor, BoundedLoss | ChoiceFactor) else factor.get_family()
        other, previous_count = joined.get(family, (factor, 0))
        joined[family] = other.join(factor), previous_count + count
    return build_product(joined.values())
