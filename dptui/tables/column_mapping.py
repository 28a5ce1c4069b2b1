"""Maps the columns of a sheet to release keys, by their headings and the user's renames."""

import datetime as dt
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import cache
from itertools import takewhile

from dptui.mechanisms.declared import DeclaredMechanism
from dptui.mechanisms.privacy_parameters import PARAMETER_FIELDS, get_mechanism_fields
from dptui.model.release import RELEASE_FIELDS
from dptui.tables.cell_encoding import NULL_MARKERS
from dptui.tables.headings import (
    COLUMN_KEYS,
    DERIVED_COLUMNS,
    format_column_letter,
    normalize_heading,
    resolve_heading_key,
)
from dptui.tables.sheet import Sheet, SheetRow
from dptui.values.errors import Problem
from dptui.values.fields import format_suggestion, parse_text

IGNORE_COLUMN = "ignore"
COLUMN_OPTION_PREFIX = "column_"
"""Followed by a column letter, it names the app's option for the key of that column."""
_COST_NEUTRAL_KEYS = {
    *("name", "note", "id", "noise", "weight", "target_margin", "locked", "over_budget_reason"),
    *("voided_by", "voided_at", "void_reason", "study", *DERIVED_COLUMNS),
}
"""Every other key, including any added later, is assumed to affect the privacy cost."""
_SCOPE_KEYS = {"date", "repeat", "at", "by", "tags"}
"""These affect the privacy cost only if the session has periods or limits."""
GUARANTEE_KEYS = ("epsilon", "rho", "mu")
_AMPLIFICATION_KEYS = ("sampling_rate", "sample", "sample_size", "records", "shuffled_among")
DESCRIPTIVE_KEYS = {
    *(
        PARAMETER_FIELDS.keys()
        - get_mechanism_fields(DeclaredMechanism.name).keys()
        - {"dataset_appearances"}
    ),
    *_AMPLIFICATION_KEYS,
}
"""Keys that describe the mechanism. A declared guarantee is charged as the worst case of these."""
_INDEX_HEADING = re.compile(r"|unnamed:_0(_\d)?|index|row|x|#|no|nr|1")


@cache
def get_column_type(key: str) -> type:
    """Return the type to which the `Field` of `key` parses a cell; `str` for any other type.

    Numbers and dates need it, because their format is inferred from the whole table.
    """
    for sample in ("2", "0.5", "2027-03-01", "true") if key in RELEASE_FIELDS else ():
        with suppress(ValueError):
            value_type = type(RELEASE_FIELDS[key].parse(sample))
            return value_type if value_type in (bool, int, Fraction, dt.date, dt.datetime) else str
    return str


def parse_column_renames(value: object) -> dict[str, str]:
    """Parse a mapping or text like "query=name, cost=epsilon".

    Returns:
        The release key for each normalized heading or column letter.

    Raises:
        ValueError: A pair has no heading or an unknown key, or a heading has two keys.
    """
    if isinstance(value, Mapping):
        pairs = [(str(heading), "=", str(key)) for heading, key in value.items()]
    else:
        pairs = [pair.rpartition("=") for pair in parse_text(value).split(",") if pair.strip()]
    renames: dict[str, str] = {}
    for heading, _, key_text in pairs:
        if not heading.strip():
            raise ValueError(
                f'"{key_text.strip()}" must be a heading and its key, like cost=epsilon'
            )
        key = (
            IGNORE_COLUMN
            if normalize_heading(key_text) == IGNORE_COLUMN
            else resolve_heading_key(key_text)
        )
        if key is None:
            hint = format_suggestion(normalize_heading(key_text), RELEASE_FIELDS)
            raise ValueError(f'"{key_text.strip()}" is not a key of a release{hint}')
        if renames.setdefault(normalize_heading(heading), key) != key:
            raise ValueError(f'"{heading.strip()}" is given twice; keep one')
    return renames


def _is_filled(cell: str) -> bool:
    return bool(cell) and cell.lower() not in NULL_MARKERS


