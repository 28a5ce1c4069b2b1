"""Actions that edit the cursor row or the selected rows.

Dialogs are imported lazily, so that they do not delay the first frame.
"""

from collections.abc import Callable, Iterator
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType

from dptui.model.release import PLANNED, SPENT, Release
from dptui.model.session import Session
from dptui.presentation.blocks import KeyValueList, Note
from dptui.presentation.release import build_release_details
from dptui.services.plan import (
    PlanEditList,
    build_duplicate,
    build_lock_toggle,
    build_move,
    build_removal,
)
from dptui.tui.panes.pane import Pane, describe_row_subject, run_and_notify
from dptui.tui.widgets.ledger_table import LedgerTable
lazy from dptui.planning.group_edits import build_reservation_edits
lazy from dptui.tui.decisions.group_edits import (
    MoveBudgetDialog,
    PreviewDialog,
    ScaleDialog,
    TagDialog,
)
lazy from dptui.tui.dialogs.allocate import AllocateDialog
lazy from dptui.tui.dialogs.dialog import ReadOnlyDialog
lazy from dptui.tui.dialogs.release import ReleaseDialog
lazy from dptui.tui.dialogs.spend import SpendDialog, VoidDialog

_SINGLE_ROW_ACTIONS = {
    "edit": None,
    "duplicate": None,
    "spend": PLANNED,
    "shift": PLANNED,
    "void": SPENT,
}
"""Maps each single-row action to the status that it requires, or None for any status."""
_PLANNED_ROW_ACTIONS = ("remove", "lock", "reserve", "tag", "scale", "move_budget")


