"""Parsing of a calibration request, and selection of the input keys that apply to it."""

import datetime as dt
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.base import ONE, Mechanism
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.noise import DEFAULT_CONFIDENCE
from dptui.mechanisms.privacy_parameters import PrivacyParameters, get_mechanism_keys
from dptui.mechanisms.pure import PureDpMechanism, SelectionMechanism
from dptui.mechanisms.randomized_response import RandomizedResponseMechanism
from dptui.mechanisms.registry import MECHANISMS
from dptui.model.dataset import Dataset
from dptui.model.release import PLANNED, Release
from dptui.planning.calibrator.amounts import check_storable_amount, require_input
from dptui.planning.calibrator.inputs import (
    AMPLIFIER_KEYS,
    CALIBRATOR_FIELDS,
    SAMPLE_KEYS,
    SCOPE_KEYS,
    WRAPPER_KEYS,
)
from dptui.planning.calibrator.sensitivity import QUERY_KEYS, QuerySpec
from dptui.values.errors import InputError
from dptui.values.fields import Fields, parse_fields_or_raise
from dptui.values.numbers import format_exact, is_percentage

THRESHOLD_KEYS = ("threshold_delta", "threshold", "cell_size")
NOISE_AND_EPSILON = "noise-and-epsilon"


class CalibrationRequest(NamedTuple):
    """The parsed inputs. Fields are set by name from the keys of `CALIBRATOR_FIELDS`."""

    dataset: Dataset
    kind: type[Mechanism]
    query: QuerySpec
    parameters: Mapping[str, Any]
    """The inputs specific to the mechanism or its wrappers."""
    placement: Mapping[str, Any]
    given: str = "privacy"
    solve_for: str = "noise"
    epsilon: Fraction | None = None
    delta: Fraction | None = None
    rho: Fraction | None = None
    noise: Fraction | None = None
    margin: Fraction | None = None
    confidence: Fraction = DEFAULT_CONFIDENCE
    answers: int = 1
    records: int | None = None
    typical: Fraction | None = None
    keys: str = "public"

    @property
    def given_key(self) -> str:
        """The key of the input that the calibration starts from."""
        if self.given == "privacy":
            return "epsilon" if self.rho is None else "rho"
        return "margin" if self.given == "margin" else get_noise_input_key(self.kind)

    @property
    def is_amplified(self) -> bool:
        return not self.parameters.keys().isdisjoint(AMPLIFIER_KEYS)

    @property
    def is_shuffled(self) -> bool:
        return "shuffled_among" in self.parameters

    @property
    def is_poisson_sampled(self) -> bool:
        return "sampling_rate" in self.parameters

    @property
    def min_input_count(self) -> int | None:
        """The public lower bound on the number of input records of one query."""
        if self.is_poisson_sampled:
            return None
        return self.parameters.get("shuffled_among") or self.max_input_count

    @property
    def max_input_count(self) -> int | None:
        """The public upper bound on the number of input records of one query."""
        return self.parameters.get("sample_size") or self.records

    @property
    def records_for_delta(self) -> int | None:
        """The record count that δ is compared with."""
        return self.records or self.dataset.records

    @property
    def trial_confidence(self) -> Fraction:
        """The confidence for one trial at which the margin holds for whichever trial is best.

        By the union bound and Wald's identity, the failure probability grows by at most the mean
        number of trials.
        """
        trials: Fraction = max(self.parameters.get("trials", ONE), ONE)
        return 1 - (1 - self.confidence) / trials

    def compute_sensitivity(self, kind: type[AdditiveNoiseMechanism]) -> Fraction:
        """Return the sensitivity of the value that noise of this `kind` is added to."""
        query = self.query
        if query.query == "mean" and self.is_shuffled:
            query = query._replace(query="sum")  # each report is noised before any division
        elif query.query == "mean" and self.is_poisson_sampled:
            raise build_poisson_size_error("a mean")
        return query.compute_sensitivity(kind, self.dataset.adjacency, self.min_input_count)

    def build_release(self, name: str, parameters: PrivacyParameters, today: dt.date) -> Release:
        """Return a planned release with the requested data window and tags."""
        date = today if "reads" in self.placement else None
        return Release(name, PLANNED, parameters, date=date, **self.placement)

    def require_positive_delta(self) -> Fraction:
        if not self.delta:
            example = format_exact(suggest_delta(self.records_for_delta))
            message = f"{self.kind.label} noise needs a delta above zero, such as {example}"
            raise InputError.for_key("delta", message)
        return self.delta


def build_poisson_size_error(subject: str) -> InputError:
    cause = f"a Poisson sample has no public size, which {subject} needs"
    return InputError.for_key("sampling_rate", f"{cause}; use a fixed sample_size")


def suggest_delta(records: int | None) -> Fraction:
    """Return a power of ten that is at most 1/(100·`records`) and at most 1e-6."""
    return Fraction(1, 10 ** max(6, len(str((records or 1) - 1)) + 2))


def has_margin(kind: type[Mechanism]) -> bool:
    """Return whether `kind` has a margin of error. Other mechanisms are calibrated by search."""
    return issubclass(
        kind, AdditiveNoiseMechanism | SelectionMechanism | RandomizedResponseMechanism
    )


