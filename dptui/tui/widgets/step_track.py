"""A progress track that marks the current step and the steps that exceed the budget."""

from collections.abc import Callable
from itertools import groupby

from textual import events

from dptui.tui.drawing.lines import Line, Span, truncate_to_width
from dptui.tui.widgets.canvas import Canvas
from dptui.values.formatting import escape_control_characters


class StepTrack(Canvas):
    def __init__(self, select_step: Callable[[int], object]) -> None:
        super().__init__()
        self._select_step = select_step
        self._title, self._step_index, self._step_count = "", 0, 0
        self._overspend_index: int | None = None

    def show(
        self, title: str, step_index: int, step_count: int, overspend_index: int | None
    ) -> None:
        self._title, self._step_index, self._step_count, self._overspend_index = (
            title,
            step_index,
            step_count,
            overspend_index,
        )
        self.redraw()

    @property
    def _marker_count(self) -> int:
        """The number of markers. In a long plan, one marker represents several steps."""
        return min(self._step_count, self.size.width // 2)

    def _get_first_step(self, marker_index: int) -> int:
        return marker_index * self._step_count // self._marker_count

    def _render_marker(self, marker_index: int) -> Span:
        first, end = self._get_first_step(marker_index), self._get_first_step(marker_index + 1)
        is_over = self._overspend_index is not None and end > self._overspend_index
        if first <= self._step_index < end:
            return "◆ ", "bad" if is_over else "strong"
        if is_over:
            return "× ", "bad"
        return ("● ", "good") if end <= self._step_index else ("○ ", "muted")

    def draw(self, width: int, height: int) -> list[Line]:
        runs = groupby(map(self._render_marker, range(self._marker_count)))
        track = [(text * len(list(run)), tone) for (text, tone), run in runs]
        return [
            [(truncate_to_width(escape_control_characters(self._title), width), "heading")],
            track,
        ]

    def on_click(self, event: events.Click) -> None:
        marker_index = (event.x - self.gutter.left) // 2
        if 0 <= marker_index < self._marker_count:
            self._select_step(self._get_first_step(marker_index))
