"""Calibration of mechanisms with categorical output: selection and randomized response."""

import math
from fractions import Fraction

from dptui.mechanisms.pure import PureDpMechanism, SelectionMechanism
from dptui.mechanisms.randomized_response import RandomizedResponseMechanism
from dptui.numerics.search import find_min_feasible
from dptui.planning.calibrator.amounts import (
    check_storable_amount,
    require_input,
    simplify_down,
    simplify_up,
)
from dptui.planning.calibrator.request import CalibrationRequest, build_poisson_size_error
from dptui.planning.calibrator.result import Calibration
from dptui.values.errors import InputError
from dptui.values.rounding import round_up, to_float_down, to_float_up

_ROUND_OFF_FACTOR = 1 + 1e-13


def calibrate_selection(
    request: CalibrationRequest, mechanism_type: type[SelectionMechanism]
) -> Calibration:
    """The margin bounds the difference between the best score and the selected score."""
    scaled_sensitivity = mechanism_type.scale_factor * request.query.sensitivity
    candidates = request.parameters.get("categories", 2)
    failure_probability = float(1 - request.trial_confidence)
    unit_margin = (
        mechanism_type.compute_error_bound(candidates, failure_probability) * _ROUND_OFF_FACTOR
    )
    if request.given == "privacy":
        query_epsilon = _compute_query_epsilon(request)
    elif request.given == "noise":
        query_epsilon = simplify_up(scaled_sensitivity / require_input(request.noise, "scale"))
    else:
        query_epsilon = round_up(
            scaled_sensitivity
            * Fraction(unit_margin * (1 + 2e-8))
            / require_input(request.margin, "margin")
        )
    scale = check_storable_amount(
        request.noise or round_up(scaled_sensitivity / query_epsilon),
        "the scale",
        request.given_key,
    )
    return _build_pure_calibration(request, mechanism_type(query_epsilon))._replace(
        width=scale, margin=to_float_up(scale) * unit_margin
    )


def calibrate_randomized_response(
    request: CalibrationRequest, mechanism_type: type[RandomizedResponseMechanism]
) -> Calibration:
    categories = request.parameters.get("categories", 2)
    if request.given == "privacy":
        mechanism = mechanism_type(_compute_query_epsilon(request), categories)
    elif request.given == "noise":
        rate = require_input(request.noise, "random_answer_rate")
        mechanism = mechanism_type(categories=categories).calibrate_to_randomization_rate(rate)
    else:
        mechanism = mechanism_type(_find_min_epsilon_for_margin(request, categories), categories)
    calibration = _build_pure_calibration(request, mechanism)._replace(
        width=request.noise or mechanism.randomization_rate
    )
    if not (report_count := request.min_input_count):
        return calibration
    return calibration._replace(
        margin=mechanism.compute_proportion_margin(report_count, request.trial_confidence)
    )


def _compute_query_epsilon(request: CalibrationRequest) -> Fraction:
    return simplify_down(require_input(request.epsilon, "epsilon") / request.answers)


def _build_pure_calibration(request: CalibrationRequest, mechanism: PureDpMechanism) -> Calibration:
    query_epsilon = check_storable_amount(
        mechanism.charged_epsilon, "the ε of each query", request.given_key
    )
    return Calibration(
        request, request.epsilon or query_epsilon * request.answers, Fraction(0), mechanism
    )


def _find_min_epsilon_for_margin(request: CalibrationRequest, categories: int) -> Fraction:
    margin = to_float_down(
        require_input(request.margin, "margin", "give it as a proportion, like 2%")
    )
    if request.is_poisson_sampled:
        raise build_poisson_size_error("the margin of a proportion")
    if (records := request.min_input_count) is None:
        raise InputError.for_key(
            "records", "missing; the margin of a proportion depends on the record count"
        )
    if margin >= 1:
        raise InputError.for_key(
            "margin", "is a proportion, so it must be below 1; write it like 2%"
        )

    def compute_excess(epsilon: float) -> float:
        mechanism = RandomizedResponseMechanism(Fraction(max(epsilon, 1e-120)), categories)
        return math.log(
            mechanism.compute_proportion_margin(records, request.trial_confidence) / margin
        )

    if (epsilon := find_min_feasible(compute_excess, 1.0)) == math.inf:
        raise InputError.for_key(
            "margin", "is too small for this record count; raise it, or raise records"
        )
    return round_up(epsilon * _ROUND_OFF_FACTOR)
