"""The help text of the focused field, displayed below its form."""

from dptui.tui.drawing.lines import Line, truncate_to_width, wrap_to_width
from dptui.tui.widgets.canvas import Canvas
from dptui.tui.widgets.choice_help import get_choice_help
from dptui.tui.widgets.editors import Editor
from dptui.tui.widgets.form import AdvancedFieldsToggle
from dptui.values.formatting import escape_control_characters

_TRUNCATION_SUFFIX = " (F1 for the rest)"


class FieldHelp(Canvas):
    _help_text = ""

    def show_focused_help(self) -> None:
        focused = self.screen.focused
        if isinstance(focused, Editor):
            self._help_text = (
                get_choice_help(focused.field.key, focused.value) or focused.field.help
            )
        elif isinstance(focused, AdvancedFieldsToggle):
            self._help_text = "Advanced fields. Press enter to show them."
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        """Render the help text, with a blank first line if the height allows one."""
        lines = wrap_to_width(escape_control_characters(self._help_text), width)
        if 0 < height < len(lines):
            last = truncate_to_width(" ".join(lines[height - 1 :]), width - len(_TRUNCATION_SUFFIX))
            lines = [*lines[: height - 1], last + _TRUNCATION_SUFFIX]
        return [[(line, "muted")] for line in [""] * (len(lines) < height) + lines]
