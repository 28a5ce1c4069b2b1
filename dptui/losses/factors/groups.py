"""Group privacy combined with parallel composition.
docs/theory/pld-accounting.md has the proofs.
"""

import math
from collections import Counter
from itertools import combinations_with_replacement

from dptui.losses.base.factor import FactorProduct, apply_group_privacy_to_product, build_product
from dptui.losses.base.leaf import FailureFactor, split_failure_probability
from dptui.losses.factors.dominance import (
    ChoiceFactor,
    RelaxationCallback,
    build_cover,
    build_worst_case,
    build_worst_pair,
    replace_choices_with_covers,
)

POOLING_RELAXATION = "pooled records"
_MAX_ASSIGNMENTS = 16


def list_choice_factors(product: FactorProduct) -> list[tuple[ChoiceFactor, int]]:
    return [(factor, count) for factor, count in product if isinstance(factor, ChoiceFactor)]


def enumerate_record_assignments(
    product: FactorProduct, group_size: int, record_relaxation: RelaxationCallback
) -> FactorProduct | None:
    """Return the worst assignment of `group_size` records to options, or None if too many exist.

    The options must read disjoint records, which two pairs of partitions need not.
    """
    choices = list_choice_factors(product)
    assignment_count = math.prod(
        math.comb(len(c.options) + group_size - 1, group_size) for c, _ in choices
    )
    if assignment_count > _MAX_ASSIGNMENTS or any(count > 1 for _, count in choices):
        return None
    items = list(
        apply_group_privacy_to_product(
            tuple(item for item in product if item not in choices), group_size
        )
    )
    for choice, _ in choices:
        options = [
            split_failure_probability(replace_choices_with_covers(option))[0]
            for option in choice.options
        ]
        assignments = (
            build_product(
                item
                for partition, n in Counter(assignment).items()
                for item in apply_group_privacy_to_product(partition, n)
            )
            for assignment in combinations_with_replacement(options, group_size)
        )
        items += build_worst_case(assignments, record_relaxation)
        items += [item for item in choice.cover if isinstance(item[0], FailureFactor)]
    return build_product(items)


def build_worst_pair_for_group(
    options: list[FactorProduct], group_size: int, record_relaxation: RelaxationCallback
) -> FactorProduct:
    """Return a per-record product whose group bound covers moves among many partitions.

    Without the transfer property two partitions may not be the worst case, but three suffice.
    """
    options = [replace_choices_with_covers(option) for option in options]
    nontransferable = [
        factors for option in options if (factors := _filter_by_transfer_property(False, option))
    ]
    if len(nontransferable) <= 2:
        return build_worst_pair(options, record_relaxation, may_cross=False)
    record_relaxation(POOLING_RELAXATION)
    others = (_filter_by_transfer_property(True, option) for option in options)
    return build_worst_pair(others, record_relaxation, may_cross=False) + min(
        group_size, 3
    ) * build_cover(nontransferable)


def _filter_by_transfer_property(has_property: bool, product: FactorProduct) -> FactorProduct:
    return tuple(item for item in product if item[0].has_transfer_property == has_property)
