"""The totals, costs and accuracy before and after a change to the plan."""

from collections.abc import Callable, Iterator, Sequence

from dptui.accounting.balance import Balance, get_remaining_amount, get_used_amount
from dptui.ledger.row_edits import RowEdit
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.planning.differences import ReleaseDifference
from dptui.presentation.balance import build_violation_note, get_display_digits
from dptui.presentation.blocks import Block, KeyValueList, Note, Table, build_truncation_notes
from dptui.presentation.release import format_margin_of_error
from dptui.services.plan import apply_edits
from dptui.values.formatting import (
    NOT_APPLICABLE,
    ellipsize_text,
    format_rounded_down,
    format_rounded_up,
    pluralize,
)

_MAX_ROWS = 200
_MAX_NAME_WIDTH = 40
_MAX_DISTINCT_VALUES = 3


def build_plan_edit_preview(
    session: Session, edits: Sequence[RowEdit], after: Balance | None = None
) -> list[Block]:
    """Describe the effect of `edits`. `after` is the resulting balance, if already computed."""
    if not edits:
        return [Note("Nothing changes: the plan is already like this.")]
    changes = [
        ReleaseDifference(row.name, [old] if old else [], [new] if new else [])
        for old, new, _ in edits
        if (row := new or old)
    ]
    totals = _build_total_blocks(Balance(session), after or Balance(apply_edits(session, edits)[0]))
    return [*totals, *build_plan_changes_table(changes, session)]


def _build_total_blocks(before: Balance, after: Balance) -> Iterator[Block]:
    def format_change(format_figure: Callable[[Balance], str]) -> str:
        return _format_transition(format_figure(before), format_figure(after))

    rows = [
        (
            f"Plan {after.unit}",
            format_change(
                lambda balance: format_rounded_up(
                    get_used_amount(balance, balance.projected), get_display_digits(balance)
                )
            ),
        ),
        (
            "Remaining",
            format_change(
                lambda balance: format_rounded_down(
                    get_remaining_amount(balance, balance.projected)
                )
            ),
        ),
    ]
    if before.projected.delta != after.projected.delta:
        rows.append(
            ("Plan δ", format_change(lambda balance: format_rounded_up(balance.projected.delta)))
        )
    for old, new in zip(before.limits, after.limits, strict=True):
        if (limit := new.scope.limit) and old.projected.share != new.projected.share:
            used = (
                format_rounded_up(get_used_amount(balance, balance.projected))
                for balance in (old, new)
            )
            rows.append(
                (limit.name, f"{_format_transition(*used)} of {format_rounded_up(new.cap)}")
            )
    yield KeyValueList(rows)
    if not after.fits:
        yield build_violation_note(after)


def _format_transition(old: str, new: str) -> str:
    return old if old == new else f"{old or NOT_APPLICABLE} → {new or NOT_APPLICABLE}"


def build_plan_changes_table(
    changes: Sequence[ReleaseDifference], session: Session, max_rows: int = _MAX_ROWS
) -> Iterator[Block]:
    """Yield a table of up to `max_rows` changes. An empty margin column is omitted."""
    rows = [
        (
            ellipsize_text(name, _MAX_NAME_WIDTH),
            _format_row_change(old, new),
            _format_transition(
                *(
                    _format_distinct_values(
                        side, lambda row: format_margin_of_error(row.terms, session)
                    )
                    for side in (old, new)
                )
            ),
        )
        for name, old, new in changes[:max_rows]
    ]
    column_count = 3 if any(margin for *_, margin in rows) else 2
    yield Table(
        ("Release", "Change", "±95%")[:column_count],
        [row[:column_count] for row in rows],
        "<<<"[:column_count],
    )
    yield from build_truncation_notes(len(changes) - max_rows, "row")


def _format_row_change(old: Sequence[Release], new: Sequence[Release]) -> str:
    if not (old and new):
        return f"{'removed' if old else 'added'}: {format_rows_cost(old or new)}"
    has_same_parameter = (
        len({row.mechanism.describe_parameter().split()[-2] for row in (*old, *new)}) == 1
    )

    def format_parameter(row: Release) -> str:
        """Use the noise if the parameters differ in type: a σ and a ρ are not comparable."""
        return (
            "" if has_same_parameter else row.mechanism.describe_noise()
        ) or row.mechanism.describe_parameter()

    formatters: Sequence[Callable[[Sequence[Release]], str]] = (
        lambda rows: pluralize(sum(row.count for row in rows), "query", "queries"),
        lambda rows: _format_distinct_values(rows, format_parameter),
        lambda rows: _format_distinct_values(rows, lambda row: row.mechanism.label),
        lambda rows: _format_distinct_values(rows, lambda row: str(row.tags) or "no tags"),
        lambda rows: "reserved" if any(row.reserved for row in rows) else "not reserved",
        lambda rows: _format_distinct_values(
            rows, lambda row: f"data window {row.reads or 'all so far'}"
        ),
        _format_last_due_date,
    )
    transitions = [
        _format_transition(formatter(old), formatter(new))
        for formatter in formatters
        if formatter(old) != formatter(new)
    ]
    return "; ".join(transitions) or "other privacy parameters"


def _format_distinct_values(rows: Sequence[Release], format_row: Callable[[Release], str]) -> str:
    distinct_values = list(dict.fromkeys(filter(None, map(format_row, rows))))
    return ", ".join(distinct_values[:_MAX_DISTINCT_VALUES]) + ", …" * (
        len(distinct_values) > _MAX_DISTINCT_VALUES
    )


def format_rows_cost(rows: Sequence[Release]) -> str:
    count, query_cost = (
        sum(row.count for row in rows),
        _format_distinct_values(rows, lambda row: row.mechanism.describe_parameter()),
    )
    return query_cost if count == 1 else f"{count:,} × {query_cost}"


def _format_last_due_date(rows: Sequence[Release]) -> str:
    """Return the last due date, because spending from a series changes its first date."""
    last_date = max(filter(None, (row.get_due_date(row.count - 1) for row in rows)), default=None)
    return f"until {last_date}" if last_date else "undated"
