"""Laplace and Gaussian noise, continuous or discrete: privacy ↔ noise ↔ margin of error."""

import math
from copy import replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.laplace import LaplaceMechanism
from dptui.mechanisms.noise import NoiseDistribution
from dptui.mechanisms.threshold import ThresholdedMechanism
from dptui.numerics import gaussian
from dptui.numerics.search import find_max_feasible
from dptui.planning.calibrator.aggregate_noise import DiscreteLaplaceSum, LaplaceSum
from dptui.planning.calibrator.amounts import (
    check_storable_amount,
    compute_storable_delta,
    require_input,
    simplify_down,
    simplify_up,
)
from dptui.planning.calibrator.request import NOISE_AND_EPSILON, CalibrationRequest
from dptui.planning.calibrator.result import Calibration, build_joint_mechanism
from dptui.values.errors import InputError
from dptui.values.rounding import round_down, round_up, to_float_down, to_float_up

_MAX_DISCRETE_MARGIN = 10**9
"""Above this margin, discrete noise is approximated as continuous."""


def find_max_noise_width(
    noise_type: type[NoiseDistribution], margin: Fraction, confidence: Fraction
) -> Fraction:
    """Return the maximum scale or σ at which the noise is within `margin` at `confidence`."""
    if noise_type.is_discrete and margin < _MAX_DISCRETE_MARGIN:
        return _find_max_discrete_width(noise_type, math.floor(margin), confidence)
    reference_width = float(_MAX_DISCRETE_MARGIN**2)
    max_width = (
        to_float_down(margin)
        / (noise_type(reference_width).get_margin(confidence) / reference_width)
        * (1 - 1e-15)
    )
    return _round_and_verify_width(noise_type, max_width, margin, confidence)


@lru_cache(maxsize=4096)
def _find_max_discrete_width(
    noise_type: type[NoiseDistribution], margin: int, confidence: Fraction
) -> Fraction:
    failure_probability = to_float_down(1 - confidence) * (1 - 1e-11)
    max_width = find_max_feasible(
        lambda x: 2 * noise_type(x).sf(margin) - failure_probability, (margin + 1) / 3, 1e-10
    )
    return _round_and_verify_width(noise_type, max_width, Fraction(margin), confidence)


def _round_and_verify_width(
    noise_type: type[NoiseDistribution], max_width: float, margin: Fraction, confidence: Fraction
) -> Fraction:
    """Round `max_width` down to a short decimal, and verify its margin by direct evaluation."""
    width, step = round_down(max_width), Fraction(1, 10**9)
    while noise_type(to_float_up(width)).get_margin(confidence) > margin:
        width, step = round_down(width / (1 + step)), step * 4
    return width


def calibrate_laplace(
    request: CalibrationRequest, mechanism_type: type[LaplaceMechanism]
) -> Calibration:
    sensitivity = _compute_checked_sensitivity(request, mechanism_type)
    if request.given == "privacy":
        total = require_input(request.epsilon, "epsilon")
        query_epsilon = simplify_down(total / request.answers)
        scale = simplify_up(sensitivity / query_epsilon)
    else:
        scale = _get_requested_width(request, mechanism_type)
        query_epsilon = (simplify_up if request.given == "noise" else round_up)(sensitivity / scale)
        total = query_epsilon * request.answers
    check_storable_amount(query_epsilon, "the ε of each query", request.given_key)
    states_scale = request.given != "privacy" or request.keys == "private"
    mechanism = mechanism_type(
        epsilon=query_epsilon, scale=scale if states_scale else None
    ).replace_sensitivity(sensitivity)
    return _add_margin_and_threshold(
        Calibration(request, total, Fraction(0), mechanism), mechanism, scale
    )


