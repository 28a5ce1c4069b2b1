"""The virtualized ledger table. Only visible rows are formatted."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.worker import WorkType

from dptui.model.release import Release
from dptui.presentation.blocks import Block, Heading, Note
from dptui.tui.drawing.blocks import render_block_lines
from dptui.tui.drawing.lines import Line
from dptui.tui.drawing.table import Cells, TableLayout, format_row_cells, update_content_widths
from dptui.tui.listing import GroupHeader, Listing, ListingEntry, ListingOptions, find_matching_rows
from dptui.tui.snapshot import Snapshot
from dptui.tui.widgets.canvas import Canvas
from dptui.tui.workers import LatestResultWorker, run_in_thread

_EMPTY: list[Block] = [
    Heading("No releases yet"),
    Note("Press a to plan one, or i to import a table."),
    Note("Not sure what ε it needs? Press 2 for the calibrator, or 3 for the planner."),
]
_NO_MATCH: list[Block] = [Note("No release matches. Escape clears the filter.", "muted")]
_WHEEL_SCROLL_ROWS = 3


class LedgerTable(Canvas, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", "next row", show=False),
        Binding("up,k", "move(-1)", "previous row", show=False),
        Binding("pagedown", "move_page(1)", "next page", show=False),
        Binding("pageup", "move_page(-1)", "previous page", show=False),
        Binding("home", "move(-1e9)", "first row", show=False),
        Binding("end", "move(1e9)", "last row", show=False),
    ]

    class HeadingClicked(Message):
        def __init__(self, column: str) -> None:
            super().__init__()
            self.column = column

    def __init__(self, snapshot: Snapshot, on_change: Callable[[], object]) -> None:
        super().__init__()
        self._snapshot, self._on_change = snapshot, on_change
        self.listing_options = ListingOptions()
        """The requested options. For a large ledger, `listing` is updated asynchronously."""
        self.listing = Listing(snapshot, self.listing_options)
        self.selection: dict[int, Release] = {}
        """The rows selected for a bulk edit, by serial."""
        self.cursor = max(
            min(snapshot.balance.first_planned_index, len(self.listing.entries) - 1), 0
        )
        self._top_index = 0
        self._target_entry: ListingEntry | None = None
        self._cells: dict[int, Cells] = {}
        self._content_widths: dict[str, int] = {}
        self._table_layout: TableLayout | None = None
        self._totals_request: object = None
        self._listing_worker = LatestResultWorker(
            self, lambda _: self.set_listing_options(ListingOptions())
        )

    @property
    def entry(self) -> ListingEntry | None:
        """The row or the group at the cursor."""
        return self.get_entry_at_offset(0)

    @property
    def row(self) -> Release | None:
        return entry if isinstance(entry := self.entry, Release) else None

    @property
    def rows_at_cursor(self) -> Sequence[Release]:
        entry = self.entry
        return entry.rows if isinstance(entry, GroupHeader) else [entry] if entry else []

    def get_entry_at_offset(self, offset: int) -> ListingEntry | None:
        entries = self.listing.entries
        return entries[self.cursor + offset] if 0 <= self.cursor + offset < len(entries) else None

    @property
    def preferred_height(self) -> int:
        return len(self.listing.entries) + 1 if self._snapshot.balance.rows else len(_EMPTY)

    def show(self, snapshot: Snapshot) -> None:
        if snapshot is not self._snapshot:
            self._snapshot = snapshot
            self.set_listing_options(self.listing_options)

    def set_listing_options(
        self, options: ListingOptions, target: ListingEntry | None = None
    ) -> None:
        """Rebuild the listing. The cursor moves to `target`, or else stays on its entry."""
        snapshot, self.listing_options, self._target_entry = self._snapshot, options, target
        synchronous = options.is_chronological or snapshot.is_small or None
        self._listing_worker.submit(
            lambda: Listing(snapshot, options), self._set_listing, self.redraw, synchronous
        )

    def _set_listing(self, listing: Listing) -> None:
        old_listing, target = self.listing, self._target_entry or self.entry
        if listing.options.is_chronological != old_listing.options.is_chronological:
            self._cells, self._content_widths = {}, {}
        if listing.snapshot is not old_listing.snapshot:
            self._cells, self._content_widths = {}, {}
            selected_rows = find_matching_rows(
                self.selection.values(), listing.snapshot.balance.rows
            )
            self.selection = {row.serial: row for row in selected_rows}
        new_options, old_options = listing.options, old_listing.options
        is_reordered = (new_options.sort_order, new_options.grouping) != (
            old_options.sort_order,
            old_options.grouping,
        )
        self.listing, self._target_entry = listing, None
        index = (
            0
            if is_reordered and not new_options.is_chronological
            else listing.find_index(target, self.cursor)
        )
        self._move_cursor(self.cursor if index is None else index)

    def move_cursor_to_release(self, release: Release | None) -> None:
        if (self.listing.snapshot, self.listing.options) != (self._snapshot, self.listing_options):
            self._target_entry = release
        elif (index := self.listing.find_index(release, self.cursor)) is not None:
            self._move_cursor(index)

    @property
    def columns(self) -> list[str]:
        """The keys of the columns that are non-empty in any rendered row, displayed or not."""
        return list(self._content_widths)

    def toggle_selection(self, rows: Sequence[Release]) -> None:
        """Select `rows`, or deselect them if all are already selected."""
        if self._are_selected(rows):
            for row in rows:
                del self.selection[row.serial]
        else:
            self.selection |= {row.serial: row for row in rows}
        self._move_cursor(self.cursor)

    def _are_selected(self, rows: Sequence[Release]) -> bool:
        return all(row.serial in self.selection for row in rows)

    def action_move(self, offset: float) -> None:
        self._move_cursor(self.cursor + int(offset))

    def action_move_page(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 1, 1))

    def on_mouse_scroll_down(self) -> None:
        self.action_move(_WHEEL_SCROLL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-_WHEEL_SCROLL_ROWS)

    def on_click(self, event: events.Click) -> None:
        if event.y == 0:
            if column := self._table_layout and self._table_layout.get_column_at(event.x):
                self.post_message(self.HeadingClicked(column))
        elif event.x == self.size.width - 1:
            self._move_cursor(
                (event.y - 1) * len(self.listing.entries) // max(self.size.height - 2, 1)
            )
        else:
            self._move_cursor(self._top_index + event.y - 1)
            if event.ctrl:
                self.toggle_selection(self.rows_at_cursor)
            elif event.chain == 2:
                self.app.simulate_key("enter")

    def _move_cursor(self, cursor: int) -> None:
        self.cursor = max(min(cursor, len(self.listing.entries) - 1), 0)
        self.redraw()
        self._on_change()

    def draw(self, width: int, height: int) -> list[Line]:
        entries, page_size = self.listing.entries, max(height - 1, 1)
        if not entries:
            blocks = _NO_MATCH if self._snapshot.balance.rows else _EMPTY
            return [
                [(" ", "plain"), *line] for line in render_block_lines(blocks, width - 1, height)
            ]
        if not self._top_index <= self.cursor < self._top_index + page_size:
            # Scroll by half a page, so that most cursor moves repaint only two lines.
            self._top_index = self.cursor - page_size // 2
        self._top_index = max(min(self._top_index, len(entries) - page_size), 0)
        visible_entries = entries[self._top_index : self._top_index + page_size]
        rows = [entry for entry in visible_entries if isinstance(entry, Release)]
        cells = self._get_cells(rows)
        layout = TableLayout(self._content_widths, self.listing, width - 1)
        self._table_layout = layout if rows else None

        def render_entry(index: int, entry: ListingEntry) -> Line:
            tone = ("cursor" if self.has_focus else "resting") if index == self.cursor else None
            if isinstance(entry, GroupHeader):
                return layout.render_group(entry, self._are_selected(entry.rows), tone)
            return layout.render_row(cells[entry.serial], entry.serial in self.selection, tone)

        thumb = _get_scrollbar_thumb(self._top_index, page_size, len(entries))
        return [layout.render_header() if rows else layout.render_group_heading()] + [
            [*render_entry(self._top_index + y, entry), ("▐" * (y in thumb), "frame")]
            for y, entry in enumerate(visible_entries)
        ]

    def _get_cells(self, rows: Sequence[Release]) -> dict[int, Cells]:
        """Return the cells of `rows` by serial. Rows with a pending total are not cached."""
        snapshot, is_running = self.listing.snapshot, self.listing.options.is_chronological
        totals = snapshot.row_totals[is_running]
        uncached_rows = [row for row in rows if row.serial not in self._cells]
        if snapshot.is_small:
            snapshot.compute_row_totals(uncached_rows, is_running)
        self._request_totals([row for row in uncached_rows if row.serial not in totals])
        known_totals = {row.serial: totals.get(row.serial) for row in uncached_rows}
        cells = {
            row.serial: format_row_cells(row, known_totals[row.serial], snapshot.balance)
            for row in uncached_rows
        }
        update_content_widths(self._content_widths, cells.values())
        self._cells |= {
            serial: row_cells for serial, row_cells in cells.items() if known_totals[serial]
        }
        return {row.serial: cells.get(row.serial) or self._cells[row.serial] for row in rows}

    def _request_totals(self, pending_rows: Sequence[Release]) -> None:
        """Compute one batch of totals in a thread. The following redraw requests the next."""
        snapshot, is_running = self.listing.snapshot, self.listing.options.is_chronological

        async def compute_totals() -> None:
            await run_in_thread(lambda: snapshot.compute_row_totals(pending_rows, is_running))
            self.call_later(self.redraw)

        if pending_rows and self._totals_request != (self.listing, pending_rows[0].serial):
            self._totals_request = self.listing, pending_rows[0].serial
            work: WorkType[None] = compute_totals
            self.run_worker(work, exclusive=True)


def _get_scrollbar_thumb(top: int, page_size: int, entry_count: int) -> range:
    """Return the line indices of the scrollbar thumb; empty if all entries are visible."""
    if entry_count <= page_size:
        return range(0)
    size = max(page_size * page_size // entry_count, 1)
    start = round(top / (entry_count - page_size) * (page_size - size))
    return range(start, start + size)
