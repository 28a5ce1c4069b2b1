"""Privacy measures: the quantities that the additive accountant sums, and their conversion to ε."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from typing import ClassVar

from dptui.accounting.unit_loss import build_group_loss, get_record_loss
from dptui.accounting.usage import BudgetUsage, compute_budget_share
from dptui.losses.bounds import ZERO, DpGuarantee, UnsupportedBoundError
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.numerics import concentrated, gaussian
from dptui.values.errors import InputError
from dptui.values.memoization import memoize_on_instance
from dptui.values.rounding import Real, sqrt_float_up, to_float_down, to_float_up
lazy from dptui.losses.composition.renyi import compute_renyi_cost

type Amounts = tuple[Fraction, ...]
"""One value for each component of a measure. The first is the main one, and the second is δ."""

_NOT_GAUSSIAN_MESSAGE = (
    "gdp cannot charge a declared ρ or (ε, δ), a discrete Gaussian, or anything else that is not "
    "Gaussian DP; give its mechanism and noise scale, or use the zcdp accountant"
)


class PrivacyMeasure(ABC):
    """The strategy of `AdditiveAccountant`. It is stateless: the accountant holds the totals."""

    component_count: ClassVar[int] = 2
    credits_sampled_training: ClassVar[bool] = False
    """Whether DP-SGD is amplified by subsampling in this measure."""

    def __init__(self, budget: Budget, dataset: Dataset) -> None:
        self.budget, self.dataset = budget, dataset

    @abstractmethod
    def get_cost(self, parameters: PrivacyParameters, record_count: int) -> Amounts:
        """Return the cost of one query to a privacy unit with `record_count` records in it.

        Raises:
            InputError: The measure has no bound for `parameters`.
        """

    @abstractmethod
    def get_usage(self, totals: Amounts) -> BudgetUsage:
        """Convert `totals` to (ε, δ), and compare them with the budget."""

    @property
    @abstractmethod
    def max_totals(self) -> Amounts:
        """The maximum of the main total and of δ."""

    @property
    def cap(self) -> Fraction:
        """The maximum of the main total."""
        return self.max_totals[0]

    def is_within_budget(self, totals: Amounts) -> bool:
        """Equal to `get_usage(totals).fits`, without the conversion to ε."""
        return all(total <= limit for total, limit in zip(totals, self.max_totals, strict=True))


class ApproximateDpMeasure(PrivacyMeasure):
    """Σε ≤ ε and Σδ ≤ δ, which is a valid filter (Rogers, Roth, Ullman and Vadhan 2016)."""

    credits_sampled_training = True

    def convert_guarantee(self, guarantee: DpGuarantee) -> Amounts:
        return guarantee

    def get_cost(self, parameters: PrivacyParameters, record_count: int) -> Amounts:
        guarantee = parameters.apply_contribution_bound(self.dataset).get_guarantee(
            self.dataset.adjacency
        )
        return self.convert_guarantee(guarantee.apply_group_privacy(record_count))

    @cached_property
    def max_totals(self) -> Amounts:
        return self.budget.cap, self.budget.delta

    def get_usage(self, totals: Amounts) -> BudgetUsage:
        return self._compare_with_budget(*totals)

    def _compare_with_budget(self, epsilon: Real, delta: Fraction) -> BudgetUsage:
        cap = self.budget.epsilon or ZERO
        exceeds = "epsilon" if epsilon > cap else "delta" if delta > self.budget.delta else None
        return BudgetUsage(epsilon, delta, compute_budget_share(epsilon, cap), exceeds)


class AdvancedCompositionMeasure(ApproximateDpMeasure):
    """Kairouz, Oh and Viswanath 2015, Theorem 3.5, with all the δ that releases leave unused.

    Only the comparison of methods uses it.
    """

    component_count = 4

    def convert_guarantee(self, guarantee: DpGuarantee) -> Amounts:
        epsilon = to_float_up(guarantee.epsilon)
        if not 1e-100 < epsilon < 1e100:  # where floats would underflow or overflow
            square = guarantee.epsilon**2
            return *guarantee, min(guarantee.epsilon, square / 2), square
        expected_loss, square_upper_bound = epsilon * math.tanh(epsilon / 2), epsilon * epsilon
        return (
            *guarantee,
            Fraction(expected_loss * (1 + 1e-14)),
            Fraction(square_upper_bound * (1 + 1e-14)),
        )

    def is_within_budget(self, totals: Amounts) -> bool:
        return self.get_usage(totals).fits

    def get_usage(self, totals: Amounts) -> BudgetUsage:
        epsilon_sum, delta, expected_loss, squares = totals
        if delta >= self.budget.delta:
            return self._compare_with_budget(epsilon_sum, delta)
        l2_norm = sqrt_float_up(squares)
        unused_delta = to_float_down(self.budget.delta - delta)
        log_term = math.log(min(1 / unused_delta, math.e + l2_norm / unused_delta))
        advanced = (to_float_up(expected_loss) + l2_norm * math.sqrt(2 * log_term)) * (1 + 1e-14)
        if epsilon_sum <= advanced:
            return self._compare_with_budget(epsilon_sum, delta)
        return self._compare_with_budget(advanced, self.budget.delta)


class _ConvertedMeasure(PrivacyMeasure):
    """Sums an amount that converts to ε at the unreserved δ, and separately the releases' own δ."""

    @abstractmethod
    def _convert_to_epsilon(self, total: Fraction, delta: float) -> float: ...

    @abstractmethod
    def _find_max_total(self, epsilon: float, delta: float) -> Fraction: ...

    @cached_property
    def _delta(self) -> Fraction:
        return self.budget.unreserved_delta

    @cached_property
    def max_totals(self) -> Amounts:
        budget = self.budget
        if budget.epsilon is None:
            return budget.cap, budget.delta_reserve
        cap = self._find_max_total(to_float_down(budget.epsilon), to_float_down(self._delta))
        return cap, budget.delta_reserve

    def get_usage(self, totals: Amounts) -> BudgetUsage:
        total, release_delta = totals
        max_epsilon = self.budget.epsilon
        exceeds = "delta_reserve" if release_delta > self.budget.delta_reserve else None
        if total > self.cap:
            exceeds = "rho" if max_epsilon is None else "epsilon"
        epsilon: Real = self._convert_to_epsilon(total, to_float_down(self._delta))
        delta = release_delta + (self._delta if total else 0)
        if max_epsilon is None:
            share = compute_budget_share(total, self.cap)
            return BudgetUsage(epsilon if self._delta else None, delta, share, exceeds)
        if total <= self.cap:
            # `cap` is proven to satisfy `max_epsilon`, so any excess is search tolerance.
            epsilon = min(epsilon, max_epsilon)
        else:
            epsilon = max(epsilon, math.nextafter(to_float_up(max_epsilon), math.inf))
        return BudgetUsage(epsilon, delta, compute_budget_share(epsilon, max_epsilon), exceeds)


