"""Imports JSON: an export, which has the keys of a session file, or a list of releases."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from copy import replace
from functools import cached_property
from typing import Any

from dptui.model.dataset import read_dataset
from dptui.model.import_batch import ImportBatch
from dptui.model.release import PLANNED, SPENT, Release, read_release
from dptui.model.session import Session
from dptui.storage.codec import read_format_version, read_top_level, require_table
from dptui.storage.migration import migrate_row
from dptui.storage.toml.parsing import FloatText
from dptui.tables.cost_checks import (
    MISSING_COUNT_PROBLEM,
    check_zero_cost,
    has_scopes,
    is_count_missing,
    raise_for_imported_rows,
)
from dptui.tables.running_totals import RunningTotals
from dptui.tables.source import (
    IMPORT_FIELDS,
    OPACUS_IMPORT_FIELDS,
    ImportOptions,
    check_dataset_compatibility,
    read_import_rows,
    reject_options,
)
from dptui.values.errors import InputError, Problem, locate_errors
from dptui.values.fields import Field, is_placeholder_reason, normalize_key


def parse_json(text: str) -> Any:
    """Parse `text`, keeping floats as text. Raise InputError if it is invalid or repeats a key."""
    try:
        return json.loads(
            text,
            parse_float=FloatText,
            parse_constant=FloatText,
            object_pairs_hook=_build_unique_object,
        )
    except json.JSONDecodeError as error:
        cause = f"not valid JSON: {error.msg} (at line {error.lineno}, column {error.colno})"
    except RecursionError:
        cause = "is nested too deeply to be a list of releases"
    except ValueError:
        cause = "holds a number with too many digits"
    raise InputError.for_key("", cause)


def _build_unique_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError.for_key(key, "is given twice; keep one")
    require_table(result)
    return result


class JsonSource:
    def __init__(self, document: object, session: Session, options: ImportOptions) -> None:
        self._session, self._options = session, options
        if not isinstance(document, dict):
            document = {"release": document}
        self._document, problems = read_top_level(document)
        for key in ("release", "frozen"):
            rows = self._document.setdefault(key, [])
            if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
                problems.append(Problem(key, 'must be a list like [{"name": …}, {"name": …}]'))
        if not isinstance(self._document.get("dataset", {}), dict):
            problems.append(Problem("dataset", 'must be an object like {"records": …}'))
        if problems:
            raise InputError(*problems)
        budget = self._document.get("budget")
        self._is_format_1 = read_format_version(document) == 1
        self._uses_basic_composition = (
            isinstance(budget, dict) and budget.get("accounting") == "basic"
        )
        self._is_export = self._document.keys() >= {"format", "budget", "dataset"}
        self._locations: dict[int, str] = {}
        self._zero_problems: dict[int, list[Problem]] = {}

    @property
    def _has_missing_status(self) -> bool:
        return not all(map(_has_status, self._document["release"]))

    def get_option_fields(self) -> list[Field]:
        keys = self._options.keys() & {"cumulative", "exact_zeros"}
        if self._has_missing_status:
            keys.add("status")
        with suppress(InputError):
            if self._running_totals.find_evidence():
                keys.add("cumulative")
        if self._zero_problems:
            keys.add("exact_zeros")
        return [field for key, field in IMPORT_FIELDS.items() if key in keys]

    def read(self) -> ImportBatch:
        is_cumulative = self._options.get("cumulative")
        imported = self._running_totals.select_charged_rows(
            is_cumulative, has_scopes(self._session)
        )
        raise_for_imported_rows(imported, self._zero_problems)
        return imported

    @cached_property
    def _running_totals(self) -> RunningTotals:
        return RunningTotals(self._read_all_rows(), lambda row, _: self._locations[row.serial])

    def _read_all_rows(self) -> ImportBatch:
        session, options = self._session, self._options
        reject_options(options, OPACUS_IMPORT_FIELDS, "is only for an Opacus history")
        reject_options(options, ("columns",), "is only for a table")
        if not self._has_missing_status:
            reject_options(options, ("status",), "every row already has a status")
        with locate_errors("dataset"):
            source_dataset = (
                read_dataset(self._document["dataset"]) if "dataset" in self._document else None
            )
        record_count = (source_dataset and source_dataset.records) or session.dataset.records
        releases = self._read_array("release", options.get("status"), record_count)
        if source_dataset and any(release.status == SPENT for release in releases):
            check_dataset_compatibility(source_dataset, session.dataset)
        exported_serials = frozenset(row.serial for row in releases if self._is_export)
        return ImportBatch(
            releases,
            self._read_array("frozen", PLANNED, record_count),
            exported_serials=exported_serials,
        )

    def _read_array(
        self, key: str, status: str | None, record_count: int | None
    ) -> tuple[Release, ...]:
        def read_row(row_number: int, row: Mapping[str, object]) -> Release:
            with locate_errors(location := f"{key} {row_number}"):
                if self._is_format_1:
                    row = migrate_row(row, record_count, self._uses_basic_composition)
                row = row if _has_status(row) else {**row, "status": status}
                release = read_release(row, record_count)
                if not self._is_export and is_count_missing(release, row):
                    raise InputError(MISSING_COUNT_PROBLEM)
            self._locations[release.serial] = location
            is_confirmed = self._is_export or self._options.get("exact_zeros")
            if not is_confirmed and (zero_problems := list(check_zero_cost(release))):
                self._zero_problems[release.serial] = [
                    problem._replace(place=location) for problem in zero_problems
                ]
            if release.over_budget_reason and is_placeholder_reason(release.over_budget_reason):
                return replace(release, over_budget_reason=None)
            return release

        return read_import_rows(self._document[key], read_row)


def _has_status(row: Mapping[str, object]) -> bool:
    return any(normalize_key(key) == "status" and value for key, value in row.items())
