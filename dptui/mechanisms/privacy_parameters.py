"""The privacy parameters of a release: everything that determines the loss of one query."""

from collections.abc import Iterator, Mapping
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from typing import Any, Protocol

from dptui.losses.bounds import DpGuarantee
from dptui.losses.tree import PrivacyLoss
from dptui.mechanisms.adjacency import REPLACE, REPLACE_ACROSS_PARTITIONS
from dptui.mechanisms.base import ONE, Mechanism, MechanismWrapper
from dptui.mechanisms.declared import DeclaredMechanism
from dptui.mechanisms.registry import MECHANISMS, WRAPPERS
from dptui.mechanisms.sampling import FRESH_SAMPLE, SubsampledMechanism
from dptui.values import fields
from dptui.values.errors import InputError, Problem
from dptui.values.fields import (
    Field,
    Fields,
    index_fields,
    make_choice_field,
    normalize_name,
    parse_fields_or_raise,
)
from dptui.values.input_limits import MAX_APPEARANCES, MAX_PART_DEPTH
from dptui.values.memoization import Memoizable, memoize_on_instance


class DatasetProperties(Protocol):
    @property
    def records(self) -> int | None: ...
    @property
    def adjacency(self) -> str: ...
    @property
    def appearances(self) -> int: ...


@dataclass(frozen=True)
class PrivacyParameters(Memoizable):
    """A mechanism, the partition that it reads and its contribution bound.

    Rows with equal parameters share one instance, so that derived values are computed once.

    Attributes:
        mechanism: The mechanism, including its wrappers.
        part: The partition path, like "region/north", or None for the whole dataset.
        disjoint: Whether the release's queries read disjoint sets of privacy units.
        appearances: The maximum records per privacy unit that are read, or None for the dataset's.
        dataset_appearances: The dataset's maximum records per privacy unit when this was spent.
    """

    mechanism: Mechanism
    part: str | None = None
    disjoint: bool = False
    appearances: int | None = None
    dataset_appearances: int = 1

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.mechanism, self.part, self.appearances))

    @property
    def path(self) -> tuple[str, ...]:
        """The components of `part`, normalized so that two spellings never count as disjoint."""
        return _split_partition_path(self.part) if self.part else ()

    @property
    def sample(self) -> str | None:
        return self.mechanism.sample if isinstance(self.mechanism, SubsampledMechanism) else None

    @property
    def shared_sample(self) -> str | None:
        return normalize_name(self.sample) if self.sample and self.sample != FRESH_SAMPLE else None

    @property
    def sampling_rate(self) -> Fraction | None:
        return self.mechanism.rate if isinstance(self.mechanism, SubsampledMechanism) else None

    @property
    def amplification_rate(self) -> Fraction:
        """The sampling rate that this release permits for amplification; 1 if there is none."""
        return (
            self.mechanism.amplification_rate
            if isinstance(self.mechanism, SubsampledMechanism)
            else ONE
        )

    @property
    def delta(self) -> Fraction | None:
        """The stated δ. The δ that is charged comes from the privacy loss instead."""
        return getattr(self.mechanism.innermost, "delta", None)

    def remove_sampling(self) -> PrivacyParameters:
        """Return these parameters without amplification by subsampling."""
        mechanism = self.mechanism
        return (
            self.replace_mechanism(mechanism.inner)
            if isinstance(mechanism, SubsampledMechanism)
            else self
        )

    def replace_mechanism(self, mechanism: Mechanism) -> PrivacyParameters:
        return self if mechanism is self.mechanism else replace(self, mechanism=mechanism)

    def get_group_size(self, dataset: DatasetProperties) -> int:
        """Return `appearances`, or else the dataset's bound, never less than when it was spent."""
        return self.appearances or max(dataset.appearances, self.dataset_appearances)

    def get_records_per_unit(self, dataset: DatasetProperties) -> int:
        """Return the bound on all records of a privacy unit, including other partitions."""
        return max(dataset.appearances, self.dataset_appearances, self.appearances or 1)

    def apply_contribution_bound(
        self, dataset: DatasetProperties, max_records: int | None = None
    ) -> PrivacyParameters:
        """Return the parameters to charge for a group of `max_records` (default `appearances`).

        The bound may be applied after a fresh sample is drawn from all of the person's records,
        which raises the sampling rate. The result is for accounting only and is never stored.
        """
        if self.sample != FRESH_SAMPLE:
            return self
        max_records = max_records or self.get_group_size(dataset)
        person_records = self.get_records_per_unit(dataset)
        if max_records >= person_records:
            return self
        return _apply_contribution_bound(self, max_records, person_records)

    def get_effective_adjacency(self, adjacency: str) -> str:
        """Return the session's `adjacency` as it applies to the data that this release reads."""
        return (
            REPLACE_ACROSS_PARTITIONS
            if (self.part or self.disjoint) and adjacency == REPLACE
            else adjacency
        )

    def get_loss(self, adjacency: str) -> PrivacyLoss:
        """Return the privacy loss of one record in one query.

        A shared sample is not amplified here: the accountant amplifies its releases together.

        Args:
            adjacency: The session's adjacency relation.

        Raises:
            InputError: No bound is known for `adjacency`.
        """
        return _compute_loss(self, adjacency)

    def get_guarantee(self, adjacency: str, default_delta: Fraction | None = None) -> DpGuarantee:
        """Return the loss of one query as (ε, δ). See `Mechanism.get_guarantee`."""
        return _compute_guarantee(self, adjacency, default_delta)

    def validate_new_spend(self, dataset: DatasetProperties) -> list[Problem]:
        return [
            *self.mechanism.validate_new_spend(self.get_effective_adjacency(dataset.adjacency)),
            *self.mechanism.validate_record_count(dataset.records),
        ]

    def pin_noise(self) -> PrivacyParameters:
        return self.replace_mechanism(self.mechanism.pin_noise())

    def pin_for_spend(self, dataset: DatasetProperties) -> PrivacyParameters:
        """Return the parameters that a spend stores, with every input to the loss explicit."""
        return self.pin_noise().pin_appearances(dataset)

    def pin_appearances(self, dataset: DatasetProperties) -> PrivacyParameters:
        """Store the dataset's `appearances`, so that lowering it later refunds no budget."""
        is_independent_of_dataset = self.appearances and not (
            self.part or self.disjoint or self.sample
        )
        if is_independent_of_dataset or dataset.appearances <= self.dataset_appearances:
            return self
        return replace(self, dataset_appearances=dataset.appearances)

    def values(self) -> Mapping[str, Any]:
        """Return the values by key, omitting defaults."""
        return self._values

    @cached_property
    def _values(self) -> dict[str, Any]:
        name = (
            {}
            if self.mechanism.name == DeclaredMechanism.name
            else {"mechanism": self.mechanism.name}
        )
        contribution_values = {
            key: value
            for key in _CONTRIBUTION_FIELDS
            if (value := getattr(self, key)) != getattr(PrivacyParameters, key)
        }
        return name | self.mechanism.values() | contribution_values


