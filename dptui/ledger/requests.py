"""Resolving the arguments of a spend to a planned occurrence, a retry or an unplanned spend."""

import datetime as dt
from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any

from dptui.accounting.rules import get_rule
from dptui.ledger.refusals import format_quoted_names
from dptui.ledger.spends import PlannedOccurrence, SpendRequest
from dptui.mechanisms.privacy_parameters import (
    PARAMETER_FIELDS,
    PrivacyParameters,
    build_privacy_parameters,
)
from dptui.mechanisms.sensitivity import CONTRIBUTION_BOUND_KEYS, find_sensitivity_problems
from dptui.model.identity import matches_requested_terms
from dptui.model.release import PLANNED, SPENT, VOID, Release, read_release
from dptui.model.remainders import find_nearest_occurrence
from dptui.model.session import Session
from dptui.model.tags import parse_tags
from dptui.values.clock import Clock
from dptui.values.date_ranges import DataWindow
from dptui.values.errors import InputError
from dptui.values.fields import format_suggestion, normalize_name
from dptui.values.numbers import format_exact
lazy from dptui.accounting.plan_slots import is_dominated_by_planned

type SpendArguments = Mapping[str, Any]
"""A subset of a release's keys, with parsed values."""


def resolve_spend_request(session: Session, arguments: SpendArguments) -> SpendRequest | Release:
    """Return the spend to record, or the existing release if `arguments` retry a spend.

    Raises:
        InputError: `arguments` are invalid or ambiguous, or their `id` belongs to another release.
    """
    if "name" not in arguments:
        raise InputError.for_key("name", "missing; give the name of the release")
    if (term_keys := PARAMETER_FIELDS.keys() & arguments) and term_keys <= CONTRIBUTION_BOUND_KEYS:
        return _complete_planned_terms(session, arguments)
    release = None
    if not PARAMETER_FIELDS.keys().isdisjoint(arguments):
        release = read_release({**arguments, "status": SPENT}, session.dataset.records)
    terms = release.terms if release else None
    row = _find_row_by_id(session, arguments, terms)
    if row and row.status == SPENT:
        return row
    if terms and (problems := list(find_sensitivity_problems(terms))):
        raise InputError(*problems)  # here too, since matching the plan assumes a sensitivity of 1
    if row:
        return _build_planned_request(session, arguments, terms, row, PlannedOccurrence(row))
    if rows := _find_planned_rows(session, arguments, terms):
        occurrence = _select_occurrence(rows, arguments)
        if spend_request := _build_planned_request(
            session, arguments, terms, occurrence.row if occurrence else rows[0], occurrence
        ):
            count, remaining_count = (
                spend_request.release.count,
                occurrence.row.count - occurrence.occurrence_index if occurrence else 0,
            )
            if not release or not occurrence or count <= remaining_count:
                return spend_request
    if release is None:
        name, planned = (
            arguments["name"],
            {row.name for row in session.get_releases_by_status(PLANNED)},
        )
        message = f'missing, and the plan has no "{name}" left'
        raise InputError.for_key("epsilon", message + format_suggestion(name, planned))
    return SpendRequest(_add_same_name_tags(session, release))


def _complete_planned_terms(session: Session, arguments: SpendArguments) -> SpendRequest | Release:
    """Resolve `arguments` that give only a contribution bound, and add it to the planned row."""
    bounds = {key: arguments[key] for key in CONTRIBUTION_BOUND_KEYS & arguments.keys()}
    resolved = resolve_spend_request(
        session, {key: arguments[key] for key in arguments.keys() - bounds}
    )
    release = resolved if isinstance(resolved, Release) else resolved.release
    stated = release.terms.values()
    for key, value in bounds.items():
        if stated.get(key, value) != value:
            message = f'differs from the {format_exact(stated[key])} that "{release.name}" states'
            raise InputError.for_key(key, message)
    if isinstance(resolved, Release):
        return resolved
    return resolved._replace(
        release=replace(release, terms=build_privacy_parameters({**stated, **bounds}))
    )


