"""Calibration by numerical search: solves for the noise, steps, ε or δ, given the others."""

from fractions import Fraction

from dptui.losses.inversion import find_max_count_within_epsilon
from dptui.mechanisms.base import ONE, Mechanism
from dptui.mechanisms.privacy_parameters import build_privacy_parameters
from dptui.planning.calibrator.amounts import (
    MAX_STORABLE_AMOUNT,
    compute_storable_delta,
    require_input,
)
from dptui.planning.calibrator.request import CalibrationRequest
from dptui.planning.calibrator.result import Calibration, build_joint_mechanism
from dptui.values.errors import InputError
from dptui.values.input_limits import MAX_COUNT


def calibrate_by_search(request: CalibrationRequest) -> Calibration:
    adjacency, noise_key = request.dataset.adjacency, request.kind.noise_key
    if request.solve_for == "delta":
        epsilon, all_runs = require_input(request.epsilon, "epsilon"), _build_joint_runs(request)
        request = request._replace(
            delta=compute_storable_delta(all_runs.get_loss(adjacency), epsilon)
        )
    elif "delta" in request.kind.fields:
        request.require_positive_delta()
    solved: dict[str, object] = {}
    if request.solve_for == "noise":
        calibrated = _build_joint_runs(request).calibrate_to_epsilon(
            require_input(request.epsilon, "epsilon"), adjacency
        )
        solved = {noise_key: calibrated.noise_level}
    elif request.solve_for == "steps":
        solved = {"steps": _find_max_steps(request)}
    stated = _build_joint_runs(request, **solved)
    epsilon, delta = stated.get_guarantee(adjacency, request.delta)
    if epsilon > MAX_STORABLE_AMOUNT:
        raise InputError.for_key(noise_key, "is too small for any useful ε; raise it")
    return Calibration(request, epsilon, delta, build_single_run(request, **solved), stated)


def build_single_run(request: CalibrationRequest, **solved: object) -> Mechanism:
    """Return the requested mechanism, with a placeholder of 1 for an unknown not in `solved`."""
    mechanism_type = request.kind
    if request.solve_for == "steps" and "steps" not in mechanism_type.fields:
        raise InputError.for_key("solve_for", f"{mechanism_type.label} has no steps")
    keys = {
        "mechanism": mechanism_type.name,
        mechanism_type.noise_key: ONE if request.solve_for == "noise" else request.noise,
        "delta": request.delta if "delta" in mechanism_type.fields else None,
        "steps": 1 if request.solve_for == "steps" else None,
        **request.parameters,
        **solved,
    }
    return build_privacy_parameters(
        {k: x for k, x in keys.items() if x is not None}, request.records
    ).mechanism


def _build_joint_runs(request: CalibrationRequest, **solved: object) -> Mechanism:
    run = build_single_run(request, **solved)
    if getattr(run.innermost, "total_steps", 1) * request.answers > MAX_COUNT:
        key = "epochs" if "epochs" in request.parameters else "steps"
        raise InputError.for_key(key, f"makes more than {MAX_COUNT:,} total steps; lower it")
    return build_joint_mechanism(run, request.answers)


def _find_max_steps(request: CalibrationRequest) -> int:
    def compute_epsilon(steps: int) -> Fraction:
        return (
            _build_joint_runs(request, steps=steps).get_guarantee(request.dataset.adjacency).epsilon
        )

    epsilon = require_input(request.epsilon, "epsilon")
    if steps := find_max_count_within_epsilon(
        compute_epsilon, epsilon, MAX_COUNT // request.answers
    ):
        return steps
    message = "is too small for even one step; raise it, or epsilon"
    raise InputError.for_key(request.kind.noise_key, message)
