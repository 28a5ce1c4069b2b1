"""Group privacy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from dptui.losses.base.factor import FactorCount, apply_group_privacy_to_product
from dptui.losses.base.loss import LossFlattener, PrivacyLoss
from dptui.losses.bounds import DpGuarantee
from dptui.losses.factors.groups import (
    POOLING_RELAXATION,
    enumerate_record_assignments,
    list_choice_factors,
)


@dataclass(frozen=True)
class GroupLoss(PrivacyLoss):
    """The loss of a privacy unit with `group_size` records, each of which incurs `loss`.

    Records are partitioned and sampled independently only by partitions and samples inside `loss`.
    """

    loss: PrivacyLoss
    group_size: int

    @property
    def children(self) -> Sequence[PrivacyLoss]:
        return (self.loss,)

    def get_guarantee(self, group_size: int = 1) -> DpGuarantee:
        return self.loss.get_guarantee(self.group_size * group_size)

    def get_rho(self, group_size: int = 1) -> Fraction:
        return self.loss.get_rho(self.group_size * group_size)

    def get_mu_squared(self, group_size: int = 1) -> Fraction:
        return self.loss.get_mu_squared(self.group_size * group_size)

    def get_failure_delta(self, group_size: int = 1) -> Fraction:
        return self.loss.get_failure_delta(self.group_size * group_size)

    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        if self.group_size == 1:
            return flattener.collect_factors(self.loss)
        branch = LossFlattener(self.group_size * flattener.group_size)
        record_product = branch.collect_product(self.loss)
        flattener.merge_metadata(branch)
        group_product = None
        if choices := list_choice_factors(record_product):
            if flattener.group_size == 1 and not self.has_partition_moves:
                group_product = enumerate_record_assignments(
                    record_product, self.group_size, flattener.record_relaxation
                )
            if group_product is None or any(
                list_choice_factors(case) for c, _ in choices for case in c.options
            ):
                flattener.record_relaxation(POOLING_RELAXATION)
        group_product = (
            apply_group_privacy_to_product(record_product, self.group_size)
            if group_product is None
            else group_product
        )
        for factor, _ in group_product:
            flattener.record_relaxation(factor.relaxation)
        return group_product
