"""Calibrations of the same query at other values of ε or with other noise distributions."""

import math
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction

from dptui.losses.tree import LaplaceLoss
from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.registry import MECHANISMS
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.numerics.search import find_max_feasible
from dptui.planning.calibrator.request import CalibrationRequest, has_margin
from dptui.planning.calibrator.result import Calibration
from dptui.planning.calibrator.solve import solve_calibration
from dptui.values.errors import InputError
from dptui.values.rounding import round_down, round_up

_NOISE_FACTORS = tuple(Fraction(text) for text in ("4", "2", "1.4", "1", "0.85", "0.7"))
_REFERENCE_EPSILONS = tuple(Fraction(text) for text in ("0.1", "0.5", "1", "2", "4", "8"))
_ADDITIVE_NOISE_TYPES = [
    mechanism_type
    for mechanism_type in MECHANISMS.values()
    if issubclass(mechanism_type, AdditiveNoiseMechanism)
]


def calibrate_at_other_epsilons(calibration: Calibration) -> list[Calibration]:
    """Calibrate at reference values of ε. If that needs a search, vary the noise or steps."""
    request = calibration.request
    if has_margin(request.kind):
        return _calibrate_feasible(
            _build_epsilon_request(request, epsilon) for epsilon in _REFERENCE_EPSILONS
        )
    noise = calibration.query_mechanism.noise_level
    base_request = request._replace(
        solve_for="epsilon", epsilon=None, delta=calibration.delta or None
    )
    if request.solve_for == "steps":
        step_counts = {math.ceil((calibration.steps or 1) / x**2) for x in _NOISE_FACTORS}
        parameter_sets = ({**request.parameters, "steps": steps} for steps in sorted(step_counts))
        return _calibrate_feasible(
            base_request._replace(parameters=parameters) for parameters in parameter_sets
        )
    levels = (noise if x == 1 else round_up(noise * x, 3) for x in _NOISE_FACTORS)
    return _calibrate_feasible(base_request._replace(noise=level) for level in levels)


def calibrate_at_equal_guarantee(
    request: CalibrationRequest, epsilon: Fraction, delta: Fraction
) -> list[Calibration]:
    """Calibrate each applicable additive noise mechanism to the total (`epsilon`, `delta`)."""
    base_request = _build_epsilon_request(request, epsilon)._replace(delta=delta)
    return _calibrate_feasible(
        base_request._replace(kind=mechanism_type) for mechanism_type in _ADDITIVE_NOISE_TYPES
    )


def calibrate_at_equal_rho(request: CalibrationRequest, rho: Fraction) -> list[Calibration]:
    """Calibrate each applicable additive noise mechanism to the total `rho`."""
    query_rho = rho / request.answers
    epsilon = find_max_feasible(
        lambda x: float(LaplaceLoss(Fraction(x)).get_rho() / query_rho) - 1, 1.0, 1e-9
    )
    laplace = _build_epsilon_request(request, round_down(epsilon * request.answers))
    gaussian = laplace._replace(epsilon=None, delta=None, rho=rho)
    return _calibrate_feasible(
        (gaussian if issubclass(mechanism_type, GaussianMechanism) else laplace)._replace(
            kind=mechanism_type
        )
        for mechanism_type in _ADDITIVE_NOISE_TYPES
    )


def _build_epsilon_request(request: CalibrationRequest, epsilon: Fraction) -> CalibrationRequest:
    return request._replace(given="privacy", epsilon=epsilon, rho=None, noise=None, keys="public")


def _calibrate_feasible(requests: Iterable[CalibrationRequest]) -> list[Calibration]:
    calibrations = []
    for request in requests:
        raise_if_cancelled()
        with suppress(InputError):
            calibrations.append(solve_calibration(request))
    return calibrations