def _add_same_name_tags(session: Session, release: Release) -> Release:
    """Return `release` with the tags that all planned rows of its name share.

    A spend with other parameters is unplanned, but must still count against the plan's limits.

    Raises:
        InputError: Those rows count against different limits, and `release` selects none.
    """
    rows = [row for row in session.stored_ledger.rows if row.status == PLANNED]
    names = {
        name
        for name in {row.name for row in rows}
        if normalize_name(name) == normalize_name(release.name)
    }
    options = list(dict.fromkeys(row.tags for row in rows if row.name in names))
    if not options:
        return release
    shared = [tag for tag in options[0] if all(option.has_tag(tag) for option in options)]
    tags = parse_tags([*shared, *release.tags])
    is_limited = any(x.tag and option.has_tag(x.tag) for x in session.limits for option in options)
    if is_limited and not any(all(map(tags.has_tag, option)) for option in options):
        choices = format_quoted_names([str(option) for option in options])
        message = (
            f'missing; the planned rows "{release.name}" differ, so give those of one: {choices}'
        )
        raise InputError.for_key("tags", message)
    return replace(release, tags=tags)


def _build_planned_request(
    session: Session,
    arguments: SpendArguments,
    terms: PrivacyParameters | None,
    row: Release,
    occurrence: PlannedOccurrence | None,
) -> SpendRequest:
    """Build a request from `row`, using `terms` only if they differ from or extend the row's."""
    keys = {key: arguments[key] for key in arguments.keys() - PARAMETER_FIELDS.keys() - {"name"}}
    keys = {
        "count": _get_requested_count(row, arguments),
        "date": row.get_due_date(occurrence.occurrence_index if occurrence else 0),
    } | keys
    planned = row.terms.pin_for_spend(session.dataset).values().items()
    if terms and not (
        terms.values().items() <= planned
        and matches_requested_terms(terms, row.terms, session.dataset)
    ):
        keys["terms"] = terms
    elif "reads" in arguments and not row.reads and "records" in row.terms.values() and not terms:
        raise InputError.for_key(
            "records",
            "missing; give the privacy parameters, with the record count of the data window",
        )
    if occurrence is None:
        keys.setdefault("id", None)
    return SpendRequest(replace(row, **keys), occurrence, arguments.keys() & {"date", "reads"})


def _get_requested_count(row: Release, arguments: SpendArguments) -> int:
    """Return the requested count. Disjoint queries compose in parallel only in a single spend."""
    return int(arguments.get("count", row.count if row.terms.disjoint else 1))


def _can_replace_planned(
    requested: PrivacyParameters, planned: PrivacyParameters, session: Session
) -> bool:
    """Return whether the plan freezes and `requested` costs no more than `planned`."""
    if not get_rule(session.budget).requires_fixed_plan:
        return False
    return is_dominated_by_planned(requested, planned, session.dataset)


def _find_row_by_id(
    session: Session, arguments: SpendArguments, terms: PrivacyParameters | None
) -> Release | None:
    """Return the retried spend or the planned row that has the requested `id`, if any."""
    rows = (
        [row for row in session.releases if row.id == arguments["id"]] if "id" in arguments else []
    )
    if not rows:
        return None
    row = min(rows, key=lambda row: row.status != SPENT)
    if row.status == VOID:
        raise InputError.for_key("id", f'"{row.id}" belongs to a voided spend; choose another')
    is_same = not terms or matches_requested_terms(terms, row.terms, session.dataset)
    if terms and row.status == PLANNED:
        is_same = is_same or _can_replace_planned(terms, row.terms, session)
    differences = {
        "name": normalize_name(row.name) != normalize_name(arguments["name"]),
        "mechanism or parameters": not is_same,
        f"count ({row.count:,})": row.count != _get_requested_count(row, arguments),
    }
    if row.status == SPENT:
        differences |= {
            "date": arguments.get("date", row.date) != row.date,
            "reads": "reads" in arguments
            and not _is_resolved_from(arguments["reads"], row, session),
            "tags": not set(arguments.get("tags", ())) <= set(row.tags),
        }
    if differing := " and ".join(key for key, differs in differences.items() if differs):
        raise InputError.for_key(
            "id",
            f'"{row.id}" belongs to "{row.name}" ({row.status}), which differs in its {differing}',
        )
    return row