def calibrate_gaussian(
    request: CalibrationRequest, mechanism_type: type[GaussianMechanism]
) -> Calibration:
    """Compose the queries exactly, as one vector (Dong, Roth and Su 2022, Corollary 3.3)."""
    mechanism, key = (
        _build_gaussian(mechanism_type, _compute_checked_sensitivity(request, mechanism_type)),
        request.given_key,
    )
    joint_sensitivity = mechanism_type.compute_sensitivity(request.answers, mechanism.sensitivity)
    vector = _build_gaussian(
        mechanism_type, check_storable_amount(joint_sensitivity, "the joint sensitivity", "count")
    )
    epsilon, delta = request.epsilon, request.delta
    if request.rho is not None:
        if epsilon is not None:
            raise InputError.for_key("rho", "give only one of epsilon and rho")
        query_rho = check_storable_amount(
            simplify_down(request.rho / request.answers), "the ρ of each query", key
        )
        mechanism = replace(mechanism, rho=query_rho)
        sigma = mechanism.noise_level
    elif request.given == "privacy":
        epsilon = require_input(epsilon, "epsilon", "give epsilon and delta, or rho")
        sigma = vector.calibrate_sigma(epsilon, request.require_positive_delta())
    else:
        sigma = _get_requested_width(request, mechanism_type)
        if request.given == NOISE_AND_EPSILON:
            loss = vector.replace_noise(sigma).get_loss(request.dataset.adjacency)
            delta = compute_storable_delta(loss, require_input(epsilon, "epsilon"))
        else:
            request.require_positive_delta()
    check_storable_amount(sigma, "σ", key)
    stated = None
    if delta:
        if not epsilon:
            check_storable_amount(max((joint_sensitivity / sigma) ** 2 / 2, Fraction(1)), "ε", key)
            achieved_epsilon = vector.compute_epsilon(sigma, delta)
            epsilon = (
                check_storable_amount(round_up(achieved_epsilon), "ε", key)
                if achieved_epsilon
                else Fraction(0)
            )
        stated = replace(vector, epsilon=epsilon, delta=delta, sigma=sigma)
    rho = request.rho or mechanism.sensitivity**2 * request.answers / (2 * sigma * sigma)
    mechanism = replace(mechanism, sigma=sigma)
    calibration = Calibration(request, epsilon, delta or Fraction(0), mechanism, stated, rho=rho)
    return _add_margin_and_threshold(calibration, mechanism, sigma)


def _build_gaussian(
    mechanism_type: type[GaussianMechanism], sensitivity: Fraction
) -> GaussianMechanism:
    """`replace_sensitivity` marks the sensitivity as declared, which a new spend requires."""
    mechanism = mechanism_type().replace_sensitivity(sensitivity)
    assert isinstance(mechanism, GaussianMechanism)
    return mechanism


def _compute_checked_sensitivity(
    request: CalibrationRequest, mechanism_type: type[AdditiveNoiseMechanism]
) -> Fraction:
    query = request.query
    sensitivity = request.compute_sensitivity(mechanism_type)
    if mechanism_type.distribution_type.is_discrete:
        if query.query == "mean":
            raise InputError.for_key("query", "a mean is not an integer; use continuous noise")
        if query.query == "custom" and sensitivity < 1:
            raise InputError.for_key("sensitivity", "is below 1; use continuous noise")
        for key, bound in (("lower", query.lower), ("upper", query.upper)):
            if bound and bound.denominator != 1:
                raise InputError.for_key(
                    key, "is not an integer; round it, or use continuous noise"
                )
    return sensitivity


def _get_requested_width(
    request: CalibrationRequest, mechanism_type: type[AdditiveNoiseMechanism]
) -> Fraction:
    if request.given != "margin":
        return require_input(request.noise, request.given_key)
    margin, confidence = require_input(request.margin, "margin"), request.trial_confidence
    unit_error = _build_error_distribution(request, mechanism_type, Fraction(1))
    if isinstance(unit_error, LaplaceSum):
        width = round_down(
            unit_error.compute_max_width(margin, confidence) / Fraction(unit_error.scale)
        )
    else:
        width = find_max_noise_width(mechanism_type.distribution_type, margin, confidence)
    return check_storable_amount(width, "the noise", "margin")


