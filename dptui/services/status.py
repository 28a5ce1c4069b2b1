"""Read-only views of a session: its balance, its guarantee and its rows."""

import datetime as dt
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import replace
from typing import Any, NamedTuple

from dptui.accounting.balance import Balance
from dptui.accounting.breakdown import get_peak_entries, restrict_to_periods, restrict_to_releases
from dptui.accounting.unit_loss import merge_entries
from dptui.losses.bounds import ZERO, UnsupportedBoundError
from dptui.mechanisms.adjacency import ADD_REMOVE, ZERO_OUT
from dptui.mechanisms.randomized_response import RandomizedResponseMechanism
from dptui.model.release import PLANNED, RELEASE_FIELDS, VOID, Release
from dptui.model.session import Session
from dptui.model.tags import parse_tag, split_tag_path
from dptui.values.clock import Clock
from dptui.values.date_ranges import parse_date_range
from dptui.values.dates import parse_date
from dptui.values.errors import InputError
from dptui.values.fields import Field, format_suggestion, index_fields, parse_fields_or_raise
from dptui.values.rounding import to_float_up
lazy from dptui.accounting import comparison
lazy from dptui.accounting.rules import FixedPlanRule
lazy from dptui.accounting.scope import BudgetScope
lazy from dptui.planning.groups import Grouping, group_releases

_MAX_AUTO_COMPARED_ENTRIES = 100
VIEW_FIELDS = index_fields(
    Field("period", "Period", parse_date_range, "One period's figures, like 2027 or 2027-03."),
    Field("group_by", "Group by", parse_tag, "Subtotals by a family of tags, like team."),
)


def _parse_due(value: object) -> dt.date | str:
    """Parse a date. Keep "today" as text, because its date depends on the session's timezone."""
    return "today" if str(value).strip().lower() == "today" else parse_date(value)


LIST_FIELDS = index_fields(
    Field(
        "due",
        "Due by",
        _parse_due,
        'Only the planned queries that are due by this date, or "today".',
    ),
    RELEASE_FIELDS["status"]._replace(help="Only the rows with this status."),
    Field("tag", "Tag", parse_tag, "Only the rows with this tag, or one under it."),
)


class StatusView(NamedTuple):
    balance: Balance
    """For the requested period, if there is one."""
    tag_family: str | None
    """The tag family to group by."""

    @property
    def grouped_rows(self) -> list[Release]:
        """The rows that form groups. A void row has no cost, so it is in none."""
        return [row for row in self.balance.rows if row.status != VOID]


def get_status(session: Session, request: Mapping[str, object]) -> StatusView:
    """Return the view of `session` that `request`, with the keys of `VIEW_FIELDS`, selects."""
    values = parse_fields_or_raise(request, VIEW_FIELDS)
    balance, family = Balance(session), values.get("group_by")
    if family and not any(row.tags.has_tag(family) for row in session.releases):
        families = {split_tag_path(tag)[0] for row in session.releases for tag in row.tags}
        message = f'no release has a tag like "{family}/…"{format_suggestion(family, families)}'
        if not any(
            split_tag_path(family)[0] == split_tag_path(limit.tag or "")[0]
            for limit in session.limits
        ):
            raise InputError.for_key("group_by", message)
    if "period" not in values:
        return StatusView(balance, family)
    if not session.budget.per:
        raise InputError.for_key("period", "this budget does not renew, so all periods share it")
    return StatusView(restrict_to_periods(balance, values["period"]), family)


def get_group_balances(status: StatusView) -> dict[str, Balance]:
    """Return the balance of each group alone, sorted by tag. Untagged rows come last, under ""."""
    if not status.tag_family:
        return {}
    groups = group_releases(Grouping("tag", status.tag_family), status.grouped_rows)
    tags = sorted(groups, key=lambda tag: (not tag, split_tag_path(tag)))
    return {tag: restrict_to_releases(status.balance, groups[tag]) for tag in tags}