def make_declared_parameters(epsilon: Fraction, delta: Fraction | None = None) -> PrivacyParameters:
    return PrivacyParameters(DeclaredMechanism(epsilon, delta))


@memoize_on_instance
def _compute_loss(parameters: PrivacyParameters, adjacency: str) -> PrivacyLoss:
    return parameters.mechanism.get_loss(parameters.get_effective_adjacency(adjacency))


@memoize_on_instance
def _compute_guarantee(
    parameters: PrivacyParameters, adjacency: str, default_delta: Fraction | None
) -> DpGuarantee:
    return parameters.mechanism.get_guarantee(
        parameters.get_effective_adjacency(adjacency), default_delta
    )


@memoize_on_instance
def _apply_contribution_bound(
    parameters: PrivacyParameters, max_records: int, person_records: int
) -> PrivacyParameters:
    assert isinstance(parameters.mechanism, SubsampledMechanism)
    return parameters.replace_mechanism(
        parameters.mechanism.apply_contribution_bound(max_records, person_records)
    )


@lru_cache(maxsize=4096)
def _split_partition_path(part: str) -> tuple[str, ...]:
    return tuple(map(normalize_name, part.split("/")))


def _parse_partition_path(value: object) -> str:
    names = [name.strip() for name in fields.parse_text(value).strip("/").split("/")]
    if len(names) % 2 or not all(map(normalize_name, names)):
        raise ValueError(f'"{value}" must name a partition and its part, like "region/north"')
    if len(names) > 2 * MAX_PART_DEPTH:
        raise ValueError(f"parts nest at most {MAX_PART_DEPTH} deep")
    return "/".join(names)


_CONTRIBUTION_FIELDS = index_fields(
    Field(
        "part",
        "Partition path",
        _parse_partition_path,
        "The part of the data that is read. Parts of one partition must hold different people, "
        "so that parallel composition applies. Paths nest: region/north/city/oslo.",
        "like region/north",
        is_advanced=True,
    ),
    Field(
        "disjoint",
        "Disjoint",
        fields.parse_boolean,
        "Each query of the count reads different people, so they cost one (parallel composition).",
        choices=("true",),
        is_advanced=True,
    ),
    Field(
        "appearances",
        "Max records per unit",
        fields.make_integer_parser(maximum=MAX_APPEARANCES),
        "The maximum number of records per privacy unit that this release reads (appearances).",
        "the dataset's",
        is_advanced=True,
    ),
    Field(
        "dataset_appearances",
        "Dataset max records",
        fields.make_integer_parser(maximum=MAX_APPEARANCES),
        "The dataset's appearances when this was spent. Lowering them later refunds no budget.",
        is_advanced=True,
    ),
)
_MECHANISM_FIELD = make_choice_field(
    "mechanism",
    "Mechanism",
    MECHANISMS,
    "How the noise is added. A declared guarantee is charged as its worst-case mechanism.",
)


