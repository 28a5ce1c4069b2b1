"""Imports releases from a table, a workbook, a JSON export or an Opacus history."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.spends import append_imported_rows
from dptui.model.identity import has_same_loss
from dptui.model.import_batch import ImportBatch, ImportNote
from dptui.model.release import PLANNED, SPENT, Release
from dptui.model.session import Session, format_release_location
from dptui.storage import files
from dptui.tables.cost_checks import has_scopes
from dptui.tables.delimited import decode_text, read_delimited
from dptui.tables.headings import normalize_heading, resolve_heading_key
from dptui.tables.json_source import JsonSource, parse_json
from dptui.tables.opacus_history import OpacusHistorySource
from dptui.tables.sheet import HeadingResolver
from dptui.tables.source import (
    IMPORT_FIELDS,
    ImportOptions,
    ImportSource,
    parse_import_options,
    reject_options,
)
from dptui.tables.table_source import TableSource
from dptui.tables.workbook import WorkbookReader
from dptui.values.errors import InputError, Problem, locate_errors
from dptui.values.fields import Field, index_fields, normalize_name

__all__ = ["IMPORT_FIELDS", "ImportFile"]

_UNSUPPORTED_SUFFIXES = {
    (".xls", ".xlsb", ".ods", ".numbers"): "is in an unsupported workbook format; save it as .xlsx",
    (".pkl", ".pickle", ".pt", ".pth", ".ckpt"): "is a pickle, which could run code; dump the "
    "history with json.dump(accountant.history, file)",
    (".toml",): "is a session; export it first",
}
_TIMESTAMP_TOLERANCE = timedelta(minutes=1)
"""A spreadsheet may save a timestamp without its seconds."""


class ImportFile:
    """A snapshot of the file at `path`. Each parsing stage is cached until its options change."""

    def __init__(self, path: Path) -> None:
        for suffixes, message in _UNSUPPORTED_SUFFIXES.items():
            if path.suffix.lower() in suffixes:
                raise InputError.for_key("", message).add_location(str(path))
        self.path, self._data = path, files.read_bytes(path)
        self._is_workbook = self._data.startswith(b"PK\3\4") or path.suffix.lower() == ".xlsx"
        self._cache: dict[str, tuple[object, Any]] = {}

    def get_option_fields(
        self, session: Session, raw_options: Mapping[str, object]
    ) -> dict[str, Field]:
        """Return the fields of the options that apply to this file, given `raw_options`.

        An invalid file raises no error here; `read` reports it.
        """
        fields = [IMPORT_FIELDS["encoding"]] if raw_options.get("encoding") else []
        try:
            options = parse_import_options(raw_options)
            if (
                self._is_workbook
                and len(sheet_names := self._get_workbook(options).table_sheet_names) > 1
            ):
                fields.append(IMPORT_FIELDS["sheet"]._replace(choices=tuple(sheet_names)))
            fields += self._get_source(session, options).get_option_fields()
        except InputError as error:
            invalid_keys = {problem.key for problem in error.problems if not problem.place}
            option_keys = invalid_keys | {key for key, value in raw_options.items() if value}
            fields = [
                *(field for key, field in IMPORT_FIELDS.items() if key in option_keys),
                *fields,
            ]
        return index_fields(*fields)

    def read(self, session: Session, raw_options: Mapping[str, object]) -> ImportBatch:
        """Return the rows that `session` does not have yet.

        Args:
            session: The session that will receive the rows.
            raw_options: Unparsed values for the keys of `IMPORT_FIELDS` and the per-column options.

        Raises:
            InputError: An option or a row is invalid. It lists every problem.
            AlreadyRecordedError: An Opacus history is already in the ledger.
        """
        options = parse_import_options(raw_options)

        def read_new_rows() -> ImportBatch:
            imported = self._get_source(session, options).read()
            if self._is_workbook and len(self._get_workbook(options).table_sheet_names) > 1:
                name = self._get_workbook(options).select_sheet(options.get("sheet"))
                notice = ImportNote(Problem("", "is the only sheet imported", f'sheet "{name}"'))
                imported = imported._replace(import_notes=(notice, *imported.import_notes))
            return _skip_recorded_rows(session, imported)

        with locate_errors(self.path):
            return self._get_cached("rows", (session, options), read_new_rows)

    def append_releases(
        self, session: Session, raw_options: Mapping[str, object], audit_info: AuditInfo
    ) -> tuple[Session, ImportBatch]:
        """Return `session` with all the new rows, and the result of `read`. Nothing is saved.

        Raises:
            InputError: An option or a row is invalid.
            AlreadyRecordedError: A spend is already in the ledger.
            OverBudgetError: The spends exceed the budget or a limit.
        """
        imported = self.read(session, raw_options)
        new_part = parse_import_options(raw_options).get("new_part", False)
        updated_session = append_imported_rows(
            session,
            [_fill_audit_fields(row, session, audit_info) for row in imported.releases],
            audit_info,
            imported.frozen,
            new_part=new_part,
            planned=imported.planned,
            allow_duplicates=imported.allows_duplicates,
            exported_serials=imported.exported_serials,
        )
        return updated_session, imported

    def preview_encodings(self, encodings: Iterable[str]) -> dict[str, str]:
        """Return the first non-ASCII line in each of `encodings` in which it is valid."""
        line = next(
            (raw_line for raw_line in self._data.splitlines() if not raw_line.isascii()), None
        )
        previews = {}
        for encoding in encodings:
            if line and not self._is_workbook:
                with suppress(InputError):
                    previews[encoding] = decode_text(line, encoding)
        return previews

    def _get_cached[Value](self, stage: str, inputs: object, compute: Callable[[], Value]) -> Value:
        entry = self._cache.get(stage)
        if entry is None or entry[0] != inputs:
            self._cache[stage] = entry = inputs, compute()
        value: Value = entry[1]
        return value

    def _get_workbook(self, options: ImportOptions) -> WorkbookReader:
        inputs = options.get("columns")
        return self._get_cached(
            "workbook", inputs, lambda: WorkbookReader(self._data, _build_heading_resolver(options))
        )

    def _get_source(self, session: Session, options: ImportOptions) -> ImportSource:
        return self._get_cached(
            "source", (session, options), lambda: self._create_source(session, options)
        )

    def _create_source(self, session: Session, options: ImportOptions) -> ImportSource:
        inputs = [options.get(key) for key in ("columns", "sheet", "encoding")]
        if self._is_workbook:
            workbook = self._get_workbook(options)
            sheet = self._get_cached(
                "sheet", inputs, lambda: workbook.read(workbook.select_sheet(options.get("sheet")))
            )
            return TableSource(sheet, session, options)
        reject_options(options, ("sheet",), "is only for a workbook")
        text = self._get_cached(
            "text", inputs, lambda: decode_text(self._data, options.get("encoding"))
        )
        if not text.strip():
            raise InputError.for_key("", "is empty")
        suffix = self.path.suffix.lower()
        looks_like_json = suffix not in (".csv", ".tsv") and text.lstrip().startswith(("{", "["))
        if suffix != ".json" and not looks_like_json:
            sheet = self._get_cached(
                "sheet", inputs, lambda: read_delimited(text, _build_heading_resolver(options))
            )
            return TableSource(sheet, session, options)
        document = self._get_cached("document", inputs, lambda: parse_json(text))
        if OpacusHistorySource.is_history(document):
            return OpacusHistorySource(document, self.path.stem, session, options)
        return JsonSource(document, session, options)


def _fill_audit_fields(row: Release, session: Session, audit_info: AuditInfo) -> Release:
    """Default a spend's `by` and `at` to `audit_info` if the session has periods or limits."""
    if row.status != SPENT or not has_scopes(session):
        return row
    is_by_user = any(limit.by for limit in session.limits)
    by = row.by or (audit_info.by if is_by_user else None)
    return replace(row, by=by, at=row.at or (None if row.date else audit_info.at))


