"""Actions that sort, group and fold the ledger's rows. This state is not persisted."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from dptui.planning.groups import SORT_COLUMNS
from dptui.tui.listing import GroupHeader
from dptui.tui.panes.pane import Pane
from dptui.tui.widgets.ledger_table import LedgerTable
lazy from dptui.tui.dialogs.choice import ChoiceDialog

_SORT_LABELS = {
    "margin": "Margin of error, widest first",
    "cost": "Cost of the whole row, greatest first",
    "each": "Cost per query, greatest first",
    "count": "Count, greatest first",
    "delta": "δ, greatest first",
    "noise": "Noise, greatest first",
    "name": "Name",
    "due": "Date",
    "status": "Status",
    "mechanism": "Mechanism",
    "tags": "Tags",
    "part": "Partition",
    "reads": "Data window",
}
_SAMPLE_ROW_COUNT = 500
"""Rows sampled to omit empty columns from the sort menu. Visible columns are always listed."""


class LedgerOrderActions(Pane):
    table: LedgerTable
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("O", "sort", "sort", tooltip="Sort by a column, such as the margin of error"),
        Binding("g", "group", "group", tooltip="Group by tags, partition, mechanism or period"),
        Binding("left", "fold(True)", "fold", key_display="←→", tooltip="Fold the group"),
        Binding("right", "fold(False)", "unfold", False, tooltip="Unfold the group"),
        Binding("z", "fold_all", "fold all", tooltip="Fold or unfold every group"),
    ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("fold", "fold_all"):
            return bool(self.table.listing.groups)
        return super().check_action(action, parameters) is True

    def action_sort(self) -> None:
        sort_column, balance = self.table.listing_options.sort_column, self.workspace.balance
        sample = balance.rows[:: len(balance.rows) // _SAMPLE_ROW_COUNT + 1]
        columns = [
            key
            for key in _SORT_LABELS
            if key in self.table.columns
            or any(SORT_COLUMNS[key](row, balance) is not None for row in sample)
        ]
        options = [
            f"{_SORT_LABELS[key]}{' (again reverses it)' * (key == sort_column)}" for key in columns
        ]

        def apply_choice(index: int | None) -> None:
            if index is not None:
                self._sort_by([*columns, ""][index])

        self.app.push_screen(
            ChoiceDialog("Sort by", [], [*options, "The ledger's order"]), apply_choice
        )

    def on_ledger_table_heading_clicked(self, message: LedgerTable.HeadingClicked) -> None:
        """Sort by the column. A third click, or a running-total column, restores ledger order."""
        column, arrangement = message.column, self.table.listing_options
        is_reversed = arrangement.sort_order == (column, not _is_descending_by_default(column))
        self._sort_by(column if column in SORT_COLUMNS and not is_reversed else "")

    def _sort_by(self, column: str) -> None:
        arrangement = self.table.listing_options
        is_descending = (
            not arrangement.is_descending
            if column == arrangement.sort_column
            else _is_descending_by_default(column)
        )
        self.table.set_listing_options(
            arrangement._replace(sort_column=column, is_descending=is_descending)
        )

    def action_group(self) -> None:
        arrangement = self.table.listing_options
        choices = [
            grouping
            for grouping in (*self.workspace.snapshot.groupings, None)
            if grouping != arrangement.grouping
        ]

        def apply_choice(index: int | None) -> None:
            if index is not None:
                self.table.set_listing_options(
                    arrangement._replace(grouping=choices[index], collapsed_groups=frozenset())
                )

        if len(choices) > 1:
            options = [grouping.label if grouping else "no groups" for grouping in choices]
            self.app.push_screen(ChoiceDialog("Group by", [], options), apply_choice)
        elif choices:
            apply_choice(0)
        else:
            self.show_notice(
                "Nothing to group by yet. Press t to tag rows, like team/finance.", "warning"
            )

    def action_fold(self, should_fold: bool) -> None:
        if group := self.table.listing.get_group_at(self.table.cursor):
            folded = self.table.listing_options.collapsed_groups
            self._set_folded_groups(
                folded | {group.name} if should_fold else folded - {group.name}, group
            )

    def action_fold_all(self) -> None:
        listing = self.table.listing
        should_fold = not all(group.is_collapsed for group in listing.groups)
        names = frozenset(group.name for group in listing.groups if should_fold)
        self._set_folded_groups(names, listing.get_group_at(self.table.cursor))

    def _set_folded_groups(self, names: frozenset[str], group: GroupHeader | None) -> None:
        if names != self.table.listing_options.collapsed_groups:
            self.table.set_listing_options(
                self.table.listing_options._replace(collapsed_groups=names), group
            )


def _is_descending_by_default(column: str) -> bool:
    return _SORT_LABELS.get(column, "").endswith("first")
