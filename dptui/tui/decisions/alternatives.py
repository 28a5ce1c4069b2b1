"""Dialogs that save, compare and adopt alternative plans."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dptui.planning import alternatives
from dptui.planning.comparison import compare_plans, summarize_alternatives
from dptui.presentation.blocks import Block, Note, Section
from dptui.presentation.comparison import build_plan_comparison_sections
from dptui.presentation.text import flatten_sections
from dptui.services.changes import create_audit_info
from dptui.tui.dialogs.choice import ChoiceDialog
from dptui.tui.dialogs.dialog import Dialog
from dptui.tui.dialogs.form_dialog import SessionDialog
from dptui.tui.type_ahead import SAVE_WORKER_GROUP
from dptui.tui.widgets.block_view import COMPUTING_NOTE, BlockView, build_error_notes
from dptui.tui.widgets.form import Values
from dptui.tui.widgets.key_bar import KeyHintProvider, KeyItem
from dptui.tui.widgets.menu import Menu, MenuItem
from dptui.tui.widgets.overflow import attach_overflow_indicator
from dptui.tui.workers import LatestResultWorker
from dptui.tui.workspace import Workspace
from dptui.values.errors import DptuiError

_DEFAULT_COMPARED_COUNT = 2


class SaveAlternativeDialog(SessionDialog[str]):
    def __init__(self, workspace: Workspace) -> None:
        heading = "Keep this plan as an alternative"
        super().__init__(workspace, heading, alternatives.ALTERNATIVE_FIELDS, {})

    def build_preview(self, values: Values) -> list[Block]:
        return [Note("A copy is saved in the session, to compare or restore. It is not charged.")]

    async def submit(self, values: Values) -> str:
        name = values.get("name", "")
        await self.workspace.commit(
            lambda session: alternatives.save_alternative(session, name, create_audit_info())
        )
        return f'Kept as "{name}". Change the plan, and press C to compare the two.'


class AlternativesDialog(Dialog[str], KeyHintProvider):
    AUTO_FOCUS = "Menu"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "adopt", "adopt", priority=True),
        Binding("right", "next_view(1)", "view", key_display="←→"),
        Binding("left", "next_view(-1)", "previous view", show=False),
        *(Binding(str(number + 1), f"view({number})", "view", show=False) for number in range(3)),
        Binding("space", "compare", "show"),
        Binding("a", "keep", "keep"),
        Binding("d", "discard", "discard"),
        Binding("pagedown", "scroll_page(1)", "more", show=False, priority=True),
        Binding("pageup", "scroll_page(-1)", "previous page", show=False, priority=True),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Alternatives")
        self._workspace = workspace
        self._names: list[str] = []
        self._compared_names = [alternative.name for alternative in workspace.session.alternatives]
        del self._compared_names[:-_DEFAULT_COMPARED_COUNT]
        self._displayed_state: object = None
        self._sections: list[Section] = []
        self._first_section_index = 0
        self._comparison_worker = LatestResultWorker(
            self, lambda error: self._view.show(build_error_notes(error))
        )
        self._menu = Menu()
        self._view = BlockView(id="decision", can_focus=False)

    def compose_body(self) -> ComposeResult:
        yield self._menu
        yield self._view

    def on_mount(self) -> None:
        attach_overflow_indicator(self.frame, self._view, "pgdn, pgup")
        self._workspace.listeners.append(self._refresh_comparison)
        self._refresh_comparison()

    def on_unmount(self) -> None:
        self._workspace.listeners.remove(self._refresh_comparison)

    def _refresh_comparison(self) -> None:
        session = self._workspace.session
        names = self._names = [alternative.name for alternative in session.alternatives]
        self._compared_names = compared = [
            name for name in names if name in self._compared_names
        ] or names[-1:]
        items = [
            MenuItem(f"{'●' if name in compared else '○'} {name}", self.action_compare)
            for name in names
        ]
        self._menu.show(items, min(self._menu.cursor, len(names) - 1))
        self._menu.refresh(layout=True)
        if self._displayed_state != (self._workspace.snapshot, compared):
            self._displayed_state = self._workspace.snapshot, compared
            self._comparison_worker.submit(
                lambda: (
                    build_plan_comparison_sections(
                        compare_plans(summarize_alternatives(session, compared))
                    )
                    if compared
                    else []
                ),
                self._show_sections,
                lambda: self._view.show([COMPUTING_NOTE]),
            )

    def _show_sections(self, results: list[Section]) -> None:
        self._sections = results
        self.action_view(self._first_section_index)

    def action_view(self, first_index: int) -> None:
        """Show the sections from `first_index` onward, so that a tall screen shows all."""
        self._first_section_index = first_index = max(min(first_index, len(self._sections) - 1), 0)
        numbered = enumerate(self._sections, 1)
        tabs = [
            KeyItem(str(number), str(number), section.heading, number - 1 == first_index)
            for number, section in numbered
        ]
        self.frame.show_tabs(tabs)
        self.frame.show_subtitle("alternatives")
        self._view.show(flatten_sections(self._sections[first_index:])[1:])
        self._view.scroll_home(animate=False, immediate=True)

    def action_next_view(self, offset: int) -> None:
        self.action_view(self._first_section_index + offset)

    @property
    def _highlighted_name(self) -> str:
        return self._names[self._menu.cursor]

    def get_hint_actions(self) -> Sequence[str]:
        return "adopt", "next_view(1)", "compare", "keep", "discard", "cancel"

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "compare":
            return len(self._names) > 1
        return action not in ("adopt", "discard") or bool(self._names)

    def action_compare(self) -> None:
        self._compared_names = list({*self._compared_names} ^ {self._highlighted_name})
        self._refresh_comparison()

    def action_scroll_page(self, pages: int) -> None:
        self._view.scroll_pages(pages)

    def action_keep(self) -> None:
        def close_if_saved(message: str | None) -> None:
            if message:
                self.close(message)

        self.app.push_screen(SaveAlternativeDialog(self._workspace), close_if_saved)

    def action_adopt(self) -> None:
        name = self._highlighted_name

        async def adopt_alternative() -> None:
            build_edits = partial(alternatives.build_adoption_edits, name=name)
            await self._workspace.edit_plan(f'adopting "{name}"', build_edits)
            self.close(f'Adopted "{name}". Press u to undo.')

        self._run_operation(adopt_alternative)

    def action_discard(self) -> None:
        name = self._highlighted_name

        async def discard_alternative() -> None:
            await self._workspace.commit(partial(alternatives.discard_alternative, name=name))
            if not self._names:
                self.close(f'Discarded "{name}".')

        def apply_choice(index: int | None) -> None:
            if index == 1:
                self._run_operation(discard_alternative)

        options = ["Keep it", "Discard it; this cannot be undone"]
        self.app.push_screen(ChoiceDialog(f'Discard "{name}"?', [], options), apply_choice)

    def _run_operation(self, operation: Callable[[], Awaitable[None]]) -> None:
        async def run_operation() -> None:
            try:
                await operation()
            except DptuiError as error:
                self._view.show(build_error_notes(error))

        self.run_worker(run_operation(), group=SAVE_WORKER_GROUP)
