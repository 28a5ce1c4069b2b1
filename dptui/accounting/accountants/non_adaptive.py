"""Accountants for non-adaptive composition, which are valid only for a plan fixed in advance."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Self

from dptui.accounting.accountants.additive import AdditiveAccountant
from dptui.accounting.accountants.base import Accountant, CountSearch, Weights
from dptui.accounting.measures import ApproximateDpMeasure
from dptui.accounting.unit_loss import (
    QueryEntry,
    build_group_loss,
    build_unit_loss,
    get_amplifying_sample,
    get_record_loss,
    merge_entries,
)
from dptui.accounting.usage import BudgetUsage, compute_budget_share
from dptui.losses.bounds import ZERO, UnsupportedBoundError
from dptui.losses.composition import tight
from dptui.losses.composition.closed_forms import PLAIN_SUM, UNBOUNDED, select_min_bound
from dptui.losses.composition.renyi import compute_renyi_epsilon
from dptui.losses.tree import GaussianLoss, GroupLoss, PrivacyLoss, SequentialComposition
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.values.errors import InputError
from dptui.values.input_limits import MAX_COUNT
from dptui.values.rounding import to_float_up

_MAX_CLOSED_FORM_ENTRIES = 50
_MAX_SUMMED_DELTAS = 16
_MAX_HIGH_PRECISION_ENTRIES = 16


class NonAdaptiveAccountant(Accountant):
    """Stores the queries, and bounds the ε of their composed loss on demand."""

    precision = 1e-4

    def __init__(self, budget: Budget, dataset: Dataset) -> None:
        super().__init__(budget, dataset)
        self.entries: list[QueryEntry] = []
        self._loss: PrivacyLoss | None = None
        self._usage: BudgetUsage | None = None
        self._delta = budget.unreserved_delta

    @abstractmethod
    def _compute_bound(
        self, loss: PrivacyLoss, entries: Sequence[QueryEntry], is_trial: bool
    ) -> tight.EpsilonBound:
        """Bound the ε of `loss`, which composes `entries`. `is_trial` is true within a search."""

    def compose(self, parameters: PrivacyParameters, count: int) -> None:
        self.compose_all([(parameters, count)])

    def compose_all(self, entries: Iterable[QueryEntry]) -> Self:
        for parameters, count in merge_entries(entries):
            get_record_loss(
                parameters, self.dataset
            )  # invalid parameters must raise here, not later
            self.entries.append((parameters, count))
        self._loss = self._usage = None
        if len(self.entries) > _MAX_HIGH_PRECISION_ENTRIES:
            self.precision = 1e-3
        return self

    def get_usage(self) -> BudgetUsage:
        self._usage = self._usage or self._compute_usage(self._get_loss(), self.entries)
        return self._usage

    def defer_usage(self) -> Callable[[], BudgetUsage]:
        length = len(self.entries)

        def compute_usage() -> BudgetUsage:
            entries = self.entries[:length]
            return self._compute_usage(build_unit_loss(entries, self.dataset), entries)

        return compute_usage

    def get_usage_with(self, parameters: PrivacyParameters, count: int) -> BudgetUsage:
        entries = [*self.entries, (parameters, count)]
        return self._compute_usage(self._get_loss_with(parameters, count), entries, is_trial=True)

    def prepare_count_search(self, parameters: PrivacyParameters) -> CountSearch | None:
        with suppress(UnsupportedBoundError):
            if not any(get_record_loss(parameters, self.dataset).get_guarantee()):
                return None
        return CountSearch(None, MAX_COUNT, allows_interpolation=True)

    def estimate_max_amount(self) -> float:
        """Return the remaining ε, which approximates the ε of the largest pure-DP release."""
        used = to_float_up(self.get_usage().epsilon or ZERO)
        return max(to_float_up(self.budget.cap) - used, 1e-9)

    def get_weights(self, parameters: PrivacyParameters) -> Weights:
        """Gaussian noise composes exactly, so only the sum of its μ² matters."""
        loss = get_record_loss(parameters, self.dataset)
        if isinstance(loss, GaussianLoss) and not parameters.sample:
            return [
                (
                    (parameters.path, parameters.get_group_size(self.dataset)),
                    Fraction(loss.mu_squared),
                )
            ]
        return super().get_weights(parameters)

    def _compute_usage(
        self, loss: PrivacyLoss, entries: Sequence[QueryEntry], is_trial: bool = False
    ) -> BudgetUsage:
        epsilon, method = self._compute_bound(loss, entries, is_trial)
        cap = self.budget.epsilon or ZERO
        exceeds = "delta" if epsilon == math.inf else "epsilon" if epsilon > cap else None
        delta = self._delta if entries else ZERO
        return BudgetUsage(
            epsilon, delta, compute_budget_share(epsilon, cap), exceeds, method=method
        )

    def _get_loss(self) -> PrivacyLoss:
        """Return the same object each time, so that a search reuses what is cached on it."""
        self._loss = self._loss or build_unit_loss(self.entries, self.dataset)
        return self._loss

    def _get_loss_with(self, parameters: PrivacyParameters, count: int) -> PrivacyLoss:
        total = self._get_loss()
        record_loss, size = (
            (total.loss, total.group_size) if isinstance(total, GroupLoss) else (total, 1)
        )
        has_same_size = size == parameters.get_group_size(self.dataset)
        if parameters.part or get_amplifying_sample(parameters, self.dataset) or not has_same_size:
            return build_unit_loss([*self.entries, (parameters, count)], self.dataset)
        return build_group_loss(
            SequentialComposition(
                ((record_loss, 1), (get_record_loss(parameters, self.dataset), count))
            ),
            size,
        )


class PldAccountant(NonAdaptiveAccountant):
    """Computes ε from the privacy loss distribution (PLD).

    With `closed_form_only`, it raises `UnsupportedBoundError` instead of discretizing the PLD.
    """

    def __init__(self, budget: Budget, dataset: Dataset, closed_form_only: bool = False) -> None:
        super().__init__(budget, dataset)
        self._closed_form_only = closed_form_only

    def _compute_bound(
        self, loss: PrivacyLoss, entries: Sequence[QueryEntry], is_trial: bool
    ) -> tight.EpsilonBound:
        if self._closed_form_only:
            if (bound := tight.find_closed_form_bound(loss, self._delta)) is None:
                raise UnsupportedBoundError
        else:  # outside a search, a bound that only just exceeds the budget is refined
            to_fit = None if is_trial else self.budget.epsilon
            bound = tight.compute_epsilon_bound(loss, self._delta, to_fit=to_fit)
        return select_min_bound(bound, self._compute_basic_bound(entries))

    def _compute_basic_bound(self, entries: Sequence[QueryEntry]) -> tight.EpsilonBound:
        """Return the basic composition bound, which at a large ε can be just below the grid's."""
        if 0 < sum(bool(parameters.delta) for parameters, _ in entries) <= _MAX_SUMMED_DELTAS:
            with suppress(InputError):
                measure = ApproximateDpMeasure(self.budget, self.dataset)
                basic = AdditiveAccountant(measure, entries).compose_all(entries).get_usage()
                if basic.delta <= self._delta:
                    return tight.EpsilonBound(basic.epsilon or ZERO, PLAIN_SUM)
        return UNBOUNDED

    def prepare_count_search(self, parameters: PrivacyParameters) -> CountSearch | None:
        """A closed form gives the exact count, where interpolation is only within 0.001%."""
        search = super().prepare_count_search(parameters)
        is_long = len(self.entries) > _MAX_CLOSED_FORM_ENTRIES
        if search is None or (is_long and not self._closed_form_only):
            return search
        exact = PldAccountant(self.budget, self.dataset, closed_form_only=True)
        exact.compose_all(self.entries)
        guess = 1
        with suppress(UnsupportedBoundError):
            if (
                query_epsilon := build_unit_loss([(parameters, 1)], self.dataset)
                .get_guarantee()
                .epsilon
            ):
                guess = (
                    self.budget.cap - self._get_loss().get_guarantee().epsilon
                ) // query_epsilon
        return CountSearch(
            lambda count: exact.get_usage_with(parameters, count).fits,
            MAX_COUNT,
            guess,
            allows_interpolation=not self._closed_form_only,
        )


class OptimalOrderRdpAccountant(NonAdaptiveAccountant):
    """The Rényi bound at the order that is optimal for the composed queries."""

    def _compute_bound(
        self, loss: PrivacyLoss, entries: Sequence[QueryEntry], is_trial: bool
    ) -> tight.EpsilonBound:
        if not self._delta:  # δ = 0 needs the infinite order, which is basic composition
            return tight.EpsilonBound(tight.compute_epsilon_bound(loss, ZERO).epsilon, "Rényi")
        return tight.EpsilonBound(compute_renyi_epsilon(loss, self._delta), "Rényi")
