"""Public properties of the dataset: its size, privacy unit and adjacency relation."""

from collections.abc import Mapping
from typing import NamedTuple

from dptui.mechanisms.adjacency import ADD_REMOVE, ADJACENCIES
from dptui.values import fields
from dptui.values.fields import Field, index_fields, make_choice_field, parse_fields_or_raise
from dptui.values.input_limits import MAX_APPEARANCES


class Dataset(NamedTuple):
    records: int | None = None
    unit: str | None = None
    adjacency: str = ADD_REMOVE
    appearances: int = 1
    audience: str | None = None

    @property
    def is_size_private(self) -> bool:
        """Whether `records` differs between adjacent datasets, so that reports must omit it."""
        return self.adjacency == ADD_REMOVE


COST_AFFECTING_DATASET_KEYS = ("adjacency", "appearances")
"""The dataset keys that affect the privacy loss of a release."""


DATASET_FIELDS = index_fields(
    Field(
        "records",
        "Records",
        fields.make_integer_parser(),
        "The dataset's record count. Under add-remove, give a rounded or published value.",
    ),
    Field(
        "unit",
        "Privacy unit",
        fields.parse_text,
        "The entity that the guarantee protects.",
        "like patient",
    ),
    make_choice_field(
        "adjacency",
        "Adjacency",
        ADJACENCIES,
        "How adjacent datasets differ: one record is added or removed (add-remove), replaced by "
        "a null record (zero-out), or replaced by any other (replace).",
    ),
    Field(
        "appearances",
        "Max records per unit",
        fields.make_integer_parser(maximum=MAX_APPEARANCES),
        "Max records per privacy unit (appearances). Group privacy raises every cost.",
        "1",
    ),
    make_choice_field(
        "audience",
        "Audience",
        ("public", "internal", "model-training"),
        "Who receives the releases. It affects only the review.",
        "not stated",
    ),
)


def read_dataset(raw: Mapping[str, object]) -> Dataset:
    return Dataset(**parse_fields_or_raise(raw, DATASET_FIELDS))
