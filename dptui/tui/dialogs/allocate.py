"""The dialog that allocates the remaining budget over the plan as one undoable edit."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from dptui.model.release import Release
from dptui.planning.allocation import ALLOCATION_FIELDS, PROPORTIONAL, compute_allocation
from dptui.presentation.blocks import Block
from dptui.presentation.worksheets.allocation import build_allocation_preview
from dptui.services.plan import list_known_tags
from dptui.tui.dialogs.form_dialog import SessionDialog
from dptui.tui.dialogs.names import build_name_completers
from dptui.tui.widgets.form import Values
from dptui.tui.widgets.text_editor import Completer
from dptui.tui.workspace import Workspace
from dptui.values.formatting import pluralize


class AllocateDialog(SessionDialog[str]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "submit", "apply", priority=True)]
    PREVIEW_ROWS = 8

    def __init__(self, workspace: Workspace, rows: Sequence[Release] = ()) -> None:
        """Allocate over `rows`, or over the whole plan if `rows` is empty."""
        self._rows = rows or None
        fields = dict(ALLOCATION_FIELDS)
        if rows or not list_known_tags(workspace.session):
            del fields["tag"]
        heading = "Allocate the budget" + f" to {pluralize(len(rows), 'row')}" * bool(rows)
        super().__init__(workspace, heading, fields, {"how": PROPORTIONAL})

    def get_completers(self) -> Mapping[str, Completer]:
        return build_name_completers(self.workspace.session)

    def build_preview(self, values: Values) -> list[Block]:
        session = self.workspace.session
        return build_allocation_preview(session, compute_allocation(session, values, self._rows))

    async def submit(self, values: Values) -> str:
        await self.workspace.edit_plan(
            "the allocation", lambda session: compute_allocation(session, values, self._rows).edits
        )
        return "Allocated. Press u to undo."
