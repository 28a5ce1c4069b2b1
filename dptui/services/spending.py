"""Recording a spend, and voiding one."""

from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any, NamedTuple
lazy from uuid import UUID

from dptui.accounting.rules import get_rule
from dptui.ledger.admission import collect_change_notices
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.requests import SpendArguments, resolve_spend_request
from dptui.ledger.spends import (
    PlannedOccurrence,
    SpendRequest,
    record_spend_requests,
    record_unplanned_spend,
    void_spent_release,
)
from dptui.mechanisms.privacy_parameters import PARAMETER_FIELDS
from dptui.model.release import PLANNED, RELEASE_FIELDS, SPENT, Release, read_release
from dptui.model.session import Session
from dptui.values.date_ranges import DEFAULT_DATA_WINDOW
from dptui.values.errors import AlreadyRecordedError, InputError, OverBudgetError
from dptui.values.fields import format_suggestion, normalize_name, parse_fields_or_raise
from dptui.values.formatting import format_timestamp
lazy from dptui.adapters.requests import convert_library_spend

SPEND_FIELDS = {
    key: RELEASE_FIELDS[key]
    for key in (
        *("name", *PARAMETER_FIELDS, "count", "id", "date", "reads", "tags"),
        *("note", "by", "over_budget_reason"),
    )
    if key != "dataset_appearances"
}
VOID_FIELDS = {key: RELEASE_FIELDS[key] for key in ("id", "name", "date", "by")}


class SpendReceipt(NamedTuple):
    session: Session
    """The session with the spend, which a dry run does not save."""
    releases: Sequence[Release]
    """The recorded releases, with the noise to apply. Only a DpEvent yields several."""
    recorded: bool
    """False after a dry run, and for a retry of a spend that was recorded already."""
    is_retry: bool = False
    answer: tuple[int, int] | None = None
    """For a planned spend, the query's one-based ordinal and the planned query count."""
    notices: Sequence[str] = ()


class SpendCommand(NamedTuple):
    keys: Mapping[str, Any]
    """The parsed keys of a release or, if `is_adapted`, the keys as they were given."""
    is_adapted: bool
    """Whether `keys` has an OpenDP `measurement` or a dp-accounting `event`."""
    retry: bool = False
    new_part: bool = False


def read_spend_command(keys: Mapping[str, object], retry: bool, new_part: bool) -> SpendCommand:
    """Validate what does not depend on the session, so that it fails before the file is locked."""
    keys = {**keys, **_convert_uuid_id(keys.get("id"))}
    if retry and keys.get("id") is None:
        raise InputError.for_key("id", "missing; a retry is recognised by its id")
    is_adapted = "measurement" in keys or "event" in keys
    return SpendCommand(
        keys if is_adapted else parse_fields_or_raise(keys, SPEND_FIELDS),
        is_adapted,
        retry,
        new_part,
    )


def record_spend(session: Session, request: SpendCommand, audit_info: AuditInfo) -> SpendReceipt:
    """Match `request` to the plan, and record it.

    Raises:
        OverBudgetError: The spend exceeds the budget or a limit.
        AlreadyRecordedError: Its `id` is recorded, and `request.retry` is false.
    """
    requests = [request.keys]
    if request.is_adapted:
        requests = [
            parse_fields_or_raise(keys, SPEND_FIELDS)
            for keys in convert_library_spend(request.keys, session)
        ]
    matches = [resolve_spend_request(session, keys) for keys in requests]
    spend_requests = [match for match in matches if isinstance(match, SpendRequest)]
    if not spend_requests:
        recorded = [match for match in matches if isinstance(match, Release)]
        if recorded and not request.retry:
            raise _build_already_recorded_error(recorded[0])
        return SpendReceipt(session, recorded, recorded=False, is_retry=bool(recorded))
    receipt = _record_releases(
        session, spend_requests, audit_info, request.new_part or len(requests) > 1
    )
    return receipt._replace(
        notices=[*_get_unplanned_notices(session, spend_requests[0]), *receipt.notices]
    )


class PlannedSpendRequest(NamedTuple):
    """A spend of a planned row that the user has selected, so that no matching is needed."""

    row: Release
    query_index: int
    """The index in `row` of the first query that is spent."""
    actual: Release
    """The release as it is published."""
    is_date_stated: bool = False
    new_part: bool = False

    @property
    def changes_partition(self) -> bool:
        return self.actual.terms.path != self.row.terms.path


