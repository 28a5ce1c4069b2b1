"""The calibrator worksheet: converts between privacy loss, noise scale and margin of error."""

from collections.abc import Iterator, Mapping

from dptui.accounting.balance import Balance, uses_basic_composition
from dptui.accounting.rules import RULES, get_rule
from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.adjacency import ZERO_OUT
from dptui.mechanisms.dp_ftrl import DpFtrlMechanism
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.pure import PureDpMechanism, SelectionMechanism
from dptui.mechanisms.registry import MECHANISMS
from dptui.model.session import Session
from dptui.planning.calibrator import remaining
from dptui.planning.calibrator.additive_noise import compute_classic_bound
from dptui.planning.calibrator.amounts import simplify_down
from dptui.planning.calibrator.inputs import CALIBRATOR_FIELDS
from dptui.planning.calibrator.request import (
    get_selected_choice,
    has_margin,
    list_calibrator_keys,
    parse_calibration_request,
)
from dptui.planning.calibrator.result import Calibration
from dptui.planning.calibrator.solve import solve_calibration
from dptui.presentation.blocks import KeyValueList, Note, Section
from dptui.presentation.large_delta import build_large_delta_warning
from dptui.presentation.release import format_zero_out_note
from dptui.presentation.worksheets.calibrator_views import (
    build_calibration_views,
    format_calibration_margin,
    format_noise_scale,
)
from dptui.presentation.worksheets.result import WorksheetResult, format_release_cost
from dptui.services.calibration import propose_release
from dptui.services.worksheets import get_default_delta, get_default_release_delta, has_budget
from dptui.values.clock import read_clock
from dptui.values.fields import format_value
from dptui.values.formatting import (
    format_guarantee,
    format_nearest,
    format_percent,
    format_rounded_down,
    format_rounded_up,
)

FIELDS = CALIBRATOR_FIELDS
take_remaining = remaining.apply_remaining_to_calibration
_LabeledRows = Iterator[tuple[str, str]]


def get_default_inputs(session: Session) -> dict[str, str]:
    """Return the initial inputs, hidden fields included.

    `batches` and `participations` have none: any default could understate the cost.
    """
    return {
        "mechanism": "laplace"
        if uses_basic_composition(session) or not session.budget.delta
        else "gaussian",
        "given": "privacy",
        "solve_for": "noise",
        "epsilon": "0.5",
        "delta": format_value(simplify_down(get_default_delta(session))),
        "scale": "2",
        "sigma": "10",
        "margin": "10",
        "query": "custom",
        "upper": "100",
        "random_answer_rate": "50%",
        "noise_multiplier": "2",
        "sampling_rate": "0.01",
        "steps": "1000",
        "keys": "public",
        "sampled": "no",
        "threshold_delta": format_value(simplify_down(get_default_release_delta(session))),
    }


def get_visible_keys(inputs: Mapping[str, str]) -> list[str]:
    """Return the keys of the form fields that apply to `inputs`.

    `delta` is hidden for pure-DP noise, whose comparison with Gaussian noise uses the session's
    default δ.
    """
    mechanism_type = MECHANISMS[get_selected_choice(inputs, FIELDS, "mechanism")]
    needs_delta = (
        "delta" in mechanism_type.fields
        or inputs.get("shuffled_among")
        or not has_margin(mechanism_type)
    )
    return [key for key in list_calibrator_keys(inputs) if needs_delta or key != "delta"]


def _calibrate_inputs(inputs: Mapping[str, str], session: Session) -> Calibration:
    visible_inputs = {key: inputs[key] for key in get_visible_keys(inputs) if key in inputs}
    return solve_calibration(parse_calibration_request(visible_inputs, session.dataset))


def compute_result(inputs: Mapping[str, str], session: Session) -> WorksheetResult:
    """Calibrate the mechanism that `inputs` describes.

    Args:
        inputs: The text of each form field, by key. Hidden fields are ignored.
        session: Supplies the dataset and the accountant.

    Returns:
        The result blocks and the release to add to the plan.

    Raises:
        InputError: An input is missing or invalid, or the calibration has no solution.
    """
    return build_calibration_result(_calibrate_inputs(inputs, session), session)