def _build_error_distribution(
    request: CalibrationRequest, mechanism_type: type[AdditiveNoiseMechanism], width: Fraction
) -> NoiseDistribution:
    """Return the distribution of one query's error. Each shuffled report adds noise to it.

    The number of reports is between `shuffled_among` and the number of records. A mean is least
    accurate at the minimum, and a total at the maximum.
    """
    if not (request.is_shuffled and issubclass(mechanism_type, LaplaceMechanism)):
        return mechanism_type.distribution_type(to_float_up(width))
    min_count = request.parameters["shuffled_among"]
    if request.query.query == "mean":
        return LaplaceSum(to_float_up(width / min_count), min_count)
    distribution = (
        DiscreteLaplaceSum if mechanism_type.distribution_type.is_discrete else LaplaceSum
    )
    return distribution(to_float_up(width), request.max_input_count or min_count)


def _add_margin_and_threshold(
    calibration: Calibration, mechanism: AdditiveNoiseMechanism, width: Fraction
) -> Calibration:
    request = calibration.request
    check_storable_amount(width, "the noise", request.given_key)
    error = _build_error_distribution(request, type(mechanism), width)
    margin = error.get_margin(request.trial_confidence)
    calibration = calibration._replace(width=width, margin=margin, error=error)
    if request.keys == "public":
        return calibration
    thresholded = _apply_threshold(request, mechanism).pin_noise()
    delta = calibration.delta + thresholded.threshold_delta * request.answers
    if delta >= 1:
        raise InputError.for_key("threshold", "gives a total δ of 1 or more; raise it")
    stated = calibration.stated_mechanism
    if stated and request.answers == 1:
        stated = thresholded.replace_innermost(stated).pin_noise()
    elif stated:
        stated = build_joint_mechanism(
            thresholded, request.answers, delta=calibration.delta, rho=None
        )
    return calibration._replace(
        delta=delta, query_mechanism=thresholded, stated_mechanism=stated, threshold=thresholded
    )


def _apply_threshold(
    request: CalibrationRequest, mechanism: AdditiveNoiseMechanism
) -> ThresholdedMechanism:
    """Apply `threshold` if given, or otherwise the minimum that meets `threshold_delta`."""
    threshold, delta = (request.parameters.get(key) for key in ("threshold", "threshold_delta"))
    thresholded = ThresholdedMechanism(
        mechanism, threshold, request.query.cells, request.query.contributions
    )
    if threshold and delta:
        raise InputError.for_key("threshold", "give only one of threshold and threshold_delta")
    if not threshold:
        delta = require_input(delta, "threshold_delta", "give it, or the threshold")
        thresholded = thresholded.calibrate_threshold(delta / request.answers)
        check_storable_amount(thresholded.threshold or 1.0, "the threshold", "threshold_delta")
    return thresholded


class ClassicGaussianBound(NamedTuple):
    """σ = √(2 ln(1.25/δ))·Δ/ε: Dwork and Roth 2014, Theorem A.1."""

    sigma: float
    is_proved: bool
    is_safe: bool


def compute_classic_bound(calibration: Calibration) -> ClassicGaussianBound | None:
    """Return None unless the noise is continuous Gaussian with positive ε and δ."""
    stated = calibration.stated_mechanism
    if not (type(stated) is GaussianMechanism and stated.epsilon and stated.delta):
        return None
    epsilon, delta = float(stated.epsilon), float(stated.delta)
    multiplier = math.sqrt(2 * math.log(1.25 / delta)) / epsilon
    is_safe = multiplier * gaussian.find_max_mu(epsilon, delta) >= 1
    return ClassicGaussianBound(multiplier * float(stated.sensitivity), epsilon < 1, is_safe)
