"""Migration of the keys whose meaning changed after format 1."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from dptui.mechanisms.declared import DeclaredMechanism
from dptui.mechanisms.privacy_parameters import PARAMETER_FIELDS, PrivacyParameters
from dptui.values.fields import normalize_key

MIGRATED_KEYS = {"at_delta": "delta", "records_at_most": "records"}
"""Maps each key that migration may add to a row to the key that it replaces."""


def is_format_independent(terms: PrivacyParameters) -> bool:
    """Return whether `terms` parse identically in every format and under every accountant."""
    keys = terms.values().keys()
    has_delta = not keys.isdisjoint(("delta", "at_delta"))
    return not _is_training_on_part(terms.values()) and (
        not has_delta or keys.isdisjoint(("rho", "mu"))
    )


def uses_dataset_size_for_part(row: Mapping[str, Any], records: int | None) -> bool:
    """Return whether `row` gives the dataset's size as its part's size, as format 1 wrote it."""
    if not (records and _may_need_migration(*row)):
        return False
    values = _read_valid_parameters(row)
    return _is_training_on_part(values) and values.get("records") == records


def _get_renamed_keys(
    row: Mapping[str, Any], records: int | None, reads_at_delta: bool
) -> dict[str, str]:
    """Return the new name of each key of `row` that needs one.

    `reads_at_delta` is true for a `format = 1` file whose accountant sums ε. There, the δ of a
    declared ρ or μ was only the point at which ε was evaluated.
    """
    values = _read_valid_parameters(row)
    renamed = {}
    is_declared = values.get("mechanism", DeclaredMechanism.name) == DeclaredMechanism.name
    is_curve = is_declared and ("rho" in values or "mu" in values)
    if reads_at_delta and is_curve and values.get("delta") and "at_delta" not in values:
        renamed["delta"] = "at_delta"
    if uses_dataset_size_for_part(row, records):
        renamed["records"] = "records_at_most"
    return {key: renamed[normalize_key(key)] for key in row if normalize_key(key) in renamed}


def migrate_row(
    row: Mapping[str, Any], records: int | None, reads_at_delta: bool
) -> Mapping[str, Any]:
    """Return `row` with its format 2 keys."""
    if not _may_need_migration(*row):
        return row
    renamed = _get_renamed_keys(row, records, reads_at_delta)
    keys = {renamed.get(key, key): value for key, value in row.items()}
    values = _read_valid_parameters(keys)
    if _is_training_on_part(values) and records and values.keys().isdisjoint(_SIZE_KEYS):
        keys["records_at_most"] = records
    return keys


@lru_cache(maxsize=1024)
def _may_need_migration(*keys: str) -> bool:
    normalized_keys = set(map(normalize_key, keys))
    return "batch_size" in normalized_keys or (
        "delta" in normalized_keys and not normalized_keys.isdisjoint(("rho", "mu"))
    )


_SIZE_KEYS = ("records", "records_at_most")


def _is_training_on_part(values: Mapping[str, Any]) -> bool:
    return "part" in values and "batch_size" in values


def _read_valid_parameters(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the valid privacy parameters of `row`. `read_release` reports the invalid ones."""
    values = {}
    for key, value in row.items():
        if (field := PARAMETER_FIELDS.get(normalize_key(key))) and value != "":
            with suppress(ValueError):
                values[field.key] = field.parse(value)
    return values
