"""Sequential composition, and parallel composition over disjoint partitions."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from heapq import nlargest

from dptui.losses.base.factor import FactorCount
from dptui.losses.base.loss import FlattenedLoss, LossFlattener, PrivacyLoss
from dptui.losses.bounds import ZERO, DpGuarantee, sum_weighted_fractions
from dptui.losses.factors.dominance import build_worst_case, build_worst_pair
from dptui.losses.factors.flatten import flatten_branch
from dptui.losses.factors.groups import (
    POOLING_RELAXATION,
    build_worst_pair_for_group,
    list_choice_factors,
)
from dptui.values.memoization import Memoizable, memoize_on_instance

_MIN_CACHED_CHILDREN = 8


class _Combination(PrivacyLoss, Memoizable):
    """A loss whose summaries aggregate its children's, and are cached because searches reuse it.

    Group privacy is applied per child, where δ grows far less than it would on their sum.
    """

    @abstractmethod
    def _aggregate(self, amounts: list[Fraction]) -> Fraction:
        raise NotImplementedError

    @abstractmethod
    def _combine_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        raise NotImplementedError

    def get_guarantee(self, group_size: int = 1) -> DpGuarantee:
        return self._combine_guarantee(group_size)

    @memoize_on_instance
    def _combine_guarantee(self, group_size: int) -> DpGuarantee:
        return self._aggregate_guarantees(
            [child.get_guarantee(group_size) for child in self.children]
        )

    def _aggregate_guarantees(self, guarantees: list[DpGuarantee]) -> DpGuarantee:
        epsilon = self._aggregate([guarantee.epsilon for guarantee in guarantees])
        return DpGuarantee(epsilon, self._aggregate([guarantee.delta for guarantee in guarantees]))

    def get_rho(self, group_size: int = 1) -> Fraction:
        return self._combine_rho(group_size)

    @memoize_on_instance
    def _combine_rho(self, group_size: int) -> Fraction:
        return self._aggregate([child.get_rho(group_size) for child in self.children])

    def get_mu_squared(self, group_size: int = 1) -> Fraction:
        return self._combine_mu_squared(group_size)

    @memoize_on_instance
    def _combine_mu_squared(self, group_size: int) -> Fraction:
        return self._aggregate([child.get_mu_squared(group_size) for child in self.children])

    def get_failure_delta(self, group_size: int = 1) -> Fraction:
        return self._combine_failure_delta(group_size)

    @memoize_on_instance
    def _combine_failure_delta(self, group_size: int) -> Fraction:
        return self._aggregate([child.get_failure_delta(group_size) for child in self.children])

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        if not self._should_cache:
            return self._combine_factors(flattener)
        flattened = self._flatten(flattener.group_size)
        flattener.merge_metadata(flattened)
        return flattened.product

    @memoize_on_instance
    def _flatten(self, group_size: int) -> FlattenedLoss:
        return flatten_branch(self._combine_factors, group_size)

    @property
    def _should_cache(self) -> bool:
        return len(self.children) >= _MIN_CACHED_CHILDREN

    def _list_bounded_guarantees(self) -> list[DpGuarantee]:
        return [
            guarantee for child in self.children if (guarantee := child.get_bounded_guarantee())
        ]


@dataclass(frozen=True)
class SequentialComposition(_Combination):
    """The composition of `items`, which are (loss, count) pairs."""

    items: tuple[tuple[PrivacyLoss, int], ...]

    @property
    def children(self) -> Sequence[PrivacyLoss]:
        return [loss for loss, _ in self.items]

    def _aggregate(self, amounts: list[Fraction]) -> Fraction:
        return sum_weighted_fractions(zip(amounts, [count for _, count in self.items], strict=True))

    def get_bounded_guarantee(self) -> DpGuarantee | None:
        guarantees = self._list_bounded_guarantees()
        return (
            self._aggregate_guarantees(guarantees) if len(guarantees) == len(self.items) else None
        )

    def _combine_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        return [
            (factor, times * count)
            for loss, count in self.items
            if count
            for factor, times in flattener.collect_factors(loss)
        ]


@dataclass(frozen=True)
class ParallelComposition(_Combination):
    """The worst case over `options`, exactly one of which applies to a privacy unit."""

    options: tuple[PrivacyLoss, ...]

    _should_cache = True

    @property
    def children(self) -> Sequence[PrivacyLoss]:
        return self.options

    def _aggregate(self, amounts: list[Fraction]) -> Fraction:
        return max(amounts, default=ZERO)

    def get_bounded_guarantee(self) -> DpGuarantee | None:
        guarantees = self._list_bounded_guarantees()
        return self._aggregate_guarantees(guarantees) if guarantees else None

    def _combine_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        return build_worst_case(
            map(flattener.collect_product, self.options), flattener.record_relaxation
        )


class ReplaceParallelComposition(ParallelComposition):
    """Parallel composition in which a replaced record may move between two of the options."""

    has_partition_moves = True

    def _aggregate(self, amounts: list[Fraction]) -> Fraction:
        return sum(nlargest(2, amounts), ZERO)

    def _combine_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        branch = LossFlattener(flattener.group_size)
        options = list(map(branch.collect_product, self.options))
        flattener.merge_metadata(branch)
        if flattener.group_size == 1:
            return build_worst_pair(
                options, flattener.record_relaxation, may_cross=not branch.has_group
            )
        flattener.record_relaxation(
            POOLING_RELAXATION if any(map(list_choice_factors, options)) else None
        )
        return build_worst_pair_for_group(
            options, flattener.group_size, flattener.record_relaxation
        )