def _is_resolved_from(reads: DataWindow, spend: Release, session: Session) -> bool:
    """Whether the recorded data window of `spend` is what `reads` meant when it was recorded."""
    if reads.is_open_ended and spend.reads:
        return reads.first == spend.reads.first
    days = (spend.date, spend.at and Clock(spend.at).get_today(session.budget.timezone))
    return spend.reads in (reads, *(reads.pin_to_date(day) for day in days if day))


def _find_planned_rows(
    session: Session, arguments: SpendArguments, terms: PrivacyParameters | None
) -> list[Release]:
    """Return the matching planned rows. Without `terms`, name and date must determine the cost."""
    name, dataset = normalize_name(arguments["name"]), session.dataset
    planned = session.get_releases_by_status(PLANNED)
    names = {
        spelling for spelling in {row.name for row in planned} if normalize_name(spelling) == name
    }
    rows = [row for row in planned if row.name in names]
    candidates = {row.terms for row in rows}
    if terms:
        exact = {
            candidate
            for candidate in candidates
            if matches_requested_terms(terms, candidate, dataset)
        }
        candidates = exact or {
            candidate for candidate in candidates if _can_replace_planned(terms, candidate, session)
        }
        return [row for row in rows if row.terms in candidates]
    if len(candidates) > 1 and "date" in arguments:
        rows = [
            row for row in rows if _find_occurrence_due_on(row, arguments["date"]) is not None
        ] or rows
    if len({candidate.pin_noise() for candidate in {row.terms for row in rows}}) > 1:
        raise InputError.for_key(
            "name",
            f'the plan has "{arguments["name"]}" with different privacy parameters; give the '
            "parameters, date or id of one row",
        )
    return rows


def _select_occurrence(
    rows: Sequence[Release], arguments: SpendArguments
) -> PlannedOccurrence | None:
    """Select the occurrence on the requested date, else in its interval, else the earliest.

    Return None if the occurrence on that date is already spent, which makes this spend unplanned.
    """
    rows = sorted(rows, key=lambda row: (_rank_mismatch(row, arguments), row.date or dt.date.min))
    if day := arguments.get("date"):
        for row in rows:
            if (index := _find_occurrence_due_on(row, day)) is not None:
                return PlannedOccurrence(row, index)
        if any(
            x.origin
            and x.origin.row.repeat
            and _find_occurrence_due_on(x.origin.row, day) is not None
            for x in rows
        ):
            return None
        for row in rows:
            grace_period = dt.timedelta(days=3 if row.repeat == "weekly" else 0)
            if (
                index := find_nearest_occurrence(
                    row, max(day, dt.date.min + grace_period) - grace_period
                )
            ) is not None:
                return PlannedOccurrence(row, index)
    return PlannedOccurrence(rows[0])


def _rank_mismatch(row: Release, arguments: SpendArguments) -> tuple[bool, ...]:
    """Return a sort key that ranks rows of equal name and cost by count, tags and data window."""
    has_other_tags = "tags" in arguments and not all(map(arguments["tags"].has_tag, row.tags))
    is_untagged = "tags" in arguments and not row.tags
    has_other_window = arguments.get("reads", row.reads) != row.reads
    return (
        row.count < _get_requested_count(row, arguments),
        has_other_tags,
        is_untagged,
        has_other_window,
    )


def _find_occurrence_due_on(row: Release, day: dt.date) -> int | None:
    index = find_nearest_occurrence(row, day) or 0
    return index if row.get_due_date(index) == day else None
