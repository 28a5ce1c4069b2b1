"""Exports the ledger as CSV, .xlsx or JSON. Importing an export gives the same rows."""

import datetime as dt
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.release import PLANNED, Release
from dptui.model.session import Session
from dptui.model.tags import Tags
from dptui.storage.codec import FORMAT_VERSION, ArrayRow, encode_row, encode_table
from dptui.tables import cell_encoding
from dptui.tables.delimited import write_csv
from dptui.tables.headings import ADJACENCY_COLUMN, COLUMN_KEYS, DERIVED_COLUMNS, EXACT_COLUMN
from dptui.tables.progress import track_progress
from dptui.tables.row_classifier import FROZEN_PLAN_STATUS
from dptui.tables.workbook import write_workbook
from dptui.values.fields import format_value
from dptui.values.memoization import memoize_on_instance

EXPORT_FORMATS = ("csv", "xlsx", "json")

type _RowValues = dict[str, Any]


def export_session(session: Session, format: str) -> bytes:
    """Return the contents of the export file. `format` is one of `EXPORT_FORMATS`.

    Raises:
        InputError: `format` is "xlsx" and a value exceeds the length limit of a cell.
    """
    return {"csv": _export_csv, "xlsx": _export_workbook, "json": _export_json}[format](session)


def _iter_row_values(
    session: Session, is_rounded: Callable[[Fraction | int], bool]
) -> Iterator[_RowValues]:
    """Yield each row's values. A spend includes the dataset keys that its cost depends on."""
    dataset, release_count = session.dataset, len(session.releases)
    for index, release in enumerate((*session.releases, *session.frozen)):
        values, parameters = _add_repeat_count(release.values(), release), release.terms
        if index >= release_count:
            values["status"] = FROZEN_PLAN_STATUS
        elif release.status != PLANNED:
            values[ADJACENCY_COLUMN] = dataset.adjacency
            if not parameters.appearances and parameters.get_group_size(dataset) > 1:
                values["dataset_appearances"] = parameters.get_group_size(dataset)
        rounded_numbers = {
            key: value
            for key, value in values.items()
            if type(value) in (Fraction, int) and is_rounded(value)
        }
        if rounded_numbers:
            values[EXACT_COLUMN] = cell_encoding.format_exact_cell(rounded_numbers)
        yield values


def _add_repeat_count(values: _RowValues, row: ArrayRow) -> _RowValues:
    """Add a count of 1 beside `repeat`, because an import rejects `repeat` without `count`."""
    return values | {"count": row.count} if isinstance(row, Release) and row.repeat else values


def _build_header(rows: list[_RowValues]) -> list[str]:
    used_keys = {"name", "status"}.union(*rows)
    return sorted(
        (key for key in COLUMN_KEYS if key in used_keys), key=lambda key: key == EXACT_COLUMN
    )


def _export_csv(session: Session) -> bytes:
    rows = list(_iter_row_values(session, cell_encoding.may_be_rounded_in_csv))
    header = _build_header(rows)
    cells = (
        [_format_csv_cell(row[key]) if key in row else "" for key in header]
        for row in track_progress("Writing", rows, len(rows))
    )
    return write_csv([header, *cells])


def _format_csv_cell(value: Any) -> str:
    if type(value) in (Fraction, int):
        return cell_encoding.format_locale_independent(value)
    return (
        format_value(value)
        if isinstance(value, dt.date)
        else cell_encoding.escape_csv_cell(format_value(value))
    )


def _export_workbook(session: Session) -> bytes:
    rows = list(_iter_row_values(session, cell_encoding.is_rounded_in_workbook))
    for row, release in zip(rows, (*session.releases, *session.frozen), strict=True):
        row |= _compute_derived_columns(release.terms)
    header = _build_header(rows)
    return write_workbook(
        header, [[_convert_workbook_value(row.get(key)) for key in header] for row in rows]
    )


@memoize_on_instance
def _compute_derived_columns(parameters: PrivacyParameters) -> _RowValues:
    mechanism = parameters.mechanism
    noise = mechanism.noise_distribution
    has_noise_level = (
        mechanism.innermost.noise_distribution or "noise_multiplier" in parameters.values()
    )
    noise_level = float(mechanism.noise_level) if has_noise_level else None
    derived_values = (mechanism.describe_noise(), noise_level, noise and noise.get_margin())
    return {key: value for key, value in zip(DERIVED_COLUMNS, derived_values, strict=True) if value}


def _convert_workbook_value(value: object) -> object:
    if isinstance(value, Fraction):
        return float(value)
    is_supported_date = type(value) is dt.date and value.year > 1900  # a spreadsheet's first year
    if value is None or is_supported_date or type(value) in (int, float):
        return value
    return cell_encoding.escape_workbook_cell(format_value(value))


def _export_json(session: Session) -> bytes:
    document: dict[str, object] = {"format": FORMAT_VERSION, "name": session.name}
    document |= {
        key: _convert_json_object(encode_table(session, key)) for key in ("budget", "dataset")
    }
    if session.partitions:
        document["partitions"] = dict(session.partitions)
    arrays: dict[str, Sequence[ArrayRow]] = {"limit": session.limits} if session.limits else {}
    arrays |= {"release": session.releases, "frozen": session.frozen, "change": session.changes}
    for key, rows in arrays.items():
        document[key] = [
            _convert_json_object(_add_repeat_count(encode_row(key, row), row)) for row in rows
        ]
    return (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode()


def _convert_json_object(values: Mapping[str, object]) -> dict[str, object]:
    return {key: _convert_json_value(value) for key, value in values.items()}


def _convert_json_value(value: object) -> object:
    """Convert a fraction to a float if that preserves its value, and to text otherwise."""
    if isinstance(value, Fraction) and Fraction(repr(float(value))) == value:
        return float(value)
    return value if isinstance(value, int | Tags) else format_value(value)
