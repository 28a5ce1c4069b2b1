"""Sorting of releases by column, and grouping with subtotals."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from dptui.accounting.accountants.additive import AdditiveAccountant
from dptui.accounting.balance import Balance, get_used_amount
from dptui.accounting.breakdown import (
    PeriodBalance,
    get_spent_in_period,
    list_period_balances,
    restrict_to_releases,
)
from dptui.accounting.periods import find_overlapping_queries
from dptui.accounting.usage import BudgetUsage
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.release import PLANNED, SPENT, VOID, Release
from dptui.model.session import Session
from dptui.model.tags import split_tag_path
from dptui.values.errors import InputError
from dptui.values.fields import normalize_name
from dptui.values.memoization import memoize_on_instance
from dptui.values.rounding import Real, to_float_up

_MAX_LISTED_ROWS = 20_000
"""Above this total, each row is listed only under the last period of its data window."""


def get_release_margin(row: Release) -> float | None:
    """Return the 95% margin of error in the query's units, or None without additive noise."""
    return _compute_margin(row.terms)


@memoize_on_instance
def _compute_margin(parameters: PrivacyParameters) -> float | None:
    noise = parameters.mechanism.noise_distribution
    return to_float_up(noise.get_margin()) if noise else None


def get_cost_per_query(row: Release, balance: Balance) -> float | None:
    """Return one query's cost in the additive accountant's unit, or otherwise its ε."""
    session, accountant = balance.session, balance.filters[0].accountant
    with suppress(InputError):  # the accountant may not support a void row
        if isinstance(accountant, AdditiveAccountant):
            return to_float_up(accountant.get_cost(row.terms)[0])
        return to_float_up(
            row.terms.get_guarantee(session.dataset.adjacency, session.budget.delta)[0]
        )
    return None


def _get_total_cost(row: Release, balance: Balance) -> float | None:
    query_cost = None if row.status == VOID else get_cost_per_query(row, balance)
    return query_cost and query_cost * (1 if row.terms.disjoint and not row.repeat else row.count)


SORT_COLUMNS: dict[str, Callable[[Release, Balance], Any]] = {
    "name": lambda row, _: normalize_name(row.name),
    "due": lambda row, _: row.date or (row.at and row.at.date()),
    "each": get_cost_per_query,
    "count": lambda row, _: row.count,
    "cost": _get_total_cost,
    "margin": lambda row, _: get_release_margin(row),
    "noise": lambda row, _: row.mechanism.noise_level if row.mechanism.describe_noise() else None,
    "delta": lambda row, _: row.terms.delta,
    "reads": lambda row, _: row.reads and row.reads.get_range(row.date),
    "status": lambda row, _: ((SPENT, PLANNED, VOID).index(row.status), not row.reserved),
    "mechanism": lambda row, _: normalize_name(row.mechanism.label),
    "part": lambda row, _: row.terms.path or None,
    "tags": lambda row, _: tuple(map(split_tag_path, row.tags)) or None,
}


def sort_releases(
    balance: Balance, rows: Iterable[Release], column: str, descending: bool = False
) -> list[Release]:
    """Sort `rows` stably by `column`. Missing values are last in both directions."""
    keyed = [(SORT_COLUMNS[column](row, balance), row) for row in rows]
    non_null = (pair for pair in keyed if pair[0] is not None)
    ordered = sorted(non_null, key=lambda pair: pair[0], reverse=descending)
    return [row for _, row in ordered] + [row for key, row in keyed if key is None]


class Grouping(NamedTuple):
    kind: Literal["tag", "part", "mechanism", "period", "release"]
    label: str
    """The tag family if `kind` is "tag"."""


class ReleaseGroup(NamedTuple):
    """The subtotal of a group of rows. A row with two tags of one family is in both groups."""

    name: str
    """Empty for the rows without a matching tag or partition."""
    rows: list[Release]
    spent: Real
    projected: Real
    """`spent` and `projected` are in the budget's unit, for the group's peak period."""
    share: Real
    """The projected fraction of the budget."""
    cap: Real | None = None
    """The cap of the group's limit, if it has one that does not reset."""
    fits: bool = True
    period_balance: PeriodBalance | None = None
    """Set only when grouping by period."""


