"""A bar of key hints. Clicking a hint simulates its key."""

from collections.abc import Sequence
from typing import NamedTuple

from textual import events
from textual.binding import Binding
from textual.screen import Screen

from dptui.tui.drawing.lines import Line, get_line_width
from dptui.tui.widgets.canvas import Canvas

LOW_PRIORITY_HINTS = Binding.Group("spare")
"""The group of hints that are dropped first when the bar is too narrow."""
HELP_BINDING = Binding(
    "question_mark,f1", "app.help", "help", key_display="?", priority=True, tooltip="Show help"
)
_ALWAYS_SHOWN = ("app.help", "app.quit")


class KeyItem(NamedTuple):
    key: str
    display_key: str
    label: str
    is_current: bool = False

    def to_spans(self) -> Line:
        if self.is_current:
            return [(f" {self.display_key} {self.label} ", "tab")]
        return [(f" {self.display_key}", "key"), (f" {self.label} ", "plain")]


class KeyBar(Canvas):
    def __init__(self, id: str | None = None, pinned_count: int = 0) -> None:
        """The last `pinned_count` items remain visible when the bar is too narrow for all."""
        super().__init__(id=id)
        self._items: Sequence[KeyItem] = ()
        self._pinned_count = pinned_count

    def show(self, items: Sequence[KeyItem]) -> None:
        self._items = items
        self.redraw()

    def _get_visible_items(self, width: int) -> list[KeyItem]:
        items = list(self._items)
        while (
            len(items) > self._pinned_count
            and sum(get_line_width(item.to_spans()) for item in items) > width
        ):
            del items[-self._pinned_count - 1]
        return items

    def draw(self, width: int, height: int) -> list[Line]:
        return [[span for item in self._get_visible_items(width) for span in item.to_spans()]]

    def on_click(self, event: events.Click) -> None:
        right_edge = 0
        for item in self._get_visible_items(self.size.width):
            right_edge += get_line_width(item.to_spans())
            if event.x < right_edge:
                simulate_key_press(self.screen, item.key)
                return


def simulate_key_press(screen: Screen[object], key: str) -> None:
    """Send `key` from the app, because a message does not bubble above its sender."""
    app, focused = screen.app, screen.focused
    if focused and focused.check_consume_key(key, key if len(key) == 1 else None):
        app.call_later(app.simulate_key, "escape")  # otherwise the field would consume the key
    app.call_later(app.simulate_key, key)


class KeyHintProvider:
    """A mixin for a widget with more bindings than the key bar can display."""

    def get_hint_actions(self) -> Sequence[str]:
        """Return the actions to display if they are enabled, in descending priority."""
        raise NotImplementedError


class KeyHints(KeyBar):
    """The key bar that lists the currently active bindings."""

    def __init__(self) -> None:
        super().__init__(pinned_count=len(_ALWAYS_SHOWN))

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, self._update_hints, immediate=True)
        self._update_hints(None)

    def _update_hints(self, _: object) -> None:
        active = (
            active_binding.binding
            for active_binding in self.screen.active_bindings.values()
            if active_binding.enabled
        )
        by_action: dict[str, Binding] = {}
        for binding in filter(lambda binding: binding.show, active):
            by_action.setdefault(binding.action, binding)
        ordered = sorted(
            by_action.values(),
            key=lambda binding: (
                binding.action in _ALWAYS_SHOWN,
                binding.group is LOW_PRIORITY_HINTS,
            ),
        )
        focused = self.screen.focused
        for node in focused.ancestors if focused else ():
            if isinstance(node, KeyHintProvider):
                actions = (*node.get_hint_actions(), *_ALWAYS_SHOWN)
                ordered = [by_action[action] for action in actions if action in by_action]
        self.show([KeyItem(b.key, self.app.get_key_display(b), b.description) for b in ordered])
