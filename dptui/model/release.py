"""One row of the ledger, and its parsing and validation."""

import datetime as dt
import itertools
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from dptui.mechanisms.base import Mechanism
from dptui.mechanisms.privacy_parameters import (
    PARAMETER_FIELDS,
    PrivacyParameters,
    build_privacy_parameters,
)
from dptui.model.tags import NO_TAGS, TAGS_FIELD, Tags
from dptui.values import fields
from dptui.values.date_ranges import DATA_WINDOW_FIELD, DataWindow
from dptui.values.dates import REPEAT_INTERVALS, get_nth_date, parse_date, parse_timestamp
from dptui.values.errors import InputError, Problem
from dptui.values.fields import (
    Field,
    ValueParser,
    index_fields,
    make_choice_field,
    normalize_key,
    parse_fields,
)

SPENT, PLANNED, VOID = "spent", "planned", "void"
generate_serial = itertools.count().__next__


class RemainderOrigin(NamedTuple):
    """The stored row from which the remainder of a partly spent row is derived."""

    row: Release
    first_index: int
    """The zero-based index in `row` of the remainder's first occurrence."""
    spent_count: int
    """The number of occurrences of `row` that have been spent."""


@dataclass(frozen=True)
class Release:
    name: str
    status: str
    terms: PrivacyParameters
    count: int = 1
    date: dt.date | None = None
    repeat: str | None = None
    reads: DataWindow | None = None
    tags: Tags = NO_TAGS
    reserved: bool = False
    note: str | None = None
    study: str | None = None
    id: str | None = None
    weight: Fraction = Fraction(1)
    target_margin: Fraction | None = None
    locked: bool = False
    by: str | None = None
    account: str | None = None
    at: dt.datetime | None = None
    allowance_date: dt.date | None = None
    over_budget_reason: str | None = None
    voided_by: str | None = None
    voided_at: dt.datetime | None = None
    void_reason: str | None = None
    serial: int = field(default_factory=generate_serial, compare=False, repr=False)
    """Identifies a row across edits, so that it keeps its comments in the file. Never saved."""
    uid: str = field(default="", compare=False, repr=False)
    """The uid of the spend's history record. Empty for a row that is stored as a table."""
    known_as: str | None = field(default=None, compare=False, repr=False)
    """The name by which spends link to this planned row, if it differs from `name`."""
    origin: RemainderOrigin | None = field(default=None, compare=False, repr=False)

    @property
    def mechanism(self) -> Mechanism:
        return self.terms.mechanism

    def get_due_date(self, index: int) -> dt.date | None:
        """Return the due date of the occurrence with the zero-based `index`."""
        return (
            get_nth_date(self.date, self.repeat, index) if self.date and self.repeat else self.date
        )

    def values(self) -> dict[str, Any]:
        """Return the keys and values in file order, without those at their default."""
        row_values = {
            key: x
            for key in _ROW_KEYS
            if ((x := getattr(self, key)) is not _DEFAULTS[key] and x != _DEFAULTS[key])
            or (key == "count" and self.repeat)
        }
        return {"name": self.name, "status": self.status, **self.terms.values(), **row_values}


PLAN_FIELDS = index_fields(
    Field("count", "Count", fields.make_integer_parser(), "The number of queries or runs.", "1"),
    Field(
        "date", "Date", parse_date, "When the release, or its first repeat, is due.", "YYYY-MM-DD"
    ),
    make_choice_field(
        "repeat", "Repeat", REPEAT_INTERVALS, "The interval between occurrences.", "no"
    ),
    DATA_WINDOW_FIELD,
    TAGS_FIELD,
    Field(
        "reserved",
        "Reserved",
        fields.parse_boolean,
        "Other spends cannot use its budget.",
        choices=("true",),
        is_advanced=True,
    ),
    Field("note", "Note", fields.parse_text, "Anything that a reviewer should know."),
    Field(
        "study",
        "Study",
        fields.parse_text,
        "The planner's assumptions and verdict, kept for the report.",
        is_advanced=True,
    ),
    Field(
        "id", "Id", fields.parse_text, "A unique name for this release, which makes a retry safe."
    ),
    Field("weight", "Weight", fields.parse_positive, "Its share when allocating by weights.", "1"),
    Field(
        "target_margin",
        "Target margin",
        fields.parse_absolute_margin,
        "The 95% margin of error that allocation should reach.",
    ),
    Field(
        "locked", "Locked", fields.parse_boolean, "Allocation does not change it.", "", ("true",)
    ),
)
AUDIT_FIELDS = index_fields(
    Field("by", "Spent by", fields.parse_text, "Who recorded the spend."),
    Field("account", "OS account", fields.parse_text, "The account that recorded it, if not `by`."),
    Field("at", "Spent at", parse_timestamp, "When the spend was recorded."),
    Field(
        "allowance_date",
        "Allowance date",
        parse_date,
        "The day whose allowance the spend draws on, if not its `date`.",
    ),
    Field(
        "over_budget_reason",
        "Why it went out",
        fields.parse_text,
        "Records an already published release, even though it exceeds the budget.",
    ),
    Field("voided_by", "Voided by", fields.parse_text, "Who voided the spend."),
    Field("voided_at", "Voided at", parse_timestamp, "When the spend was voided."),
    Field(
        "void_reason", "Reason", fields.parse_text, "Why it is certain that nothing was published."
    ),
)
RELEASE_FIELDS = {
    **index_fields(
        Field("name", "Name", fields.parse_text, "What is released."),
        make_choice_field("status", "Status", (SPENT, PLANNED, VOID), "Whether it is published."),
    ),
    **PARAMETER_FIELDS,
    **PLAN_FIELDS,
    **AUDIT_FIELDS,
}
_ROW_KEYS = (*PLAN_FIELDS, *AUDIT_FIELDS)
_DEFAULTS = {key: getattr(Release, key) for key in _ROW_KEYS}


