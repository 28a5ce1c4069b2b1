"""A scrollable view of presentation blocks."""

from collections.abc import Callable, Iterable

from textual.geometry import Size
from textual.reactive import Reactive
from textual.scroll_view import ScrollView
from textual.timer import Timer

from dptui.presentation.blocks import Block, Note
from dptui.tui.drawing.blocks import render_block_lines
from dptui.tui.drawing.lines import Line, get_line_width
from dptui.tui.widgets.canvas import Canvas
from dptui.tui.workers import LatestResultWorker
from dptui.values.errors import DptuiError

COMPUTING_NOTE = Note("Computing…", "muted")
_AUTO_HEIGHT_ROWS = 12


def build_error_notes(error: DptuiError) -> list[Block]:
    return [Note(line, "bad") for line in str(error).split("\n")]


class BlockView(ScrollView, Canvas, can_focus=True):
    virtual_size = Reactive(Size(0, 0), repaint=False)
    """Overrides Textual's reactive, which triggers a layout on every change."""

    def __init__(
        self, blocks: Iterable[Block] = (), *, id: str | None = None, can_focus: bool = True
    ) -> None:
        super().__init__(id=id, can_focus=can_focus)
        self.blocks = list(blocks)
        self._elapsed_timer: Timer | None = None
        self._elapsed_seconds = 0
        self._content: list[Line] = []
        self._layout_size: tuple[int, int] | None = None
        self._blocks_worker = LatestResultWorker(
            self, lambda error: self.show(build_error_notes(error))
        )

    def show(self, blocks: Iterable[Block]) -> None:
        self._blocks_worker.cancel()
        self._lay_out_blocks(blocks)

    def show_async(self, compute: Callable[[], Iterable[Block]]) -> None:
        """Run `compute` off the UI thread and display the blocks that it returns."""
        self._blocks_worker.submit(
            lambda: list(compute()),
            self._lay_out_blocks,
            lambda: self._lay_out_blocks([COMPUTING_NOTE]),
        )

    def scroll_pages(self, pages: int) -> None:
        rows = pages * max(self.size.height - 1, 1)
        self.scroll_relative(y=rows, animate=False, immediate=True)

    def on_resize(self) -> None:
        self._lay_out_blocks(self.blocks)

    def _lay_out_blocks(self, blocks: Iterable[Block]) -> None:
        self.blocks, self._layout_size = list(blocks), None
        self._update_elapsed_timer()
        if self.size.width:
            content = self._get_content_lines()
            previous_size = self.virtual_size
            self.virtual_size = size = Size(
                max(map(get_line_width, content), default=0), len(content)
            )
            scrolls = any(
                x.height > self.size.height or x.width > self.size.width
                for x in (previous_size, size)
            )
            if size != previous_size and (scrolls or self._has_auto_height):
                self.refresh(layout=True)
            self.redraw()

    @property
    def _has_auto_height(self) -> bool:
        return self.styles.height is not None and self.styles.height.is_auto

    def _update_elapsed_timer(self) -> None:
        """Run the elapsed-time counter while `COMPUTING_NOTE` is displayed."""
        is_waiting = any(block is COMPUTING_NOTE for block in self.blocks)
        if is_waiting and not self._elapsed_timer:
            self._elapsed_timer = self.set_interval(1, self._increment_elapsed)
        elif self._elapsed_timer and not is_waiting:
            self._elapsed_timer.stop()
            self._elapsed_timer, self._elapsed_seconds = None, 0

    def _increment_elapsed(self) -> None:
        self._elapsed_seconds += 1
        self._lay_out_blocks(self.blocks)

    def _get_content_lines(self) -> list[Line]:
        # The scrollbar gutter is always reserved, so that a scrollbar never rewraps the text.
        width = self.size.width - self.styles.scrollbar_size_vertical
        layout_size = (
            max(width, 1),
            _AUTO_HEIGHT_ROWS if self._has_auto_height else self.size.height,
        )
        if layout_size != self._layout_size:
            progress_note = (
                Note(f"{COMPUTING_NOTE.text} {self._elapsed_seconds} s", "muted")
                if self._elapsed_seconds
                else COMPUTING_NOTE
            )
            blocks = [progress_note if block is COMPUTING_NOTE else block for block in self.blocks]
            self._content, self._layout_size = render_block_lines(blocks, *layout_size), layout_size
        return self._content

    def draw(self, width: int, height: int) -> list[Line]:
        top = self.scroll_offset.y
        return self._get_content_lines()[top : top + height]