class ZcdpMeasure(_ConvertedMeasure):
    """ρ (Bun and Steinke 2016).

    This is the approximate-zCDP filter of Whitehouse, Ramdas, Rogers and Wu (arXiv 2203.05481).
    """

    def get_cost(self, parameters: PrivacyParameters, record_count: int) -> Amounts:
        return _compute_zcdp_cost(parameters, self.dataset, record_count)

    def _convert_to_epsilon(self, total: Fraction, delta: float) -> float:
        return concentrated.convert_rho_to_epsilon(to_float_up(total), delta)

    def _find_max_total(self, epsilon: float, delta: float) -> Fraction:
        return Fraction(concentrated.find_max_rho(epsilon, delta))

    def get_usage(self, totals: Amounts) -> BudgetUsage:
        return super().get_usage(totals)._replace(rho=totals[0])


class AutoReserveZcdpMeasure(ZcdpMeasure):
    """zCDP with `delta_reserve` set to the releases' own δ. Only the comparison uses it."""

    def is_within_budget(self, totals: Amounts) -> bool:
        return self.get_usage(totals).fits

    def get_usage(self, totals: Amounts) -> BudgetUsage:
        budget = self.budget._replace(delta_reserve=min(totals[1], self.budget.delta))
        return ZcdpMeasure(budget, self.dataset).get_usage(totals)