def read_release(raw: Mapping[str, object], records: int | None = None, uid: str = "") -> Release:
    """Parse and validate one release.

    Args:
        raw: The release's keys and unparsed values.
        records: The dataset's record count, which converts a batch size to a sampling rate.
        uid: The uid of the history record, for a recorded spend.

    Raises:
        InputError: With every problem in `raw`.
    """
    term_keys, row_keys, readers = _classify_keys(*raw)
    values, problems = _read_row_values(raw, row_keys, readers)
    problems += _find_row_problems(
        values, {problem.key for problem in problems} if problems else ()
    )
    if "reads" in values:  # it reads only a subset of the dataset's records
        records = None
    raw_values = [raw[key] for key in term_keys]
    try:
        terms, term_problems = _read_terms(records, term_keys, *raw_values)
    except TypeError:  # a list or a table is unhashable
        terms, term_problems = _read_terms.__wrapped__(records, term_keys, *raw_values)
    if terms and terms.disjoint and "repeat" in values:
        explanation = "each dated occurrence is spent separately, so give each its own part instead"
        problems.append(Problem("disjoint", f"cannot go with repeat: {explanation}"))
    if problems or terms is None:
        raise InputError(*problems, *term_problems)
    # A frozen dataclass's __init__ calls __setattr__ for each field, which makes loading 10,000
    # rows over 25% slower.
    release = object.__new__(Release)
    vars(release).update(values, terms=terms, serial=generate_serial(), uid=uid)
    return release


type _Keys = tuple[str, ...]
_CACHED_READERS = {
    key: lru_cache(maxsize=1024, typed=True)(RELEASE_FIELDS[key].parse)
    for key in ("name", "status", "by")
}


@lru_cache(maxsize=1024)
def _classify_keys(*keys: str) -> tuple[_Keys, _Keys, list[tuple[str, ValueParser]] | None]:
    """Return the privacy parameter keys, the other keys, and their parsers if all are canonical."""
    row_keys = tuple(key for key in keys if normalize_key(key) not in PARAMETER_FIELDS)
    is_canonical = all(key in RELEASE_FIELDS for key in row_keys)
    readers = (
        [(key, _CACHED_READERS.get(key, RELEASE_FIELDS[key].parse)) for key in row_keys]
        if is_canonical
        else None
    )
    return tuple(key for key in keys if key not in row_keys), row_keys, readers


def _read_row_values(
    raw: Mapping[str, object], keys: _Keys, readers: list[tuple[str, ValueParser]] | None
) -> tuple[dict[str, Any], list[Problem]]:
    """Parse `keys` in one pass, and use `read_fields` only if a value is invalid or blank."""
    try:
        values = {key: read(raw[key]) for key, read in readers or ()}
        if readers and all(values.values()):
            return values, []
    except ValueError, TypeError:
        pass
    return parse_fields({key: raw[key] for key in keys}, RELEASE_FIELDS)


@lru_cache(maxsize=65_536, typed=True)  # typed, because True == 1
def _read_terms(
    records: int | None, keys: _Keys, *raw_values: object
) -> tuple[PrivacyParameters | None, tuple[Problem, ...]]:
    values, problems = parse_fields(dict(zip(keys, raw_values, strict=True)), PARAMETER_FIELDS)
    try:
        return None if problems else build_privacy_parameters(values, records), tuple(problems)
    except InputError as error:
        return None, error.problems


def check_repeat_has_count(keys: Container[str]) -> None:
    """Raise InputError if the new input `keys` has `repeat` but no `count`."""
    if "repeat" in keys and "count" not in keys:
        raise InputError.for_key(
            "count", "missing; give the number of times that the release repeats"
        )


def _find_row_problems(
    values: Mapping[str, Any], invalid_keys: Container[str]
) -> Iterator[Problem]:
    if "name" not in values and "name" not in invalid_keys:
        yield Problem("name", "missing; give the name of the release")
    if "status" not in values and "status" not in invalid_keys:
        yield Problem("status", "missing; give spent, planned or void")
    if "repeat" in values and "date" not in invalid_keys:
        yield from _find_repeat_problems(values)
    if "reads" in values and (error := values["reads"].find_error(values.get("date"))):
        yield Problem("reads", error)
    if "over_budget_reason" in values and values.get("status") == PLANNED:
        yield Problem("over_budget_reason", "is only for a published release; remove it")
    if "allowance_date" in values and values.get("status") == PLANNED:
        yield Problem("allowance_date", "is only for a spend; a plan uses its date")


def _find_repeat_problems(values: Mapping[str, Any]) -> Iterator[Problem]:
    if "date" not in values:
        yield Problem("date", "missing; a release that repeats needs its first date")
        return
    try:
        get_nth_date(values["date"], values["repeat"], values.get("count", 1))
    except OverflowError, ValueError:
        yield Problem("count", "repeats past the year 9999; lower it, or drop the repeat")
