"""Recovery of journal records missing from the session file: restore or forget them."""

from collections.abc import Callable

from dptui.model.session import CHANGE_FIELDS
from dptui.presentation.blocks import Block, Note
from dptui.presentation.journal import (
    build_journal_difference_blocks,
    build_pending_edit_blocks,
    format_lost_records_summary,
)
from dptui.tui.dialogs.choice import ChoiceDialog
from dptui.tui.dialogs.form_dialog import SessionDialog
from dptui.tui.panes.pane import Pane, run_and_notify
from dptui.tui.widgets.form import Values
from dptui.tui.workspace import Workspace
from dptui.values import fields
from dptui.values.errors import ConflictError
from dptui.values.fields import Field, index_fields

_FIELDS = index_fields(
    Field(
        "reason",
        "Reason",
        fields.parse_text,
        "Why it is certain that these were never published as recorded. Saved in the history.",
    )
)


class ForgetLostRecordsDialog(SessionDialog[str]):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, "Forget what the file has lost", _FIELDS, {})

    def build_preview(self, values: Values) -> list[Block]:
        warning = "The file is unchanged, and its missing records will no longer be charged:"
        return [Note(warning, "warning"), *build_journal_difference_blocks(self.workspace.session)]

    async def submit(self, values: Values) -> str:
        session = self.workspace.session
        if not (session.lost or session.journal_error):
            raise ConflictError("Already restored. Void a spend that was never published.")
        await self.workspace.forget_lost(values.get("reason", ""))
        subject = format_lost_records_summary(session) or "the unreadable journal"
        return f"Forgot {subject}. The history keeps the reason."


class AcceptPendingDialog(SessionDialog[str]):
    """Records the reason for manual edits, such as a raised cap. Lost spends stay charged."""

    def __init__(self, workspace: Workspace) -> None:
        self._displayed_session = workspace.session
        super().__init__(
            workspace, "Keep the file's version", index_fields(CHANGE_FIELDS["reason"]), {}
        )

    def build_preview(self, values: Values) -> list[Block]:
        return build_pending_edit_blocks(self._displayed_session)

    async def submit(self, values: Values) -> str:
        await self.workspace.accept_pending(
            self._displayed_session.pending, values.get("reason", "")
        )
        return "The file's version is in effect. The history keeps the reason."


def prompt_for_recovery(pane: Pane) -> None:
    workspace = pane.workspace
    session = workspace.session

    async def restore_records() -> str:
        await workspace.restore_lost()
        if workspace.session.conflicts:
            return "The settings still conflict. Edit the file to match, or record a reason."
        return f"Restored {format_lost_records_summary(session) or 'from the journal'}."

    def open_dialog(dialog: Callable[[Workspace], SessionDialog[str]]) -> Callable[[], object]:
        return lambda: pane.app.push_screen(dialog(workspace), pane.show_notice)

    actions: dict[str, Callable[[], object]] = {}
    if session.pending:
        actions["Keep the file's version, with a recorded reason"] = open_dialog(
            AcceptPendingDialog
        )
    if session.journal_error:
        actions["Start a new journal, with a recorded reason"] = open_dialog(
            ForgetLostRecordsDialog
        )
    else:
        actions["Restore from the journal"] = lambda: run_and_notify(pane, restore_records)
    if session.lost:
        actions["Forget what is lost, with a recorded reason"] = open_dialog(
            ForgetLostRecordsDialog
        )

    def run_action(index: int | None) -> None:
        if index is not None:
            list(actions.values())[index]()

    heading = "The file and its journal differ"
    pane.app.push_screen(
        ChoiceDialog(heading, build_journal_difference_blocks(session), list(actions)), run_action
    )
