"""The help content: the focused field, the active key bindings and the glossary."""

from collections.abc import Iterator

from textual.app import App
from textual.binding import Binding
from textual.screen import Screen

from dptui.presentation.blocks import Block, Heading, Note, Table
from dptui.presentation.glossary import build_glossary_blocks
from dptui.tui.panes.pane import Pane
from dptui.tui.widgets.choice_help import get_choice_help
from dptui.tui.widgets.editors import Editor

_GLOBAL_KEY_HELP = (
    ("tab", "Move to the next field or panel; shift+tab moves back"),
    ("↑↓ pgup pgdn", "Move, or scroll the panel that has the focus; home and end too"),
)


def build_screen_help(screen: Screen[object]) -> Iterator[Block]:
    focused = screen.focused
    if isinstance(focused, Editor):
        yield Heading(focused.field.label)
        yield Note(focused.field.help)
        if choice_rows := [
            (choice, description)
            for choice in focused.field.choices
            if (description := get_choice_help(focused.field.key, choice))
        ]:
            yield Table(("Choice", "When it applies"), choice_rows, "<<")
        elif focused.field.choices:
            yield Note(f"One of {', '.join(focused.field.choices)}; ← and → change it.", "muted")
    nodes = (focused or screen).ancestors_with_self
    keys: dict[str, str] = {}
    for node in nodes:
        for binding in list_declared_bindings(type(node)):
            is_relevant = not isinstance(node, Pane) or node.is_action_relevant(binding.action)
            if is_relevant and (binding.tooltip or binding.show):
                keys.setdefault(
                    format_binding_keys(screen.app, binding), _describe_binding(binding)
                )
    yield Table(("Key", "Action"), [*keys.items(), *_GLOBAL_KEY_HELP], "<<")
    yield from build_glossary_blocks()


def list_declared_bindings(node_type: type) -> list[Binding]:
    """Return the bindings that dptui declares on `node_type`, excluding Textual's own."""
    dptui_classes = (base for base in node_type.__mro__ if base.__module__.startswith("dptui."))
    return [binding for base in dptui_classes for binding in vars(base).get("BINDINGS", ())]


def format_binding_keys(app: App[object], binding: Binding) -> str:
    if binding.key_display:
        return binding.key_display
    keys = (Binding(key, "") for key in binding.key.split(","))
    return " ".join(app.get_key_display(key) for key in keys)


def _describe_binding(binding: Binding) -> str:
    return binding.tooltip or binding.description.capitalize()
