"""The dialog that records an approval of the budget and the plan."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from dptui.planning.approval import APPROVAL_FIELDS
from dptui.presentation.approval import build_approval_blocks
from dptui.presentation.balance import build_balance_summary
from dptui.presentation.blocks import Block
from dptui.services.changes import create_audit_info
from dptui.services.review import approve_session
from dptui.tui.dialogs.form_dialog import SessionDialog
from dptui.tui.widgets.form import Values
from dptui.tui.workspace import Workspace


class ApproveDialog(SessionDialog[str]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "submit", "approve", priority=True)]
    PREVIEW_ROWS = 10

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, "Approve the budget and the plan", APPROVAL_FIELDS, {})

    def build_preview(self, values: Values) -> list[Block]:
        balance = self.workspace.balance
        return [*build_approval_blocks(balance.session), *build_balance_summary(balance, None)]

    async def submit(self, values: Values) -> str:
        displayed = self.workspace.session
        await self.workspace.commit(
            lambda session: approve_session(session, values, create_audit_info(), displayed)
        )
        return "Approved. The header will say if the budget or the plan changes."