class GdpMeasure(_ConvertedMeasure):
    """μ² (Dong, Roth and Su 2022), by the filter of Smith and Thakurta (arXiv 2210.17520).

    It reserves no δ, so Gaussian noise with a δ of its own never fits.
    """

    def get_cost(self, parameters: PrivacyParameters, record_count: int) -> Amounts:
        return _compute_gdp_cost(parameters, self.dataset, record_count)

    def _convert_to_epsilon(self, total: Fraction, delta: float) -> float:
        return gaussian.convert_mu_to_epsilon(sqrt_float_up(total), delta)

    def _find_max_total(self, epsilon: float, delta: float) -> Fraction:
        return Fraction(gaussian.find_max_mu(epsilon, delta)) ** 2

    def get_usage(self, totals: Amounts) -> BudgetUsage:
        return super().get_usage(totals)._replace(mu=sqrt_float_up(totals[0]))


class RdpMeasure(_ConvertedMeasure):
    """The Rényi divergence at one order (Mironov 2017).

    This is the filter of Feldman and Zrnic (arXiv 2008.11193), if `order` is fixed first.
    `low_precision` gives looser costs, which are enough to compare orders.
    """

    credits_sampled_training = True

    def __init__(
        self, budget: Budget, dataset: Dataset, order: Fraction, low_precision: bool = False
    ) -> None:
        super().__init__(budget, dataset)
        self.order, self._low_precision = order, low_precision

    def get_cost(self, parameters: PrivacyParameters, record_count: int) -> Amounts:
        return _compute_rdp_cost(
            parameters, self.dataset, record_count, self.order, self._low_precision
        )

    def _convert_to_epsilon(self, total: Fraction, delta: float) -> float:
        excess = float(self.order - 1)
        return (
            concentrated.convert_renyi_to_epsilon(to_float_up(total), excess, delta)
            if total
            else 0.0
        )

    def _find_max_total(self, epsilon: float, delta: float) -> Fraction:
        """ε − ln(1 − 1/α) + (ln δ + ln α)/(α − 1), rounded down; zero if the order is too low."""
        excess = float(self.order - 1)
        gain = math.log1p(1 / excess) + math.log1p(excess) / excess
        divergence = (epsilon + gain) * (1 - 1e-13) + math.log(delta) / excess * (1 + 1e-13)
        return Fraction(max(divergence, 0.0))

    def get_usage(self, totals: Amounts) -> BudgetUsage:
        return super().get_usage(totals)._replace(order=self.order)


@memoize_on_instance
def _compute_zcdp_cost(
    parameters: PrivacyParameters, dataset: Dataset, record_count: int
) -> Amounts:
    loss = build_group_loss(get_record_loss(parameters, dataset), record_count)
    try:
        return loss.get_rho(), loss.get_failure_delta()
    except UnsupportedBoundError:
        message = "zcdp has no bound for it; use the rdp or the fixed-plan accountant"
        raise InputError.for_key("mechanism", message) from None


@memoize_on_instance
def _compute_gdp_cost(
    parameters: PrivacyParameters, dataset: Dataset, record_count: int
) -> Amounts:
    loss = build_group_loss(get_record_loss(parameters, dataset), record_count)
    if delta := loss.get_failure_delta():
        with suppress(UnsupportedBoundError):
            if loss.get_guarantee().epsilon:
                raise InputError.for_key("mechanism", _NOT_GAUSSIAN_MESSAGE)
    try:
        return loss.get_mu_squared(), delta
    except UnsupportedBoundError:
        raise InputError.for_key("mechanism", _NOT_GAUSSIAN_MESSAGE) from None


@memoize_on_instance
def _compute_rdp_cost(
    parameters: PrivacyParameters,
    dataset: Dataset,
    record_count: int,
    order: Fraction,
    low_precision: bool,
) -> Amounts:
    try:
        return compute_renyi_cost(
            build_group_loss(get_record_loss(parameters, dataset), record_count),
            order,
            is_rough=low_precision,
        )
    except UnsupportedBoundError:
        message = f"rdp has no bound for it at order {float(order):g}; use fixed-plan accounting"
        raise InputError.for_key("mechanism", message) from None
