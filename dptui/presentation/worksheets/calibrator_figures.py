"""The machine-readable result of a calibration, for `--json` and the Python API."""

from typing import NamedTuple

from dptui.accounting.balance import Balance, uses_basic_composition
from dptui.mechanisms.dp_ftrl import DpFtrlMechanism
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.planning.calibrator.additive_noise import compute_classic_bound
from dptui.planning.calibrator.result import Calibration
from dptui.presentation.worksheets.libraries import build_library_calls
from dptui.services.calibration import propose_release
from dptui.services.worksheets import fits_after_plan
from dptui.values.fields import format_value
from dptui.values.rounding import to_json_up


class CalibratorFigures(NamedTuple):
    """Calibration result. Inapplicable fields are None. Costs and noise are rounded up."""

    mechanism: str
    epsilon: float | None
    delta: float | None
    epsilon_reached: float | None
    epsilon_per_person: float | None
    delta_per_person: float | None
    rho: float | None
    count: int  # type: ignore[assignment]
    sensitivity: float | None
    scale: float | None
    sigma: float | None
    noise_multiplier: float | None
    classic_sigma: float | None
    classic_is_safe: bool | None
    margin: float | None
    confidence: float | None
    mean_error: float | None
    median_error: float | None
    standard_deviation: float | None
    random_answer_rate: float | None
    sampling_rate: float | None
    steps: int | None
    epochs: float | None
    batches: str | None
    participations: int | None
    threshold: float | None
    threshold_delta: float | None
    chance_dropped: float | None
    libraries: dict[str, dict[str, str]]
    release: dict[str, str]
    """The keys with which `spend` or `add` records all `count` queries as one release."""
    fits: bool | None
    """Whether the release fits the budget after the plan. None without a session."""


def get_calibrator_figures(calibration: Calibration, balance: Balance) -> CalibratorFigures:
    request, noise, run = calibration.request, calibration.error, calibration.training_run
    classic_result, threshold = compute_classic_bound(calibration), calibration.threshold
    noise_scale = None if calibration.randomized_response else calibration.width
    is_gaussian = issubclass(request.kind, GaussianMechanism)
    multiplier = calibration.query_mechanism.values().get("noise_multiplier")
    epsilon_per_person, delta_per_person = calibration.compute_unit_guarantee() or (None, None)
    cell_size, mechanism = (
        request.parameters.get("cell_size"),
        calibration.query_mechanism.innermost,
    )
    parameters = calibration.build_joint_parameters(uses_basic_composition(balance.session))
    return CalibratorFigures(
        mechanism=request.kind.name,
        epsilon=to_json_up(request.epsilon or calibration.epsilon),
        delta=to_json_up(calibration.delta),
        epsilon_reached=to_json_up(calibration.epsilon),
        epsilon_per_person=to_json_up(epsilon_per_person),
        delta_per_person=to_json_up(delta_per_person),
        rho=to_json_up(calibration.rho),
        count=request.answers,
        sensitivity=to_json_up(calibration.sensitivity if noise_scale else None),
        scale=to_json_up(None if is_gaussian else noise_scale),
        sigma=to_json_up(noise_scale if is_gaussian else multiplier),
        noise_multiplier=to_json_up(
            noise_scale / calibration.sensitivity if noise_scale and noise else multiplier
        ),
        classic_sigma=classic_result.sigma if classic_result else None,
        classic_is_safe=classic_result.is_safe if classic_result else None,
        margin=calibration.margin,
        confidence=to_json_up(None if calibration.margin is None else request.confidence),
        mean_error=noise.mean_error if noise else None,
        median_error=noise.median_error if noise else None,
        standard_deviation=noise.standard_deviation
        if noise
        else calibration.proportion_standard_error,
        random_answer_rate=to_json_up(
            calibration.width if calibration.randomized_response else None
        ),
        sampling_rate=to_json_up(run.rate if run else parameters.sampling_rate),
        steps=calibration.steps,
        epochs=to_json_up(run.fractional_epochs if run else None),
        batches=run.batches if run else None,
        participations=(mechanism.participations or 1)
        if isinstance(mechanism, DpFtrlMechanism)
        else None,
        threshold=to_json_up(threshold.threshold if threshold else None),
        threshold_delta=to_json_up(
            threshold.threshold_delta * request.answers if threshold else None
        ),
        chance_dropped=threshold.compute_drop_probability(cell_size)
        if threshold and cell_size
        else None,
        libraries=dict(build_library_calls(calibration)),
        release={key: format_value(value) for key, value in parameters.values().items()},
        fits=fits_after_plan(
            propose_release(calibration, balance.session, balance.as_of).release, balance
        ),
    )