class LedgerEditActions(Pane):
    table: LedgerTable
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "add", "add", tooltip="Add a planned release"),
        Binding("enter,e", "edit", "edit", tooltip="Edit the release, or view a spend"),
        Binding("x", "spend", "spend", tooltip="Record the release as spent"),
        Binding("v", "void", "void", tooltip="Void a spend that was never published"),
        Binding("d,delete", "remove", "remove", tooltip="Remove planned releases"),
        Binding("y", "duplicate", "copy", False, tooltip="Duplicate the release into the plan"),
        Binding("A", "allocate", "allocate", tooltip="Allocate what remains over the plan"),
        Binding("K,shift+up", "shift(-1)", "up", False, tooltip="Move the release up"),
        Binding("J,shift+down", "shift(1)", "down", False, tooltip="Move the release down"),
        Binding("t", "tag", "tag", tooltip="Add tags to planned releases, or remove them"),
        Binding("F", "scale", "scale", tooltip="Scale the cost of releases by a factor"),
        Binding("M", "move_budget", "move", tooltip="Move a share of their budget to a group"),
        Binding("H", "reserve", "reserve", tooltip="Reserve budget for releases, or free it"),
        Binding("l", "lock", "lock", False, tooltip="Lock or unlock releases for allocation"),
    ]

    def _iter_target_rows(self) -> Iterator[Release]:
        """Yield the planned rows of the selection, else of the cursor row or group."""
        rows = self.table.selection.values() or self.table.rows_at_cursor
        return (row for row in rows if row.status == PLANNED)

    @property
    def target_rows(self) -> list[Release]:
        return list(self._iter_target_rows())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        row, selection = self.table.row, self.table.selection
        if action in _SINGLE_ROW_ACTIONS:
            return (
                row is not None
                and not selection
                and _SINGLE_ROW_ACTIONS[action] in (None, row.status)
            )
        is_subset = action == "allocate" and (selection or self.table.entry is not row)
        return not (is_subset or action in _PLANNED_ROW_ACTIONS) or any(self._iter_target_rows())

    def on_key(self, event: events.Key) -> None:
        row = self.table.row
        is_edit = event.key in ("d", "delete", "x", "J", "K", "l", "t", "F", "M", "H")
        if is_edit and row and not any(self._iter_target_rows()) and self.table.has_focus:
            hint = " Press v to void it if it was never published." * (row.status == SPENT)
            self.show_notice(
                f'"{row.name}" is {row.status}, so it cannot be edited.{hint}', "warning"
            )

    def reveal_row(self, row: Release | None) -> None:
        """Move the cursor to `row`, which has just been saved."""
        raise NotImplementedError

    def action_add(self) -> None:
        self.app.push_screen(ReleaseDialog(self.workspace), self.reveal_row)

    def action_edit(self) -> None:
        if (row := self.table.row) and row.status == PLANNED:
            self.app.push_screen(ReleaseDialog(self.workspace, row), self.reveal_row)
        elif row:
            details = KeyValueList(build_release_details(row, self.workspace.session))
            explanation = Note(
                "A spend cannot be edited or deleted, only voided with a reason.", "muted"
            )
            self.app.push_screen(ReadOnlyDialog(row.name, [details, explanation]))

    def action_spend(self) -> None:
        if row := self.table.row:
            self.app.push_screen(SpendDialog(self.workspace, row), self.show_notice)

    def action_void(self) -> None:
        if row := self.table.row:
            self.app.push_screen(VoidDialog(self.workspace, row), self.show_notice)

    def action_allocate(self) -> None:
        is_subset = self.table.selection or self.table.row is None
        rows = self.target_rows if is_subset else ()
        self.app.push_screen(AllocateDialog(self.workspace, rows), self.show_notice)

    def action_remove(self) -> None:
        rows = self.target_rows
        subject = describe_row_subject(rows)
        message = self.format_removal_notice(f"Removed {subject}.")
        self._edit_rows(f"Remove {subject}", f"removing {subject}", build_removal(rows), message)

    def action_reserve(self) -> None:
        rows = self.target_rows
        should_reserve = not all(row.reserved for row in rows)
        verb, gerund = ("Reserve", "reserving") if should_reserve else ("Free", "freeing")
        obligation = "must now" if should_reserve else "need no longer"
        subject, edits = (
            f"budget for {describe_row_subject(rows)}",
            build_reservation_edits(rows, should_reserve),
        )
        message = f"Other spends {obligation} leave {subject}."
        self._edit_rows(f"{verb} {subject}", f"{gerund} {subject}", edits, message)

    def _edit_rows(self, heading: str, label: str, edits: PlanEditList, message: str) -> None:
        """Apply a single edit immediately. Several `edits` require a confirmed preview."""

        def apply_if_confirmed(is_confirmed: bool | None) -> None:
            if is_confirmed:
                self._edit_plan(label, lambda _: edits, message)

        if len(edits) == 1:
            apply_if_confirmed(True)
        else:
            self.app.push_screen(
                PreviewDialog(heading, self.workspace.session, edits), apply_if_confirmed
            )

    def action_tag(self) -> None:
        self.app.push_screen(TagDialog(self.workspace, self.target_rows), self.show_notice)

    def action_scale(self) -> None:
        self.app.push_screen(ScaleDialog(self.workspace, self.target_rows), self.show_notice)

    def action_move_budget(self) -> None:
        self.app.push_screen(MoveBudgetDialog(self.workspace, self.target_rows), self.show_notice)

    def action_duplicate(self) -> None:
        if row := self.table.row:
            copy, insert_copy = build_duplicate(row)
            self._edit_plan(f'copying "{row.name}"', insert_copy, cursor_row=copy)

    def action_lock(self) -> None:
        rows = self.target_rows
        edits, is_locked = build_lock_toggle(rows)
        gerund = "locking" if is_locked else "unlocking"
        self._edit_plan(f"{gerund} {describe_row_subject(rows)}", lambda _: edits)

    def action_shift(self, offset: int) -> None:
        row, adjacent_row = self.table.row, self.table.get_entry_at_offset(offset)
        if not self.table.listing_options.is_chronological:
            self.show_notice(
                "Rows move only while the list is neither sorted nor grouped.", "warning"
            )
        elif row == adjacent_row:
            self.table.action_move(offset)  # swapping equal rows is a no-op
        elif row and isinstance(adjacent_row, Release) and adjacent_row.status == PLANNED:
            self._edit_plan(
                f'moving "{row.name}"',
                lambda session: build_move(session, row, adjacent_row),
            )

    def _edit_plan(
        self,
        label: str,
        build_edits: Callable[[Session], PlanEditList],
        message: str = "",
        cursor_row: Release | None = None,
    ) -> None:
        async def apply_edits() -> str:
            await self.workspace.edit_plan(label, build_edits)
            self.table.move_cursor_to_release(cursor_row)
            return message

        run_and_notify(self, apply_edits)
