"""A loss with a failure probability: a declared (ρ, δ) or (μ, δ), or noise with a threshold."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from dptui.losses.base.factor import FactorCount
from dptui.losses.base.leaf import FailureFactor
from dptui.losses.base.loss import LossFlattener, PrivacyLoss
from dptui.losses.bounds import DpGuarantee, UnsupportedBoundError
from dptui.losses.kinds.concentrated import ZcdpLoss
from dptui.losses.kinds.discrete import ApproximateDpLoss
from dptui.losses.kinds.gaussian import GaussianLoss
from dptui.numerics.gaussian import normal_isf, normal_sf
from dptui.values.rounding import sqrt_float_up, to_float_up

CHAINED_DELTA_RELAXATION = "δ's chained over records"
_MAX_TERMS = 256
_MARGIN = 1 + 1e-9


@dataclass(frozen=True)
class LossWithFailure(PrivacyLoss):
    """`loss`, except that with probability `delta` the loss is infinite.

    In a group, each record's loss multiplies the δ of the next (docs/theory/pld-accounting.md).
    """

    loss: PrivacyLoss
    delta: Fraction

    @property
    def children(self) -> Sequence[PrivacyLoss]:
        return (self.loss,)

    def get_guarantee(self, group_size: int = 1) -> DpGuarantee:
        epsilon, delta = self.loss.get_guarantee()
        return DpGuarantee(epsilon, delta + self.delta).apply_group_privacy(group_size)

    def get_rho(self, group_size: int = 1) -> Fraction:
        return self._split_for_group(group_size)[0].get_rho(group_size)

    def get_mu_squared(self, group_size: int = 1) -> Fraction:
        return self._split_for_group(group_size)[0].get_mu_squared(group_size)

    def get_failure_delta(self, group_size: int = 1) -> Fraction:
        loss, delta = self._split_for_group(group_size)
        return loss.get_failure_delta(group_size) + delta

    def to_factors(self, flattener: LossFlattener) -> Iterator[FactorCount]:
        loss, delta = self._split_for_group(flattener.group_size)
        if flattener.group_size > 1 and delta and not self.loss.is_laplace_like:
            flattener.record_relaxation(CHAINED_DELTA_RELAXATION)
        yield from flattener.collect_factors(loss)
        if delta:
            yield FailureFactor.from_delta(delta), 1

    def _split_for_group(self, group_size: int) -> tuple[PrivacyLoss, Fraction]:
        """Return the loss of one record and the δ of the whole group.

        A failure may correlate the records, so a group keeps only what the guarantee implies.
        """
        if group_size == 1 or not self.delta:
            return self.loss, self.delta
        with suppress(UnsupportedBoundError):
            loss = (
                self.loss
                if self.loss.is_laplace_like
                else ApproximateDpLoss(self.loss.get_guarantee().epsilon)
            )
            return loss, self.get_guarantee(group_size).delta
        delta = to_float_up(self.delta + self.loss.get_failure_delta())
        with suppress(UnsupportedBoundError):
            mu_squared = self.loss.get_mu_squared()
            return GaussianLoss(mu_squared), _compute_gdp_group_delta(
                sqrt_float_up(mu_squared), delta, group_size
            )
        rho = self.loss.get_rho()
        return ZcdpLoss(rho), _compute_zcdp_group_delta(sqrt_float_up(rho), delta, group_size)


def _compute_gdp_group_delta(mu: float, delta: float, group_size: int) -> Fraction:
    if delta >= 1:
        return Fraction(1)
    tail_quantile = normal_isf(delta)
    overlap = 2 * normal_sf(group_size * mu / 2)
    return _compute_group_delta(
        lambda steps: normal_sf(tail_quantile - steps * mu), overlap, group_size
    )


def _compute_zcdp_group_delta(root: float, delta: float, group_size: int) -> Fraction:
    tail_quantile, rho = (
        math.sqrt(max(-math.log(delta), 0.0)),
        (group_size * root) * (group_size * root),
    )
    if rho > 300:
        return Fraction(1)
    # The conversion to δ at ε = 0, at an order that suits a small ρ and one that suits a large.
    overlap = max(
        -math.expm1(min(t * ((1 + t) * rho - math.log1p(1 / t)) - math.log1p(t), 0.0))
        for t in (1 / math.sqrt(2 * rho + 1e-200), math.exp(-rho))
    )
    return _compute_group_delta(
        lambda steps: math.exp(-(max(tail_quantile - steps * root, 0.0) ** 2)), overlap, group_size
    )


def _compute_group_delta(
    compute_term: Callable[[int], float], overlap: float, group_size: int
) -> Fraction:
    """Return the sum of `compute_term(j)` for j < `group_size`, divided by `overlap`.

    `overlap` is one minus the group's total variation distance.
    """
    run_length = -(-group_size // _MAX_TERMS)
    ends = [min(start + run_length, group_size) for start in range(0, group_size, run_length)]
    total = sum(compute_term(end - 1) * (end - start) for start, end in pairwise([0, *ends]))
    return Fraction(min(total / overlap * _MARGIN, 1.0)) if overlap > 0 else Fraction(1)
