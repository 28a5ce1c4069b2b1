"""Dominance between products, which reduces a maximum over many options to a few."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, combinations, permutations
from typing import Self

from dptui.losses.base.factor import (
    Factor,
    FactorCount,
    FactorProduct,
    ParameterRounding,
    apply_group_privacy_to_product,
    build_product,
    build_product_cumulant,
    estimate_product_variance,
    get_product_sort_key,
    get_single_factor,
    is_product_bounded,
    is_product_symmetric,
    make_singleton_product,
    map_factors,
    repeat_factors,
    sum_complexities,
    sum_failure_probabilities,
    sum_max_losses,
)
from dptui.losses.base.leaf import AdditiveLoss, BoundedLoss
from dptui.losses.bounds import Cumulant
from dptui.numerics.cancellation import raise_if_cancelled
lazy from dptui.losses.factors.profiles import build_product_profile
lazy from dptui.losses.pld.profiles import PrivacyProfile, build_profile_envelope

COVER_RELAXATION = "covers of similar parts"
_MAX_SEPARATE_COPIES = 64
_MAX_DOMINATORS = 12
_MAX_EXACT_OPTIONS = 64
_MAX_COVERS = 24
_MAX_EXACT_PAIR_OPTIONS = 5

type FactorsByFamily = dict[Hashable, list[FactorCount]]
type RelaxationCallback = Callable[[str], None]
"""Receives the name of each relaxation that is used."""
_MAX_MATCHED_FACTORS = 150


@dataclass(frozen=True)
class ChoiceFactor(Factor):
    """The worst case over `options`, exactly one of which applies."""

    options: tuple[FactorProduct, ...]

    sort_key = 50
    represents_its_bucket = True

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.options)

    @cached_property
    def _variance(self) -> float:
        return max(map(estimate_product_variance, self.options))

    @cached_property
    def complexity(self) -> int:
        """Factors shared by several options are counted once."""
        return len(self.options) + sum_complexities(tuple(set().union(*self.options)))

    @cached_property
    def cover(self) -> FactorProduct:
        return build_cover(self.options)

    @cached_property
    def is_bounded(self) -> bool:
        return all(map(is_product_bounded, self.options))

    @cached_property
    def is_symmetric(self) -> bool:
        return all(map(is_product_symmetric, self.options))

    def build_cumulant(self) -> Cumulant:
        options = [build_product_cumulant(option) for option in self.options]
        return lambda tilt: max([option(tilt) for option in options])

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        return build_profile_envelope(
            [build_product_profile(option, tail_mass) for option in self.options]
        )

    def get_max_loss(self) -> float:
        return max(map(sum_max_losses, self.options))

    def get_failure_probability(self) -> float:
        return max(map(sum_failure_probabilities, self.options))

    def estimate_variance(self) -> float:
        return self._variance

    def apply_group_privacy(self, group_size: int) -> FactorProduct:
        """Use the cover of all options, because the records may be in different ones."""
        return apply_group_privacy_to_product(self.cover, group_size)

    def apply_partition_move(self, is_entering: bool) -> Factor:
        return ChoiceFactor(
            tuple(_apply_partition_move(option, is_entering) for option in self.options)
        )

    def get_family(self) -> Hashable:
        return ChoiceFactor

    def round_parameters(self, rounding: ParameterRounding) -> Factor:
        return ChoiceFactor(tuple(map(rounding.round_product, self.options)))

    @classmethod
    def sort_factors(cls, counts: Mapping[Self, int]) -> Iterable[FactorCount]:
        """Keep a few equal choices as separate items, so that each can be expanded."""
        for choice, count in super().sort_factors(counts):
            yield from (
                make_singleton_product(choice) * count
                if count <= _MAX_SEPARATE_COPIES
                else ((choice, count),)
            )


def build_cover(products: Iterable[FactorProduct]) -> FactorProduct:
    """Return a cover: one product that dominates each of `products`."""
    lists: dict[Hashable, list[list[FactorCount]]] = defaultdict(list)
    for product in products:
        for family, members in _group_cover_by_family(product).items():
            lists[family].append(members)
    return build_product(item for family in lists.values() for item in _build_family_cover(family))


def _group_by_family(product: FactorProduct) -> FactorsByFamily:
    """Group the factors other than choices by family, largest loss first."""
    raise_if_cancelled()
    families: FactorsByFamily = defaultdict(list)
    for factor, count in reversed(product):
        if not isinstance(factor, ChoiceFactor):
            families[factor.get_family()].append((factor, count))
    return families


@lru_cache(maxsize=1024)
def _group_cover_by_family(product: FactorProduct) -> FactorsByFamily:
    return _group_by_family(replace_choices_with_covers(product))


def replace_choices_with_covers(product: FactorProduct) -> FactorProduct:
    if not any(isinstance(factor, ChoiceFactor) for factor, _ in product):
        return product
    return build_product(item for factor, count in product for item in repeat_cover(factor, count))


def repeat_cover(factor: Factor, count: int) -> Iterable[FactorCount]:
    """Return `count` copies of `factor`, or of its cover if it is a choice."""
    return repeat_factors(
        factor.cover if isinstance(factor, ChoiceFactor) else make_singleton_product(factor), count
    )


def product_dominates(one: FactorProduct, other: FactorProduct) -> bool:
    """Whether `one` provably dominates `other`."""
    return _families_dominate(_group_by_family(one), _group_cover_by_family(other))


def build_worst_case(
    options: Iterable[FactorProduct], record_relaxation: RelaxationCallback
) -> FactorProduct:
    """Return a product that dominates each of `options`."""
    return _report_cover(_build_worst_case(tuple(options)), record_relaxation)


def build_worst_pair(
    options: Iterable[FactorProduct], record_relaxation: RelaxationCallback, may_cross: bool
) -> FactorProduct:
    """Return a product that dominates the composition of any two of `options`.

    If `may_cross` is true, one record either stays in an option or moves between two.
    """
    return _report_cover(_build_worst_pair(tuple(options), may_cross), record_relaxation)


def _report_cover(
    result: tuple[FactorProduct, bool], record_relaxation: RelaxationCallback
) -> FactorProduct:
    product, is_covered = result
    if is_covered:
        record_relaxation(COVER_RELAXATION)
    return product


# A search changes one partition at a time, so the others hit this cache.
@lru_cache(maxsize=256)
def _build_worst_case(options: tuple[FactorProduct, ...]) -> tuple[FactorProduct, bool]:
    distinct = dict.fromkeys(inner for option in options for inner in _get_options(option))
    kept, is_covered = _select_candidates(distinct, 1, _MAX_EXACT_OPTIONS, _MAX_COVERS)
    return make_singleton_product(ChoiceFactor(tuple(kept))) if len(kept) > 1 else kept[
        0
    ] if kept else (), is_covered


@lru_cache(maxsize=256)
def _build_worst_pair(
    options: tuple[FactorProduct, ...], may_cross: bool
) -> tuple[FactorProduct, bool]:
    kept, is_covered = _select_candidates(
        options, 2, _MAX_EXACT_PAIR_OPTIONS, _MAX_EXACT_PAIR_OPTIONS
    )
    ends = [
        (_apply_partition_move(option, False), _apply_partition_move(option, True))
        for option in kept
        if may_cross
    ]
    if all(left == entered for left, entered in ends):
        pairs = [build_product(one + other) for one, other in combinations(kept, 2)]
    else:
        pairs = kept + [build_product(one[0] + other[1]) for one, other in permutations(ends, 2)]
    product, is_pair_covered = _build_worst_case(tuple(pairs))
    return product, is_covered or is_pair_covered


def _apply_partition_move(product: FactorProduct, is_entering: bool) -> FactorProduct:
    return map_factors(product, lambda factor: factor.apply_partition_move(is_entering))


def _select_candidates(
    options: Iterable[FactorProduct], copy_limit: int, exact_count: int, covers: int
) -> tuple[list[FactorProduct], bool]:
    """Return the options that may be among the worst `copy_limit`, and whether any is a cover.

    Of many options, the `exact_count` with the highest variance are kept and the rest are covered.
    """
    kept = _remove_dominated(options, copy_limit)
    if len(kept) <= 2 * exact_count:
        return kept, False
    fewer = _remove_dominated(
        kept[:exact_count] + _cover_similar_options(kept[exact_count:], covers, copy_limit),
        copy_limit,
    )
    return fewer, not set(fewer) <= set(kept)


def _remove_dominated(options: Iterable[FactorProduct], copy_limit: int) -> list[FactorProduct]:
    """Sort `options` by descending variance, dropping those dominated `copy_limit` times."""
    kept: list[FactorProduct] = []
    dominators: list[FactorsByFamily] = []
    for option in sorted(options, key=get_product_sort_key, reverse=True):
        members = _group_cover_by_family(option) if dominators else {}
        if sum(_families_dominate(dominator, members) for dominator in dominators) < copy_limit:
            kept.append(option)
            if len(dominators) < _MAX_DOMINATORS:
                dominators.append(_group_by_family(option))
    return kept


def _families_dominate(one: FactorsByFamily, other: FactorsByFamily) -> bool:
    """Whether each release in `other` can be matched to a distinct dominating one in `one`."""
    if not other.keys() <= one.keys():
        return False
    for family, members in other.items():
        partners, unpaired = iter(one[family]), 0
        for factor, count in members:
            while count:
                if not unpaired:
                    partner, unpaired = next(partners, (factor, 0))
                if not unpaired or partner.join(factor) != partner:
                    return False
                paired = min(count, unpaired)
                count, unpaired = count - paired, unpaired - paired
    return True


def _get_options(product: FactorProduct) -> tuple[FactorProduct, ...]:
    factor = get_single_factor(product)
    return factor.options if isinstance(factor, ChoiceFactor) else (product,)


def _cover_similar_options(
    options: list[FactorProduct], cover_count: int, copies: int
) -> list[FactorProduct]:
    """Return about `cover_count` covers of similar options, each up to `copies` times."""
    options = [
        map_factors(option, lambda factor: factor.relax_for_comparison()) for option in options
    ]
    similar: dict[Hashable, list[FactorProduct]] = defaultdict(list)
    for option in options:
        similar[frozenset(_group_by_family(option))].append(option)
    groups = list(similar.values()) if len(similar) <= _MAX_COVERS else [options]
    covers = []
    for group in groups:
        group.sort(
            key=lambda option: (sum(n for _, n in option), estimate_product_variance(option[:1]))
        )
        length = -(-len(group) // max(cover_count // len(groups), 1))
        for start in range(0, len(group), length):
            run = group[start : start + length]
            covers += [build_cover(run)] * min(copies, len(run))
    return covers


def _build_family_cover(lists: list[list[FactorCount]]) -> FactorProduct:
    """Return factors that dominate each of `lists`, which are sorted largest loss first."""
    by_rank = tuple(_join_by_rank(lists))
    if (
        isinstance(lists[0][0][0], BoundedLoss | AdditiveLoss)
        or sum(map(len, lists)) > _MAX_MATCHED_FACTORS
    ):
        return by_rank
    # With two parameters, the join of a high rate and a low noise may cost more than both.
    return min(by_rank, _join_by_greedy_matching(lists), key=estimate_product_variance)


def _join_by_rank(lists: list[list[FactorCount]]) -> Iterator[FactorCount]:
    """Yield the join of the factors at each rank."""
    members: list[tuple[int, Factor]] = []
    for items in lists:
        factors, counts = zip(*items, strict=True)
        members += zip(accumulate(counts), factors, strict=True)
    members.sort(key=lambda member: -member[0])
    last_position, joined = members[0]
    for slot, factor in members[1:]:
        raise_if_cancelled()
        if slot < last_position:
            yield joined, last_position - slot
        last_position, joined = slot, joined.join(factor)
    yield joined, last_position


def _join_by_greedy_matching(lists: list[list[FactorCount]]) -> FactorProduct:
    """Assign each release to the free slot that it enlarges least, or to a cheaper new slot."""
    slots: list[FactorCount] = []
    for items in sorted(
        lists, key=lambda items: estimate_product_variance(tuple(items)), reverse=True
    ):
        free, slots = slots, []
        for factor, count in items:
            raise_if_cancelled()
            growth = {
                x: x.join(factor).estimate_variance() - x.estimate_variance() for x, _ in free
            }
            free.sort(key=lambda slot: growth[slot[0]], reverse=True)
            while count and free and growth[free[-1][0]] < factor.estimate_variance():
                slot, capacity = free.pop()
                taken = min(count, capacity)
                slots.append((slot.join(factor), taken))
                free += [(slot, capacity - taken)] * (capacity > taken)
                count -= taken
            slots += [(factor, count)] * (count > 0)
        slots += free
    return tuple(slots)
