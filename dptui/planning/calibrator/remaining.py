"""Calibration of a release to the budget that remains after the plan."""

from collections.abc import Callable, Mapping
from fractions import Fraction

from dptui.accounting.balance import (
    Balance,
    get_remaining_amount,
    get_usage_unit,
    uses_basic_composition,
)
from dptui.accounting.capacity import RemainingCapacity, get_capacity
from dptui.ledger.refusals import build_over_budget_error
from dptui.mechanisms.base import CALIBRATION_DIGITS
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.privacy_parameters import PrivacyParameters, make_declared_parameters
from dptui.numerics.search import find_max_integer
from dptui.planning.calibrator.amounts import simplify_down
from dptui.planning.calibrator.request import (
    CalibrationRequest,
    has_margin,
    parse_calibration_request,
)
from dptui.planning.calibrator.search import build_single_run
from dptui.planning.calibrator.solve import solve_calibration
from dptui.values.errors import InputError
from dptui.values.fields import format_value
from dptui.values.input_limits import MAX_COUNT
from dptui.values.rounding import round_down, round_up

type InputChanges = dict[str, object]
"""New values by input key. None clears the input."""


def find_max_total(
    balance: Balance,
    build_parameters: Callable[[Fraction], PrivacyParameters],
    count: int,
    capacity: RemainingCapacity | None = None,
) -> Fraction:
    """Return the maximum `total` for which `count` queries of `total / count` fit after the plan.

    Args:
        balance: The session's balance.
        build_parameters: Returns the parameters of one query, given its amount.
        count: The number of queries.
        capacity: Defaults to that of an untagged release that is charged to every period.

    Raises:
        InputError: The accountant does not support the parameters.
        OverBudgetError: No budget remains.
    """
    capacity = capacity or get_capacity(balance)
    capacity.get_usage_with(build_parameters(Fraction(1)), count)  # raises if unsupported

    def fits(total: Fraction) -> bool:
        return capacity.get_usage_with(build_parameters(total / count), count).fits

    if not (current_usage := capacity.get_usage()).fits:
        raise build_over_budget_error(
            "no budget remains: the plan is already over budget",
            balance.session.budget,
            current_usage,
        )
    max_total = capacity.find_max_amount(lambda total: build_parameters(total / count), count)
    if not max_total:
        raise build_over_budget_error(
            "no budget remains after the plan for this mechanism",
            balance.session.budget,
            current_usage,
        )
    # If cost is proportional to the amount, the closed form is more precise than the search.
    group_factor = balance.session.dataset.appearances ** (
        1 if get_usage_unit(balance, current_usage) == "ε" else 2
    )
    exact = simplify_down(Fraction(get_remaining_amount(balance, current_usage)) / group_factor)
    return (
        exact if max_total < exact < max_total * Fraction(1001, 1000) and fits(exact) else max_total
    )


def apply_remaining_to_calibration(inputs: Mapping[str, str], balance: Balance) -> dict[str, str]:
    """Return `inputs`, updated to use all of the budget that remains after the plan."""
    dataset = balance.session.dataset
    changed = {**inputs, "given": "privacy", "epsilon": "", "rho": ""}
    changes = _maximize_privacy_loss(parse_calibration_request(changed, dataset), balance)
    changed |= {key: format_value(value) for key, value in changes.items()}
    solve_calibration(parse_calibration_request(changed, dataset))  # validates the other inputs
    return changed


def _maximize_privacy_loss(request: CalibrationRequest, balance: Balance) -> InputChanges:
    """`request` must have `given` set to "privacy", and neither `epsilon` nor `rho`."""
    capacity = get_capacity(
        balance, request.build_release("", make_declared_parameters(Fraction(1)), balance.as_of)
    )
    is_gaussian = issubclass(request.kind, GaussianMechanism)
    needs_delta = "delta" in request.kind.fields or "shuffled_among" in request.parameters
    if uses_basic_composition(balance.session) and (needs_delta or request.keys == "private"):
        return _maximize_epsilon_and_delta(request, balance, capacity, needs_delta)
    if not has_margin(request.kind):
        return _solve_noise_or_steps(request, balance, capacity)
    if request.keys == "private" and "threshold_delta" not in request.parameters:
        raise InputError.for_key(
            "threshold_delta", "missing; this accountant requires it instead of threshold"
        )

    def build_parameters(total: Fraction) -> PrivacyParameters:
        candidate = request._replace(rho=total) if uses_rho else request._replace(epsilon=total)
        return solve_calibration(candidate).build_joint_parameters(by_basic=False)

    uses_rho = is_gaussian and not request.is_amplified
    return {
        "rho" if uses_rho else "epsilon": find_max_total(balance, build_parameters, 1, capacity)
    }


def _maximize_epsilon_and_delta(
    request: CalibrationRequest, balance: Balance, capacity: RemainingCapacity, needs_delta: bool
) -> InputChanges:
    epsilon = find_max_total(balance, make_declared_parameters, 1, capacity)
    delta = capacity.find_max_amount(lambda amount: make_declared_parameters(epsilon, amount))
    if not delta:
        raise build_over_budget_error(
            "no δ remains after the plan, and this release requires δ > 0",
            balance.session.budget,
            capacity.get_usage(),
            exceeds="delta",
        )
    changes: InputChanges = {"epsilon": epsilon}
    if request.keys == "private":
        delta = round_down(delta / 2) if needs_delta else delta
        changes |= {"threshold_delta": delta, "threshold": None}
    if request.solve_for != "steps":
        changes["solve_for"] = "noise"
    return changes | ({"delta": delta} if needs_delta else {})


def _solve_noise_or_steps(
    request: CalibrationRequest, balance: Balance, capacity: RemainingCapacity
) -> InputChanges:
    changes: InputChanges = {"solve_for": "epsilon"}
    if request.solve_for != "steps":
        run = build_single_run(request._replace(solve_for="noise"))

        def build_run_parameters(inverse_noise: Fraction) -> PrivacyParameters:
            return PrivacyParameters(
                run.replace_noise(round_up(1 / inverse_noise, CALIBRATION_DIGITS))
            )

        inverse_noise = (
            find_max_total(balance, build_run_parameters, request.answers, capacity)
            / request.answers
        )
        return changes | {
            request.kind.noise_key: build_run_parameters(inverse_noise).mechanism.noise_level
        }

    def fits(steps: int) -> bool:
        return capacity.get_usage_with(
            PrivacyParameters(build_single_run(request, steps=steps)), request.answers
        ).fits

    if not (steps := find_max_integer(fits, MAX_COUNT // request.answers)):
        raise build_over_budget_error(
            "not even one step fits after the plan; raise the noise multiplier",
            balance.session.budget,
            capacity.get_usage(),
        )
    return changes | {"steps": steps, "epochs": None}
