"""File dialogs: open, save as, export and report."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from dptui.presentation.blocks import Block, Note
from dptui.storage import files
from dptui.storage.session_file import SessionFile
from dptui.tables.exporting import EXPORT_FORMATS, export_session
from dptui.tables.output_format import normalize_format_name, select_output_format
from dptui.tui.dialogs.form_dialog import FormDialog
from dptui.tui.dialogs.paths import find_unused_path, make_path_field, parse_path_field
from dptui.tui.widgets.form import Values
from dptui.tui.workers import run_in_thread
from dptui.tui.workspace import Workspace
from dptui.values.errors import InputError
from dptui.values.fields import index_fields, make_choice_field
lazy from dptui.presentation.report import format_report


class OpenDialog(FormDialog[Path]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "submit", "open", priority=True)]
    PREVIEW_ROWS = 0

    def __init__(self) -> None:
        super().__init__(
            "Open a session", index_fields(make_path_field("The session to open.")), {}
        )

    async def submit(self, values: Values) -> Path:
        path = parse_path_field(values, ".toml")
        if not path.is_file():
            raise InputError.for_key("file", f"there is no file {path}")
        return path


class CopyDialog(FormDialog[Path]):
    """Writes a session's text, including comments, to a new file."""

    def __init__(
        self,
        heading: str,
        stem: str,
        get_text: Callable[[], str],
        note: Note,
        source: Path | None = None,
    ) -> None:
        """The copy's permissions are at most those of `source`, which is None for an example."""
        self._get_text, self._note, self._source = get_text, note, source
        fields = index_fields(
            make_path_field("Where the copy is saved. No file is ever overwritten.")
        )
        super().__init__(heading, fields, {"file": str(find_unused_path(stem, ".toml"))})

    def build_persistent_notes(self, values: Values) -> list[Block]:
        return [self._note]

    async def submit(self, values: Values) -> Path:
        path = parse_path_field(values, ".toml")
        if self._source:
            await run_in_thread(
                lambda: files.create_derived_file(path, self._get_text(), self._source)
            )
        else:
            await run_in_thread(lambda: files.create_file(path, self._get_text()))
        return path


class WriteOutputDialog(FormDialog[str]):
    """Writes an export or a report."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "submit", "write", priority=True)]
    IS_SUBMIT_CANCELLABLE = True

    def __init__(
        self,
        heading: str,
        stem: str,
        formats: Sequence[str],
        render_content: Callable[[str], str | bytes],
        source: Path,
    ) -> None:
        self._content_renderer, self._source = render_content, source
        self._confirmed_path: Path | None = None
        fields = index_fields(
            make_choice_field("format", "Format", formats, "The kind of file to write."),
            make_path_field("Where to write it. The format's extension is added if it has none."),
        )
        super().__init__(heading, fields, {"format": formats[0], "file": stem})

    def update_preview(self) -> None:
        """Select the format that matches the file extension, if any."""
        values = self.form.values
        implied = normalize_format_name(values["file"].rpartition(".")[2]) * ("." in values["file"])
        if implied in self.form.fields["format"].choices and implied != values["format"]:
            self.form.set_values({"format": implied})
        else:
            super().update_preview()

    def _parse_output_path(self, values: Values) -> Path:
        output_format = values["format"]
        path = parse_path_field(
            values, ".md" if output_format == "markdown" else f".{output_format}"
        )
        try:
            select_output_format(path, output_format, [output_format])
        except InputError as error:
            raise InputError.for_key("file", error.problems[0].message) from None
        return path

    def build_preview(self, values: Values) -> Iterator[Block]:
        path = self._parse_output_path(values)
        if path.exists():
            yield Note(f"{path} exists already.", "warning")
        else:
            yield Note(f"Writes {path}.")

    async def submit(self, values: Values) -> str:
        path = self._parse_output_path(values)
        if path.exists() and path != self._confirmed_path:
            self._confirmed_path = path
            raise InputError.for_key("", f"{path} exists. Press enter again to replace it.")

        def write_file() -> None:
            with self.track_progress():
                files.write_output(path, self._content_renderer(values["format"]), self._source)

        await run_in_thread(write_file)
        return f"Wrote {path.absolute()}."


def create_export_dialog(workspace: Workspace) -> WriteOutputDialog:
    path = workspace.file.path
    return WriteOutputDialog(
        "Export the ledger",
        f"{path.stem}-ledger",
        EXPORT_FORMATS,
        lambda output_format: export_session(workspace.session, output_format),
        path,
    )


def create_report_dialog(workspace: Workspace) -> WriteOutputDialog:
    def render_content(output_format: str) -> str:
        file = SessionFile(workspace.file.path)  # re-read, so that the hash matches the text
        return format_report(file.read(), file.path.name, file.text, output_format)

    path, formats = workspace.file.path, ("html", "markdown")
    return WriteOutputDialog(
        "Write the audit report", f"{path.stem}-report", formats, render_content, path
    )
