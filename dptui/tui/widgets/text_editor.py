"""A one-line text field with completion and an inline error message."""

from collections.abc import Callable, Sequence

from rich.cells import cell_len
from textual.strip import Strip

from dptui.tui.textual_hooks import FixedSizeInput
from dptui.tui.widgets.canvas import render_strip
from dptui.values import fields
from dptui.values.fields import Field
from dptui.values.formatting import escape_control_characters

type OnEdit = Callable[[str, str], object]
type Completer = Callable[[str], Sequence[str]]
"""Returns the candidate completions for a prefix."""


class TextEditor(FixedSizeInput):
    def __init__(
        self, field: Field, text: str, on_edit: OnEdit, completer: Completer = lambda _: ()
    ) -> None:
        self.field, self._on_edit, self._last_value = (
            field,
            on_edit,
            escape_control_characters(text),
        )
        self._completer, self._completion_prefix = completer, self._last_value
        self._error_message = ""
        super().__init__(self._last_value, placeholder=field.hint, id=field.key)
        self.cursor_blink = False

    def set_field(self, field: Field) -> None:
        self.field, self.placeholder = field, field.hint

    def set_text(self, text: str) -> None:
        self.value = self._last_value = self._completion_prefix = escape_control_characters(text)

    def validate_value(self, value: str) -> str:
        return escape_control_characters(value)

    def watch_value(self, value: str) -> None:
        if value != self._last_value:
            self._last_value = self._completion_prefix = value
            self._on_edit(self.field.key, value)

    def check_consume_key(self, key: str, character: str | None) -> bool:
        """Let `?` open the help, unless this is a non-empty free-text field."""
        if character == "?":
            return bool(self.value) and self.field.parse is fields.parse_text
        return super().check_consume_key(key, character)

    def _list_completions(self) -> list[str]:
        """Return the completions of the typed prefix, which is fixed while → cycles them."""
        return [
            completion
            for completion in self._completer(self._completion_prefix)
            if completion.startswith(self._completion_prefix)
        ]

    def action_cursor_right(self, select: bool = False) -> None:
        is_at_end = self.cursor_at_end and self.selection.is_empty and not select
        if not (is_at_end and (completions := self._list_completions())):
            super().action_cursor_right(select)
            return
        prefix, index = (
            self._completion_prefix,
            completions.index(self.value) + 1 if self.value in completions else 0,
        )
        self.value = completions[index % len(completions)]
        self.cursor_position = len(self.value)
        self._completion_prefix = prefix if len(completions) > 1 else self.value

    def show_inline_error(self, message: str) -> bool:
        """Display `message` on the field's line if it fits, and return whether it does."""
        fits = cell_len(f"{self.value or self.placeholder}  ✗ {message}") < self.size.width
        if (error_message := message * fits) != self._error_message:
            self._error_message = error_message
            self.refresh()
        return fits

    def render_line(self, y: int) -> Strip:
        line, text = super().render_line(y), self.value or self.placeholder
        used_width = cell_len(text) + 1
        if self._error_message:
            suffix = (f" ✗ {self._error_message}", "bad")
        elif not self.has_focus:
            has_background = self.has_class("-boxed") and not self.app.native_ansi_color
            suffix = ("" if has_background else "·" * self.size.width, "frame")
            used_width = used_width if text else 0
        elif completions := [
            completion for completion in self._list_completions() if completion != self.value
        ]:
            segment_start = max(map(self._completion_prefix.rfind, ",/")) + 1
            labels = (escape_control_characters(x[segment_start:].strip()) for x in completions[:9])
            suffix = (f" → {'  '.join(labels)}", "muted")
        else:
            return line
        combined = Strip.join([line.crop(0, used_width), render_strip([suffix], self)])
        return combined.crop_extend(0, self.size.width, self.rich_style) if suffix[0] else line
