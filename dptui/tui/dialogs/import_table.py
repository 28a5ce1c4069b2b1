"""The dialog that imports releases from a file."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from textual.binding import Binding, BindingType

from dptui.model.import_batch import NEW_PART_FIELD, ImportBatch
from dptui.model.release import PLANNED
from dptui.model.session import Session
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.presentation.blocks import Block, Note
from dptui.presentation.import_preview import build_encoding_preview, build_import_preview
from dptui.services.changes import NewPartError, assess_plan_change, create_audit_info
from dptui.storage import files
from dptui.tables.importing import IMPORT_FIELDS, ImportFile
from dptui.tui.dialogs.form_dialog import SessionDialog, describe_plan_projection
from dptui.tui.dialogs.paths import make_path_field, parse_path_field
from dptui.tui.widgets.block_view import build_error_notes
from dptui.tui.widgets.form import Values
from dptui.tui.widgets.text_editor import Completer
from dptui.tui.workers import run_in_thread
from dptui.tui.workspace import Workspace
from dptui.values.errors import InputError, OverBudgetError
from dptui.values.fields import Field, Fields, index_fields
from dptui.values.formatting import pluralize

_COMMON_ENCODINGS = ("cp1252", "cp1250", "cp1251", "gbk", "cp932", "cp949", "big5", "mac-roman")


class ImportDialog(SessionDialog[str]):
    """Adds a field for each option that the file leaves ambiguous, such as a column mapping."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "submit", "import all", priority=True)
    ]
    PREVIEW_ROWS = 7

    def __init__(self, workspace: Workspace) -> None:
        self._path_text = ""
        self._option_fields: Fields = {}
        self._encoding_preview: list[Block] = []
        self._cached_file: tuple[object, ImportFile] | None = None
        help_text = "A CSV, TSV or .xlsx table, an exported JSON ledger, or an Opacus history."
        super().__init__(workspace, "Import releases", index_fields(make_path_field(help_text)), {})

    def get_fields(self, values: Values) -> Fields:
        return {**self._fields, **self._option_fields}

    def get_completers(self) -> Mapping[str, Completer]:
        return {**super().get_completers(), "encoding": lambda _: _COMMON_ENCODINGS}

    def build_persistent_notes(self, values: Values) -> list[Block]:
        return self._encoding_preview

    def update_preview(self) -> None:
        """Reset the import options when the path changes, since they are specific to a file."""
        if (path_text := self.form.values.get("file", "")) != self._path_text:
            self._path_text, self._option_fields, self._encoding_preview = path_text, {}, []
            self.form.set_values({key: "" for key in self.form.values if key != "file"})
        else:
            super().update_preview()

    def _open_file(self, values: Values) -> ImportFile:
        path = parse_path_field(values)
        if not path.is_file():
            raise InputError.for_key("file", f"there is no file {path}")
        version, cached = (path, files.get_file_signature(path)), self._cached_file
        if cached is None or cached[0] != version:
            self._cached_file = cached = version, ImportFile(path)
        return cached[1]

    def _append_releases(self, session: Session, values: Values) -> tuple[Session, ImportBatch]:
        options = _extract_import_options(values)
        with self.track_progress():
            file = self._open_file(values)
            option_fields = index_fields(
                *map(_promote_choice_field, file.get_option_fields(session, options).values())
            )
            # `encoding` is an option if the file is not valid UTF-8, or if it has a value.
            encodings = _COMMON_ENCODINGS if "encoding" in option_fields else ()
            selected_encoding = [options["encoding"]] if "encoding" in options else []
            lines = file.preview_encodings(selected_encoding) or file.preview_encodings(encodings)
            option_fields["encoding"] = IMPORT_FIELDS["encoding"]._replace(
                is_advanced=not encodings
            )
            option_fields["ignore"] = IMPORT_FIELDS["ignore"]._replace(is_advanced=True)
            if values.get(NEW_PART_FIELD.key):
                option_fields[NEW_PART_FIELD.key] = NEW_PART_FIELD
            raise_if_cancelled()
            self._option_fields, self._encoding_preview = (
                option_fields,
                build_encoding_preview(lines),
            )
            try:
                return file.append_releases(session, options, create_audit_info())
            except NewPartError:
                self._option_fields = option_fields | index_fields(NEW_PART_FIELD)
                raise

    def build_preview(self, values: Values) -> Iterator[Block]:
        session = self.workspace.session
        try:
            after, rows = self._append_releases(session, values)
        except (OverBudgetError, NewPartError) as error:  # the parsed rows may show the cause
            yield from build_error_notes(error)
            rows = self._open_file(values).read(session, _extract_import_options(values))
        else:
            assessment = assess_plan_change(session, after)
            yield describe_plan_projection(assessment.balance)
            yield from (Note(notice, "warning") for notice in assessment.notices)
        yield from build_import_preview(rows)

    async def submit(self, values: Values) -> str:
        _, imported = await run_in_thread(
            lambda: self._append_releases(self.workspace.session, values)
        )
        if not (rows := imported.releases):
            raise InputError.for_key("file", "holds nothing new")
        await self.workspace.commit(lambda session: self._append_releases(session, values)[0])
        planned = [row for row in rows if row.status == PLANNED]
        self.workspace.push_undo_for_added_rows("importing the planned rows", planned)
        skipped_count = imported.skipped_count
        skipped_text = f" Skipped {skipped_count:,} that the ledger had." * bool(skipped_count)
        undo_hint = " Press u to take the planned ones out again." * bool(planned)
        return f"Imported {pluralize(len(rows), 'release')}.{skipped_text}{undo_hint}"


def _extract_import_options(values: Values) -> dict[str, str]:
    return {key: text for key, text in values.items() if text and key != "file"}


def _promote_choice_field(field: Field) -> Field:
    """Make `field` non-advanced if it is a choice, which requires a value."""
    return field._replace(is_advanced=field.is_advanced and not field.choices)
