"""Calibrating a mechanism, and proposing the result as a planned release."""

import datetime as dt
from collections.abc import Mapping
from copy import replace
from typing import NamedTuple

from dptui.accounting.balance import Balance, uses_basic_composition
from dptui.mechanisms.dp_ftrl import DpFtrlMechanism
from dptui.mechanisms.noise import DEFAULT_CONFIDENCE
from dptui.mechanisms.pure import SelectionMechanism
from dptui.model.dataset import DATASET_FIELDS
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.planning.calibrator import solve
from dptui.planning.calibrator.inference import KeyFormatter, infer_calibrator_inputs
from dptui.planning.calibrator.remaining import apply_remaining_to_calibration
from dptui.planning.calibrator.request import THRESHOLD_KEYS, parse_calibration_request
from dptui.planning.calibrator.result import Calibration
from dptui.services.worksheets import (
    ReleaseCost,
    compute_release_cost,
    get_default_delta,
    has_budget,
)
from dptui.values.errors import InputError, Problem
from dptui.values.fields import format_value, parse_fields_or_raise
from dptui.values.formatting import format_rounded_up, pluralize


class ReleaseProposal(NamedTuple):
    release: Release | None
    """None if the session's accountant cannot charge it."""
    cost: ReleaseCost | None = None
    """None without a budget or a `release`."""
    problem: Problem | None = None
    """Why `release` is None."""


def calibrate_from_keys(
    mechanism: str,
    keys: Mapping[str, str],
    balance: Balance,
    takes_remaining: bool,
    format_key: KeyFormatter = str,
) -> Calibration:
    """Solve for the inputs of `mechanism` that `keys` omits.

    Args:
        mechanism: The name of the mechanism.
        keys: The unparsed calibrator inputs.
        balance: Supplies the dataset, the default δ and the remaining budget.
        takes_remaining: Use the budget that remains after the plan.
        format_key: Formats a key for error messages, for example as a flag.
    """
    session, inputs = (
        balance.session,
        infer_calibrator_inputs(mechanism, keys, takes_remaining, format_key),
    )
    if not uses_basic_composition(session) and "keys" not in inputs:
        inputs.setdefault(
            "delta", format_value(get_default_delta(session))
        )  # used only to report ε
    if takes_remaining:
        # An explicit δ or threshold is kept; an omitted one uses the remaining budget.
        explicit_inputs = {key: inputs[key] for key in ("delta", *THRESHOLD_KEYS) if key in inputs}
        if "threshold" in explicit_inputs:
            explicit_inputs.setdefault("threshold_delta", "")
        inputs = apply_remaining_to_calibration(inputs, balance) | explicit_inputs
    # Parse `records` for every mechanism, because δ is checked against 1/n.
    dataset_values = parse_fields_or_raise({"records": keys.get("records")}, DATASET_FIELDS)
    return solve.solve_calibration(
        parse_calibration_request(inputs, session.dataset._replace(**dataset_values))
    )


def propose_release(calibration: Calibration, session: Session, today: dt.date) -> ReleaseProposal:
    """Return the planned row for `calibration`, or the reason that `session` cannot charge it."""
    cost, base_mechanism = None, calibration.query_mechanism.innermost
    if has_budget(session):
        if isinstance(base_mechanism, DpFtrlMechanism) and base_mechanism.participations is None:
            # A missing input is reported beside its field, not as a refusal by the ledger.
            raise InputError(*base_mechanism.validate_new_spend(session.dataset.adjacency))
        try:
            cost = _compute_cost(calibration, session)
        except InputError as error:
            return ReleaseProposal(None, problem=error.problems[0])
    return ReleaseProposal(
        build_calibrated_release(calibration, uses_basic_composition(session), today), cost
    )


def _compute_cost(calibration: Calibration, session: Session) -> ReleaseCost:
    is_basic = uses_basic_composition(session)
    if calibration.epsilon is None and is_basic:
        raise InputError.for_key("delta", "basic composition needs a delta to charge a ρ at")
    parameters = calibration.build_joint_parameters(is_basic)
    if problems := parameters.validate_new_spend(session.dataset):
        raise InputError(*problems)
    return compute_release_cost(parameters, 1, session)


def build_calibrated_release(calibration: Calibration, is_basic: bool, today: dt.date) -> Release:
    """Return one planned release for all the queries, so that one spend records them all."""
    request, parameters = calibration.request, calibration.build_joint_parameters(is_basic)
    mechanism_type, query = request.kind, request.query.query
    noun = mechanism_type.result_noun if query == "custom" else query
    label, plural_suffix = mechanism_type.label, "s" * (request.answers > 1)
    name = f"{label[0].upper()}{label[1:]} {noun}{plural_suffix}"
    # Allocation compares a target with the 95% margin of one draw of the noise.
    is_one_draw = calibration.noise and not request.is_shuffled
    has_target = is_one_draw and request.trial_confidence == DEFAULT_CONFIDENCE
    is_vector = request.answers > 1 and "together" not in parameters.values()
    return replace(
        request.build_release(name, parameters, today),
        note=_build_note(calibration, is_vector),
        target_margin=request.margin if has_target else None,
    )


def _build_note(calibration: Calibration, is_vector: bool) -> str | None:
    """Return the instructions for running the release that its keys do not express, or None."""
    request = calibration.request
    if issubclass(request.kind, SelectionMechanism):
        return f"For scores of sensitivity {format_rounded_up(request.query.sensitivity, 9)}"
    if not is_vector:
        return None
    queries = pluralize(request.answers, "answer")
    sensitivity = format_rounded_up(calibration.sensitivity, 9)
    return f"{queries} of sensitivity {sensitivity}, as one vector: add this row's noise to each"
