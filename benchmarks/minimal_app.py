"""The baseline: a Textual app with tabs, a table and an input, and no application logic."""

from textual.app import App, ComposeResult
from textual.widgets import DataTable, Input, TabbedContent, TabPane


class BaselineApp(App[None]):
    AUTO_FOCUS = "Input"

    def compose(self) -> ComposeResult:
        with TabbedContent():
            with TabPane("Ledger"):
                yield Input()
                yield DataTable()
            yield TabPane("Calibrator")
            yield TabPane("Planner")

    def on_mount(self) -> None:
        self.query_one(Input).cursor_blink = False
        table = self.query_one(DataTable)
        table.add_columns("Release", "Left")
        table.add_rows((f"Row {number}", "remaining") for number in range(10))


if __name__ == "__main__":
    BaselineApp().run()
