"""Conversion between studies and releases, and sizing of a study to the remaining budget."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from dptui.accounting.balance import Balance
from dptui.accounting.capacity import get_capacity
from dptui.mechanisms.laplace import LaplaceMechanism
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.mechanisms.repetition import RepeatedMechanism
from dptui.model.dataset import Dataset
from dptui.model.release import PLANNED, Release
from dptui.planning.calibrator.remaining import find_max_total
from dptui.planning.study.error_model import Study
from dptui.planning.study.estimator import get_estimator
from dptui.planning.study.request import parse_study_request, solve_study
from dptui.planning.study.verdict import get_verdict
from dptui.values.errors import InputError
from dptui.values.fields import format_value
from dptui.values.input_limits import MAX_TEXT_LENGTH


class StoredStudy(NamedTuple):
    """The parsed `study` key of a release, and the study at the release's current noise level."""

    assumptions: dict[str, str]
    verdict: str
    """The verdict at the time the release was added."""
    current_study: Study | None
    """None if the release no longer has Laplace noise or `assumptions` is invalid."""


def build_study_release(study: Study) -> Release:
    """Return a single release, because all sums of `study` are published together."""
    sizes, sum_count = ", ".join(map(str, study.cohorts)), study.affected_sum_count
    sum_mechanism = LaplaceMechanism(study.epsilon_per_sum).replace_sensitivity(
        Fraction(1)
    )  # values are scaled to 0–1
    return Release(
        f"Means of {sizes} subject{'s' * (study.cohorts != (1,))}",
        PLANNED,
        PrivacyParameters(
            RepeatedMechanism(sum_mechanism, sum_count) if sum_count > 1 else sum_mechanism
        ),
        note="Sums of values clipped to their public range and scaled to 0–1"
        + "; no one is in two cohorts" * (len(study.cohorts) > 1),
        study="; ".join(
            f"{key} {text}" for key, text in _format_assumptions(study).items() if text
        )[:MAX_TEXT_LENGTH],
    )


def _format_assumptions(study: Study) -> dict[str, str]:
    def format_list(values: Iterable[object]) -> str:
        return ", ".join(map(format_value, values))

    assumptions = {"quantities": str(study.quantities), "subjects": format_list(study.cohorts)}
    if study.prior and study.prior.lower_bound is None and not study.prior.is_linear:
        assumptions["prior_fold"] = format_list(prior.size for prior in study.priors)
    elif study.prior:
        assumptions["range"] = "linear" if study.prior.is_linear else "fold-range"
        lows, highs = zip(*(prior.bounds for prior in study.priors), strict=True)
        assumptions |= {"prior_low": format_list(lows), "prior_high": format_list(highs)}
    if study.prior and study.target_error:
        assumptions["error" if study.prior.is_linear else "fold_error"] = format_value(
            study.target_error
        )
    else:
        assumptions["f"] = format_value(study.target)
    return assumptions | {"verdict": get_verdict(get_estimator(study))}


def parse_stored_study(row: Release, dataset: Dataset) -> StoredStudy:
    pairs = (entry.strip().partition(" ") for entry in (row.study or "").split(";"))
    assumptions = {key: text for key, _, text in pairs if key}
    verdict, noise, current_study = assumptions.pop("verdict", ""), row.mechanism.innermost, None
    if isinstance(noise, LaplaceMechanism):
        with suppress(InputError):
            study = solve_study(parse_study_request(assumptions | {"epsilon": "1"}), dataset)
            current_study = study._replace(epsilon=study.scale / noise.noise_level)
    return StoredStudy(assumptions, verdict, current_study)


def _build_sum_parameters(epsilon: Fraction) -> PrivacyParameters:
    return PrivacyParameters(LaplaceMechanism(epsilon))


def find_max_study_epsilon(balance: Balance, study: Study) -> Fraction:
    """Return the maximum ε per privacy unit at which the sums of `study` fit after the plan."""
    return (
        find_max_total(balance, _build_sum_parameters, study.affected_sum_count) * study.appearances
    )


def apply_remaining_to_study(inputs: Mapping[str, str], balance: Balance) -> dict[str, str]:
    """Return `inputs`, with `epsilon` set to use all of the budget that remains after the plan."""
    dataset = balance.session.dataset
    changed = {**inputs, "epsilon": "1"}
    if parse_study_request(changed).solve_for == "epsilon":
        changed["solve_for"] = "error"
    request = parse_study_request(changed)
    base_study = solve_study(
        request._replace(solve_for="error", fold_error=None, error=None), dataset
    )
    changed["epsilon"] = format_value(find_max_study_epsilon(balance, base_study))
    if request.solve_for == "quantities":
        # Under quadratic composition, the available total ε increases with the quantity count.
        with suppress(InputError):
            _maximize_quantities(changed, balance)
    solve_study(parse_study_request(changed), dataset)
    return changed


def _maximize_quantities(inputs: dict[str, str], balance: Balance) -> None:
    """Update `inputs` for the maximum number of sums that fit at the target's ε = 1/(f·N) each."""
    dataset = balance.session.dataset
    study = solve_study(parse_study_request(inputs), dataset)
    assert study.target is not None
    sum_epsilon = study._replace(epsilon=study.solve_epsilon(study.target)).epsilon_per_sum
    max_quantities = (
        (get_capacity(balance).find_max_count(_build_sum_parameters(sum_epsilon)) or 0)
        * study.quantities
        // study.affected_sum_count
    )
    if max_quantities > study.quantities:
        epsilon = find_max_study_epsilon(balance, study._replace(quantities=max_quantities))
        candidate_inputs = {**inputs, "epsilon": format_value(epsilon)}
        row = build_study_release(solve_study(parse_study_request(candidate_inputs), dataset))
        if get_capacity(balance).get_usage_with(row.terms, row.count).fits:
            inputs.update(candidate_inputs)