def record_planned_spend(
    session: Session, request: PlannedSpendRequest, audit_info: AuditInfo
) -> SpendReceipt:
    """Record `request.actual` against its planned row, or as unplanned on another partition."""
    row, query_index, actual, is_date_stated, new_part = request
    if request.changes_partition:
        date = actual.date if is_date_stated else None
        spend_request = SpendRequest(replace(actual, id=None, date=date, repeat=None))
    else:
        stated_keys = {"date"} if is_date_stated else set()
        stated_keys |= {"reads"} if actual.reads != row.reads else set()
        spend_request = SpendRequest(actual, PlannedOccurrence(row, query_index), stated_keys)
    return _record_releases(session, [spend_request], audit_info, new_part)


def _record_releases(
    session: Session, spend_requests: Sequence[SpendRequest], audit_info: AuditInfo, new_part: bool
) -> SpendReceipt:
    after = record_spend_requests(session, spend_requests, audit_info, new_part)
    ordinal_and_total = (
        spend_requests[0].planned.ordinal_and_total if spend_requests[0].planned else None
    )
    releases = after.releases[-len(spend_requests) :]
    return SpendReceipt(
        after,
        releases,
        True,
        answer=ordinal_and_total,
        notices=collect_change_notices(session, after),
    )


def record_prior_spend(
    session: Session, values: Mapping[str, str], audit_info: AuditInfo
) -> Session:
    """Record releases published before the session was created, even if they exceed the budget."""
    if get_rule(session.budget).requires_fixed_plan:
        raise InputError.for_key(
            "",
            "would freeze an empty plan; subtract it from the budget, or choose another accountant",
        )
    row = read_release({"name": "Earlier releases", "status": SPENT, **values})
    if row.date and session.budget.per:  # a prior release read no data after its date
        row = replace(row, reads=DEFAULT_DATA_WINDOW.pin_to_date(row.date))
    try:
        return record_unplanned_spend(session, row, audit_info)
    except OverBudgetError:
        row_with_reason = replace(row, over_budget_reason="It went out before this budget was set.")
        return record_unplanned_spend(session, row_with_reason, audit_info)


def _convert_uuid_id(id: object) -> dict[str, str]:
    if id is None or isinstance(id, str):
        return {}
    return {"id": str(id)} if isinstance(id, UUID) else {}


def _get_unplanned_notices(session: Session, spend_request: SpendRequest) -> list[str]:
    name = spend_request.release.name
    planned = (
        ()
        if spend_request.planned
        else {row.name for row in session.get_releases_by_status(PLANNED)}
    )
    if normalize_name(name) not in map(normalize_name, planned):
        return []
    return [f'It is in addition to the planned "{name}", which has no matching query left.']


def _build_already_recorded_error(row: Release) -> AlreadyRecordedError:
    time_text = f" at {format_timestamp(row.at)}" if row.at else ""
    author_text = f" by {row.by}" if row.by else ""
    return AlreadyRecordedError(
        f'Already recorded: "{row.id}" was spent{time_text}{author_text}, '
        "so new noise would not be charged. "
        "If nothing was published, or identical output will be, pass --retry "
        "(in Python, retry=True).",
        id=row.id,
        at=row.at,
        by=row.by,
    )


def read_void_request(keys: Mapping[str, object]) -> SpendArguments:
    return parse_fields_or_raise({**keys, **_convert_uuid_id(keys.get("id"))}, VOID_FIELDS)


def void_spend(
    session: Session, spend: Release | SpendArguments, reason: str, audit_info: AuditInfo
) -> Session:
    """Void `spend`, which is a row or the `id`, `name` and `date` that select one."""
    row = spend if isinstance(spend, Release) else _select_spend(session, spend)
    return void_spent_release(session, row, reason, audit_info)


def _select_spend(session: Session, keys: SpendArguments) -> Release:
    key = "id" if "id" in keys else "name"
    if key not in keys:
        raise InputError.for_key("id", "missing; select the spend by its id or its name")
    rows = [
        row
        for row in session.releases
        if keys.get("id", row.id) in (row.id, row.uid)
        and ("name" not in keys or normalize_name(row.name) == normalize_name(keys["name"]))
        and keys.get("date", row.date) == row.date
    ]
    rows = [row for row in rows if row.status == SPENT] or rows[:1]
    if not rows:
        known_values = {getattr(row, key) or "" for row in session.get_releases_by_status(SPENT)}
        raise InputError.for_key(
            key, f'no spend matches "{keys[key]}"' + format_suggestion(keys[key], known_values)
        )
    if len(rows) > 1:
        ids = ", ".join(filter(None, (row.uid or row.id for row in rows[-5:])))
        hint = (
            f"give one's id, such as {ids}"
            if ids
            else "give its date, or give it an id in the file"
        )
        raise InputError.for_key(key, f'{len(rows):,} spends match "{keys[key]}"; {hint}')
    return rows[0]
