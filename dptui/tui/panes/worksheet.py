"""The calibrator and planner panes: a form, a result updated on each key, and named views."""

import asyncio
from functools import partial
from typing import ClassVar, Protocol

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.worker import WorkType

from dptui.accounting.balance import Balance
from dptui.model.session import Session
from dptui.presentation.blocks import Block, Section
from dptui.presentation.worksheets.result import WorksheetResult, build_budget_fit_note
from dptui.services.plan import build_replacement
from dptui.services.worksheets import get_usage_after_plan
from dptui.tui import tuning
from dptui.tui.dialogs.names import build_name_completers
from dptui.tui.panes.pane import Pane, build_pane_tabs, run_and_notify
from dptui.tui.widgets.block_view import COMPUTING_NOTE, BlockView, build_error_notes
from dptui.tui.widgets.editors import Editor
from dptui.tui.widgets.field_help import FieldHelp
from dptui.tui.widgets.form import Form, Values
from dptui.tui.widgets.key_bar import LOW_PRIORITY_HINTS, KeyItem
from dptui.tui.widgets.overflow import attach_overflow_indicator
from dptui.tui.widgets.panel import Panel
from dptui.tui.widgets.text_editor import TextEditor
from dptui.tui.workers import LatestResultWorker, run_in_thread
from dptui.tui.workspace import Workspace
from dptui.values.errors import DptuiError, InputError
from dptui.values.fields import Fields

_VIEW_KEYS, _VIEWS_WORKER_GROUP = "456789", "views"
_BORDER_ROWS, _HELP_ROWS = 2, 6
_MIN_TOP_HEIGHT, _MIN_VIEW_HEIGHT = 6, 5


class Worksheet(Protocol):
    """The interface of a module in `presentation.worksheets`."""

    FIELDS: Fields

    def get_default_inputs(self, session: Session) -> dict[str, str]: ...
    def get_visible_keys(self, inputs: Values) -> list[str]: ...
    def compute_result(self, inputs: Values, session: Session) -> WorksheetResult: ...
    def build_views(self, inputs: Values, balance: Balance) -> list[Section]: ...
    def take_remaining(self, inputs: Values, balance: Balance) -> dict[str, str]: ...