def list_groupings(session: Session) -> list[Grouping]:
    """Return the groupings that apply to the rows of `session`."""
    families: dict[str, str] = {}
    for tag in dict.fromkeys(tag for row in session.releases for tag in row.tags):
        path = split_tag_path(tag)
        families.setdefault(*(path[0], tag.partition("/")[0]) if path[1:] else ("", "tag"))
    results = [Grouping("tag", label) for label in families.values()]
    if any(row.terms.part for row in session.releases):
        results.append(Grouping("part", "part"))
    if session.budget.per:
        results.append(Grouping("period", "period"))
    if len({row.mechanism.name for row in session.releases}) > 1:
        results.append(Grouping("mechanism", "mechanism"))
    return results


def group_releases(grouping: Grouping, rows: Iterable[Release]) -> dict[str, list[Release]]:
    """Group `rows` in order of first occurrence, with unmatched rows last.

    `grouping.kind` must not be "period".
    """
    spellings: dict[tuple[str, ...], str] = {}
    rows_by_name: dict[str, list[Release]] = {}
    for row in rows:
        for name in _list_group_names(grouping, row) or [""]:
            rows_by_name.setdefault(spellings.setdefault(split_tag_path(name), name), []).append(
                row
            )
    return {name: rows_by_name[name] for name in sorted(rows_by_name, key=lambda name: not name)}


def _list_group_names(grouping: Grouping, row: Release) -> list[str]:
    if grouping.kind == "tag":
        plain = [tag for tag in row.tags if "/" not in tag] if grouping.label == "tag" else []
        return plain + row.tags.get_family_tags(grouping.label)
    if grouping.kind == "part":
        return [row.terms.part or ""]
    return [row.name if grouping.kind == "release" else row.mechanism.label]


def compute_group_subtotals(
    balance: Balance, grouping: Grouping, rows: Sequence[Release] | None = None
) -> list[ReleaseGroup]:
    """Return one subtotal per group, restricted to `rows` if given."""
    if grouping.kind == "period":
        is_unfiltered = rows is None or len(rows) == len(balance.rows)
        filtered_balance = balance if is_unfiltered else restrict_to_releases(balance, rows or ())
        return list(_iter_period_groups(filtered_balance, balance.rows if rows is None else rows))
    limits = {
        split_tag_path(limit.tag): scope_balance
        for scope_balance in (balance.limits if grouping.kind == "tag" else ())
        if (limit := scope_balance.scope.limit) and limit.tag and not (limit.by or limit.resets)
    }
    groups = []
    for name, group_rows in group_releases(
        grouping, balance.rows if rows is None else rows
    ).items():
        subset_balance = restrict_to_releases(balance, group_rows)
        group = _build_group(
            name,
            group_rows,
            balance,
            get_spent_in_period(subset_balance, subset_balance.projected),
            subset_balance.projected,
        )
        if limit_balance := limits.get(split_tag_path(name)):
            cap = limit_balance.cap if limit_balance.unit == balance.unit else None
            group = group._replace(cap=cap, fits=limit_balance.fits)
        groups.append(group)
    return groups


def _build_group(
    name: str, rows: list[Release], balance: Balance, spent: BudgetUsage, projected: BudgetUsage
) -> ReleaseGroup:
    amounts = get_used_amount(balance, spent), get_used_amount(balance, projected)
    return ReleaseGroup(name, rows, *amounts, projected.share, fits=projected.fits)


def _iter_period_groups(balance: Balance, rows: Sequence[Release]) -> Iterator[ReleaseGroup]:
    periods, calendar = list_period_balances(balance), balance.session.budget.calendar
    charges = balance.scope.create_charges(rows)
    start_dates, end_dates = (
        [period.span.first for period in periods],
        [period.span.last for period in periods],
    )
    index_ranges = []
    for row, charge in zip(rows, charges, strict=True):
        last_date = row.get_due_date(row.count - 1) if row.repeat else charge.date
        first, last = (
            charge.reads.get_range(charge.date).first,
            charge.reads.get_range(last_date).last,
        )
        index_ranges.append(range(bisect_left(end_dates, first), bisect_right(start_dates, last)))
    exceeds_row_limit = sum(map(len, index_ranges)) > _MAX_LISTED_ROWS
    rows_by_period: list[list[Release]] = [[] for _ in periods]
    for row, charge, index_range in zip(rows, charges, index_ranges, strict=True):
        for index in index_range[-1:] if exceeds_row_limit else index_range:
            if not row.repeat or (
                calendar and find_overlapping_queries(charge, calendar, periods[index].span)
            ):
                rows_by_period[index].append(row)
    for period, group_rows in zip(periods, rows_by_period, strict=True):
        if group_rows:
            yield _build_group(
                str(period.span), group_rows, balance, period.spent, period.projected
            )._replace(period_balance=period)
