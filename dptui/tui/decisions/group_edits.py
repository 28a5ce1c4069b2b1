"""Bulk edits of planned rows, with a per-row accuracy preview and a single undo entry."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dptui.model.release import Release
from dptui.model.session import Session
from dptui.planning import group_edits
from dptui.presentation.blocks import Block
from dptui.presentation.plan_changes import build_plan_edit_preview
from dptui.services.plan import PlanEditList
from dptui.tui.dialogs.dialog import Dialog
from dptui.tui.dialogs.form_dialog import SessionDialog
from dptui.tui.dialogs.names import build_name_completers
from dptui.tui.panes.pane import describe_row_subject
from dptui.tui.widgets.block_view import BlockView
from dptui.tui.widgets.form import Values
from dptui.tui.widgets.overflow import attach_overflow_indicator
from dptui.tui.widgets.text_editor import Completer
from dptui.tui.workspace import Workspace
from dptui.values.fields import Fields


class GroupEditDialog(SessionDialog[str]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "submit", "apply", priority=True)]
    PREVIEW_ROWS = 10
    VERBS: ClassVar[tuple[str, str, str]]
    """The verb forms for the heading, the undo label and the success message."""

    def __init__(
        self, workspace: Workspace, rows: Sequence[Release], fields: Fields, values: Values
    ) -> None:
        self.rows = rows
        super().__init__(workspace, f"{self.VERBS[0]} {describe_row_subject(rows)}", fields, values)

    def build_edits(self, session: Session, values: Values) -> PlanEditList:
        raise NotImplementedError

    def build_preview(self, values: Values) -> list[Block]:
        session = self.workspace.session
        return build_plan_edit_preview(session, self.build_edits(session, values))

    async def submit(self, values: Values) -> str:
        _, undo_label, message = (
            f"{verb} {describe_row_subject(self.rows)}" for verb in self.VERBS
        )
        await self.workspace.edit_plan(
            undo_label, lambda session: self.build_edits(session, values)
        )
        return f"{message}. Press u to undo."


class TagDialog(GroupEditDialog):
    VERBS = "Tag", "tagging", "Tagged"

    def __init__(self, workspace: Workspace, rows: Sequence[Release]) -> None:
        super().__init__(workspace, rows, group_edits.TAG_FIELDS, {})

    def get_completers(self) -> dict[str, Completer]:
        return dict.fromkeys(
            group_edits.TAG_FIELDS, build_name_completers(self.workspace.session)["tags"]
        )

    def build_edits(self, session: Session, values: Values) -> PlanEditList:
        return group_edits.build_tag_edits(self.rows, values)


class ScaleDialog(GroupEditDialog):
    VERBS = "Scale", "scaling", "Scaled"

    def __init__(self, workspace: Workspace, rows: Sequence[Release]) -> None:
        super().__init__(workspace, rows, group_edits.SCALE_FIELDS, {})

    def build_edits(self, session: Session, values: Values) -> PlanEditList:
        return group_edits.build_scaling_edits(session, self.rows, values)


class MoveBudgetDialog(GroupEditDialog):
    VERBS = "Move budget from", "moving budget from", "Moved budget from"

    def __init__(self, workspace: Workspace, rows: Sequence[Release]) -> None:
        fields = group_edits.build_transfer_fields(workspace.session, rows)
        super().__init__(workspace, rows, fields, {"to": fields["to"].choices[0]})

    def build_edits(self, session: Session, values: Values) -> PlanEditList:
        return group_edits.build_transfer_edits(session, self.rows, values)


class PreviewDialog(Dialog[bool]):
    """Confirms edits that need no input. Dismissed with True if the user confirms."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "apply", "apply", priority=True),
        Binding("escape", "cancel", "cancel"),
    ]

    def __init__(self, heading: str, session: Session, edits: PlanEditList) -> None:
        super().__init__(heading)
        self._session, self._edits = session, edits
        self._view = BlockView(id="decision")

    def compose_body(self) -> ComposeResult:
        yield self._view

    def on_mount(self) -> None:
        attach_overflow_indicator(self.frame, self._view)
        self._view.show_async(lambda: build_plan_edit_preview(self._session, self._edits))

    def action_apply(self) -> None:
        self.close(True)