def build_views(inputs: Mapping[str, str], balance: Balance) -> list[Section]:
    """Return the detail views for `inputs`. Raises `InputError` as `compute_result` does."""
    session = balance.session
    return build_calibration_views(_calibrate_inputs(inputs, session), session)


def build_calibration_result(calibration: Calibration, session: Session) -> WorksheetResult:
    notes = list(_build_notes(calibration, session))
    today = read_clock().get_today(session.budget.timezone)
    release, cost, problem = propose_release(calibration, session, today)
    if problem:
        notes.insert(
            0, Note(f"This ledger cannot accept the release: {problem.message}.", "warning")
        )
    charge = ("Ledger charges", format_release_cost(cost)) if cost else None
    return WorksheetResult(
        [KeyValueList(list(_build_result_rows(calibration, charge))), *notes], release
    )


def _build_result_rows(calibration: Calibration, charge: tuple[str, str] | None) -> _LabeledRows:
    """Yield the `(label, value)` rows of the result, with the solved quantity first."""
    request = calibration.request
    cost = list(_build_privacy_rows(calibration))
    if charge and charge[1] not in (text for label, text in cost if label != "As zCDP"):
        cost = [*(row for row in cost if row != ("As zCDP", charge[1])), charge]
    if has_margin(request.kind):
        result, is_cost_unknown = _build_accuracy_rows(calibration), request.given != "privacy"
    else:
        result, is_cost_unknown = (
            _build_training_rows(calibration),
            request.solve_for in ("epsilon", "delta"),
        )
    yield from (*cost, *result) if is_cost_unknown else (*result, *cost)
    if has_margin(request.kind) and not calibration.randomized_response:
        yield "Sensitivity", _format_sensitivity(calibration)
    yield from _build_error_rows(calibration)


def _format_sensitivity(calibration: Calibration) -> str:
    request, mechanism_type = calibration.request, calibration.request.kind
    details = [
        mechanism_type.norm if issubclass(mechanism_type, AdditiveNoiseMechanism) else "of a score"
    ]
    if request.is_shuffled and request.dataset.adjacency == ZERO_OUT:
        details.append(f"{format_rounded_up(2 * calibration.sensitivity)} between two reports")
    return f"{format_rounded_up(calibration.sensitivity)} ({', '.join(details)})"


def _build_privacy_rows(calibration: Calibration) -> _LabeledRows:
    request, mechanism = calibration.request, calibration.query_mechanism.innermost
    max_records = request.dataset.appearances
    label = "Cost per record" if max_records > 1 else "Total cost"
    if calibration.epsilon is not None:
        yield label, format_guarantee(calibration.epsilon, calibration.delta or None)
    if request.rho is not None:
        yield (
            "As zCDP" if calibration.epsilon is not None else label,
            f"ρ {format_rounded_up(request.rho)}",
        )
    if max_records > 1 and (person_guarantee := calibration.compute_unit_guarantee()):
        yield "Cost per person", format_guarantee(person_guarantee[0], person_guarantee[1] or None)
    elif max_records > 1:
        yield "Cost per person", f"ρ {format_rounded_up((request.rho or 0) * max_records**2)}"
    if isinstance(mechanism, PureDpMechanism) and (request.answers > 1 or request.is_amplified):
        yield (
            "Each query" + " alone" * request.is_amplified,
            f"ε {format_rounded_up(mechanism.charged_epsilon)}",
        )


def _build_accuracy_rows(calibration: Calibration) -> _LabeledRows:
    request, mechanism_type = calibration.request, calibration.request.kind
    if calibration.randomized_response:
        yield "Random answers", format_percent(calibration.width, 4)
    else:
        label = (
            FIELDS[mechanism_type.noise_key].label
            if issubclass(mechanism_type, AdditiveNoiseMechanism)
            else "Score scale"
        )
        yield label, format_noise_scale(calibration) + " on each report" * request.is_shuffled
    if calibration.margin is not None:
        label = "shortfall" if issubclass(mechanism_type, SelectionMechanism) else "margin"
        confidence = format_nearest(request.confidence * 100, 8)
        yield f"{confidence}% {label}", format_calibration_margin(calibration)
    if calibration.threshold:
        threshold = format_rounded_up(calibration.threshold.threshold)
        yield "Release cells at", f"{threshold} or more"


