"""The report's table of releases."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from heapq import nlargest

from dptui.accounting.balance import Balance
from dptui.accounting.breakdown import compute_release_share
from dptui.accounting.rules import get_rule
from dptui.accounting.unit_loss import merge_entries
from dptui.ledger.descriptions import format_stated_guarantee
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.mechanisms.sensitivity import is_sensitivity_assumed
from dptui.model.release import VOID, Release
from dptui.model.session import Session
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.presentation.blocks import Block, Heading, KeyValueList, Note, Table
from dptui.presentation.release import (
    format_margin_of_error,
    format_noise_to_apply,
    format_release_sensitivity,
    format_sample_description,
    format_zero_out_note,
    get_native_cost,
    get_query_guarantee,
    get_required_noise_level,
)
from dptui.values.formatting import NOT_APPLICABLE, format_percent, format_rounded_up

_COLUMNS = (
    *("Release", "Status", "Count", "Mechanism", "ρ", "μ", "ε", "δ"),
    *("Sensitivity", "Noise", "95% margin", "Share of budget"),
)
_TEXT_COLUMNS = ("Release", "Status", "Mechanism", "Noise")
_MAX_SHORT_TABLE_ROWS = 12


def build_release_tables(balance: Balance) -> Iterator[Block]:
    session = balance.session
    if not balance.rows:
        yield Note("There are no releases.", "muted")
        return
    distinct_entries = merge_entries((row.terms, row.count) for row in balance.rows)
    parameter_cells = {
        parameters: _format_parameter_cells(parameters, session)
        for parameters, _ in distinct_entries
    }
    has_shares = _has_additive_costs(balance)
    rows, details = [], []
    for row in balance.rows:
        raise_if_cancelled()
        share = (
            format_percent(_get_release_share(balance, row))
            if has_shares and row.status != VOID
            else ""
        )
        rows.append((row.name, row.status, f"{row.count:,}", *parameter_cells[row.terms], share))
        if detail := " ".join(_iter_detail_sentences(row, session)):
            details.append((row.name, detail))
    yield Note(" ".join(_iter_table_explanations(balance)))
    if has_shares and len(rows) > _MAX_SHORT_TABLE_ROWS:
        yield from _build_largest_shares_note(balance)
    yield from _build_compact_table(rows)
    if details:
        yield Heading("Details")
        yield Table(("Release", "Details"), details, "<<")


def _has_additive_costs(balance: Balance) -> bool:
    """Whether each row's share of the budget is independent of the other rows."""
    return all(
        compute_release_share(balance, row) is not None
        for row in balance.rows
        if row.status != VOID
    )


def _get_release_share(balance: Balance, row: Release) -> Fraction:
    raise_if_cancelled()
    return compute_release_share(balance, row) or Fraction(0)


def _build_largest_shares_note(balance: Balance) -> Iterator[Note]:
    charged_rows = (row for row in balance.rows if row.status != VOID)
    if largest_rows := nlargest(3, charged_rows, key=lambda row: _get_release_share(balance, row)):
        labels = (
            f'"{row.name}" ({format_percent(_get_release_share(balance, row))})'
            for row in largest_rows
        )
        yield Note(f"The largest shares of the budget go to {', '.join(labels)}.")


def _iter_table_explanations(balance: Balance) -> Iterator[str]:
    session, all_parameters = balance.session, [row.terms for row in balance.rows]
    yield "Costs are for one query, taken alone; the count says how many there are."
    if _has_additive_costs(balance):
        period_clause = " that read the peak period" if session.budget.per else ""
        yield f"The share of the budget is for all of a row's queries{period_clause}."
    if not get_rule(session.budget).sums_epsilons:
        yield "Under this accountant, the total is not the sum of these ε."
    if session.dataset.appearances > 1:
        yield "Each ε is for one record, and the totals are for a person with several."
    if any(parameters.shared_sample for parameters in all_parameters):
        yield "A shared sample lowers the total, not the costs here."
    if any(parameters.mechanism.noise_distribution for parameters in all_parameters):
        yield (
            "The noise is calibrated to the sensitivity, the most that one record can change a "
            "result. The margin is the accuracy: 95% of draws move a number by no more than that."
        )


def _format_parameter_cells(parameters: PrivacyParameters, session: Session) -> tuple[str, ...]:
    raise_if_cancelled()
    costs = (
        *get_native_cost(parameters, session),
        *(get_query_guarantee(parameters, session) or (None, None)),
    )
    return (
        parameters.mechanism.label,
        *("" if cost is None else format_rounded_up(cost) for cost in costs),
        format_release_sensitivity(parameters).partition(" ")[0]
        + " (assumed)" * is_sensitivity_assumed(parameters),
        format_noise_to_apply(parameters),
        format_margin_of_error(parameters, session),
    )


def _iter_detail_sentences(row: Release, session: Session) -> Iterator[str]:
    parameters = row.terms
    if get_required_noise_level(parameters) is not None:
        yield f"Has too little noise for its claim of {format_stated_guarantee(parameters)}."
    if zero_out := format_zero_out_note(parameters, session):
        yield zero_out
    if row.date:
        yield f"Due {row.repeat} from {row.date}." if row.repeat else f"Dated {row.date}."
    if row.reads:
        yield f"Data window: {row.reads}."
    if row.tags:
        yield f"Tagged {row.tags}."
    if row.reserved:
        yield "Reserved."
    if parameters.disjoint:
        yield "Each query reads different people."
    if parameters.appearances:
        yield f"Reads at most {parameters.appearances:,} of a person's records."
    if parameters.part:
        yield f"Partition: {parameters.part}."
    if parameters.sample:
        yield f"Uses {format_sample_description(parameters, session)}."
    if row.id:
        yield f"Id {row.id}."
    if row.note:
        yield row.note


def _build_compact_table(rows: Sequence[Sequence[str]]) -> Iterator[Block]:
    """Yield `rows` without empty columns. A long table lists its constant columns separately."""
    columns = {
        name: cells
        for name, cells in zip(_COLUMNS, zip(*rows, strict=True), strict=True)
        if any(cells)
    }
    if len(rows) > _MAX_SHORT_TABLE_ROWS:
        constant_columns = [name for name in list(columns)[1:] if len(set(columns[name])) == 1]
        if constant_columns:
            yield Note("The same in every row:")
            yield KeyValueList([(name, columns.pop(name)[0]) for name in constant_columns])
    yield Table(
        list(columns),
        [[cell or NOT_APPLICABLE for cell in row] for row in zip(*columns.values(), strict=True)],
        "".join("<" if name in _TEXT_COLUMNS else ">" for name in columns),
    )