def is_comparison_fast(balance: Balance) -> bool:
    """Return whether the ledger is small enough to compare every method by default."""
    return len(merge_entries(get_peak_entries(balance))) <= _MAX_AUTO_COMPARED_ENTRIES


def compare_methods(balance: Balance, is_exhaustive: bool) -> list[comparison.MethodResult]:
    """Return each method's ε. Unless `is_exhaustive`, a large ledger gets no `extra_releases`."""
    reference_release = (
        balance.session.latest_release if is_exhaustive or is_comparison_fast(balance) else None
    )
    return comparison.evaluate_all_methods(balance, reference_release)


def compare_fast_methods(balance: Balance) -> list[comparison.MethodResult]:
    """As `compare_methods`, but omit the PLD method if it alone would load NumPy."""
    session, reference_release = balance.session, balance.session.latest_release
    if not balance.scope.rule.has_closed_form(session):
        return comparison.evaluate_all_methods(balance, reference_release)
    results = [
        comparison.evaluate_method(method, balance, reference_release)
        for method in comparison.ACCOUNTING_METHODS[:-1]
    ]
    with suppress(UnsupportedBoundError):
        results.append(
            comparison.evaluate_method(
                comparison.CLOSED_FORM_PLD_METHOD, balance, reference_release
            )
        )
    return results


def compute_tight_epsilon(session: Session) -> float:
    """Return the peak period's PLD ε of the spent and planned releases, at the budget's δ."""
    budget = session.budget._replace(accounting=FixedPlanRule.name, delta_reserve=ZERO)
    scope = BudgetScope(budget._replace(epsilon=budget.cap), session.dataset)
    usages = (
        period_filter.accountant.get_usage()
        for period_filter in scope.create_filters(scope.create_charges(session.releases))
    )
    return max(to_float_up(usage.epsilon or ZERO) for usage in usages)


def find_presence_revealing_release(session: Session) -> Release | None:
    """Return a release that invalidates add-remove adjacency, or None.

    Randomized response publishes one report per record, which reveals the record count.
    """
    if session.dataset.adjacency != ADD_REMOVE:
        return None
    rows = (row for row in session.releases if row.status != VOID)
    return next(
        (
            row
            for row in rows
            if isinstance(row.terms.mechanism.innermost, RandomizedResponseMechanism)
        ),
        None,
    )


def get_guaranteed_adjacency(session: Session) -> str:
    """Return the adjacency that the guarantee holds for, which may differ from the declared one."""
    return ZERO_OUT if find_presence_revealing_release(session) else session.dataset.adjacency


class NumberedRelease(NamedTuple):
    row: int
    """The one-based row number, which `edit` and `remove` accept as `row`."""
    release: Release


def read_list_request(keys: Mapping[str, object]) -> dict[str, Any]:
    request = parse_fields_or_raise(keys, LIST_FIELDS)
    if "due" in request and request.setdefault("status", PLANNED) != PLANNED:
        raise InputError.for_key("status", "only a planned release can be due; omit it")
    return request


def list_rows(session: Session, request: Mapping[str, Any], clock: Clock) -> list[NumberedRelease]:
    """Return the matching rows. With `due`, a row that repeats is listed once for each date."""
    rows = [
        NumberedRelease(row_number, release)
        for row_number, release in enumerate(session.releases, 1)
        if request.get("status") in (None, release.status)
        and ("tag" not in request or release.tags.has_tag(request["tag"]))
    ]
    if "due" not in request:
        return rows
    due = clock.get_today(session.budget.timezone) if request["due"] == "today" else request["due"]
    queries = (
        NumberedRelease(row, query)
        for row, release in rows
        for query in _iterate_due_queries(release, due)
    )
    return sorted(queries, key=lambda query: query.release.date or dt.date.min)


def _iterate_due_queries(release: Release, due_by: dt.date) -> Iterator[Release]:
    for query_index in range(release.count if release.repeat else 1):
        date = release.get_due_date(query_index)
        if date is None or date > due_by:
            return
        yield replace(release, date=date, count=1, repeat=None) if release.repeat else release