def _merge_fields(*tables: Fields) -> dict[str, Field]:
    """Merge `tables`. For a duplicate key, the first field wins."""
    merged: dict[str, Field] = {}
    for table in tables:
        merged |= {key: field for key, field in table.items() if key not in merged}
    return merged


PARAMETER_FIELDS = _merge_fields(
    index_fields(_MECHANISM_FIELD),
    *(mechanism_type.fields for mechanism_type in (*MECHANISMS.values(), *WRAPPERS)),
    _CONTRIBUTION_FIELDS,
)
_DEFAULTS = {
    key: getattr(mechanism_type, key)
    for mechanism_type in (*MECHANISMS.values(), *WRAPPERS)
    for key in mechanism_type.fields
} | {"delta": 0}


@cache
def _get_supported_wrappers(mechanism_type: type[Mechanism]) -> list[type[MechanismWrapper]]:
    return [wrapper for wrapper in WRAPPERS if wrapper.can_wrap(mechanism_type)]


@cache
def get_mechanism_fields(name: str) -> Fields:
    """Return the fields of mechanism `name` and its wrappers, in form order."""
    mechanism_type = MECHANISMS[name]
    merged = _merge_fields(
        mechanism_type.fields,
        *(wrapper.fields for wrapper in _get_supported_wrappers(mechanism_type)),
        _CONTRIBUTION_FIELDS,
    )
    return {key: field for key, field in merged.items() if key != "dataset_appearances"}


def get_mechanism_keys(name: str) -> list[str]:
    return list(get_mechanism_fields(name))


def parse_privacy_parameters(
    raw: Mapping[str, object], records: int | None = None
) -> PrivacyParameters:
    """Parse `raw` with `PARAMETER_FIELDS`, then call `build_privacy_parameters`."""
    return build_privacy_parameters(parse_fields_or_raise(raw, PARAMETER_FIELDS), records)


def build_privacy_parameters(
    values: Mapping[str, Any], records: int | None = None
) -> PrivacyParameters:
    """Build the mechanism and its wrappers from parsed values.

    Args:
        values: Parsed values by key.
        records: The size of the whole dataset, if known.

    Raises:
        InputError: A key is missing, conflicts with another, or does not apply to the mechanism.
    """
    remaining = dict(values)
    mechanism_type = MECHANISMS[remaining.pop("mechanism", DeclaredMechanism.name)]
    contribution_values = {
        key: remaining.pop(key) for key in remaining.keys() & _CONTRIBUTION_FIELDS
    }
    is_partitioned = "part" in contribution_values or contribution_values.get("disjoint", False)
    layers = [
        (wrapper, _pop_values(remaining, wrapper.fields))
        for wrapper in _select_wrappers(remaining, mechanism_type)
    ]
    mechanism = mechanism_type.from_values(
        _pop_values(remaining, mechanism_type.fields), records, is_partitioned
    )
    problems = [*_validate_unused_keys(remaining, mechanism_type), *mechanism.validate()]
    for wrapper, wrapper_values in layers:
        if not problems:
            mechanism = wrapper.from_values(
                {"inner": mechanism, **wrapper_values}, records, is_partitioned
            )
            problems += mechanism.validate()
    if problems:
        raise InputError(*problems)
    return PrivacyParameters(mechanism, **contribution_values)


def _select_wrappers(
    values: Mapping[str, Any], mechanism_type: type[Mechanism]
) -> list[type[MechanismWrapper]]:
    extra_keys = {
        key for key in values.keys() - mechanism_type.fields if values[key] != _DEFAULTS[key]
    }
    return (
        [
            wrapper
            for wrapper in _get_supported_wrappers(mechanism_type)
            if not extra_keys.isdisjoint(wrapper.fields)
        ]
        if extra_keys
        else []
    )


def _pop_values(values: dict[str, Any], selected_fields: Fields) -> dict[str, Any]:
    return {key: values.pop(key) for key in values.keys() & selected_fields}


def _validate_unused_keys(
    values: Mapping[str, Any], mechanism_type: type[Mechanism]
) -> Iterator[Problem]:
    for key, value in values.items():
        # A spreadsheet fills whole columns: a default such as δ 0 on a Laplace row is harmless.
        if value != _DEFAULTS[key]:
            supported_by = ", ".join(
                name for name in MECHANISMS if key in get_mechanism_fields(name)
            )
            yield Problem(
                key, f"is not for a {mechanism_type.label} release; it is for {supported_by}"
            )
