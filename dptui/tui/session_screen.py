"""The screen of an open session: the balance header, the panes and the shared key bindings."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dptui.model.release import Release
from dptui.presentation.blocks import Block, Note
from dptui.tui.panes.ledger import LedgerPane
from dptui.tui.panes.pane import PANE_KEYS, Notice, Pane, run_and_notify
from dptui.tui.snapshot import Snapshot
from dptui.tui.textual_hooks import StableFocusScreen
from dptui.tui.widgets.balance_header import BalanceHeader
from dptui.tui.widgets.block_view import BlockView, build_error_notes
from dptui.tui.widgets.key_bar import HELP_BINDING, LOW_PRIORITY_HINTS, KeyHints
from dptui.tui.workspace import UndoEntry, Workspace
lazy from dptui.presentation.journal import build_journal_alerts
lazy from dptui.presentation.worksheets import calibrator, planner
lazy from dptui.tui.decisions.alternatives import AlternativesDialog, SaveAlternativeDialog
lazy from dptui.tui.decisions.approval import ApproveDialog
lazy from dptui.tui.decisions.fixes import prompt_for_fix
lazy from dptui.tui.decisions.lost_spends import prompt_for_recovery
lazy from dptui.tui.dialogs.files import create_export_dialog, create_report_dialog
lazy from dptui.tui.dialogs.import_table import ImportDialog
lazy from dptui.tui.dialogs.limits import LimitsDialog
lazy from dptui.tui.dialogs.settings import SettingsDialog
lazy from dptui.tui.panes.stepper import StepperPane
lazy from dptui.tui.panes.worksheet import WorksheetPane

_POLL_SECONDS = 0.5


class SessionScreen(StableFocusScreen[None]):
    AUTO_FOCUS = "LedgerTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(key, f"show('{name}')", name, False, tooltip=f"Go to the {name}")
            for name, key in PANE_KEYS.items()
        ),
        Binding("u", "undo", "undo", tooltip="Undo the last change to the plan"),
        Binding("U", "redo", "redo", False, tooltip="Redo the last undone change"),
        Binding("f", "fix", "fix", False, tooltip="Fix a plan that exceeds the budget"),
        Binding("b", "settings", "budget", tooltip="Edit the budget, accountant and dataset"),
        Binding(
            "B", "limits", "limits", False, tooltip="Edit the limits of teams, datasets or users"
        ),
        Binding(
            "C",
            "compare",
            "compare",
            tooltip="Keep, compare or adopt an alternative plan",
            group=LOW_PRIORITY_HINTS,
        ),
        Binding("Y", "approve", "approve", False, tooltip="Approve the budget and the plan"),
        Binding(
            "i", "import_table", "import", False, tooltip="Import a table or an Opacus history"
        ),
        Binding("E", "export", "export", False, tooltip="Export the ledger as a table or JSON"),
        Binding(
            "R", "report", "report", tooltip="Write the audit report", group=LOW_PRIORITY_HINTS
        ),
        Binding("o", "app.choose_session", "open", False, tooltip="Open or create another session"),
        Binding(
            "S", "app.save_as", "save as", False, tooltip="Save as: switch to a copy of the file"
        ),
        Binding(
            "exclamation_mark",
            "recover",
            "",
            False,
            key_display="!",
            tooltip="Restore lost spends, or record the reason for a manual edit",
        ),
        Binding(
            "colon", "app.command_palette", "palette", key_display=":", group=LOW_PRIORITY_HINTS
        ),
        HELP_BINDING,
        Binding("q", "app.quit", "quit", tooltip="Quit; everything is saved already"),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.ledger = LedgerPane(workspace)
        self.panes: dict[str, Pane] = {"ledger": self.ledger}
        self.active_pane: Pane = self.ledger
        self._header = BalanceHeader(workspace)
        self._banners: dict[str, BlockView] = {}
        self._displayed_snapshot: Snapshot | None = None
        self._highlighted_release: Release | None = None
        self._had_load_error = False
        self._displayed_alerts: list[Block] = []

    def compose(self) -> ComposeResult:
        yield self._header
        yield self.ledger
        yield KeyHints()

    def on_mount(self) -> None:
        self.workspace.listeners.append(self._sync_with_workspace)
        self.ledger.update_layout(self.app.size.width)
        self._header.show_first_totals(self.ledger.table.row)
        self.call_after_refresh(
            self._sync_with_workspace
        )  # worker threads would delay the first frame
        self.set_interval(_POLL_SECONDS, self._poll_file)

    def on_unmount(self) -> None:
        self.workspace.listeners.remove(self._sync_with_workspace)

    def _poll_file(self) -> None:
        async def sync_file() -> str:
            await self.workspace.save_inputs()
            await self.workspace.reload_if_changed()
            return ""

        if self.workspace.needs_sync:
            run_and_notify(self, sync_file, group="polling")

    def _sync_with_workspace(self) -> None:
        snapshot = self.workspace.snapshot
        if (alerts := list(_list_alerts(self.workspace))) != self._displayed_alerts:
            self._displayed_alerts = alerts
            self._set_banner("fault", alerts)
        if self._had_load_error != bool(self.workspace.load_error):
            self._had_load_error = not self._had_load_error
            self.clear_notice()  # the notice refers to the previous state of the file
        if snapshot is self._displayed_snapshot:
            self._header.redraw()
            return
        self._displayed_snapshot = snapshot
        self.ledger.table.show(snapshot)
        is_stepping = self.active_pane is self.panes.get("stepper")
        self._header.update_for_row(
            self._highlighted_release if is_stepping else self.ledger.table.row
        )
        self.active_pane.refresh_if_stale()

    def on_pane_release_highlighted(self, message: Pane.ReleaseHighlighted) -> None:
        self._highlighted_release = message.release
        if self._displayed_snapshot:
            self._header.update_for_row(message.release)

    def on_pane_release_added(self, message: Pane.ReleaseAdded) -> None:
        self.ledger.reveal_row(message.release)

    def on_notice(self, notice: Notice) -> None:
        self._set_banner("notice", [Note(line, notice.tone) for line in notice.text.split("\n")])

    def clear_notice(self) -> None:
        self._set_banner("notice", [])

    def _set_banner(self, name: str, notes: list[Block]) -> None:
        """Replace the banner `name`. It is recreated because a hidden widget gets no width."""
        if old_banner := self._banners.pop(name, None):
            old_banner.display = False
            old_banner.remove()
        if notes:
            self._banners[name] = BlockView(notes, can_focus=False).add_class(name)
            self.mount(self._banners[name], before=self.ledger)

    async def action_show(self, name: str) -> None:
        """Display only the pane `name`, and create it on first use."""
        async with self.batch():
            if name not in self.panes:
                self.panes[name] = _create_pane(name, self.workspace)
                await self.mount(self.panes[name], after=self.ledger)
            self.active_pane = self.panes[name]
            for pane in self.panes.values():
                pane.display = pane is self.active_pane
            self.active_pane.update_layout(self.app.size.width)
            self.active_pane.refresh_if_stale()
        self.active_pane.focus_content()

    async def action_step(self) -> None:
        await self.action_show("stepper")
        stepper = self.panes["stepper"]
        assert isinstance(stepper, StepperPane)
        stepper.go_to_step(0)

    def on_resize(self) -> None:
        self.active_pane.update_layout(self.app.size.width)

    def action_undo(self) -> None:
        async def undo() -> str:
            return f"Undid {self._highlight_edit(await self.workspace.undo())}. Press U to redo."

        run_and_notify(self, undo)

    def action_redo(self) -> None:
        async def redo() -> str:
            return f"Redid {self._highlight_edit(await self.workspace.redo())}."

        run_and_notify(self, redo)

    def _highlight_edit(self, edit: UndoEntry) -> str:
        self.ledger.table.move_cursor_to_release(edit.row_edits[0].new if edit.row_edits else None)
        return edit.label

    def action_fix(self) -> None:
        run_and_notify(self, partial(prompt_for_fix, self, self.workspace))

    def action_recover(self) -> None:
        session = self.workspace.session
        if session.lost or session.pending or session.journal_error:
            prompt_for_recovery(self.ledger)
        else:
            self.ledger.show_notice("The file contains every spend in its journal.")

    def action_settings(self) -> None:
        self.app.push_screen(SettingsDialog(self.workspace), self.ledger.show_notice)

    def action_limits(self) -> None:
        self.app.push_screen(LimitsDialog(self.workspace))

    def action_compare(self) -> None:
        dialog = (
            AlternativesDialog if self.workspace.session.alternatives else SaveAlternativeDialog
        )
        self.app.push_screen(dialog(self.workspace), self.ledger.show_notice)

    def action_approve(self) -> None:
        self.app.push_screen(ApproveDialog(self.workspace), self.ledger.show_notice)

    def action_import_table(self) -> None:
        self.app.push_screen(ImportDialog(self.workspace), self.ledger.show_notice)

    def action_export(self) -> None:
        self.app.push_screen(create_export_dialog(self.workspace), self.ledger.show_notice)

    def action_report(self) -> None:
        self.app.push_screen(create_report_dialog(self.workspace), self.ledger.show_notice)


def _list_alerts(workspace: Workspace) -> Iterator[Block]:
    if workspace.load_error:
        yield Note("The file does not load. Saving is disabled until it is fixed:", "bad")
        yield from build_error_notes(workspace.load_error)
    session = workspace.session
    if session.lost or session.pending or session.journal_error:
        yield from build_journal_alerts(session)


def _create_pane(name: str, workspace: Workspace) -> Pane:
    """Create the pane `name`. Its modules are imported lazily, after the first frame."""
    if name == "stepper":
        return StepperPane(workspace)
    return WorksheetPane(workspace, name, calibrator if name == "calibrator" else planner)
