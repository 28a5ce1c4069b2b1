"""Expand choice factors into cases of partition membership."""

from dptui.losses.base.factor import Factor, FactorProduct, build_product, estimate_product_variance
from dptui.losses.base.leaf import AdditiveLoss
from dptui.losses.factors.dominance import ChoiceFactor
from dptui.numerics.cancellation import raise_if_cancelled


def count_partition_cases(product: FactorProduct) -> int:
    case_count = 1
    for factor, count in product:
        if isinstance(factor, ChoiceFactor) and count == 1:
            case_count *= sum(map(count_partition_cases, factor.options))
    return case_count


def expand_partition_cases(product: FactorProduct, max_cases: int) -> list[FactorProduct]:
    """Return at most `max_cases` products, one of which applies.

    The choices with the highest variance are expanded first.
    """
    expanded: list[FactorProduct] = []
    queue = [product]
    while queue:
        raise_if_cancelled()
        current = queue.pop(0)
        capacity = max_cases - len(expanded) - len(queue)
        for position in reversed(range(len(current))):
            factor, count = current[position]
            if isinstance(factor, ChoiceFactor) and count == 1 and len(factor.options) <= capacity:
                rest = current[:position] + current[position + 1 :]
                queue += [build_product(rest + option) for option in factor.options]
                break
        else:
            expanded.append(current)
    return sorted(dict.fromkeys(expanded), key=estimate_product_variance, reverse=True)


def join_envelope_choices(product: FactorProduct, max_cases: int) -> FactorProduct:
    """Join the choices that contain a declared ρ into one, with at most `max_cases` options.

    Summing ρ before converting to a profile is tighter than composing the converted profiles.
    """
    joined = tuple(item for item in product if _has_envelope(item[0]))
    if len(joined) < 2 and not any(isinstance(factor, ChoiceFactor) for factor, _ in joined):
        return product
    rest = (item for item in product if not _has_envelope(item[0]))
    return build_product(
        (*rest, (ChoiceFactor(tuple(expand_partition_cases(joined, max_cases))), 1))
    )


def _has_envelope(factor: Factor) -> bool:
    if isinstance(factor, ChoiceFactor):
        return any(_has_envelope(inner) for option in factor.options for inner, _ in option)
    return isinstance(factor, AdditiveLoss) and not factor.has_exact_profile