class WorksheetPane(Pane):
    _WIDE_LAYOUT_MIN_WIDTH = 110
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "leave_field", "leave the field, then a adds it to the ledger"),
        Binding("a", "send", "add to ledger", tooltip="Add this result to the ledger"),
        Binding("t", "take", "take all that remains", tooltip="Take all the budget that remains"),
        Binding("enter,escape", "return_to_form", "edit", key_display="enter"),
        Binding("right,v", "next_view(1)", "views", key_display="v", tooltip="Show the next view"),
        Binding("left", "next_view(-1)", "previous view", show=False),
        *(Binding(key, f"view({index})", show=False) for index, key in enumerate(_VIEW_KEYS)),
        Binding(
            "pagedown",
            "scroll_page(1)",
            "more",
            key_display="pgdn",
            priority=True,
            group=LOW_PRIORITY_HINTS,
        ),
        Binding("pageup", "scroll_page(-1)", "previous page", show=False, priority=True),
    ]

    def __init__(self, workspace: Workspace, id: str, worksheet: Worksheet) -> None:
        super().__init__(workspace, id)
        self._worksheet_key, self._worksheet = id, worksheet
        defaults = worksheet.get_default_inputs(workspace.session)
        inputs = self._saved_values = defaults | getattr(workspace.session, id)
        self.form = Form(
            self._get_fields,
            inputs,
            self._handle_edit,
            defaults,
            build_name_completers(workspace.session),
        )
        self._field_help = FieldHelp()
        self.result_view, self.view = BlockView(id="answer"), BlockView(id="worksheet-view")
        self._inputs_panel = Panel(self.form, self._field_help, id="inputs")
        self._result_panel = Panel(self.result_view, title="Result")
        self._views_panel = Panel(self.view, id="worksheet-views")
        self._result_worker = LatestResultWorker(self, self._show_error)
        self._views_worker = LatestResultWorker(
            self, lambda error: self.view.show(build_error_notes(error))
        )
        self._budget_check_worker = LatestResultWorker(self, self._show_error)
        self._budget_check_blocks: list[Block] = []
        self._views: list[Section] = []
        self._active_view_name, self._last_field_key = "", ""
        self._max_result_height = 0

    def _get_fields(self, inputs: Values) -> Fields:
        return {
            key: self._worksheet.FIELDS[key] for key in self._worksheet.get_visible_keys(inputs)
        }

    def compose(self) -> ComposeResult:
        yield from (self._inputs_panel, self._result_panel, self._views_panel)

    def on_mount(self) -> None:
        self._inputs_panel.show_tabs(build_pane_tabs(self._worksheet_key))
        attach_overflow_indicator(self._inputs_panel, self.form)
        attach_overflow_indicator(self._result_panel, self.result_view, "pgdn")
        attach_overflow_indicator(self._views_panel, self.view, "pgdn")
        self.watch(self.result_view, "virtual_size", self._update_row_heights, init=False)

    def on_resize(self) -> None:
        self.on_form_layout_changed()

    def on_form_layout_changed(self) -> None:
        self._max_result_height = 0
        self._update_row_heights()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if isinstance(event.widget, Editor):
            self._last_field_key = event.widget.field.key
        self._field_help.show_focused_help()
        self._update_row_heights()

    def _update_row_heights(self) -> None:
        """Allocate rows to the result first, and the remainder to the view.

        The result does not shrink during typing. On a short screen, a focused view gets nearly all
        rows.
        """
        height, is_wide = self.size.height, self.has_class("-beside")
        self._max_result_height = max(self._max_result_height, self.result_view.virtual_size.height)
        top_height = (
            max(self._max_result_height, 0 if is_wide else self.form.get_required_height(False))
            + _BORDER_ROWS
        )
        if self.view.has_focus and not self.is_tall:
            top_height = _MIN_TOP_HEIGHT
        elif height - top_height < _MIN_VIEW_HEIGHT:
            top_height = height - _BORDER_ROWS  # leave only the view tabs visible
        self.styles.grid_rows = f"{max(top_height, 0)} 1fr"
        form_height = (height - _HELP_ROWS if is_wide else top_height) - _BORDER_ROWS
        self._field_help.display = is_wide and self.form.get_required_height(False) <= form_height
        self.form.set_spacing(is_spaced := self.form.get_required_height(True) <= form_height)
        self.form.styles.max_height = self.form.get_required_height(is_spaced)

    def focus_content(self) -> None:
        """Focus the first field. It is a choice field, so digit keys still switch panes."""
        self.form.focus_field()

    def _handle_edit(self) -> None:
        self.workers.cancel_node(self.form)  # an edit cancels a running `action_take`
        values, previous = dict(self.form.values), self._saved_values
        edited = {key: text for key, text in values.items() if text != previous.get(key, "")}
        self._saved_values = values
        self.workspace.queue_inputs(
            self._worksheet_key,
            edited,
            {key: text for key, text in self.form.active_values.items() if text},
        )
        self._field_help.show_focused_help()
        self.show_session()

    def show_session(self) -> None:
        inputs, balance = self.form.active_values, self.workspace.balance

        def show_result(result: WorksheetResult) -> None:
            self.form.clear_errors()
            self.result_view.show([*result.blocks, *self._budget_check_blocks])
            if release := result.release:
                self._budget_check_worker.submit(
                    lambda: [
                        build_budget_fit_note(get_usage_after_plan(release, balance), balance)
                    ],
                    partial(self._show_budget_check, result),
                    partial(self._show_budget_check, result, [COMPUTING_NOTE]),
                )
            else:
                self._show_budget_check(result, [])
            work: WorkType[None] = partial(self._request_views, inputs, balance)
            self.run_worker(work, group=_VIEWS_WORKER_GROUP)

        self._cancel_dependent_workers()
        self._result_worker.submit(
            lambda: self._worksheet.compute_result(inputs, balance.session),
            show_result,
            self._show_pending,
        )

    async def _request_views(self, inputs: Values, balance: Balance) -> None:
        await asyncio.sleep(tuning.PAUSE_SECONDS if self._views else 0)
        views = partial(self._worksheet.build_views, inputs, balance)
        self._views_worker.submit(
            views, self._show_views, self._show_pending_views, synchronous=False
        )

    def _cancel_dependent_workers(self) -> None:
        self.workers.cancel_group(self, _VIEWS_WORKER_GROUP)
        self._budget_check_worker.cancel()
        self._views_worker.cancel()

    def _show_budget_check(self, result: WorksheetResult, blocks: list[Block]) -> None:
        self._budget_check_blocks = blocks
        self.result_view.show([*result.blocks, *blocks])

    def _show_pending(self) -> None:
        self.result_view.show([COMPUTING_NOTE])
        self._show_pending_views()

    def _show_pending_views(self) -> None:
        self._show_views([view._replace(blocks=[COMPUTING_NOTE]) for view in self._views])

    def _show_error(self, error: DptuiError) -> None:
        self._cancel_dependent_workers()
        self.result_view.show(self.form.show_error(error, allow_missing=True))
        self._show_views([view._replace(blocks=[]) for view in self._views])

    @property
    def _active_view_index(self) -> int:
        """The index of the active view, tracked by name because views vary with the inputs."""
        names = [view.heading for view in self._views]
        return names.index(self._active_view_name) if self._active_view_name in names else 0

    def _show_views(self, views: list[Section]) -> None:
        self._views = views
        self.view.show(views[self._active_view_index].blocks if views else [])
        tabs = enumerate(zip(_VIEW_KEYS, views, strict=False))
        self._views_panel.show_tabs(
            [
                KeyItem(key, key, view.heading, index == self._active_view_index)
                for index, (key, view) in tabs
            ]
        )

    def action_view(self, index: int) -> None:
        if index < len(self._views):
            self._active_view_name = self._views[index].heading
            self.view.scroll_home(animate=False, immediate=True)
            self._show_views(self._views)
            self.screen.set_focus(self.view)

    def action_next_view(self, offset: int) -> None:
        """Move by `offset` views. On a short screen, the first press expands the active view."""
        is_collapsed = not (self.view.has_focus or self.is_tall)
        self.action_view(
            (self._active_view_index + offset * (not is_collapsed)) % max(len(self._views), 1)
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "leave_field":
            return isinstance(self.screen.focused, TextEditor)
        return action != "return_to_form" or not self.form.has_focus_within

    def action_leave_field(self) -> None:
        self.screen.set_focus(self.result_view)

    def action_return_to_form(self) -> None:
        self.form.focus_field(self._last_field_key)

    def on_input_submitted(self) -> None:
        self.action_leave_field()

    def action_scroll_page(self, pages: int) -> None:
        is_result_clipped = self.result_view.max_scroll_y and not self.view.has_focus
        if not (is_result_clipped or self.view.size.height):
            self.action_view(self._active_view_index)
            return
        (self.result_view if is_result_clipped else self.view).scroll_pages(pages)

    def action_send(self) -> None:
        inputs, session = self.form.active_values, self.workspace.session

        async def add_to_plan() -> str:
            result = await run_in_thread(lambda: self._worksheet.compute_result(inputs, session))
            if (row := result.release) is None:
                raise InputError.for_key("", "The accountant does not support these parameters.")
            await self.workspace.edit_plan(
                f'adding "{row.name}"', lambda _: build_replacement(None, row)
            )
            self.post_message(self.ReleaseAdded(row))
            return f'Added "{row.name}" to the plan. Press 1 to see it, or u to undo.'

        run_and_notify(self, add_to_plan)

    def action_take(self) -> None:
        inputs, balance = dict(self.form.values), self.workspace.balance

        async def use_remaining_budget() -> str:
            self._result_worker.cancel()
            self._cancel_dependent_workers()
            self._show_pending()
            try:
                new_values = await run_in_thread(
                    lambda: self._worksheet.take_remaining(inputs, balance)
                )
            except DptuiError:
                self.show_session()
                raise
            self.form.set_values(new_values)
            return ""

        run_and_notify(self.form, use_remaining_budget)
