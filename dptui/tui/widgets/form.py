"""A form with inline validation errors. Advanced fields are collapsed under "More"."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Static

from dptui.presentation.blocks import Block, Note
from dptui.tui.drawing.lines import Line, truncate_to_width, wrap_to_width
from dptui.tui.widgets.block_view import build_error_notes
from dptui.tui.widgets.canvas import Canvas
from dptui.tui.widgets.editors import ChoiceEditor, Editor
from dptui.tui.widgets.text_editor import Completer, TextEditor
from dptui.values.errors import DptuiError, InputError, Problem
from dptui.values.fields import Fields
from dptui.values.formatting import escape_control_characters

type Values = Mapping[str, str]


class AdvancedFieldsToggle(Canvas, can_focus=True):
    """Lists the advanced fields while they are collapsed, and is their heading once expanded."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,space,right", "open", "show more")]

    def __init__(self, on_open: Callable[[], object]) -> None:
        super().__init__(id="more")
        self._on_open = on_open
        self._labels: Sequence[str] = ()

    def set_hidden_labels(self, labels: Sequence[str]) -> None:
        self._labels, self.can_focus = labels, bool(labels)
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        if not self._labels:
            return [[("▾ More ", "accent"), ("─" * width, "frame")]]
        names = truncate_to_width(" " + ", ".join(self._labels), width - len("▸ More "))
        return [[("▸ More ", "tab" if self.has_focus else "accent"), (names, "muted")]]

    def action_open(self) -> None:
        self._on_open()

    def on_click(self) -> None:
        self._on_open()


class FieldErrorLines(Canvas):
    lines: Sequence[str] = ()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self.lines)

    def draw(self, width: int, height: int) -> list[Line]:
        return [[(line, "bad")] for line in self.lines]


