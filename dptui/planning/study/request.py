"""Parsing, validation and solution of a study request."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from dptui.mechanisms.adjacency import REPLACE
from dptui.model.dataset import Dataset
from dptui.planning.calibrator.amounts import check_storable_amount, require_input
from dptui.planning.calibrator.request import get_selected_choice
from dptui.planning.study.error_model import Prior, Study
from dptui.planning.study.inputs import PLANNER_FIELDS
from dptui.values.errors import InputError, Problem
from dptui.values.fields import parse_fields_or_raise
from dptui.values.input_limits import MAX_COUNT
from dptui.values.numbers import format_exact

MODEL_VARIABLE_KEYS = ("quantities", "epsilon", "subjects")
_PRIOR_KEYS = ("prior_fold", "prior_low", "prior_high", "expected", "spread")


class StudyRequest(NamedTuple):
    """The parsed inputs. Fields are set by name from the keys of `PLANNER_FIELDS`."""

    solve_for: str = "error"
    quantities: int | None = None
    epsilon: Fraction | None = None
    subjects: tuple[int, ...] = ()
    range: str = "fold"
    prior_fold: tuple[Fraction, ...] = ()
    prior_low: tuple[Fraction, ...] = ()
    prior_high: tuple[Fraction, ...] = ()
    fold_error: Fraction | None = None
    error: Fraction | None = None
    f: Fraction | None = None
    expected: tuple[Fraction, ...] = ()
    spread: tuple[Fraction, ...] = ()
    delta: Fraction | None = None

    @property
    def is_linear(self) -> bool:
        return self.range == "linear"

    @property
    def error_key(self) -> str:
        return "error" if self.is_linear else "fold_error"


def list_planner_keys(inputs: Mapping[str, str]) -> list[str]:
    """Return the input keys that apply to the selected mode, in display order."""
    unknown, range_type = (
        get_selected_choice(inputs, PLANNER_FIELDS, key) for key in ("solve_for", "range")
    )
    keys = ["solve_for", *(key for key in MODEL_VARIABLE_KEYS if key != unknown), "range"]
    error = "error" if range_type == "linear" else "fold_error"
    if unknown == "prior":
        return [*keys, error, "delta"]
    if range_type == "fold":
        return [*keys, "prior_fold", error, "f", "delta"]
    return [*keys, "prior_low", "prior_high", error, "f", "expected", "spread", "delta"]


def infer_planner_inputs(given: Mapping[str, str], is_linear: bool = False) -> dict[str, str]:
    """Return `given` plus the `solve_for` and `range` that it implies.

    The omitted variable is solved for. An unused key raises `InputError`.
    """
    has_range = "prior_low" in given or "prior_high" in given
    range_type = (
        "linear" if is_linear or "error" in given else "fold-range" if has_range else "fold"
    )
    inputs = {"solve_for": _infer_unknown(given, has_range), "range": range_type, **given}
    if unused_keys := [key for key in given if key not in list_planner_keys(inputs)]:
        message = (
            "is not for a linear range"
            if range_type == "linear"
            else "give this or a range, not both"
        )
        reasons = dict.fromkeys(("prior_fold", "fold_error"), message)
        raise InputError(
            *(Problem(k, reasons.get(k, "requires both bounds of a range")) for k in unused_keys)
        )
    return inputs


def _infer_unknown(given: Mapping[str, str], has_range: bool) -> str:
    unknown = [key for key in MODEL_VARIABLE_KEYS if key not in given]
    if len(unknown) > 1:
        names = f"{', '.join(unknown[:-1])} and {unknown[-1]}"
        raise InputError.for_key(unknown[0], f"missing; only one of {names} can be solved for")
    has_error = "fold_error" in given or "error" in given
    if unknown and not has_error and "f" not in given:
        raise InputError.for_key(unknown[0], "missing; give it, or a target: f or a fold-error")
    has_prior = has_range or "prior_fold" in given
    return unknown[0] if unknown else "prior" if has_error and not has_prior else "error"


def parse_study_request(inputs: Mapping[str, str]) -> StudyRequest:
    relevant = {key: inputs.get(key) for key in list_planner_keys(inputs)}
    request = StudyRequest(**parse_fields_or_raise(relevant, PLANNER_FIELDS))
    if problems := [*_validate_variables(request), *_validate_priors(request)]:
        raise InputError(*problems)
    return request


def _validate_variables(request: StudyRequest) -> Iterator[Problem]:
    for key in MODEL_VARIABLE_KEYS:
        if key != request.solve_for and not getattr(request, key):
            yield Problem(key, "missing")
    if request.f and (request.fold_error or request.error):
        yield Problem("f", f"give only one of f and {request.error_key}")


def _validate_priors(request: StudyRequest) -> Iterator[Problem]:
    lengths = {key: len(getattr(request, key)) for key in _PRIOR_KEYS}
    longest_key = max(lengths, key=lengths.__getitem__)
    max_length = lengths[longest_key]
    if request.quantities and max_length > request.quantities:
        yield Problem(
            longest_key, f"lists {max_length} values, which is more than there are quantities"
        )
    for key, length in lengths.items():
        if 1 < length < max_length:
            yield Problem(
                key, f"lists {length} values; give {max_length} like the others, or one for all"
            )
    lows, highs = request.prior_low, request.prior_high
    if not (lows and highs) and (lows or highs or request.expected):
        yield Problem("prior_high" if lows else "prior_low", "missing; give both bounds")
    if not request.is_linear:
        if min(lows, default=1) <= 0:
            yield Problem("prior_low", "must be above zero in a fold range; or use a linear range")
        if min(request.expected, default=1) <= 0:
            yield Problem("expected", "must be above zero in a fold range")
        if min(request.spread, default=2) <= 1:
            yield Problem("spread", "is a factor in a fold range, so it must be above 1")


def solve_study(request: StudyRequest, dataset: Dataset) -> Study:
    """Solve for `request.solve_for`. Integers are rounded so that f meets the target."""
    error = request.fold_error or request.error
    study = Study(
        request.quantities or 1,
        request.epsilon or Fraction(1),
        request.subjects or (1,),
        tuple(_iter_priors(request)),
        dataset.appearances,
        dataset.adjacency == REPLACE,
        target_error=error,
    )
    if request.solve_for == "prior":
        widest = study.solve_prior(require_input(error, request.error_key), request.is_linear)
        check_storable_amount(widest.span, "the prior's span", request.error_key)
        study = study._replace(priors=(widest,))
    prior = study.prior
    if error and not prior:
        key = "prior_fold" if request.range == "fold" else "prior_low"
        raise InputError.for_key(key, "missing; a target error needs the prior's range")
    study = study._replace(
        target=prior.compute_noise_ratio(error) if prior and error else request.f
    )
    if request.solve_for in MODEL_VARIABLE_KEYS:
        study = _solve_for_target(study, request)
    if study.affected_sum_count > MAX_COUNT:
        raise InputError.for_key(
            "subjects", "lists several cohorts, which exceeds the maximum sum count of a release"
        )
    check_storable_amount(
        1 / study.scale, "the ε of each quantity", "epsilon" if request.epsilon else "f"
    )
    return study


def _iter_priors(request: StudyRequest) -> Iterator[Prior]:
    yield from map(Prior, request.prior_fold)
    columns = (request.prior_low, request.prior_high, request.expected, request.spread)
    for index in range(max(map(len, columns))):
        low, high, expected, spread = (
            column[index % len(column)] if column else None for column in columns
        )
        if low is None or high is None:
            return
        if high <= low:
            raise InputError.for_key(
                "prior_high", f"must be above the lower bound, {format_exact(low)}"
            )
        size = high - low if request.is_linear else high / low
        prior = Prior(size, request.is_linear, low, expected, spread)
        check_storable_amount(prior.span, "the prior's span", "prior_high")
        yield prior


def _solve_for_target(study: Study, request: StudyRequest) -> Study:
    key = "f" if request.f else request.error_key
    target = require_input(study.target, key, "give the target error, or f")
    if request.solve_for == "epsilon":
        return study._replace(epsilon=check_storable_amount(study.solve_epsilon(target), "ε", key))
    if request.solve_for == "subjects":
        if (subjects := study.solve_subjects(target)) > MAX_COUNT:
            raise InputError.for_key(
                key, f"needs over {MAX_COUNT:,} subjects; loosen it, or raise ε"
            )
        return study.replace_subjects(subjects)
    if not (quantities := study.solve_quantities(target)):
        raise InputError.for_key(
            key, "is infeasible for even one quantity; loosen it, or raise subjects or epsilon"
        )
    return study._replace(quantities=min(quantities, MAX_COUNT))
