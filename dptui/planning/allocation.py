"""Allocation of the remaining budget to planned releases."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from dptui.accounting.balance import Balance, create_session_accountant, get_session_frozen_plan
from dptui.accounting.capacity import find_max_amount
from dptui.accounting.scope import create_scopes
from dptui.accounting.usage import BudgetUsage, select_highest_usage
from dptui.ledger.refusals import build_over_budget_error, format_overrun
from dptui.ledger.row_edits import RowEdit
from dptui.mechanisms.base import ONE
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.budget import Budget
from dptui.model.release import PLANNED, Release
from dptui.model.session import Session
from dptui.model.tags import parse_tag
from dptui.planning.constraints import (
    BudgetConstraint,
    BudgetDemand,
    build_demands,
    iter_constraints,
)
from dptui.planning.rescaling import (
    calibrate_to_margin,
    check_parameter_ranges,
    get_query_amount,
    normalize_noise,
)
from dptui.planning.water_filling import MaxMinAllocator
from dptui.values import fields
from dptui.values.clock import read_clock
from dptui.values.errors import InputError, OverBudgetError
from dptui.values.fields import (
    Field,
    format_suggestion,
    index_fields,
    make_choice_field,
    parse_fields_or_raise,
)
from dptui.values.numbers import format_exact

PROPORTIONAL, EVEN, WEIGHTS, MARGINS = ALLOCATION_STRATEGIES = (
    "proportional",
    "even",
    "weights",
    "margins",
)
ALLOCATION_FIELDS = index_fields(
    make_choice_field(
        "how",
        "Strategy",
        ALLOCATION_STRATEGIES,
        "Keep the current proportions; give each query the same cost; follow each row's weight; "
        "or meet each row's target margin. Locked and reserved rows do not change.",
    ),
    Field(
        "reserve",
        "Leave unplanned",
        fields.parse_non_negative,
        "The budget to reserve: an amount in the budget's unit, or a percentage of the budget.",
        "0, or like 10%",
    ),
    Field("tag", "Tag filter", parse_tag, "Change only the rows with this tag.", "every row"),
)
_MAX_ORDER_ITERATIONS = 3
"""An unlocked Rényi order depends on the plan, so allocation repeats until the order is stable."""


class Allocation(NamedTuple):
    strategy: str
    edits: list[RowEdit]
    """One edit for each changed row."""
    peak_usage: BudgetUsage
    """The highest usage among the affected scopes: the budget minus `reserve`, and the limits."""
    reserve: Fraction
    skipped_count: int
    """The count of selected rows that are locked, reserved, zero-cost or lack a usable target."""
    required_usage: BudgetUsage | None = None
    """The usage required to meet every target margin, if it exceeds the budget."""
    margin_factor: Fraction = ONE
    """The maximum ratio of an achieved margin to its target."""


def compute_allocation(
    session: Session, inputs: Mapping[str, str], rows: Iterable[Release] | None = None
) -> Allocation:
    """Allocate the remaining budget to planned rows.

    Args:
        session: The session to plan for. It is not modified.
        inputs: Unparsed values of `ALLOCATION_FIELDS`.
        rows: The rows that may change. Defaults to all planned rows.

    Returns:
        The edits and the resulting usage.

    Raises:
        InputError: An input is invalid, the plan is frozen, or no row is adjustable.
        OverBudgetError: No allocation fits the budget and its limits.
    """
    values = parse_fields_or_raise(inputs, ALLOCATION_FIELDS)
    strategy = values.get("how", PROPORTIONAL)
    if get_session_frozen_plan(session):
        raise InputError.for_key("how", "the plan was frozen by the first spend; it cannot change")
    reserve = _resolve_reserve(session, values.get("reserve", 0), inputs.get("reserve", ""))
    selected = _filter_by_tag(select_planned_releases(session, rows), values.get("tag"))
    adjustable = _select_adjustable_rows(selected, strategy, session)
    plan = _CandidatePlan(session, adjustable, reserve)
    allocation = (
        _allocate_by_margin(plan) if strategy == MARGINS else _allocate_by_weight(plan, strategy)
    )
    return allocation._replace(skipped_count=len(selected) - len(adjustable))


def select_planned_releases(session: Session, rows: Iterable[Release] | None) -> list[Release]:
    """Return the planned rows of `session` that match `rows`, which may be from an earlier load."""
    planned = session.get_releases_by_status(PLANNED)
    if rows is None:
        return planned
    requested = {row.serial: row for row in rows if row.status == PLANNED}
    current_serials = {row.serial for row in planned}
    stale_rows = {row for serial, row in requested.items() if serial not in current_serials}
    return [row for row in planned if row.serial in requested or (stale_rows and row in stale_rows)]


def _filter_by_tag(rows: list[Release], tag: str | None) -> list[Release]:
    tagged = [row for row in rows if tag is None or row.tags.has_tag(tag)]
    if tag and not tagged:
        hint = format_suggestion(
            tag, {current_serials for row in rows for current_serials in row.tags}
        )
        raise InputError.for_key("tag", f'no planned release has the tag "{tag}"{hint}')
    return tagged


def _select_adjustable_rows(
    selected: list[Release], strategy: str, session: Session
) -> list[Release]:
    rows = [row for row in selected if not (row.locked or row.reserved)]
    message = "no planned release can change; "
    message += "unlock one, or end its reservation" if selected else "add one first"
    if rows and strategy == MARGINS:
        rows = [row for row in rows if row.target_margin and row.mechanism.noise_distribution]
        message = "no unlocked Laplace or Gaussian release has a target margin; set one"
    elif rows and strategy == PROPORTIONAL:
        accountant = create_session_accountant(session)
        rows = [row for row in rows if get_query_amount(row.terms, accountant)]
        message = "the selected rows have zero cost, so they have no proportions; use even"
    if not rows:
        raise InputError.for_key("how", message)
    return rows


def _resolve_reserve(session: Session, amount: Fraction, raw_text: str) -> Fraction:
    cap = session.budget.cap
    reserve = Fraction(amount * cap if raw_text.strip().endswith("%") else amount)
    if reserve and reserve >= cap:
        raise InputError.for_key("reserve", f"must be below the budget, {format_exact(cap)}")
    return reserve


class _CandidatePlan:
    """A session, its adjustable rows, and the budget scopes that constrain them."""

    def __init__(self, session: Session, rows: Sequence[Release], reserve: Fraction) -> None:
        self.session, self.rows, self.reserve = session, rows, reserve
        today = read_clock().get_today(session.budget.timezone)
        scopes, self.orders = create_scopes(session, today), []
        if "order" in scopes[0].rule.keys:  # fix the order: optimizing per evaluation is slow
            balance = Balance(session)
            self.orders = [
                scope_balance.projected.order for scope_balance in (balance, *balance.limits)
            ]
            scopes = [
                replace(scope, budget=scope.budget._replace(order=order))
                for scope, order in zip(scopes, self.orders, strict=True)
            ]
        budget_scope, *limits = scopes
        self.scopes = [
            replace(budget_scope, budget=subtract_reserve(budget_scope.budget, reserve)),
            *limits,
        ]

    def build_constraints(
        self, get_demand: Callable[[Release], tuple[PrivacyParameters, Fraction]]
    ) -> tuple[list[BudgetDemand], list[BudgetConstraint]]:
        demands = build_demands(self.rows, self.scopes, get_demand)
        return demands, list(iter_constraints(self.session, self.scopes, self.rows, demands))

    def replace_parameters(self, parameters: Iterable[PrivacyParameters]) -> _CandidatePlan:
        rows = [
            row if new == row.terms else replace(row, terms=check_parameter_ranges(new, "how"))
            for row, new in zip(self.rows, parameters, strict=True)
        ]
        changed = {row.serial: row for row in rows}
        releases = tuple(changed.get(row.serial, row) for row in self.session.releases)
        return _CandidatePlan(self.session.with_releases(releases), rows, self.reserve)

    def build_allocation(self, strategy: str, initial_plan: _CandidatePlan) -> Allocation:
        """Return the edits from `initial_plan`, with usage computed as the ledger computes it."""
        _, constraints = self.build_constraints(lambda row: (row.terms, ONE))
        peak_usage = select_highest_usage(
            constraint.compute_usage(lambda demand: demand.parameters) for constraint in constraints
        )
        pairs = zip(initial_plan.rows, self.rows, strict=True)
        edits = [RowEdit(old, new) for old, new in pairs if old.terms != new.terms]
        return Allocation(strategy, edits, peak_usage, self.reserve, 0)


def subtract_reserve(budget: Budget, reserve: Fraction) -> Budget:
    if budget.rho is not None:
        return budget._replace(rho=budget.rho - reserve)
    return budget._replace(epsilon=budget.cap - reserve)


def _allocate_by_weight(initial_plan: _CandidatePlan, strategy: str) -> Allocation:
    plan = initial_plan
    for _ in range(_MAX_ORDER_ITERATIONS if initial_plan.orders else 0):
        previous_orders, plan = plan.orders, next(_iter_candidate_plans(plan, strategy))
        if plan.orders == previous_orders:
            break
    allocations = (
        candidate.build_allocation(strategy, initial_plan)
        for candidate in _iter_candidate_plans(plan, strategy)
    )
    return next(allocation for allocation in allocations if allocation.peak_usage.fits)


def _iter_candidate_plans(plan: _CandidatePlan, strategy: str) -> Iterator[_CandidatePlan]:
    """Yield candidates in decreasing order of cost, then raise `OverBudgetError`."""
    accountant, normalize = plan.scopes[0].create_accountant(()), cache(normalize_noise)

    def get_demand(row: Release) -> tuple[PrivacyParameters, Fraction]:
        if strategy == PROPORTIONAL:
            return row.terms, get_query_amount(row.terms, accountant)
        return normalize(row.terms), row.weight if strategy == WEIGHTS else ONE

    demands, constraints = plan.build_constraints(get_demand)
    for proposal in MaxMinAllocator(
        accountant, keeps_proportions=strategy == PROPORTIONAL
    ).iter_proposals(constraints):
        yield plan.replace_parameters(proposal[demand] for demand in demands)
    raise _build_infeasibility_error(constraints)


def _allocate_by_margin(plan: _CandidatePlan) -> Allocation:
    demands, constraints = plan.build_constraints(
        lambda row: (normalize_noise(row.terms), row.target_margin or ONE)
    )

    def calibrate_demands(factor: Fraction) -> dict[BudgetDemand, PrivacyParameters]:
        return {
            demand: calibrate_to_margin(demand.parameters, demand.weight * factor)
            for demand in set(demands)
        }

    def compute_usage(accuracy: Fraction) -> BudgetUsage:
        parameters = calibrate_demands(1 / accuracy)
        return select_highest_usage(
            constraint.compute_usage(parameters.__getitem__) for constraint in constraints
        )

    def build_allocation(factor: Fraction) -> Allocation:
        parameters = calibrate_demands(factor)
        allocation = plan.replace_parameters(
            parameters[demand] for demand in demands
        ).build_allocation(MARGINS, plan)
        noises = (
            (new.mechanism.noise_distribution, demand.weight) for demand, new in parameters.items()
        )
        margin_factor = max(
            Fraction(noise.get_margin()) / target for noise, target in noises if noise
        )
        return allocation._replace(margin_factor=margin_factor)

    exact = build_allocation(ONE)
    if exact.peak_usage.fits:
        return exact._replace(margin_factor=ONE)
    precision = max(create_session_accountant(plan.session).precision, 1e-7)
    guess = 1 / min(max(float(min(exact.peak_usage.share, 10**50)), 1.0), 1e50)
    if accuracy := min(find_max_amount(compute_usage, precision, guess), ONE):
        for safety_factor in (ONE, Fraction(999, 1000), Fraction(99, 100)):
            if (best := build_allocation(1 / (accuracy * safety_factor))).peak_usage.fits:
                return best._replace(required_usage=exact.peak_usage)
    raise _build_infeasibility_error(constraints)


def _build_infeasibility_error(constraints: Sequence[BudgetConstraint]) -> OverBudgetError:
    """Return an error that names the cause: the fixed rows, or the δ of the adjustable rows."""
    usages = []
    for constraint in constraints:
        fixed_usage = constraint._replace(demands=Counter()).compute_usage(
            lambda demand: demand.parameters
        )
        if not fixed_usage.fits or fixed_usage.share >= 1:
            cap = f'the limit "{limit.name}"' if (limit := constraint.scope.limit) else "the budget"
            overrun = (
                ""
                if fixed_usage.fits
                else f" ({format_overrun(constraint.scope.budget, fixed_usage)})"
            )
            message = f"no budget remains: the other rows and the reserve use all of {cap}{overrun}"
            return build_over_budget_error(message, constraint.scope.budget, fixed_usage)
        usages.append(constraint.compute_usage(lambda demand: demand.parameters))
    budget, usage = constraints[0].scope.budget, select_highest_usage(usages)
    keys = {
        key
        for constraint in constraints
        for demand in constraint.demands
        for key in demand.parameters.values()
    }
    if keys & {"delta", "threshold"}:
        message = "no ε makes these rows fit: their δ is over budget; lower it"
        return build_over_budget_error(message, budget, usage)
    message = "no budget remains for these rows; unlock others, or lower the reserve"
    return build_over_budget_error(message, budget, usage)