class ColumnMapping:
    """The release key of each column of `sheet`, and the `problems` of that mapping."""

    def __init__(self, sheet: Sheet, renames: Mapping[str, str], has_scopes: bool) -> None:
        self._sheet, self._renames = sheet, renames
        self._cost_neutral_keys = (
            _COST_NEUTRAL_KEYS | {IGNORE_COLUMN} | (set() if has_scopes else _SCOPE_KEYS)
        )
        self.index_by_key: dict[str, int] = {}
        self.extra_note_columns: list[int] = []
        self.unresolved_columns: list[int] = []
        """The indexes of the columns whose heading is unknown or duplicates another."""
        self._ignored_cost_columns: list[tuple[str, int]] = []
        self.problems = [*self._map_columns(), *self._check_ignored_costs()]

    def _map_columns(self) -> Iterator[Problem]:
        header, rows = self._sheet.header, self._sheet.rows
        column_count = max((len(row.cells) for row in rows), default=0)
        used_columns = [
            column for column in range(column_count) if any(row.get_cell(column) for row in rows)
        ]
        index_columns = set(takewhile(self._is_index_column, used_columns))
        headings = set(map(normalize_heading, header.cells))
        # If two headings resolve to one key, the exact spelling takes precedence.
        for column in sorted(
            used_columns,
            key=lambda column_index: (
                normalize_heading(header.get_cell(column_index)) not in COLUMN_KEYS
            ),
        ):
            heading, letter = header.get_cell(column), format_column_letter(column).lower()
            heading_key = resolve_heading_key(heading)
            letter_key = None if letter in headings else self._renames.get(letter)
            requested_key = self._renames.get(normalize_heading(heading)) or letter_key
            requested_key = self._renames.get(COLUMN_OPTION_PREFIX + letter, requested_key)
            requested_key = requested_key or (
                self._renames.get(heading_key)
                if heading_key and heading_key not in self.index_by_key
                else None
            )
            if column in index_columns and not requested_key:
                continue
            if heading_key is None or (heading_key in self.index_by_key and heading_key != "note"):
                self.unresolved_columns.append(column)
            if (
                heading_key
                and heading_key not in self._cost_neutral_keys
                and requested_key in self._cost_neutral_keys
            ):
                self._ignored_cost_columns.append((heading_key, column))
            if (key := requested_key or heading_key) is None:
                yield self._describe_unknown_column(column)
            elif key == "note" and key in self.index_by_key:
                self.extra_note_columns.append(column)
            elif (
                key not in (IGNORE_COLUMN, *DERIVED_COLUMNS)
                and self.index_by_key.setdefault(key, column) != column
            ):
                yield Problem(key, "is given twice; keep one", header.get_location(column))

    def _check_ignored_costs(self) -> Iterator[Problem]:
        """A descriptive column can be ignored if each row that fills it declares its guarantee."""
        for key, column in self._ignored_cost_columns:
            rows = (row for row in self._sheet.rows if _is_filled(row.get_cell(column)))
            if key not in DESCRIPTIVE_KEYS:
                reason: str | None = ""
            else:
                reason = next(filter(None, map(self._explain_undeclared, rows)), None)
            if reason is not None:
                message = f"affects the privacy cost, so it cannot be ignored{reason}"
                yield Problem(key, message, self._sheet.header.get_location(column))

    def _explain_undeclared(self, row: SheetRow) -> str:
        """Return a clause that says why the cost of `row` is not just its declared guarantee."""
        cells = {
            key: row.get_cell(column_index)
            for key, column_index in self.index_by_key.items()
            if _is_filled(row.get_cell(column_index))
        }
        if cells.keys().isdisjoint(GUARANTEE_KEYS):
            return f": row {row.number} declares no epsilon, rho or mu"
        # A declared ε of a training run already includes the amplification by its sampling rate.
        remaining_keys = [key for key in _AMPLIFICATION_KEYS if key in cells]
        if cells.get("mechanism", DeclaredMechanism.name).lower() != DeclaredMechanism.name:
            remaining_keys.insert(0, "mechanism")
        return f" unless you also ignore {', '.join(remaining_keys)}" if remaining_keys else ""

    def _is_index_column(self, column: int) -> bool:
        """Return whether `column` holds row numbers, as pandas and R write them.

        Cells that do not start with a digit may be totals or footnotes, and are disregarded.
        """
        if not _INDEX_HEADING.fullmatch(normalize_heading(self._sheet.header.get_cell(column))):
            return False
        cells = [cell for row in self._sheet.rows if (cell := row.get_cell(column))[:1].isdigit()]
        if not all(map(str.isdigit, cells)) or not self._sheet.rows[0].get_cell(column).isdigit():
            return False
        return "0" in cells or len(set(cells)) == len(cells)  # otherwise they may be counts

    def _describe_unknown_column(self, column: int) -> Problem:
        header = self._sheet.header
        if heading := header.get_cell(column):
            hint = format_suggestion(normalize_heading(heading), RELEASE_FIELDS)
            fix = f"give its key, as in --columns {heading}=KEY, or ignore it if it holds no cost"
            return Problem(heading, f"unknown column; {fix}{hint}", header.get_location(column))
        row = next(row for row in self._sheet.rows if row.get_cell(column))
        fix = "give it one, ignore it, or quote a cell that holds the separator"
        return Problem(
            "", f'"{row.get_cell(column)}" has no heading; {fix}', row.get_location(column)
        )