class Form(Widget):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "move(1)", "next field", key_display="↑↓"),
        Binding("up", "move(-1)", "previous field", show=False),
    ]

    class LayoutChanged(Message):
        """Posted when the form's required height may have changed."""

    def __init__(
        self,
        get_fields: Callable[[Values], Fields],
        values: Values,
        on_edit: Callable[[], object],
        default_values: Mapping[str, str] = frozendict(),
        completers: Mapping[str, Completer] = frozendict(),
    ) -> None:
        """Initialize the form. Widgets are created only for displayed fields.

        Args:
            get_fields: Returns the fields that apply to the given values.
            values: The initial text of each field, by key.
            on_edit: Called after each change to `values`.
            default_values: An advanced field is revealed if its value is neither empty nor this.
            completers: The completion source of each text field, by key.
        """
        super().__init__()
        self.values = dict(values)
        self._get_fields, self._on_edit = get_fields, on_edit
        self._default_values, self._completers = default_values, completers
        self.editors: dict[str, Editor] = {}
        self._labels: dict[str, Static] = {}
        self._field_errors: dict[str, str] = {}
        self._error_widgets: dict[str, FieldErrorLines] = {}
        self._error_row_count = 0
        self._advanced_toggle, self._is_expanded = (
            AdvancedFieldsToggle(self._expand_advanced),
            False,
        )
        self._revealed_keys: set[str] = set()
        self._row_widgets: list[Widget] = []
        self._resolve_fields()

    @property
    def active_values(self) -> dict[str, str]:
        """The values of the current fields, excluding those of fields that no longer apply."""
        return {key: self.values.get(key, "") for key in self.fields}

    def get_required_height(self, is_spaced: bool) -> int:
        """Return the height in rows, with a blank row between fields if `is_spaced` is true."""
        row_count = len(self._list_tab_stops()) + self._is_expanded
        return (
            row_count
            + self._error_row_count
            + is_spaced * (row_count + len(self._error_widgets) - 1)
        )

    def set_spacing(self, is_spaced: bool) -> None:
        """Set the spacing. Unspaced fields have no background, which would merge them visually."""
        self.set_class(is_spaced, "-spaced")
        for editor in self.editors.values():
            editor.set_class(is_spaced, "-boxed")

    def compose(self) -> ComposeResult:
        self._row_widgets = list(self._build_widgets())
        yield from self._row_widgets

    def _resolve_fields(self) -> None:
        self.fields = self._get_fields(self.values)
        default_values = self._default_values
        self._reveal_fields(
            k for k, x in self.active_values.items() if x not in ("", default_values.get(k))
        )

    def _reveal_fields(self, keys: Iterable[str]) -> None:
        """Move `keys` out of "More", unless it is expanded: a field must not move during input."""
        if not self._is_expanded:
            self._revealed_keys.update(keys)

    @property
    def _advanced_keys(self) -> list[str]:
        return [
            key
            for key, x in self.fields.items()
            if x.is_advanced and key not in self._revealed_keys
        ]

    def _build_widgets(self) -> Iterator[Widget]:
        advanced_keys = self._advanced_keys
        yield from (
            widget
            for key in self.fields
            if key not in advanced_keys
            for widget in self._build_field_widgets(key)
        )
        if advanced_keys:
            self._advanced_toggle.set_hidden_labels(
                [] if self._is_expanded else [self._get_field_label(key) for key in advanced_keys]
            )
            yield self._advanced_toggle
        yield from (
            widget
            for key in advanced_keys
            if self._is_expanded
            for widget in self._build_field_widgets(key)
        )

    def _build_field_widgets(self, key: str) -> Iterator[Widget]:
        field, text = self.fields[key], self.values.get(key, "")
        if key not in self.editors:
            self._labels[key] = Static(
                escape_control_characters(field.label), markup=False, classes="label"
            )
            if field.choices:
                self.editors[key] = ChoiceEditor(field, text, self._handle_edit)
            else:
                completer = self._completers.get(key, lambda _: ())
                self.editors[key] = TextEditor(field, text, self._handle_edit, completer)
            self.editors[key].set_class(self.has_class("-spaced"), "-boxed")
        elif self.editors[key].field != field:
            self._labels[key].update(escape_control_characters(field.label))
            self.editors[key].set_field(field)
        yield from (self._labels[key], self.editors[key])
        if key in self._error_widgets:
            yield self._error_widgets[key]

    def _list_tab_stops(self) -> list[Widget]:
        return [widget for widget in self._row_widgets or self._build_widgets() if widget.can_focus]

    def _handle_edit(self, key: str, value: str) -> None:
        if value != self.values.get(key, ""):
            self.values[key] = value
            self.set_values(dict.fromkeys(self._list_exclusive_keys(key) if value else (), ""))

    def _list_exclusive_keys(self, key: str) -> list[str]:
        alternative_keys = self.fields[key].alternative_keys
        return [
            other
            for other in self.fields
            if other in alternative_keys or key in self.fields[other].alternative_keys
        ]

    def set_values(self, values: Values) -> None:
        self.values.update(values)
        for key in values.keys() & self.editors.keys():
            self.editors[key].set_text(values[key])
        self.update_fields()
        self._on_edit()

    def update_fields(self) -> None:
        self._resolve_fields()
        if not self._row_widgets or (rows := list(self._build_widgets())) == self._row_widgets:
            return
        self._row_widgets = rows
        self.mount_all([widget for widget in rows if widget.parent is None])
        order = {widget: index for index, widget in enumerate(rows)}
        for child in self.children:
            child.display = child in order
        self.sort_children(key=lambda child: order.get(child, -1))
        self._post_layout_changed()

    def _post_layout_changed(self) -> None:
        self.post_message(
            self.LayoutChanged().set_sender(self)
        )  # Textual stops bubbling at the sender

    def _expand_advanced(self) -> None:
        if not self._is_expanded:
            self._is_expanded = True
            self.update_fields()
            self.focus_field(self._advanced_keys[0])

    def action_move(self, offset: int) -> None:
        if (focused := self.screen.focused) in (tab_stops := self._list_tab_stops()):
            self.screen.set_focus(tab_stops[(tab_stops.index(focused) + offset) % len(tab_stops)])

    def focus_field(self, key: str | None = None) -> None:
        """Focus the field `key`, or the first field if `key` is None or not displayed."""
        editor = self.editors.get(key or "")
        self.screen.set_focus(editor if editor in self._row_widgets else self._list_tab_stops()[0])
        self.call_after_refresh(self._keep_focus_in_view)

    def _keep_focus_in_view(self) -> None:
        if (focused := self.screen.focused) in self._row_widgets:
            self.scroll_to_widget(
                self._error_widgets.get(focused.id or "", focused), animate=False, immediate=True
            )

    def on_resize(self) -> None:
        self._show_field_errors(self._field_errors)
        self._keep_focus_in_view()

    def clear_errors(self) -> None:
        self._show_field_errors({})

    def show_error(self, error: DptuiError, allow_missing: bool = False) -> list[Block]:
        """Display the field-level problems of `error` inline, and return notes for the caller.

        If `allow_missing` is true, an empty required field gets a note but no inline error.
        """
        if not isinstance(error, InputError):
            self.clear_errors()
            return build_error_notes(error)
        field_errors: dict[str, str] = {}
        notes: list[Block] = []
        for key, message, _ in filter(self._is_field_problem, error.problems):
            is_missing = not self.values.get(key)
            self._reveal_fields([key])
            if is_missing:
                reason = message.removeprefix("missing").strip(";:, ")
                advice = f"Fill in “{self._get_field_label(key)}”{f': {reason}' * bool(reason)}"
                notes.append(Note(f"{advice.rstrip('.')}.", "muted"))
            if not (is_missing and allow_missing):
                field_errors.setdefault(key, "required" if is_missing else message)
        self._show_field_errors(field_errors)
        if invalid_labels := [
            f"“{self._get_field_label(key)}”" for key in field_errors if self.values.get(key)
        ]:
            notes.append(Note(f"Fix {' and '.join(invalid_labels)} to continue.", "muted"))
        other_problems = [
            problem for problem in error.problems if not self._is_field_problem(problem)
        ]
        return notes + (build_error_notes(InputError(*other_problems)) if other_problems else [])

    def _is_field_problem(self, problem: Problem) -> bool:
        """Exclude problems located in a file ("plan.csv: row 3"), even if their key matches."""
        return problem.key in self.fields and ":" not in problem.place

    def _get_field_label(self, key: str) -> str:
        return self.fields[key].label.removeprefix("or ")

    def _show_field_errors(self, messages: Mapping[str, str]) -> None:
        """Display `messages` inline where they fit, so that the fields below do not move."""
        self._field_errors = {
            key: escape_control_characters(message) for key, message in messages.items()
        }
        self.update_fields()
        wrapped_errors = {
            key: wrap_to_width(f"↑ {self._field_errors[key]}", max(self.size.width - 2, 20))
            for key, editor in self.editors.items()
            if not editor.show_inline_error(self._field_errors.get(key, ""))
            and key in self._field_errors
        }
        for key in self._error_widgets.keys() - wrapped_errors.keys():
            self._error_widgets.pop(key).remove()
        for key, lines in wrapped_errors.items():
            error_widget = self._error_widgets.setdefault(key, FieldErrorLines())
            if error_widget.lines != lines:
                error_widget.lines = lines
                error_widget.redraw()
                error_widget.refresh(layout=True)
                self.call_after_refresh(self._keep_focus_in_view)
        previous_row_count, self._error_row_count = (
            self._error_row_count,
            sum(map(len, wrapped_errors.values())),
        )
        if previous_row_count != self._error_row_count:
            self._post_layout_changed()
        self.update_fields()

    def focus_invalid_field(self, error: DptuiError) -> None:
        problems = error.problems if isinstance(error, InputError) else ()
        invalid_keys = {problem.key for problem in problems}
        if key := next((key for key in self.fields if key in invalid_keys), None):
            self.focus_field(key)
