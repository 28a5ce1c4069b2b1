"""Dispatch of a calibration request to the solver for its mechanism."""

from dptui.mechanisms.base import Mechanism
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.laplace import LaplaceMechanism
from dptui.mechanisms.pure import PureDpMechanism, SelectionMechanism
from dptui.mechanisms.randomized_response import RandomizedResponseMechanism
from dptui.mechanisms.sampling import FRESH_SAMPLE
from dptui.planning.calibrator.additive_noise import calibrate_gaussian, calibrate_laplace
from dptui.planning.calibrator.amounts import require_input
from dptui.planning.calibrator.categorical import calibrate_randomized_response, calibrate_selection
from dptui.planning.calibrator.inputs import AMPLIFIER_KEYS
from dptui.planning.calibrator.request import NOISE_AND_EPSILON, CalibrationRequest, has_margin
from dptui.planning.calibrator.result import Calibration, build_joint_mechanism
from dptui.planning.calibrator.search import calibrate_by_search
from dptui.values.errors import InputError


def solve_calibration(request: CalibrationRequest) -> Calibration:
    """Compute the unknown privacy parameters, noise level and margin of `request`.

    Raises:
        InputError: A required input is missing, or the request is infeasible.
    """
    if not has_margin(request.kind):
        return calibrate_by_search(request)
    return (
        _calibrate_amplified(request)
        if request.is_amplified
        else _calibrate_in_closed_form(request)
    )


def _calibrate_in_closed_form(request: CalibrationRequest) -> Calibration:
    mechanism_type = request.kind
    if issubclass(mechanism_type, GaussianMechanism):
        return calibrate_gaussian(request, mechanism_type)
    if request.given == NOISE_AND_EPSILON:
        raise InputError.for_key(
            "given", f"{mechanism_type.label} needs no δ; start from its noise or its ε"
        )
    if issubclass(mechanism_type, LaplaceMechanism):
        return calibrate_laplace(request, mechanism_type)
    if issubclass(mechanism_type, SelectionMechanism):
        return calibrate_selection(request, mechanism_type)
    assert issubclass(mechanism_type, RandomizedResponseMechanism)
    return calibrate_randomized_response(request, mechanism_type)


def _calibrate_amplified(request: CalibrationRequest) -> Calibration:
    """Calibrate with sampling, trials or shuffling, which change the cost but not the noise."""
    if request.rho is not None or request.given == NOISE_AND_EPSILON:
        key = next(key for key in AMPLIFIER_KEYS if key in request.parameters)
        raise InputError.for_key(
            key, "requires calibration from ε and δ, from the noise or from the margin"
        )
    adjacency, unamplified = request.dataset.adjacency, _calibrate_in_closed_form(request)
    if request.given == "privacy":
        inner_mechanism = (
            _apply_wrappers(unamplified)
            .calibrate_to_epsilon(require_input(request.epsilon, "epsilon"), adjacency)
            .innermost
        )
        if isinstance(inner_mechanism, PureDpMechanism):
            inner_request = request._replace(
                epsilon=inner_mechanism.charged_epsilon * request.answers
            )
        else:
            inner_request = request._replace(
                given="noise", epsilon=None, noise=inner_mechanism.noise_level
            )
        unamplified = _calibrate_in_closed_form(inner_request)
    amplified = _apply_wrappers(unamplified)
    epsilon, delta = amplified.get_guarantee(adjacency)
    return unamplified._replace(
        request=request,
        epsilon=epsilon,
        delta=delta,
        stated_mechanism=amplified,
        amplified_mechanism=amplified,
        rho=None,
    )


def _apply_wrappers(unamplified: Calibration) -> Mechanism:
    request = unamplified.request
    keys = {key: x for key, x in request.parameters.items() if key in AMPLIFIER_KEYS}
    if "sampling_rate" in keys or "sample_size" in keys:
        keys["sample"] = FRESH_SAMPLE
    if "sample_size" in keys and request.records:
        keys["records"] = request.records
    if "shuffled_among" in keys:
        keys["at_delta"] = request.require_positive_delta()
    elif issubclass(request.kind, GaussianMechanism):
        keys["delta"] = request.require_positive_delta()
    mechanism = build_joint_mechanism(unamplified.query_mechanism, request.answers, **keys)
    for record_count in (request.records, request.dataset.records):
        if problems := list(mechanism.validate_record_count(record_count)):
            raise InputError(*problems)
    return mechanism