def _build_error_rows(calibration: Calibration) -> _LabeledRows:
    if (error := calibration.proportion_standard_error) is not None:
        yield "Standard error", f"{format_rounded_up(error * 100, 3)} points"
    if noise := calibration.error:
        yield "Mean error", format_nearest(noise.mean_error)
        yield "Median error", format_nearest(noise.median_error)
        if calibration.request.kind is not GaussianMechanism:
            yield "Standard deviation", format_nearest(noise.standard_deviation)
    if (classic_result := compute_classic_bound(calibration)) and calibration.width:
        status = (
            "proved"
            if classic_result.is_proved
            else "safe, unproved"
            if classic_result.is_safe
            else "UNSAFE"
        )
        yield "Classic σ", f"{format_nearest(classic_result.sigma)} ({status})"
        if classic_result.is_safe:
            saved_percent = 100 - 100 * float(calibration.width) / classic_result.sigma
            yield "Noise saved", f"{format_rounded_down(saved_percent, 3)}%"


def _build_training_rows(calibration: Calibration) -> _LabeledRows:
    request, run = calibration.request, calibration.training_run
    rows = [
        (
            FIELDS[request.kind.noise_key].label,
            format_rounded_up(calibration.query_mechanism.noise_level),
        )
    ]
    if steps := calibration.steps:
        epochs = ""
        if run:
            plural_suffix = "s" * (run.fractional_epochs != 1)
            epochs = f" ({format_rounded_down(run.fractional_epochs)} epoch{plural_suffix})"
        rows.insert(request.solve_for != "steps", ("Steps", f"{steps:,}{epochs}"))
    yield from rows
    if run:
        yield "Sampling rate", format_nearest(run.rate)
    if isinstance(mechanism := calibration.query_mechanism.innermost, DpFtrlMechanism):
        participation_count = mechanism.participations
        yield (
            "Participations",
            f"{participation_count:,} per tree" if participation_count else "1 per tree (assumed)",
        )
    if request.answers > 1:
        yield f"{request.kind.result_noun.capitalize()}s", f"{request.answers:,}"


def _build_notes(calibration: Calibration, session: Session) -> Iterator[Note]:
    request, run = calibration.request, calibration.training_run
    yield from build_large_delta_warning(calibration.delta, request.records_for_delta)
    if (max_records := request.dataset.appearances) > 1:
        yield Note(
            f"One person can have {max_records:,} records; group privacy covers them all.", "muted"
        )
    if run and run.batches == "shuffled":
        zero_out = format_zero_out_note(calibration.build_joint_parameters(by_basic=True), session)
        yield Note(f"Shuffled batches get no amplification. {zero_out}".strip(), "muted")
    elif run:
        yield Note(
            f"For {run.batch_sampling.label} batches only. Shuffled ones cost far more.", "muted"
        )
        if not (accountant := get_rule(session.budget)).credits_sampled_training:
            amplifying = (
                candidate for candidate in RULES.values() if candidate.credits_sampled_training
            )
            alternatives = " and ".join(
                candidate.name for candidate in amplifying if not candidate.sums_epsilons
            )
            text = f"The {accountant.name} accountant gives no amplification; {alternatives} do."
            yield Note(text, "warning")
    elif calibration.randomized_response and request.is_poisson_sampled:
        yield Note("A Poisson sample has no public size, so the share has no margin.", "muted")
    elif calibration.randomized_response and calibration.margin is None:
        yield Note("Give the number of records to see the error of an estimated share.", "muted")
    if session.budget.per and "reads" not in request.placement:
        yield Note("Without a data window, it is charged in every period.", "muted")
    if calibration.randomized_response and not has_budget(session):
        yield Note("This protects each response (replace adjacency), not participation.", "muted")
