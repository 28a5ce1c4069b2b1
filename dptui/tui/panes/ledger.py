"""The ledger pane: the release table, the details of the cursor row, and a summary view."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dptui.accounting.capacity import find_max_epsilon
from dptui.model.release import Release
from dptui.presentation.balance import has_distinct_max_epsilon
from dptui.presentation.release import format_noise_summary
from dptui.tui.listing import GroupHeader
from dptui.tui.panes.ledger_edits import LedgerEditActions
from dptui.tui.panes.ledger_order import LedgerOrderActions
from dptui.tui.panes.ledger_views import LEDGER_VIEWS, ViewContext, build_entry_details
from dptui.tui.panes.pane import build_pane_tabs
from dptui.tui.widgets.block_view import BlockView
from dptui.tui.widgets.key_bar import KeyHintProvider
from dptui.tui.widgets.ledger_table import LedgerTable
from dptui.tui.widgets.panel import Panel
from dptui.tui.widgets.text_editor import TextEditor
from dptui.tui.widgets.view_panel import ViewPanel
from dptui.tui.workers import LatestResultWorker
from dptui.tui.workspace import Workspace
from dptui.values import fields
from dptui.values.fields import Field
from dptui.values.formatting import PENDING, format_rounded_down

_FILTER_FIELD = Field(
    "filter",
    "Find",
    fields.parse_text,
    "Lists only the rows that contain all these words, in their name, status, mechanism, tags, "
    "partition, date, note, id or author. The totals still count every row.",
    "find: words in a name, status, mechanism, tag, partition, date or note",
)
_BORDER_ROWS, _HEADER_AND_FOOTER_ROWS = 2, 4
_SMALL_TABLE_HEIGHT, _COLLAPSED_TABLE_HEIGHT = 11, 3
"""Table heights with the header row: on a small screen, and while a view has the focus."""


def _format_view_action(key: str) -> str:
    return f"view('{key}')"


class LedgerPane(LedgerOrderActions, LedgerEditActions, KeyHintProvider):
    _WIDE_LAYOUT_MIN_WIDTH = 120
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "clear", "clear", tooltip="Clear the selection, or else the filter"),
        Binding("s", "screen.step", "step", tooltip="Step through the plan"),
        Binding("slash", "filter", "find", tooltip="Find and filter releases"),
        Binding("space", "select", "select", tooltip="Select the row or the group"),
        Binding("asterisk", "select_all", "select all", tooltip="Select every row that is listed"),
        *(
            Binding(
                view.key, _format_view_action(view.key), view.label, False, tooltip=view.tooltip
            )
            for view in LEDGER_VIEWS.values()
        ),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, "ledger")
        self.table = LedgerTable(workspace.snapshot, self._sync_with_table)
        self._releases_panel = Panel(self.table, id="releases")
        self._details_view = BlockView(id="facts", can_focus=False)
        self._details_panel = Panel(self._details_view, id="details")
        self._view_panel = ViewPanel(self._view_context)
        self._filter_editor: TextEditor | None = None
        self._max_epsilon_text = ""
        self._max_epsilon_worker = LatestResultWorker(self, lambda _: self._show_max_epsilon(""))
        self._bindings_state: object = None

    def compose(self) -> ComposeResult:
        self._releases_panel.show_tabs(build_pane_tabs("ledger"))
        yield from (self._releases_panel, self._details_panel, self._view_panel)

    @property
    def _view_context(self) -> ViewContext:
        listing = self.table.listing
        return ViewContext(listing.snapshot, self.table.row, listing.options.grouping)

    @property
    def _is_filtering(self) -> bool:
        return bool(self._filter_editor and self._filter_editor.display)

    def focus_content(self) -> None:
        self.screen.set_focus(self.table)
        self.post_message(self.ReleaseHighlighted(self._view_context.row))

    def update_layout(self, width: int) -> None:
        super().update_layout(width)
        self._sync_with_table()

    def show_session(self) -> None:
        balance = self.workspace.balance
        self._sync_with_table()
        if has_distinct_max_epsilon(balance.session):
            show_result, show_pending = (
                self._show_max_epsilon,
                partial(self._show_max_epsilon, PENDING),
            )
            self._max_epsilon_worker.submit(
                lambda: format_rounded_down(find_max_epsilon(balance)),
                show_result,
                show_pending,
                False,
            )
        else:
            self._max_epsilon_worker.cancel()
            self._show_max_epsilon("")

    def _show_max_epsilon(self, epsilon: str) -> None:
        self._max_epsilon_text = epsilon and f"largest that fits: ε {epsilon}"
        self._releases_panel.show_subtitle(
            self.table.listing_options.describe_grouping() or self._max_epsilon_text
        )

    def _sync_with_table(self) -> None:
        if not self.display:  # a hidden pane is refreshed when it is displayed
            return
        table, context = self.table, self._view_context
        self.post_message(self.ReleaseHighlighted(context.row))
        self._update_table_height()
        self._releases_panel.show_subtitle(
            table.listing_options.describe_grouping() or self._max_epsilon_text
        )
        has_details = self._details_panel.display = (
            self.has_class("-beside") and table.entry is not None
        )
        if self._displayed_snapshot:
            self._view_panel.set_subject(context)
        if self._displayed_snapshot and has_details and (entry := table.entry):
            self._details_panel.show_title(entry.name)
            self._details_view.show_async(lambda: build_entry_details(entry, context.snapshot))
        noise_text = format_noise_summary(table.row) if table.row and not has_details else ""
        self._releases_panel.show_footer(noise_text, self._format_table_status())
        self._update_bindings()

    def _format_table_status(self) -> str:
        table, listing = self.table, self.table.listing
        match_text = f"{len(listing.rows):,} found" * bool(listing.options.filter_terms)
        selection_text = f"{len(table.selection):,} selected" * bool(table.selection)
        position_text = f"{table.cursor + 1:,}/{len(listing.entries):,}" * (
            len(listing.entries) > 1
        )
        return " · ".join(filter(None, (selection_text, match_text, position_text)))

    def _update_table_height(self) -> None:
        """Size the table to its rows, up to 3/5 of the pane. The view gets the remainder."""
        available_height = self.app.size.height - _HEADER_AND_FOOTER_ROWS
        max_height = max(_SMALL_TABLE_HEIGHT, available_height * 3 // 5 - _BORDER_ROWS)
        if self._view_panel.view.has_focus:
            max_height = max(_COLLAPSED_TABLE_HEIGHT, available_height // 4 - _BORDER_ROWS)
        preferred_height = self.table.preferred_height
        if self._is_filtering:  # a fixed height keeps the layout stable during typing
            preferred_height = len(self.workspace.balance.rows) + 1
        height = (
            min(max(preferred_height, available_height // 4 - _BORDER_ROWS), max_height)
            + self._is_filtering
        )
        self._releases_panel.styles.height = height + _BORDER_ROWS

    def on_descendant_focus(self) -> None:
        self._update_table_height()

    def _update_bindings(self) -> None:
        table = self.table
        cursor = type(table.entry), table.row and table.row.status
        selection = bool(table.selection), any(self._iter_target_rows())
        if (
            state := (cursor, selection, table.listing, self._is_filtering)
        ) != self._bindings_state:
            self._bindings_state = state
            self.refresh_bindings()

    def get_hint_actions(self) -> Sequence[str]:
        """Return the key hints in priority order.

        A short ledger lists the sort and group actions last. With a selection, only the actions
        that apply to it are listed.
        """
        table, snapshot = self.table, self.workspace.snapshot
        bulk_actions = "tag", "scale", "move_budget", "reserve", "remove", "allocate"
        if table.selection:
            return "clear", *bulk_actions, "select", "undo"
        leading_actions = "clear", *["select_all"] * self._is_filtering
        if isinstance(table.entry, GroupHeader):
            return (
                *leading_actions,
                "fold(True)",
                "fold_all",
                "group",
                *bulk_actions,
                "select",
                "undo",
            )
        row_actions = "add", "edit", "spend", "void"
        order_actions = *["group"] * bool(snapshot.groupings), "sort", "select", "filter"
        other_actions = "remove", "screen.step", "undo", "settings"
        is_long = len(snapshot.balance.rows) >= _SMALL_TABLE_HEIGHT or bool(table.listing.groups)
        middle_actions = (
            (*order_actions, *other_actions) if is_long else (*other_actions, *order_actions)
        )
        return (
            *leading_actions,
            *row_actions,
            *middle_actions,
            "allocate",
            "compare",
            "report",
            "app.command_palette",
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "clear":
            return self._is_filtering or bool(self.table.selection)
        if action == "filter":
            return not (self._filter_editor and self._filter_editor.has_focus)
        if action in ("select", "select_all"):
            return self.table.entry is not None
        if action == "view":
            return LEDGER_VIEWS[str(parameters[0])].is_applicable(self.workspace.session)
        return super().check_action(action, parameters)

    def is_action_relevant(self, action: str) -> bool:
        inapplicable_keys = (
            key
            for key, view in LEDGER_VIEWS.items()
            if not view.is_applicable(self.workspace.session)
        )
        return action not in map(_format_view_action, inapplicable_keys)

    def action_view(self, key: str) -> None:
        self._view_panel.select_view(key)

    def action_select(self) -> None:
        self.table.toggle_selection(self.table.rows_at_cursor)
        self.table.action_move(bool(self.table.row))

    def action_select_all(self) -> None:
        self.table.toggle_selection(self.table.listing.rows)

    async def action_filter(self) -> None:
        if self._filter_editor is None:
            self._filter_editor = TextEditor(
                _FILTER_FIELD, "", lambda _, text: self._apply_filter(text)
            )
            await self._releases_panel.mount(self._filter_editor, before=self.table)
        self._filter_editor.display = True
        self.screen.set_focus(self._filter_editor)

    def _apply_filter(self, text: str) -> None:
        self.table.set_listing_options(
            self.table.listing_options._replace(filter_terms=tuple(text.casefold().split()))
        )

    def on_key(self, event: events.Key) -> None:
        entry = self.table.entry
        if event.key == "enter" and self.table.has_focus and isinstance(entry, GroupHeader):
            self.action_fold(not entry.is_collapsed)
        if event.key == "down" and self._filter_editor and self._filter_editor.has_focus:
            self.focus_content()

    def on_input_submitted(self) -> None:
        self.focus_content()

    def action_clear(self) -> None:
        if self.table.selection and not (self._filter_editor and self._filter_editor.has_focus):
            self.table.toggle_selection(list(self.table.selection.values()))
        else:
            self._clear_filter()

    def _clear_filter(self) -> None:
        if self._filter_editor and self._is_filtering:
            if self._filter_editor.has_focus:
                self.focus_content()
            self._filter_editor.set_text("")
            self._filter_editor.display = False
            self._apply_filter("")

    def reveal_row(self, row: Release | None) -> None:
        if row:
            self._clear_filter()
            self.table.move_cursor_to_release(row)
