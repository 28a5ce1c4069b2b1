"""The interface that every accountant implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from fractions import Fraction
from typing import NamedTuple, Self

from dptui.accounting.unit_loss import QueryEntry
from dptui.accounting.usage import BudgetUsage
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.numerics.cancellation import raise_if_cancelled

type Weights = Iterable[tuple[Hashable, Fraction | int]]


class CountSearch(NamedTuple):
    """The inputs with which `capacity.find_max_count` searches one accountant."""

    predicate: Callable[[int], bool] | None
    """Whether a count fits. It is None, or raises `UnsupportedBoundError`, with no closed form."""
    upper_bound: int
    guess: int = 1
    allows_interpolation: bool = False
    """Whether to interpolate numerical values of ε if `predicate` cannot decide."""


class Accountant(ABC):
    """Composes queries by one method, and measures the result against `budget`.

    Every method that takes `parameters` raises `InputError` if the accountant has no bound for
    them.
    """

    precision = 1e-11
    """The relative tolerance to which its ε is smooth enough to search."""
    has_fixed_costs = False
    """Whether the cost of a query is independent of the other queries."""
    adds_epsilons = False
    """Whether a further query is charged by basic composition."""

    def __init__(self, budget: Budget, dataset: Dataset) -> None:
        self.budget, self.dataset = budget, dataset

    @abstractmethod
    def compose(self, parameters: PrivacyParameters, count: int) -> None:
        """Add `count` queries with `parameters`."""

    def compose_all(self, entries: Iterable[QueryEntry]) -> Self:
        """Compose `entries`. If this raises or is cancelled, discard the accountant."""
        for parameters, count in entries:
            raise_if_cancelled()
            self.compose(parameters, count)
        return self

    def get_usage(self) -> BudgetUsage:
        """Return the usage of the queries composed so far."""
        return self.defer_usage()()

    @abstractmethod
    def defer_usage(self) -> Callable[[], BudgetUsage]:
        """Return a callable that computes the current usage, whatever is composed afterwards."""

    @abstractmethod
    def get_usage_with(self, parameters: PrivacyParameters, count: int) -> BudgetUsage:
        """Return the usage with `count` more queries with `parameters`, without composing them."""

    # Inputs to searches

    @abstractmethod
    def prepare_count_search(self, parameters: PrivacyParameters) -> CountSearch | None:
        """Return the search for the maximum count of `parameters`; None if their cost is zero."""

    def estimate_max_amount(self) -> float:
        """Return the initial guess of `capacity.find_max_amount`."""
        return 1.0

    def get_weights(self, parameters: PrivacyParameters) -> Weights:
        """Return, by key, what one query adds to totals in which the usage is monotone.

        A period whose totals are all at most those of another period need not be evaluated.
        """
        return [(parameters, 1)]