def _build_heading_resolver(options: ImportOptions) -> HeadingResolver:
    renames = options.get("columns", {})
    return lambda heading: renames.get(normalize_heading(heading)) or resolve_heading_key(heading)


def _skip_recorded_rows(session: Session, imported: ImportBatch) -> ImportBatch:
    """Drop the rows whose id is in `session`, and match spends to their planned rows by id.

    Raises:
        InputError: A known id is on too many rows, or belongs to a different release.
    """
    rows_by_id: dict[str | None, list[Release]] = {}
    for existing in reversed(session.releases):
        if existing.id:
            rows_by_id.setdefault(existing.id, []).append(existing)
    if not rows_by_id:
        return imported
    new_rows, planned, problems = [], dict(imported.planned), []
    for row in imported.releases:
        if row.id not in rows_by_id:
            new_rows.append(row)
            continue
        if not rows_by_id[row.id]:  # skipping both would charge one release for two
            cause = (
                f'"{row.id}" is on more than one row; if each was published, give each a unique id'
            )
            problems.append(Problem("id", cause, format_release_location(row)))
            continue
        existing = rows_by_id[row.id].pop()
        if normalize_name(existing.name) != normalize_name(row.name):
            fix = "if it is another release, give it another id"
            cause = f'"{row.id}" belongs to "{existing.name}" ({existing.status}); {fix}'
            problems.append(Problem("id", cause, format_release_location(row)))
        elif (existing.status, row.status) == (PLANNED, SPENT) and row.count == existing.count:
            new_rows.append(row)
            planned[row.serial] = existing
        elif difference := _describe_difference(existing, row, session):
            cause = f'"{row.id}" belongs to "{existing.name}" ({existing.status}), {difference}'
            problems.append(Problem("id", cause, format_release_location(row)))
    if problems:
        raise InputError(*problems)
    new_serials = {row.serial for row in new_rows}
    notices = (
        notice
        for notice in imported.import_notes
        if notice.release is None or notice.release.serial in new_serials
    )
    return imported._replace(
        releases=tuple(new_rows),
        frozen=() if imported.frozen == session.frozen else imported.frozen,
        import_notes=tuple(notices),
        skipped_count=len(imported.releases) - len(new_rows),
        planned=planned,
    )


def _describe_difference(existing: Release, row: Release, session: Session) -> str:
    """Return a clause that says how `row` differs from `existing`, or "" if they match."""
    if row.status not in (existing.status, PLANNED):
        return f"but is {row.status} here"
    differences = {
        "terms": not has_same_loss(existing.terms, row.terms, session.dataset),
        "count": existing.count != row.count,
        "date": row.status != PLANNED and row.date not in (None, existing.date),
        "reads": row.status != PLANNED and row.reads not in (None, existing.reads),
        "repeat": row.status != PLANNED
        and row.count > 1
        and row.repeat not in (None, existing.repeat),
        "tags": row.status != PLANNED and not set(row.tags) <= set(existing.tags),
        "by": bool(
            row.by and existing.by and normalize_name(row.by) != normalize_name(existing.by)
        ),
        "at": bool(row.at and existing.at and abs(row.at - existing.at) >= _TIMESTAMP_TOLERANCE),
    }
    differing_keys = " and ".join(key for key, is_different in differences.items() if is_different)
    return differing_keys and f"which differs in its {differing_keys}"
