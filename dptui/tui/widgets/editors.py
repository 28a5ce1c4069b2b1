"""The editor of a field with fixed choices, and the union of all editors."""

from contextlib import suppress
from functools import partial
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType

from dptui.tui.drawing.lines import Line, get_line_width, truncate_to_width
from dptui.tui.widgets.canvas import Canvas
from dptui.tui.widgets.choice_help import get_choice_help
from dptui.tui.widgets.key_bar import LOW_PRIORITY_HINTS
from dptui.tui.widgets.menu import MenuItem
from dptui.tui.widgets.text_editor import OnEdit, TextEditor
from dptui.values import fields
from dptui.values.fields import Field
from dptui.values.formatting import escape_control_characters
lazy from dptui.tui.dialogs.picker import Picker

_MAX_CHOICES_WITHOUT_PICKER = 3


class ChoiceEditor(Canvas, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "move(1)", "change", key_display="←→"),
        Binding("space", "list", "list", group=LOW_PRIORITY_HINTS),
        Binding("space", "move(1)", "change", show=False),
        Binding("left", "move(-1)", "previous choice", show=False),
    ]

    def __init__(self, field: Field, text: str, on_edit: OnEdit) -> None:
        super().__init__(id=field.key)
        self.value, self._on_edit = text, on_edit
        self.set_field(field)

    def set_field(self, field: Field) -> None:
        self.field = field
        self._options = {choice: choice for choice in field.choices}
        if field.choices == ("true",):
            self._options = {"": "no", "true": "yes"}
        elif field.hint:
            self._options = {"": field.hint, **self._options}
        self.set_text(self.value)

    def _normalize_choice(self, text: str) -> str:
        with suppress(ValueError):
            return (
                text
                if text in self._options
                else fields.format_value(self.field.parse(text) or None)
            )
        return text

    def set_text(self, text: str) -> None:
        self.value = self._normalize_choice(text)
        self.redraw()

    def show_inline_error(self, message: str) -> bool:
        """Return False: the choices occupy the whole line."""
        return False

    def action_move(self, offset: int) -> None:
        choices = list(self._options)
        index = choices.index(self.value) + offset if self.value in choices else min(offset, 0)
        self._select_choice(choices[index % len(choices)])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "list" or len(self._options) > _MAX_CHOICES_WITHOUT_PICKER

    def action_list(self) -> None:
        choices = list(self._options)
        items = [
            MenuItem(
                label,
                partial(self._select_choice, choice),
                help=get_choice_help(self.field.key, choice),
            )
            for choice, label in self._options.items()
        ]
        cursor = choices.index(self.value) if self.value in choices else 0
        self.app.push_screen(Picker(self.field.label, items, cursor))

    @property
    def _buttons_fit(self) -> bool:
        return get_line_width(self._render_buttons()) - len("  ") <= self.size.width

    def _select_choice(self, choice: str) -> None:
        self.set_text(choice)
        self._on_edit(self.field.key, choice)

    def _render_buttons(self) -> Line:
        selected_tone = "heading" if self.has_focus else "plain"
        return [
            (f"● {escape_control_characters(label)}  ", selected_tone)
            if choice == self.value
            else (f"○ {escape_control_characters(label)}  ", "muted")
            for choice, label in self._options.items()
        ]

    def draw(self, width: int, height: int) -> list[Line]:
        if self._buttons_fit:
            return [self._render_buttons()]
        choices = list(self._options)
        label = escape_control_characters(self._options.get(self.value) or self.value or "choose")
        label_span = (truncate_to_width(label, width), "heading" if self.has_focus else "plain")
        position = (
            f"  {choices.index(self.value) + 1} of {len(choices)}" if self.value in choices else ""
        )
        full = [("‹ ", "muted"), label_span, (" ›", "muted"), (position, "muted")]
        return [
            next((line for line in (full, full[:3]) if get_line_width(line) <= width), [label_span])
        ]

    def on_click(self, event: events.Click) -> None:
        x, buttons = event.x - self.gutter.left, self._render_buttons()
        if not self._buttons_fit:
            self.action_list()
            return
        for index, choice in enumerate(self._options):
            if x < get_line_width(buttons[: index + 1]):
                self._select_choice(choice)
                return


Editor = TextEditor | ChoiceEditor
