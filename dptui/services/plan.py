"""Adding, editing and removing planned releases."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import replace
from typing import Any, NamedTuple

from dptui.ledger.name_checks import check_parts, get_new_partition_notices, list_part_paths
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.ledger.row_edits import RowEdit, find_release_index, invert_edits
from dptui.mechanisms.privacy_parameters import PARAMETER_FIELDS, get_mechanism_keys
from dptui.model.release import (
    PLAN_FIELDS,
    PLANNED,
    RELEASE_FIELDS,
    Release,
    check_repeat_has_count,
    read_release,
)
from dptui.model.session import Session
from dptui.model.stored_ledger import StoredLedger
from dptui.services.changes import read_unset_keys
from dptui.values.errors import InputError
from dptui.values.fields import (
    format_suggestion,
    format_value,
    normalize_name,
    parse_fields_or_raise,
)
lazy from dptui.accounting.schedule import ScheduleStep
lazy from dptui.ledger.plan_edits import build_step_edits, copy_as_planned, extract_step_row

type PlanEditList = Sequence[RowEdit]

PLANNED_FIELDS = {
    key: RELEASE_FIELDS[key]
    for key in ("name", *PARAMETER_FIELDS, *PLAN_FIELDS)
    if key != "dataset_appearances"
}
_PRIVACY_LEVEL_KEYS = ("epsilon", "rho", "mu", "scale", "sigma")
_MAX_LISTED_ROWS = 5


class RowSelector(NamedTuple):
    """Selects the planned rows that match every field that is not None."""

    name: str | None = None
    id: str | None = None
    row: int | None = None
    """The one-based row number that `list` prints."""


class EditRequest(NamedTuple):
    selector: RowSelector
    changes: Mapping[str, Any]
    unset_keys: set[str]
    new_part: bool


def read_add_request(keys: Mapping[str, object]) -> dict[str, Any]:
    values = parse_fields_or_raise(keys, PLANNED_FIELDS)
    check_repeat_has_count(values)
    return values


def add_release(session: Session, values: Mapping[str, object], new_part: bool) -> Session:
    """Add a release to the plan, which may exceed the budget."""
    return _apply_row_values(session, [(None, values)], new_part)


def read_edit_request(
    selector: RowSelector, keys: Mapping[str, object], unset: Iterable[str] | str, new_part: bool
) -> EditRequest:
    changes = parse_fields_or_raise(keys, PLANNED_FIELDS)
    unset_keys = read_unset_keys(unset, changes, PLANNED_FIELDS)
    if not changes and not unset_keys:
        raise InputError.for_key("", "nothing to change; give a key and its new value")
    return EditRequest(selector, changes, unset_keys, new_part)


def edit_release(session: Session, request: EditRequest) -> Session:
    """Change a planned release. An `id` among the changes selects the row if the plan has it."""
    (name, _, row), changes, unset_keys, new_part = request

    def apply_changes(old: Release) -> dict[str, Any]:
        removed_keys = {"status", *unset_keys, *_find_superseded_keys(old.values(), changes)}
        values = {key: value for key, value in old.values().items() if key not in removed_keys}
        values |= changes
        check_repeat_has_count(values)
        return values

    is_known_id = any(
        release.id == changes.get("id") for release in session.get_releases_by_status(PLANNED)
    )
    selected_id = changes.get("id") if is_known_id or not (name or row) else None
    matches = _select_planned_rows(session, name, selected_id, row)
    needs_single_row = not {"count", "date", "repeat", "id"}.isdisjoint({*changes, *unset_keys})
    rows = (
        [_require_single_match(matches)]
        if needs_single_row
        else _require_single_stored_row(matches)
    )
    return _apply_row_values(session, [(old, apply_changes(old)) for old in rows], new_part)


def remove_release(session: Session, selector: RowSelector, all_matches: bool) -> Session:
    matches = _select_planned_rows(session, *selector)
    return apply_plan_edits(
        session,
        build_removal(matches.values() if all_matches else _require_single_stored_row(matches)),
    )


def apply_edits(session: Session, edits: PlanEditList) -> tuple[Session, PlanEditList]:
    """Return the session with `edits` applied, and the inverse edits."""
    inverse = invert_edits(session, edits)
    return apply_plan_edits(session, edits), inverse


def build_replacement(old: Release | None, new: Release | None) -> PlanEditList:
    """Return the edit that adds `new` (no `old`), removes `old` (no `new`) or replaces it."""
    return [RowEdit(old, new)]


def build_removal(rows: Iterable[Release]) -> PlanEditList:
    return [RowEdit(row, None) for row in rows]


def build_lock_toggle(rows: Sequence[Release]) -> tuple[PlanEditList, bool]:
    """Return the edit that locks `rows`, or unlocks them if all are locked, and the new state."""
    is_locked = not all(row.locked for row in rows)
    return [RowEdit(row, replace(row, locked=is_locked)) for row in rows], is_locked


def build_move(session: Session, row: Release, target: Release) -> PlanEditList:
    """Return the edit that moves `row` to the index of `target`."""
    return [RowEdit(row, row, find_release_index(session, target))]


def build_duplicate(row: Release) -> tuple[Release, Callable[[Session], PlanEditList]]:
    """Return a planned copy of `row`, and the edit that inserts it after a planned `row`."""
    copy = copy_as_planned(row)

    def insert_copy(session: Session) -> PlanEditList:
        return [
            RowEdit(
                None, copy, find_release_index(session, row) + 1 if row.status == PLANNED else None
            )
        ]

    return copy, insert_copy


def get_step_release(step: ScheduleStep) -> Release:
    """Return the row that represents `step` alone."""
    return extract_step_row(step)


def build_step_replacement(
    session: Session, step: ScheduleStep, new: Release | None
) -> PlanEditList:
    """Return the edit that replaces one `step` of a row with `new`, or skips it."""
    return build_step_edits(session, step, new)


def check_release_partitions(session: Session, rows: Sequence[Release]) -> None:
    """Raise NewPartError if one of `rows` names an unknown partition.

    A mistyped partition in the plan would otherwise count as known for every later spend.
    """
    check_parts(session, rows)


def list_partition_notices(session: Session, row: Release) -> Iterable[str]:
    """Return the notices on partitions that planning `row` would cause."""
    if not row.terms.part:
        return ()
    return get_new_partition_notices(
        session, session.replace_stored_ledger(StoredLedger(rows=(row,)))
    )


def list_known_partitions(session: Session) -> Sequence[str]:
    return list_part_paths(session)


def list_known_tags(session: Session) -> list[str]:
    """Return the tags of the limits, followed by the sorted tags of the releases."""
    limit_tags = (limit.tag for limit in session.limits if limit.tag)
    release_tags = {tag for row in session.releases for tag in row.tags}
    return list(dict.fromkeys((*limit_tags, *sorted(release_tags))))


def _apply_row_values(
    session: Session,
    row_values: Sequence[tuple[Release | None, Mapping[str, object]]],
    new_part: bool,
) -> Session:
    records = session.dataset.records
    edits = [
        RowEdit(old, read_release({**keys, "status": PLANNED}, records)) for old, keys in row_values
    ]
    if not new_part:
        check_release_partitions(session, [edit.new for edit in edits if edit.new])
    return apply_plan_edits(session, edits)


def _find_superseded_keys(old: Mapping[str, Any], changes: Mapping[str, Any]) -> set[str]:
    """Return the keys to drop from `old` because `changes` supersedes them."""
    keys = {key for new in changes for key in PLANNED_FIELDS[new].alternative_keys}
    keys |= {key for key in old if changes.keys() & RELEASE_FIELDS[key].alternative_keys}
    if changes.keys() & _PRIVACY_LEVEL_KEYS:
        keys |= {*_PRIVACY_LEVEL_KEYS, "noise"}
    if "epsilon" in changes:
        keys.add("at_delta")
    if "mechanism" in changes:
        keys |= PARAMETER_FIELDS.keys() - get_mechanism_keys(changes["mechanism"])
    if "sampling_rate" in changes or changes.get("part", old.get("part")) != old.get("part"):
        keys.add("records")  # it is the record count of the previous input
    return keys


def _select_planned_rows(
    session: Session, name: str | None, id: str | None, row: int | None
) -> dict[int, Release]:
    """Return the planned rows that match every given selector, by one-based row number."""
    if not (name or id or row):
        raise InputError.for_key("name", "missing; select a planned release by name, id or row")
    requested_name = name and normalize_name(name)
    matches = {
        row_number: release
        for row_number, release in enumerate(session.releases, 1)
        if row in (None, row_number)
        and id in (None, release.id)
        and requested_name in (None, normalize_name(release.name))
    }
    if planned := {
        row_number: release for row_number, release in matches.items() if release.status == PLANNED
    }:
        return planned
    key, value = ("row", row) if row else ("id", id) if id else ("name", name)
    if matches:
        raise InputError.for_key(key, f'"{value}" is not planned; a spend can only be voided')
    names = {release.name for release in session.get_releases_by_status(PLANNED)}
    hint = format_suggestion(name, names) if name and key == "name" else ""
    raise InputError.for_key(key, f'the plan has no such release as "{value}"{hint}')


def _require_single_stored_row(matches: Mapping[int, Release]) -> list[Release]:
    """Return `matches` if they derive from one stored row, which a backfill may have split."""
    stored_serials = {
        release.origin.row.serial if release.origin else release.serial
        for release in matches.values()
    }
    return list(matches.values()) if len(stored_serials) == 1 else [_require_single_match(matches)]


def _require_single_match(matches: Mapping[int, Release]) -> Release:
    first, *others = matches.values()
    if others:
        rows = [
            f"{row_number} ({_describe_match(release)})"
            for row_number, release in list(matches.items())[:_MAX_LISTED_ROWS]
        ]
        cause = f'the plan has {len(matches):,} rows called "{first.name}"'
        raise InputError.for_key("row", f"missing; {cause}. Choose one, such as {', '.join(rows)}")
    return first


def _describe_match(release: Release) -> str:
    parameter = release.terms.mechanism.describe_parameter()
    return f"{parameter} {format_value(release.date)}".rstrip()
