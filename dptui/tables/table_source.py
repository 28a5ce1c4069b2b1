"""Imports a table that has one row per release and one column per release key."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

from dptui.model.dataset import read_dataset
from dptui.model.import_batch import ImportBatch, ImportNote
from dptui.model.release import PLANNED, RELEASE_FIELDS, SPENT, Release, read_release
from dptui.model.session import Session
from dptui.storage.migration import uses_dataset_size_for_part
from dptui.tables.cell_encoding import NULL_MARKERS, restore_exact_value, unescape_cell
from dptui.tables.cell_parsing import ParsedCell, parse_columns
from dptui.tables.column_mapping import (
    COLUMN_OPTION_PREFIX,
    DESCRIPTIVE_KEYS,
    GUARANTEE_KEYS,
    IGNORE_COLUMN,
    ColumnMapping,
    get_column_type,
)
from dptui.tables.cost_checks import (
    MISSING_COUNT_PROBLEM,
    check_zero_cost,
    has_scopes,
    is_count_missing,
    raise_for_imported_rows,
)
from dptui.tables.headings import (
    ADJACENCY_COLUMN,
    DERIVED_COLUMNS,
    EXACT_COLUMN,
    format_column_letter,
    normalize_heading,
    resolve_heading_key,
)
from dptui.tables.locale_inference import AmbiguousCellError
from dptui.tables.row_classifier import FROZEN_PLAN_STATUS, RowClassifier
from dptui.tables.running_totals import RunningTotals
from dptui.tables.sheet import Sheet, SheetRow
from dptui.tables.source import (
    IMPORT_FIELDS,
    OPACUS_IMPORT_FIELDS,
    ImportOptions,
    check_dataset_compatibility,
    get_column_renames,
    read_import_rows,
    reject_options,
)
from dptui.values.errors import InputError, Problem, locate_errors
from dptui.values.fields import Field, make_choice_field
from dptui.values.numbers import parse_number

_OVERLAPPING_PART = re.compile(
    r"\A(?:all|any|both|each|every|multiple|several)\b|[,;+&|*]| and "
    r"|\A(?:total|overall|pooled|combined|global|national|unknown)\Z",
    re.IGNORECASE,
)
_FRACTIONAL_DIGITS = re.compile(r"\d[\d.]*(?:[eE][+-]?\d+)? ?%?")
_TABLE_OPTION_KEYS = {"decimal_mark", "date_order", "exact_zeros", "pad_rows", "cumulative"}


class TableSource:
    """The `ImportSource` for a CSV, TSV or workbook sheet."""

    def __init__(self, sheet: Sheet, session: Session, options: ImportOptions) -> None:
        self._sheet, self._session, self._options = sheet, session, options
        self._has_scopes = has_scopes(session)
        self._notices: list[ImportNote] = []
        self._rows_by_serial: dict[int, SheetRow] = {}
        self._zero_problems: dict[int, list[Problem]] = {}
        self._exported_serials: set[int] = set()
        # A footnote may extend into columns with no heading, so map again without it.
        initial_mapping = self._map_columns(sheet)
        self._classifier = RowClassifier(sheet, initial_mapping.index_by_key, "status" in options)
        self._rows, self._row_notices = self._classifier.select_release_rows()
        has_skipped_rows = len(self._rows) < len(sheet.rows)
        self._columns = (
            self._map_columns(sheet._replace(rows=self._rows))
            if has_skipped_rows
            else initial_mapping
        )
        self._index_by_key = self._columns.index_by_key

    def _map_columns(self, sheet: Sheet) -> ColumnMapping:
        return ColumnMapping(sheet, get_column_renames(self._options), self._has_scopes)

    @cached_property
    def _is_export(self) -> bool:
        """Whether the header is that of an exported ledger with spends.

        It starts with name and status, spells each key exactly, and has `adjacency`, which is not
        a key of a release, after the last of them.
        """
        headings = [
            cell
            for cell in self._sheet.header.cells
            if cell not in (EXACT_COLUMN, *DERIVED_COLUMNS)
        ]
        return (
            headings[:2] == ["name", "status"]
            and headings[-1] == ADJACENCY_COLUMN
            and all(heading in RELEASE_FIELDS for heading in headings[:-1])
            and "columns" not in self._options
        )

    @cached_property
    def _expected_width(self) -> int:
        """The number of cells in a row. Some programs end every row with a separator."""
        header_width = max(
            index for index, heading in enumerate(self._sheet.header.cells, 1) if heading
        )
        widths = Counter(len(row.cells) for row in self._rows)
        return max(header_width, max(widths, key=lambda width: (widths[width], width)))

    @cached_property
    def _short_rows(self) -> list[SheetRow]:
        rows = self._rows if self._sheet.separator else []
        return [row for row in rows if len(row.cells) < self._expected_width]

    def _check_row_widths(self) -> Iterator[Problem]:
        """A missing or extra separator shifts the later cells, and may leave each a valid value."""
        for row in () if self._options.get("pad_rows") else self._short_rows:
            cause = f"has {len(row.cells)} of {self._expected_width} cells"
            fix = "add the missing separator, or give --pad-rows if it omits only empty last cells"
            yield Problem("", f"{cause}; {fix}", row.get_location())
        for row in self._rows if self._sheet.separator else ():
            is_long = len(row.cells) > self._expected_width
            if is_long and any(not a and b for a, b in pairwise(row.cells)):
                cause = f"has {len(row.cells)} cells, not {self._expected_width}"
                yield Problem("", f"{cause}; remove the extra separator", row.get_location())

    @cached_property
    def _parsed_columns(self) -> dict[str, list[ParsedCell]]:
        return parse_columns(self._rows, self._index_by_key, self._sheet.separator, self._options)

    @property
    def _has_missing_status(self) -> bool:
        statuses = self._parsed_columns.get("status", [ParsedCell()] if self._rows else [])
        return any(status.value is None for status in statuses)

    def get_option_fields(self) -> list[Field]:
        """Include the options that already have a value, so that the user can change them."""
        cells = {cell for column in self._parsed_columns.values() for cell in column}
        option_keys = {
            cell.error.option_key for cell in cells if isinstance(cell.error, AmbiguousCellError)
        }
        option_keys |= self._options.keys() & _TABLE_OPTION_KEYS
        if self._has_missing_status:
            option_keys.add("status")
        if self._short_rows:
            option_keys.add("pad_rows")
        with suppress(InputError):
            if self._running_totals.find_evidence():
                option_keys.add("cumulative")
        if self._zero_problems:
            option_keys.add("exact_zeros")
        column_fields = map(self._build_column_field, sorted(self._columns.unresolved_columns))
        return [
            *column_fields,
            *(field for key, field in IMPORT_FIELDS.items() if key in option_keys),
        ]

    def _build_column_field(self, column: int) -> Field:
        letter = format_column_letter(column)
        example = next(filter(None, (row.get_cell(column) for row in self._rows)), "")
        return make_choice_field(
            f"{COLUMN_OPTION_PREFIX}{letter.lower()}",
            self._sheet.header.get_cell(column)[:20] or f"Column {letter}",
            (IGNORE_COLUMN, *(key.replace("_", "-") for key in RELEASE_FIELDS)),
            f'The release key of column {letter}, whose first value is "{example[:40]}".',
            "choose its key",
        )

    def read(self) -> ImportBatch:
        is_cumulative = self._options.get("cumulative")
        imported = self._running_totals.select_charged_rows(is_cumulative, self._has_scopes)
        raise_for_imported_rows(imported, self._zero_problems)
        return imported

    @cached_property
    def _running_totals(self) -> RunningTotals:
        header = self._sheet.header
        cost_columns = [
            self._index_by_key[key] for key in GUARANTEE_KEYS if key in self._index_by_key
        ]
        return RunningTotals(
            self._read_all_rows(),
            lambda release, key: self._rows_by_serial[release.serial].get_location(
                self._index_by_key.get(key)
            ),
            map(header.get_cell, cost_columns),
            (
                heading
                for index, heading in enumerate(header.cells)
                if self._index_by_key.get(resolve_heading_key(heading) or "") != index
            ),
        )

    def _read_all_rows(self) -> ImportBatch:
        reject_options(self._options, OPACUS_IMPORT_FIELDS, "belongs in a column of the table")
        if problems := [
            *self._columns.problems,
            *self._check_required_columns(),
            *self._classifier.check_rows_above_header(),
        ]:
            raise InputError(*problems)
        if problems := [*self._classifier.problems, *self._check_row_widths()]:
            raise InputError(*problems)
        if not self._has_missing_status:
            reject_options(self._options, ("status",), "every row already has a status")
        rows = read_import_rows(
            range(len(self._rows)), lambda _, row_index: self._read_release(row_index)
        )
        frozen_indexes = {
            index
            for index, cell in enumerate(self._parsed_columns.get("status", ()))
            if _is_frozen(cell)
        }
        return ImportBatch(
            tuple(row for index, row in enumerate(rows) if row and index not in frozen_indexes),
            tuple(row for index, row in enumerate(rows) if row and index in frozen_indexes),
            (*self._notices, *map(ImportNote, self._row_notices)),
            exported_serials=frozenset(self._exported_serials),
        )

    def _check_required_columns(self) -> Iterator[Problem]:
        headings = self._sheet.header.cells
        letters = (format_column_letter(column).lower() for column in range(len(headings)))
        known_headings = {
            *map(normalize_heading, headings),
            *map(resolve_heading_key, headings),
            *letters,
        }
        for heading in self._options.get("columns", {}).keys() - known_headings:
            yield Problem("columns", f'there is no column "{heading}"; see {", ".join(headings)}')
        if not self._rows or self._columns.problems:
            return
        location = self._sheet.header.get_location()
        if "name" not in self._index_by_key:
            yield Problem("name", "missing; add a column that names each row", location)
        if "status" not in self._index_by_key and "status" not in self._options:
            fix = "add the column, or give one status for all the rows"
            yield Problem("status", f"missing; {fix}", location)

    def _read_release(self, row_index: int) -> Release | None:
        """Parse one row. Return None for a planned row with zero cost, which will not be run."""
        row = self._rows[row_index]
        cells = {key: column[row_index] for key, column in self._parsed_columns.items()}
        raw = {key: cell.value for key, cell in cells.items() if cell.value is not None}
        problems = [Problem(key, str(cell.error)) for key, cell in cells.items() if cell.error]
        self._complete_values(raw, row, cells)
        problems += self._qualify_part(raw)
        adjacency = raw.pop(ADJACENCY_COLUMN, None)
        try:
            release = read_release(raw, self._session.dataset.records)
        except InputError as error:
            if not problems and _is_zero_cost_plan(raw, error):
                self._row_notices.append(
                    Problem("", "is skipped because its cost is 0", row.get_location())
                )
                return None
            invalid_keys = {problem.key for problem in problems}
            problems += (
                _suggest_ignore(cause, raw)
                for cause in error.problems
                if cause.key not in invalid_keys
            )
        else:
            self._rows_by_serial[release.serial] = row
            if self._is_export and (adjacency or release.status == PLANNED):
                self._exported_serials.add(release.serial)
            self._record_notices(release, row, cells)
            if is_count_missing(release, raw):
                if release.serial not in self._exported_serials:
                    problems.append(MISSING_COUNT_PROBLEM)
                notice = Problem("count", "is empty, and is read as 1")
                self._notices.append(ImportNote(self._locate_problem(notice, row), release))
            if not adjacency and uses_dataset_size_for_part(raw, self._session.dataset.records):
                fix = "give the size of the part, or rename this column to records_at_most"
                problems.append(Problem("records", f"is the size of the whole dataset; {fix}"))
        if problems := list(self._check_split_numbers(row)) or problems:
            raise InputError(*(self._locate_problem(problem, row) for problem in problems))
        if adjacency and release.status == SPENT and adjacency != self._session.dataset.adjacency:
            with locate_errors(row.get_location(self._index_by_key[ADJACENCY_COLUMN])):
                stated_adjacency = read_dataset({ADJACENCY_COLUMN: adjacency}).adjacency
            session_dataset = self._session.dataset
            check_dataset_compatibility(
                session_dataset._replace(adjacency=stated_adjacency), session_dataset
            )
        return release

    def _complete_values(
        self, raw: dict[str, object], row: SheetRow, cells: Mapping[str, ParsedCell]
    ) -> None:
        """Add the default status, the extra notes and the exact values to `raw`."""
        if "status" not in raw:
            raw["status"] = self._options.get("status")
        elif _is_frozen(cells["status"]):
            raw["status"] = PLANNED
        for column in self._columns.extra_note_columns:
            if (cell := row.get_cell(column)) and cell.lower() not in NULL_MARKERS:
                raw["note"] = "; ".join(
                    filter(None, (str(raw.get("note", "")), unescape_cell(cell)))
                )
        for pair in str(raw.pop(EXACT_COLUMN, "")).split():
            key, _, exact_text = pair.partition("=")
            with suppress(KeyError, ValueError):  # on error, keep the value of the cell
                raw[key] = restore_exact_value(
                    row.get_cell(self._index_by_key[key]), raw[key], exact_text
                )

    def _qualify_part(self, raw: dict[str, object]) -> list[Problem]:
        """Prefix a bare part with the heading of its column: "east" under "site" is "site/east"."""
        part = str(raw.get("part", ""))
        if not part or "/" in part:
            return []
        heading = self._sheet.header.get_cell(self._index_by_key["part"]).replace("/", " ")
        if not heading or resolve_heading_key(heading) == "part":
            return []
        raw["part"] = f"{heading}/{part}"
        if _OVERLAPPING_PART.search(part):
            fix = f'empty the cell to charge every part, or write "{raw["part"]}" if it is one'
            return [Problem("part", f'"{part}" may overlap other parts; {fix}')]
        return []

    def _record_notices(
        self, release: Release, row: SheetRow, cells: Mapping[str, ParsedCell]
    ) -> None:
        """Record each cell's remark, and each zero in a spend that needs `exact_zeros`."""
        is_confirmed = self._options.get("exact_zeros") or release.serial in self._exported_serials
        zero_problems = (
            {} if is_confirmed else {problem.key: problem for problem in check_zero_cost(release)}
        )
        for key, cell in cells.items():
            notice = cell.notice
            if cell.may_be_rounded and key in release.terms.mechanism.innermost.fields:
                notice = f'"{cell.value}" is read as exactly 0'
                if release.status == SPENT:
                    cause = f'"{cell.value}" may be a small cost that is shown rounded'
                    fix = "import the .xlsx, show every digit, or confirm that its zeros are exact"
                    zero_problems[key] = Problem(key, f"{cause}; {fix} (--exact-zeros)")
            if notice:
                self._notices.append(
                    ImportNote(self._locate_problem(Problem(key, notice), row), release)
                )
        if zero_problems:
            self._zero_problems[release.serial] = [
                self._locate_problem(problem, row) for problem in zero_problems.values()
            ]

    def _check_split_numbers(self, row: SheetRow) -> Iterator[Problem]:
        """Detect an unquoted decimal comma: 0,35 is two cells, and shifts the rest of `row`."""
        if self._sheet.separator == "," and len(row.cells) > len(self._sheet.header.cells):
            for key, column in self._index_by_key.items():
                integer_part, fractional_part = row.get_cell(column), row.get_cell(column + 1)
                if (
                    get_column_type(key) in (int, Fraction)
                    and integer_part.isdigit()
                    and _FRACTIONAL_DIGITS.fullmatch(fractional_part)
                ):
                    fix = f"if {integer_part},{fractional_part} is one number, quote it"
                    yield Problem(key, f"the row has too many cells; {fix}")

    def _locate_problem(self, problem: Problem, row: SheetRow) -> Problem:
        return problem._replace(place=row.get_location(self._index_by_key.get(problem.key)))


def _suggest_ignore(problem: Problem, raw: Mapping[str, object]) -> Problem:
    """Name the fix for a key that only describes how a declared guarantee was achieved."""
    is_declared = "mechanism" not in raw and not raw.keys().isdisjoint(GUARANTEE_KEYS)
    if is_declared and problem.key in DESCRIPTIVE_KEYS and problem.key in raw:
        fix = f"To charge the declared cost, give --ignore {problem.key}"
        return problem._replace(message=f"{problem.message}. {fix}")
    return problem


def _is_frozen(status: ParsedCell) -> bool:
    return str(status.value).lower() == FROZEN_PLAN_STATUS


def _is_zero_cost_plan(raw: Mapping[str, object], error: InputError) -> bool:
    """Return whether `raw` is a planned row that is invalid only because its cost is zero."""
    is_planned = str(raw["status"]).lower() == PLANNED
    if is_planned and all(problem.key in (*GUARANTEE_KEYS, "delta") for problem in error.problems):
        with suppress(ValueError):
            costs = [parse_number(raw[key]) for key in GUARANTEE_KEYS if key in raw]
            return bool(costs) and not any(costs)
    return False
