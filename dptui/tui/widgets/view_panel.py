"""The panel below the ledger table, with a tab for each applicable view."""

from dptui.tui.panes.ledger_views import LEDGER_VIEWS, ViewContext
from dptui.tui.widgets.block_view import BlockView
from dptui.tui.widgets.key_bar import KeyItem
from dptui.tui.widgets.overflow import attach_overflow_indicator
from dptui.tui.widgets.panel import Panel
from dptui.tui.workers import LatestResultWorker


class ViewPanel(Panel):
    def __init__(self, subject: ViewContext) -> None:
        self.view = BlockView(id="view")
        super().__init__(self.view, id="views")
        self._subject, self._view_key, self._finding_count = subject, "c", 0
        self._cache_key: object = None
        self._findings_worker = LatestResultWorker(self, lambda _: self._show_tabs(0))

    def on_mount(self) -> None:
        self._show_tabs(0)
        attach_overflow_indicator(self, self.view, "tab")

    def set_subject(self, subject: ViewContext) -> None:
        """Display the view for `subject`. It is recomputed only if its inputs have changed."""
        snapshot, self._subject = subject.snapshot, subject
        if not LEDGER_VIEWS[self._view_key].is_applicable(snapshot.balance.session):
            self._view_key = "c"
        view = LEDGER_VIEWS[self._view_key]
        previous_key, self._cache_key = (
            self._cache_key,
            (snapshot, view, view.get_dependencies(subject)),
        )
        if previous_key == self._cache_key:
            return
        self._show_tabs(self._finding_count)
        self.view.show_async(lambda: view.build_blocks(subject))
        if not isinstance(previous_key, tuple) or previous_key[0] is not snapshot:
            self._findings_worker.submit(
                lambda: len(snapshot.findings), self._show_tabs, lambda: self._show_tabs(0), False
            )

    def select_view(self, key: str) -> None:
        self._view_key = key
        self.view.scroll_home(animate=False, immediate=True)
        self.set_subject(self._subject)

    def _show_tabs(self, finding_count: int) -> None:
        self._finding_count, session = finding_count, self._subject.snapshot.balance.session
        badges = {"r": f" ({finding_count})" if finding_count else ""}
        self.show_tabs(
            [
                KeyItem(key, key, view.label + badges.get(key, ""), key == self._view_key)
                for key, view in LEDGER_VIEWS.items()
                if view.is_applicable(session)
            ]
        )
