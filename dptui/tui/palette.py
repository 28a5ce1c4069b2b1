"""The command palette. Selecting an action switches to its pane and runs it there."""

from collections.abc import Callable, Iterator
from functools import partial

from textual.app import App
from textual.binding import Binding
from textual.screen import Screen

from dptui.tui.dialogs.help import format_binding_keys, list_declared_bindings
from dptui.tui.dialogs.picker import Picker
from dptui.tui.panes.ledger import LedgerPane
from dptui.tui.panes.stepper import StepperPane
from dptui.tui.panes.worksheet import WorksheetPane
from dptui.tui.session_screen import SessionScreen
from dptui.tui.widgets.menu import MenuItem

_PANES = {
    "ledger": LedgerPane,
    "stepper": StepperPane,
    "calibrator": WorksheetPane,
    "planner": WorksheetPane,
}
_UNCONFIRMED_ACTIONS = ("send", "take", "skip", "remove", "duplicate", "shift", "lock", "reserve")
"""Prefixes of actions that edit without a dialog. They are listed only for the visible pane."""


def create_command_palette(screen: Screen[object]) -> Picker:
    theme = MenuItem("Change the theme: dark, light and others", partial(_choose_theme, screen.app))
    return Picker("Actions", [*_list_actions(screen), theme])


def _choose_theme(app: App[object]) -> None:
    themes = sorted(app.available_themes.values(), key=lambda theme: "dptui" not in theme.name)
    items = [
        MenuItem(
            theme.name,
            partial(setattr, app, "theme", theme.name),
            [("in use" if theme.name == app.theme else "dark" if theme.dark else "light", "muted")],
        )
        for theme in themes
    ]
    app.push_screen(Picker("Themes", items))


def _list_actions(screen: Screen[object]) -> Iterator[MenuItem]:
    def create_item(title: str, binding: Binding, run: Callable[[], object]) -> MenuItem:
        return MenuItem(title, run, [(format_binding_keys(screen.app, binding), "key")])

    for binding in list_declared_bindings(type(screen)):
        if binding.tooltip:
            yield create_item(binding.tooltip, binding, partial(screen.run_action, binding.action))
    if not isinstance(screen, SessionScreen):
        return
    for name, pane_class in _PANES.items():
        pane = screen.panes.get(name)
        is_visible = pane is not None and pane.display
        for binding in list_declared_bindings(pane_class):
            if pane is not None and not pane.is_action_relevant(binding.action):
                continue
            if binding.tooltip and (
                is_visible or not binding.action.startswith(_UNCONFIRMED_ACTIONS)
            ):
                title = f"{name.title()}: {binding.tooltip[0].lower()}{binding.tooltip[1:]}"
                yield create_item(title, binding, partial(_run_pane_action, screen, name, binding))


async def _run_pane_action(screen: SessionScreen, name: str, binding: Binding) -> None:
    await screen.action_show(name)
    pane = screen.panes[name]
    if not await screen.app.run_action(binding.action, pane):
        pane.show_notice("This action does not apply to the selection.", "warning")
