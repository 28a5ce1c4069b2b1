"""Dialogs that list the limits with their usage, and add, edit or remove a limit."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen

from dptui.accounting.balance import Balance
from dptui.accounting.rules import get_rule
from dptui.model.limit import LIMIT_FIELDS, Limit, read_limit
from dptui.model.session import Session
from dptui.presentation.balance import build_limit_blocks, format_limit_summary
from dptui.presentation.blocks import Block, Note
from dptui.services.changes import create_audit_info
from dptui.services.settings import replace_limit
from dptui.tui.dialogs.dialog import Dialog
from dptui.tui.dialogs.names import build_name_completers
from dptui.tui.dialogs.settings import AuditedChangeDialog
from dptui.tui.widgets.block_view import BlockView
from dptui.tui.widgets.form import Values
from dptui.tui.widgets.menu import Menu, MenuItem
from dptui.tui.widgets.text_editor import Completer
from dptui.tui.workspace import Workspace
from dptui.values.fields import Fields, format_value

_EMPTY_STATE_NOTE = Note(
    "A limit is a further cap inside the budget: a team's share, a user's, or an allowance that "
    "resets each month. Every spend has to fit the budget and each limit that covers it."
)


class LimitsDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "add", "add"),
        Binding("d,delete", "remove", "remove", key_display="d"),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Limits")
        self._workspace, self._limits = workspace, workspace.session.limits
        self._balances_view, self._menu = BlockView(id="question", can_focus=False), Menu()

    def compose_body(self) -> ComposeResult:
        yield from (self._balances_view, self._menu)

    def on_screen_resume(self) -> None:
        balance = self._workspace.balance
        self._limits = balance.session.limits
        self._balances_view.show_async(lambda: build_limit_blocks(balance) or [_EMPTY_STATE_NOTE])
        items = [
            MenuItem(
                limit.name,
                partial(self._edit_limit, limit),
                [(format_limit_summary(limit), "muted")],
            )
            for limit in self._limits
        ]
        self._menu.show([*items, MenuItem("Add a limit", self.action_add)], self._menu.cursor)
        self._menu.refresh(layout=True)

    def _open_dialog(self, dialog: Screen[str | None]) -> None:
        self.app.push_screen(
            dialog, lambda message: self.frame.show_footer(message or "", tone="good")
        )

    def _edit_limit(self, limit: Limit | None) -> None:
        self._open_dialog(LimitDialog(self._workspace, limit))

    def action_add(self) -> None:
        self._edit_limit(None)

    def action_remove(self) -> None:
        if self._menu.cursor < len(self._limits):
            self._open_dialog(RemoveLimitDialog(self._workspace, self._limits[self._menu.cursor]))


class LimitDialog(AuditedChangeDialog):
    success_message = "Saved the limit."

    def __init__(self, workspace: Workspace, limit: Limit | None, verb: str = "Edit") -> None:
        self._limit = limit
        values = (
            {key: format_value(value) for key, value in limit.values().items()} if limit else {}
        )
        has_rho = "rho" in get_rule(workspace.session.budget).keys or "rho" in values
        fields = {key: field for key, field in LIMIT_FIELDS.items() if key != "rho" or has_rho}
        heading = f'{verb} the limit "{limit.name}"' if limit else "Add a limit"
        super().__init__(workspace, heading, fields, values)

    def get_completers(self) -> Mapping[str, Completer]:
        return build_name_completers(self.workspace.session)

    def get_fields(self, values: Values) -> Fields:
        return self.add_reason_field(self._fields)

    def _read_limit(self, values: Values) -> Limit | None:
        return read_limit({key: text for key, text in values.items() if key in LIMIT_FIELDS})

    def apply_change(self, session: Session, values: Values, reason: str) -> Session:
        return replace_limit(
            session, self._limit, self._read_limit(values), reason, create_audit_info()
        )

    def describe_effects(self, before: Session, after: Balance) -> Iterator[Block]:
        yield from build_limit_blocks(after)


class RemoveLimitDialog(LimitDialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "submit", "remove", priority=True)]
    success_message = "Removed the limit."
    _requires_reason = True

    def __init__(self, workspace: Workspace, limit: Limit) -> None:
        super().__init__(workspace, limit, "Remove")

    def get_fields(self, values: Values) -> Fields:
        return self.add_reason_field({})

    def _read_limit(self, values: Values) -> Limit | None:
        return None
