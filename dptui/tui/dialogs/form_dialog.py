"""Form dialogs, which update a preview on each edit and submit on enter."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dptui.accounting.balance import Balance
from dptui.presentation.balance import build_usage_note
from dptui.presentation.blocks import Block, Note
from dptui.tables.progress import Progress, listen_to_progress
from dptui.tui.dialogs.dialog import Dialog
from dptui.tui.dialogs.paths import list_path_completions
from dptui.tui.type_ahead import SAVE_WORKER_GROUP
from dptui.tui.widgets.block_view import COMPUTING_NOTE, BlockView
from dptui.tui.widgets.field_help import FieldHelp
from dptui.tui.widgets.form import AdvancedFieldsToggle, Form, Values
from dptui.tui.widgets.overflow import attach_overflow_indicator
from dptui.tui.widgets.panel import Panel
from dptui.tui.widgets.text_editor import Completer
from dptui.tui.workers import LatestResultWorker
from dptui.tui.workspace import Workspace
from dptui.values.errors import DptuiError
from dptui.values.fields import Fields

_BUSY_INDICATOR_DELAY_SECONDS = 0.3
_WIDE_LAYOUT_MIN_WIDTH = 116
_HEADER_AND_FOOTER_ROWS = 4
"""The rows of the balance header above a dialog and of the key bar below it."""
_BORDER_ROWS, _HELP_ROWS = 2, 3
_MIN_UNCOVERED_ROWS = 5


def describe_plan_projection(balance: Balance) -> Note:
    """Describe the projected usage of the violated limit, if any, else of the budget."""
    return build_usage_note(balance, balance.first_violation or balance.projected)


class FormDialog[Result](Dialog[Result]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "submit", "save", priority=True),
        Binding("escape", "cancel", "cancel"),
        Binding("pagedown", "scroll_page(1)", "more", show=False, priority=True),
        Binding("pageup", "scroll_page(-1)", "previous page", show=False, priority=True),
    ]
    AUTO_FOCUS = "TextEditor, ChoiceEditor"
    IS_SUBMIT_CANCELLABLE: ClassVar[bool] = False
    """False for a session change, whose result would go unreported after cancellation."""

    PREVIEW_ROWS: ClassVar[int] = 3
    """The minimum preview height when the form is long. If 0, only errors are shown."""

    def __init__(self, heading: str, fields: Fields, values: Values) -> None:
        super().__init__(heading)
        self._fields = fields
        self.form = Form(
            self.get_fields, values, self.update_preview, completers=self.get_completers()
        )
        self.preview_view = BlockView(id="outcome", can_focus=False)
        self._preview_panel = Panel(
            self.preview_view, title="Preview" * bool(self.PREVIEW_ROWS), id="preview"
        )
        self._field_help = FieldHelp()
        self._preview_worker = LatestResultWorker(self, self._show_error)
        self._allows_missing_values, self._is_submitting, self._is_busy = True, False, False
        self._max_preview_height = self.PREVIEW_ROWS

    def get_completers(self) -> Mapping[str, Completer]:
        """Return the autocompletion source for each field key. The → key accepts a completion."""
        return {"file": list_path_completions}

    def get_fields(self, values: Values) -> Fields:
        """Return the fields to display for the current `values`."""
        return self._fields

    def build_preview(self, values: Values) -> Iterable[Block]:
        """Describe the effect of submitting `values`. May run off the UI thread."""
        return ()

    def build_persistent_notes(self, values: Values) -> list[Block]:
        """Return the notes shown below the preview, even if `values` is incomplete."""
        return []

    async def submit(self, values: Values) -> Result | None:
        """Perform the dialog's operation.

        Args:
            values: The text of each visible field, by key.

        Returns:
            The result with which to dismiss the dialog, or None to keep it open.

        Raises:
            DptuiError: The operation was rejected. The form stays open and keeps its input.
        """
        raise NotImplementedError

    def compose_body(self) -> ComposeResult:
        yield self.form
        yield self._field_help

    def compose_extra_panels(self) -> ComposeResult:
        yield self._preview_panel

    def on_mount(self) -> None:
        attach_overflow_indicator(self.frame, self.form)
        attach_overflow_indicator(self._preview_panel, self.preview_view, "pgdn, pgup")
        self.watch(self.preview_view, "virtual_size", self._update_layout, init=False)
        self.update_preview()
        self._update_layout()

    def on_resize(self) -> None:
        self._update_layout()

    def on_form_layout_changed(self) -> None:
        self._update_layout()

    def _update_layout(self) -> None:
        """Lay out the preview below the form, or beside it if the height is insufficient.

        The preview never shrinks, so that the layout is stable during typing.
        """
        if self.preview_view.blocks:
            self._max_preview_height = max(
                self._max_preview_height, self.preview_view.virtual_size.height, 1
            )
        preview_height = self._max_preview_height and self._max_preview_height + _BORDER_ROWS
        reserved_height = min(preview_height, max(self.PREVIEW_ROWS, 2) + _BORDER_ROWS)
        compact_height, spaced_height = (
            self.form.get_required_height(is_spaced) + _HELP_ROWS + _BORDER_ROWS
            for is_spaced in (False, True)
        )
        available_height = max(self.app.size.height - _HEADER_AND_FOOTER_ROWS, 0)

        is_wide = (
            self.app.size.width >= _WIDE_LAYOUT_MIN_WIDTH
            and spaced_height + reserved_height > available_height
        )
        max_height = available_height if is_wide else max(available_height - reserved_height, 0)
        frame_height = (
            spaced_height if spaced_height <= max_height else min(compact_height, max_height)
        )
        self.form.set_spacing(spaced_height <= max_height)
        if is_wide:
            frame_height = preview_height = min(max(frame_height, preview_height), available_height)
        elif (
            preview_height
            and available_height - frame_height - preview_height < _MIN_UNCOVERED_ROWS
        ):
            preview_height = available_height - frame_height
        self.set_class(is_wide, "-beside")
        self.frame.styles.height, self._preview_panel.styles.height = frame_height, preview_height
        self._preview_panel.display = bool(preview_height)

    def on_descendant_focus(self) -> None:
        self._field_help.show_focused_help()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "submit" or not isinstance(self.focused, AdvancedFieldsToggle)

    def update_preview(self) -> None:
        self._field_help.show_focused_help()
        values, self._is_busy = self.form.active_values, True
        self._preview_worker.submit(
            lambda: list(self.build_preview(values)),
            self._show_preview,
            lambda: self.preview_view.show([COMPUTING_NOTE]),
        )

    def _show_preview(self, blocks: list[Block]) -> None:
        self.form.update_fields()  # computing the preview can add fields
        self.form.clear_errors()
        self._show_blocks(blocks)

    def _show_error(self, error: DptuiError) -> None:
        self.form.update_fields()
        self._show_blocks(self.form.show_error(error, self._allows_missing_values))

    def _show_blocks(self, blocks: list[Block]) -> None:
        self._is_busy = False
        self._preview_panel.show_subtitle("")
        self.preview_view.show([*blocks, *self.build_persistent_notes(self.form.active_values)])
        if self.preview_view.blocks and not self._preview_panel.display:
            self._update_layout()

    def track_progress(self) -> AbstractContextManager[None]:
        """Return a context manager that displays the progress reports of a worker thread."""
        return listen_to_progress(partial(self.call_later, self._show_progress))

    def _show_progress(self, progress: Progress) -> None:
        if self._is_busy:  # a progress report can arrive after the result
            self._preview_panel.show_subtitle(str(progress))

    def action_scroll_page(self, pages: int) -> None:
        self.preview_view.scroll_pages(pages)

    def action_submit(self) -> None:
        if not self._is_submitting:  # a repeated enter must not record a spend twice
            self._is_submitting = True
            self.run_worker(self._run_submit(), group=SAVE_WORKER_GROUP)

    def action_cancel(self) -> None:
        if self.IS_SUBMIT_CANCELLABLE or not self._is_submitting:
            self.close(None)

    async def _run_submit(self) -> None:
        self._preview_worker.cancel()
        self._is_busy = True
        busy_timer = self.set_timer(
            _BUSY_INDICATOR_DELAY_SECONDS, lambda: self.preview_view.show([COMPUTING_NOTE])
        )
        try:
            result = await self.submit(self.form.active_values)
        except DptuiError as error:
            self._allows_missing_values = False
            self._show_error(error)
            self.form.focus_invalid_field(error)
        else:
            if result is not None:
                self.close(result)
                return
            self.update_preview()
        finally:
            busy_timer.stop()
        self._is_submitting = False


class SessionDialog[Result](FormDialog[Result]):
    """A form that edits the open session. Its preview tracks concurrent writers' changes."""

    def __init__(self, workspace: Workspace, heading: str, fields: Fields, values: Values) -> None:
        self.workspace, self._previewed_state = (
            workspace,
            (workspace.snapshot, workspace.load_error),
        )
        super().__init__(heading, fields, values)

    def on_mount(self) -> None:
        self.workspace.listeners.append(self._refresh_if_stale)

    def on_unmount(self) -> None:
        self.workspace.listeners.remove(self._refresh_if_stale)

    def _refresh_if_stale(self) -> None:
        previous, self._previewed_state = (
            self._previewed_state,
            (self.workspace.snapshot, self.workspace.load_error),
        )
        if previous != self._previewed_state and not self._is_submitting:
            self.update_preview()
