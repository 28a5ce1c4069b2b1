"""The privacy loss interface, and the state kept while a loss tree is flattened."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from dptui.losses.base.factor import FactorCount, FactorProduct, build_product
from dptui.losses.bounds import (
    ZERO,
    DpGuarantee,
    UnsupportedBoundError,
    convert_pure_dp_to_mu_squared,
    convert_pure_dp_to_rho,
)
from dptui.numerics.cancellation import raise_if_cancelled


@dataclass(frozen=True)
class PrivacyLoss:
    """Everything that an accountant needs to know about a mechanism.

    Each summary takes `group_size`, the number of records of one privacy unit, and raises
    `UnsupportedBoundError` if the loss has no such bound. Its cost per record must not decrease
    with `group_size`, because the records may be in different partitions (docs/tight-
    accounting.md).
    """

    is_laplace_like = False
    """Whether the noise density decays geometrically with the distance from its centre."""

    @abstractmethod
    def to_factors(self, flattener: LossFlattener) -> Iterable[FactorCount]:
        """Convert this loss to factors that dominate it.

        Args:
            flattener: Flattens child losses and records any relaxation used.

        Returns:
            (factor, count) pairs for one record. Only failure factors cover the whole group.
        """
        raise NotImplementedError

    def get_guarantee(self, group_size: int = 1) -> DpGuarantee:
        """Return (ε, δ) under basic composition.

        Args:
            group_size: The number of records of one privacy unit.

        Raises:
            UnsupportedBoundError: The loss has no single (ε, δ), as for Gaussian noise.
        """
        raise UnsupportedBoundError

    def get_rho(self, group_size: int = 1) -> Fraction:
        """Return the ρ of approximate zCDP (Bun and Steinke 2016), with δ `get_failure_delta`.

        Args:
            group_size: The number of records of one privacy unit.

        Raises:
            UnsupportedBoundError: The loss has no zCDP bound.
        """
        return convert_pure_dp_to_rho(self.get_guarantee(group_size).epsilon)

    def get_mu_squared(self, group_size: int = 1) -> Fraction:
        """Return the μ² of Gaussian DP, which holds except with probability `get_failure_delta`.

        Args:
            group_size: The number of records of one privacy unit.

        Raises:
            UnsupportedBoundError: The loss has no Gaussian DP bound; zCDP implies none.
        """
        return convert_pure_dp_to_mu_squared(self.get_guarantee().epsilon) * group_size * group_size

    def get_failure_delta(self, group_size: int = 1) -> Fraction:
        """Return the failure probability δ for `group_size` records, not covered by ρ or μ."""
        try:
            return self.get_guarantee(group_size).delta
        except UnsupportedBoundError:
            return ZERO

    def get_bounded_guarantee(self) -> DpGuarantee | None:
        """Return the basic-composition (ε, δ) over the partitions that have one, or None."""
        try:
            return self.get_guarantee()
        except UnsupportedBoundError:
            return None

    def is_worst_case_for(self, other: PrivacyLoss) -> bool:
        """Whether this loss is the worst case of a guarantee that `other` satisfies."""
        return False

    @property
    def children(self) -> Sequence[PrivacyLoss]:
        return ()

    @property
    def has_partition_moves(self) -> bool:
        """Whether a replaced record may leave one partition and enter another."""
        return any(child.has_partition_moves for child in self.children)


class FlattenedLoss(NamedTuple):
    product: FactorProduct
    relaxation: str | None
    """The name of the relaxation, if the product overstates the true releases."""
    has_group: bool


class LossFlattener:
    """Flattens the loss of one record in a group of `group_size`, and tracks relaxations."""

    def __init__(self, group_size: int) -> None:
        self.group_size = group_size
        self.relaxation: str | None = None
        self.has_group = group_size > 1

    def collect_factors(self, loss: PrivacyLoss) -> Iterable[FactorCount]:
        raise_if_cancelled()
        return loss.to_factors(self)

    def collect_product(self, loss: PrivacyLoss) -> FactorProduct:
        return build_product(self.collect_factors(loss))

    def record_relaxation(self, relaxation: str | None) -> None:
        self.relaxation = relaxation or self.relaxation

    def merge_metadata(self, other: LossFlattener | FlattenedLoss) -> None:
        """Copy the relaxation and the group flag from the subtree `other`."""
        self.record_relaxation(other.relaxation)
        self.has_group |= other.has_group
