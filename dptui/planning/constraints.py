"""Allocation constraints: one for each period of the budget and of each limit."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from dptui.accounting.scope import BudgetScope
from dptui.accounting.unit_loss import QueryEntry, merge_entries
from dptui.accounting.usage import BudgetUsage
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.numerics.cancellation import raise_if_cancelled


@dataclass(eq=False)
class BudgetDemand:
    """Rows with equal parameters, weight and constraints, which therefore get equal noise."""

    parameters: PrivacyParameters
    weight: Fraction


class BudgetConstraint(NamedTuple):
    """The fixed and adjustable releases that are charged to one cap."""

    scope: BudgetScope
    fixed_entries: list[QueryEntry]
    demands: Counter[BudgetDemand]
    """The query count of each demand."""

    def compute_usage(
        self, get_parameters: Callable[[BudgetDemand], PrivacyParameters]
    ) -> BudgetUsage:
        raise_if_cancelled()
        entries = [
            *self.fixed_entries,
            *((get_parameters(demand), count) for demand, count in self.demands.items()),
        ]
        usage = self.scope.create_accountant(entries).compose_all(entries).get_usage()
        return usage._replace(limit=self.scope.limit)

    def fix_demands(
        self, fixed_parameters: Mapping[BudgetDemand, PrivacyParameters]
    ) -> BudgetConstraint:
        """Return a copy in which the demands in `fixed_parameters` are fixed entries."""
        fixed = [
            (fixed_parameters[demand], count)
            for demand, count in self.demands.items()
            if demand in fixed_parameters
        ]
        free_demands = Counter(
            {
                demand: count
                for demand, count in self.demands.items()
                if demand not in fixed_parameters
            }
        )
        return BudgetConstraint(self.scope, self.fixed_entries + fixed, free_demands)


def build_demands(
    rows: Sequence[Release],
    scopes: Sequence[BudgetScope],
    get_demand: Callable[[Release], tuple[PrivacyParameters, Fraction]],
) -> list[BudgetDemand]:
    """Return one demand per row. `get_demand` returns a row's parameters and weight."""
    is_timeless = all(scope.has_single_accountant for scope in scopes)
    demands_by_key: dict[Hashable, BudgetDemand] = {}
    demands = []
    for row in rows:
        raise_if_cancelled()
        parameters, weight = get_demand(row)
        timing = None if is_timeless else (row.date, row.repeat, row.count, row.reads)
        key = parameters, weight, timing, tuple(scope.covers(row) for scope in scopes)
        if key not in demands_by_key:
            demands_by_key[key] = BudgetDemand(parameters, weight)
        demands.append(demands_by_key[key])
    return demands


def iter_constraints(
    session: Session,
    scopes: Sequence[BudgetScope],
    rows: Sequence[Release],
    demands: Sequence[BudgetDemand],
) -> Iterator[BudgetConstraint]:
    """Yield only the constraints that include at least one of `rows`."""
    by_serial = {row.serial: demand for row, demand in zip(rows, demands, strict=True)}
    for scope in scopes:
        charges = (
            charge._replace(terms=demand.parameters, group=demand)
            if (demand := by_serial.get(row.serial))
            else charge
            for row, charge in zip(
                session.releases, scope.create_charges(session.releases), strict=True
            )
        )
        for period_charges in scope.iter_peak_charges(charges):
            counts = Counter[BudgetDemand]()
            fixed = []
            for charge in period_charges:
                if isinstance(charge.group, BudgetDemand):
                    counts[charge.group] += charge.count
                else:
                    fixed.append((charge.terms, charge.count))
            if counts:
                yield BudgetConstraint(scope, merge_entries(fixed), counts)