def get_noise_input_key(kind: type[Mechanism]) -> str:
    if issubclass(kind, RandomizedResponseMechanism):
        return "random_answer_rate"
    return "scale" if issubclass(kind, PureDpMechanism) else kind.noise_key


def parse_calibration_request(inputs: Mapping[str, str], dataset: Dataset) -> CalibrationRequest:
    values = parse_fields_or_raise(
        {key: inputs.get(key) for key in list_calibrator_keys(inputs)}, CALIBRATOR_FIELDS
    )
    kind = MECHANISMS[values.pop("mechanism", CALIBRATOR_FIELDS["mechanism"].choices[0])]
    # A data window contains only a subset of the dataset's records.
    values.setdefault("records", None if "reads" in values else dataset.records)
    is_proportion = issubclass(kind, RandomizedResponseMechanism)
    if "margin" in values and is_percentage(inputs["margin"]) and not is_proportion:
        values["margin"] = _resolve_relative_margin(values, kind)
    for key in SAMPLE_KEYS[values.pop("sampled", "no")]:
        require_input(values.get(key), key)
    values |= {
        "answers": values.pop("count", 1),
        "noise": values.pop(get_noise_input_key(kind), None),
    }
    query = QuerySpec(**{key: values.pop(key) for key in values.keys() & QuerySpec._fields})
    request_fields = {key: values.pop(key) for key in values.keys() & CalibrationRequest._fields}
    placement = {key: values.pop(key) for key in SCOPE_KEYS if key in values}
    request = CalibrationRequest(dataset, kind, query, values, placement, **request_fields)
    if request.is_shuffled and request.is_poisson_sampled:
        raise build_poisson_size_error("shuffled_among")
    return request


def _resolve_relative_margin(values: Mapping[str, Any], kind: type[Mechanism]) -> Fraction:
    """Convert a percentage `margin` to the units of the query result."""
    if reference := values.get("typical") or values.get("cell_size"):
        return check_storable_amount(values["margin"] * abs(reference), "the margin", "margin")
    hint = "give the margin in the units of the query result"
    if issubclass(kind, AdditiveNoiseMechanism):
        hint += ", or give a typical value other than 0"
    percentage = f"{format_exact(values['margin'] * 100)}%"
    raise InputError.for_key(
        "margin", f"{percentage} is a percentage with no reference value; {hint}"
    )


def get_selected_choice(inputs: Mapping[str, str], fields: Fields, key: str) -> str:
    """Return the value of choice field `key`, or its first choice if blank or invalid."""
    with suppress(ValueError):
        return str(fields[key].parse(inputs.get(key) or fields[key].choices[0]))
    return fields[key].choices[0]


def list_calibrator_keys(inputs: Mapping[str, str]) -> list[str]:
    """Return the input keys that apply to the selected mode, in display order."""
    kind = MECHANISMS[get_selected_choice(inputs, CALIBRATOR_FIELDS, "mechanism")]
    keys = (_iter_closed_form_keys if has_margin(kind) else _iter_search_keys)(inputs, kind)
    wrappers = (key for key in WRAPPER_KEYS if key in get_mechanism_keys(kind.name))
    return list(dict.fromkeys(["mechanism", *keys, *wrappers, *SCOPE_KEYS]))


def _iter_closed_form_keys(inputs: Mapping[str, str], kind: type[Mechanism]) -> Iterator[str]:
    given, query, keys = (
        get_selected_choice(inputs, CALIBRATOR_FIELDS, k) for k in ("given", "query", "keys")
    )
    yield "given"
    yield {"privacy": "epsilon", "margin": "margin"}.get(given, get_noise_input_key(kind))
    if given == NOISE_AND_EPSILON:
        yield "epsilon"
    elif issubclass(kind, GaussianMechanism):
        yield from ("delta", "rho") if given == "privacy" else ("delta",)
    elif inputs.get("shuffled_among"):
        yield "delta"
    yield from ("count", "confidence")
    if issubclass(kind, SelectionMechanism):
        yield from ("categories", "sensitivity")
    elif issubclass(kind, RandomizedResponseMechanism):
        yield from ("categories", "records")
    else:
        yield from ("query", *QUERY_KEYS[query])
        if query == "histogram" and keys == "private":
            yield from THRESHOLD_KEYS
        yield "typical"
        if inputs.get("shuffled_among") and not issubclass(kind, GaussianMechanism):
            yield "records"  # each report adds noise to the total
        if not issubclass(kind, GaussianMechanism):
            yield "delta"  # used only for the comparison with Gaussian noise
    yield from ("sampled", *SAMPLE_KEYS[get_selected_choice(inputs, CALIBRATOR_FIELDS, "sampled")])


def _iter_search_keys(inputs: Mapping[str, str], kind: type[Mechanism]) -> Iterator[str]:
    unknown = get_selected_choice(inputs, CALIBRATOR_FIELDS, "solve_for")
    solved = {"noise": [kind.noise_key], "steps": ["steps", "epochs"]}.get(unknown, [unknown])
    mechanism_keys = (key for key in kind.fields if key in CALIBRATOR_FIELDS)
    yield from (
        key
        for key in ("solve_for", "epsilon", "delta", *mechanism_keys, "count")
        if key not in solved
    )
