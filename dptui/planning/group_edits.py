"""Bulk edits of planned rows. Each returns one list of `RowEdit`, which is one undo step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import replace
from fractions import Fraction
from functools import cache

from dptui.accounting.accountants.additive import AdditiveAccountant
from dptui.accounting.balance import (
    Balance,
    create_session_accountant,
    get_session_frozen_plan,
    get_used_amount,
)
from dptui.accounting.breakdown import get_peak_accountant, restrict_to_releases
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.ledger.row_edits import RowEdit
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.release import PLANNED, Release
from dptui.model.session import Session
from dptui.model.tags import NO_TAGS, Tags, parse_tags
from dptui.planning.allocation import compute_allocation, select_planned_releases
from dptui.planning.calibrator.amounts import simplify_down
from dptui.planning.groups import Grouping, group_releases, list_groupings
from dptui.planning.rescaling import check_parameter_ranges, get_query_amount, rescale_to_amount
from dptui.values import fields
from dptui.values.errors import InputError
from dptui.values.fields import (
    Field,
    Fields,
    format_suggestion,
    index_fields,
    normalize_name,
    parse_fields_or_raise,
)

TAG_FIELDS = index_fields(
    Field("add", "Add tags", parse_tags, "Tags for each of these rows.", "like team/finance"),
    Field("remove", "Remove tags", parse_tags, "Tags or tag families to remove.", "like team"),
)
SCALE_FIELDS = index_fields(
    Field(
        "factor",
        "Cost factor",
        fields.parse_positive,
        "The multiplier for each row's cost. Proportions are preserved.",
        "like 0.5, 2 or 80%",
    )
)
_SHARE_FIELD = Field(
    "share",
    "Move",
    fields.parse_proper_fraction,
    "The fraction of these rows' budget to transfer.",
    "like 10%",
)


def _edit_planned_rows(
    rows: Iterable[Release], edit: Callable[[Release], Release | None]
) -> list[RowEdit]:
    planned = [row for row in rows if row.status == PLANNED]
    if not planned:
        raise InputError.for_key("", "none of these rows is planned, and a spend cannot be changed")
    return [RowEdit(row, new) for row in planned if (new := edit(row)) != row]


def build_removal_edits(rows: Iterable[Release]) -> list[RowEdit]:
    return _edit_planned_rows(rows, lambda _: None)


def build_reservation_edits(rows: Iterable[Release], is_reserved: bool) -> list[RowEdit]:
    return _edit_planned_rows(rows, lambda row: replace(row, reserved=is_reserved))


def build_tag_edits(rows: Iterable[Release], inputs: Mapping[str, str]) -> list[RowEdit]:
    values = parse_fields_or_raise(inputs, TAG_FIELDS)
    added_tags, removed_tags = values.get("add", NO_TAGS), values.get("remove", NO_TAGS)
    if not added_tags and not removed_tags:
        raise InputError.for_key("add", "missing; give tags to add or to remove")

    def update_tags(row: Release) -> Release:
        retained_tags = [tag for tag in row.tags if not any(map(Tags([tag]).has_tag, removed_tags))]
        return replace(
            row,
            tags=parse_fields_or_raise({"add": [*retained_tags, *added_tags]}, TAG_FIELDS)["add"],
        )

    return _edit_planned_rows(rows, update_tags)


def build_scaling_edits(
    session: Session, rows: Iterable[Release], inputs: Mapping[str, str]
) -> list[RowEdit]:
    if not (factor := parse_fields_or_raise(inputs, SCALE_FIELDS).get("factor")):
        raise InputError.for_key("factor", "missing; give the multiplier for the costs")
    return _scale_rows(session, _select_adjustable_rows(session, rows, "factor"), factor, "factor")


def _select_adjustable_rows(session: Session, rows: Iterable[Release], key: str) -> list[Release]:
    """Return the planned `rows` with nonzero cost that are neither locked nor reserved."""
    if get_session_frozen_plan(session):
        raise InputError.for_key(key, "the plan was frozen by the first spend; it cannot change")
    accountant = create_session_accountant(session)
    unlocked = (
        row for row in select_planned_releases(session, rows) if not (row.locked or row.reserved)
    )
    if not (adjustable := [row for row in unlocked if get_query_amount(row.terms, accountant)]):
        raise InputError.for_key(
            key, "none of those rows can change: each is spent, locked or reserved"
        )
    return adjustable


def _scale_rows(
    session: Session, rows: Sequence[Release], factor: Fraction, key: str
) -> list[RowEdit]:
    accountant = create_session_accountant(session)

    @cache
    def scale_parameters(parameters: PrivacyParameters) -> PrivacyParameters:
        amount = get_query_amount(parameters, accountant) * factor
        is_short = amount.denominator < 10**30
        return check_parameter_ranges(
            rescale_to_amount(
                parameters, amount if is_short else simplify_down(amount), accountant
            ),
            key,
        )

    return _edit_planned_rows(rows, lambda row: replace(row, terms=scale_parameters(row.terms)))


def _group_recipients(session: Session, rows: Iterable[Release]) -> dict[str, list[Release]]:
    """Return the planned rows outside `rows`: as one group, then by grouping or by name."""
    source_serials = {row.serial for row in select_planned_releases(session, rows)}
    others = [
        row for row in session.get_releases_by_status(PLANNED) if row.serial not in source_serials
    ]
    groups: dict[str, list[Release]] = {}
    for grouping in list_groupings(session):
        if grouping.kind != "period":
            groups |= {
                name: group_rows
                for name, group_rows in group_releases(grouping, others).items()
                if name
            }
    return {"all the other rows": others} | (
        groups or group_releases(Grouping("release", ""), others)
    )


def build_transfer_fields(session: Session, rows: Iterable[Release]) -> Fields:
    names = {normalize_name(name): name for name in _group_recipients(session, rows)}

    def parse_group_name(value: object) -> str:
        if normalize_name(name := fields.parse_text(value)) not in names:
            raise ValueError(
                f'"{name}" is not a group here{format_suggestion(name, names.values())}'
            )
        return names[normalize_name(name)]

    help = "The rows that receive the budget, in proportion to their current cost."
    return index_fields(
        _SHARE_FIELD, Field("to", "To", parse_group_name, help, choices=tuple(names.values()))
    )


def build_transfer_edits(
    session: Session, rows: Sequence[Release], inputs: Mapping[str, str]
) -> list[RowEdit]:
    """Return edits that transfer a fraction of the budget of `rows` to another group.

    A plan that is within budget remains within budget.
    """
    values, groups = (
        parse_fields_or_raise(inputs, build_transfer_fields(session, rows)),
        _group_recipients(session, rows),
    )
    if not (share := values.get("share")):
        raise InputError.for_key("share", "missing; give the fraction to transfer")
    sources = _select_adjustable_rows(session, rows, "share")
    recipients = _select_adjustable_rows(
        session, groups[values.get("to", next(iter(groups)))], "to"
    )
    balance = Balance(session)
    recipient_factor = 1 + share * _compute_additive_cost(
        balance, sources
    ) / _compute_additive_cost(balance, recipients)
    source_edits = _scale_rows(session, sources, 1 - share, "share")
    edits = source_edits + _scale_rows(session, recipients, recipient_factor, "share")
    if balance.fits and not Balance(apply_plan_edits(session, edits)).fits:
        return (
            source_edits
            + compute_allocation(apply_plan_edits(session, source_edits), {}, recipients).edits
        )
    return edits


def _compute_additive_cost(balance: Balance, rows: Sequence[Release]) -> Fraction:
    """Return the worst-case cost of `rows`. A PLD ε is squared to be approximately additive."""
    subset_balance = restrict_to_releases(balance, rows)
    if isinstance(accountant := get_peak_accountant(subset_balance), AdditiveAccountant):
        return accountant.totals[0]
    return (
        Fraction(min(max(get_used_amount(subset_balance, subset_balance.projected), 1e-50), 1e50))
        ** 2
    )
