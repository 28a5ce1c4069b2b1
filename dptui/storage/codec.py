"""Conversion between a session and the tables of its TOML file."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import replace
from functools import partial
from typing import Any

from dptui.accounting.rules import get_rule
from dptui.accounting.settings import parse_budget
from dptui.ledger.locks import apply_locked_order, find_lock_problems
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset, read_dataset
from dptui.model.limit import Limit, find_limit_list_problems, read_limit
from dptui.model.records import ChangeEntry, HistoryRecord
from dptui.model.release import PLANNED, Release, read_release
from dptui.model.session import (
    CHANGE_FIELDS,
    NAME_FIELD,
    AlternativePlan,
    Session,
    find_release_list_problems,
)
from dptui.model.stored_ledger import StoredLedger
from dptui.planning.calibrator.inputs import CALIBRATOR_FIELDS
from dptui.planning.study.inputs import PLANNER_FIELDS
from dptui.storage.migration import migrate_row
from dptui.storage.record_codec import (
    TomlTable,
    encode_without_defaults,
    encode_without_status,
    read_embedded_plan,
    read_record,
    read_required_fields,
)
from dptui.storage.toml.edits import MultilineArray
from dptui.values import fields
from dptui.values.errors import InputError, Problem
from dptui.values.fields import (
    Field,
    Fields,
    format_value,
    make_integer_parser,
    make_unknown_key_problem,
    normalize_key,
    parse_fields_or_raise,
)
from dptui.values.input_limits import MAX_RELEASES
from dptui.values.numbers import StoredText

FORMAT_VERSION = 2
type ArrayRow = Release | ChangeEntry | Limit | AlternativePlan
WORKSHEET_FIELDS: dict[str, Fields] = {"calibrator": CALIBRATOR_FIELDS, "planner": PLANNER_FIELDS}
TABLE_KEYS = ("budget", "dataset", "partitions", *WORKSHEET_FIELDS)
EDITABLE_ARRAYS: dict[str, Callable[[Session], Sequence[ArrayRow]]] = {
    "limit": lambda session: session.limits,
    "release": lambda session: session.stored_ledger.rows,
    "alternative": lambda session: session.alternatives,
    "frozen": lambda session: session.stored_ledger.frozen_rows,
    "change": lambda session: session.stored_ledger.change_rows,
}
"""A getter for the rows of each [[array]] that is edited in place."""
_TOP_KEYS = ("format", "name", *TABLE_KEYS, *EDITABLE_ARRAYS, "history")
_KNOWN_AS_FIELDS = {"known_as": Field("known_as", "Known as", fields.parse_text, "")}


MAX_PROBLEMS = 1_000
"""Parsing stops at this count, because each unknown key costs a search for a suggestion."""
_MAX_TABLE_KEYS = 1_000


def require_table(value: object) -> TomlTable:
    if not isinstance(value, dict):
        raise InputError.for_key("", "must be a table of keys and values")
    if len(value) > _MAX_TABLE_KEYS:
        raise InputError.for_key("", f"has over {_MAX_TABLE_KEYS:,} keys")
    return value


def _mark_stored_text(value: Any, depth: int = 3) -> Any:
    """Wrap text that is ambiguous as new input, such as "15.000" or "10%", in `StoredText`.

    The default `depth` reaches the values of the releases in an alternative or an approval.
    """
    if isinstance(value, dict) and depth:
        return {key: _mark_stored_text(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list) and depth:
        return [_mark_stored_text(item, depth - 1) for item in value]
    is_ambiguous = isinstance(value, str) and any(mark in value for mark in ".%．％")
    return StoredText(value) if is_ambiguous else value


def read_top_level(document: TomlTable) -> tuple[dict[str, Any], list[Problem]]:
    """Return `document` with normalized top-level keys, and the problems with those keys."""
    read_format_version(document)
    top = {normalize_key(key): value for key, value in document.items()}
    problems = [
        make_unknown_key_problem(key, _TOP_KEYS)
        for key in document
        if normalize_key(key) not in _TOP_KEYS
    ]
    if len(top) < len(document):
        problems.append(Problem("", "a table is spelt in two ways; use lower case throughout"))
    return top, problems


def read_format_version(document: TomlTable) -> int:
    """Return the `format` of `document`, or 0 if it has none."""
    stated = [
        value for key, value in require_table(document).items() if normalize_key(key) == "format"
    ]
    try:
        version = make_integer_parser()(_mark_stored_text(stated[0])) if stated else 0
    except ValueError as error:
        raise InputError.for_key("format", str(error)) from None
    if version > FORMAT_VERSION:
        raise InputError.for_key(
            "format", f"{version} is newer than this dptui reads; upgrade dptui"
        )
    return version


def decode_session(document: TomlTable) -> Session:
    """Return the session in `document`, or raise InputError with every problem in it."""
    return finalize_session(read_tables(document))


class _DocumentReader:
    """Collects problems instead of raising, so that all of them are reported together."""

    def __init__(self, document: TomlTable) -> None:
        self.top, self.problems = read_top_level(document)

    def try_read[Value](
        self, location: str, read: Callable[[TomlTable], Value], table: object
    ) -> Value | None:
        try:
            return read(_mark_stored_text(require_table(table)))
        except InputError as error:
            self.problems += error.add_location(location).problems
            if len(self.problems) >= MAX_PROBLEMS:
                raise InputError(*self.problems) from None
            return None

    def read_table[Value](self, key: str, read: Callable[[TomlTable], Value]) -> Value | None:
        return self.try_read(f"[{key}]", read, self.top.get(key, {}))

    def read_array[Value](self, key: str, read: Callable[[TomlTable], Value]) -> tuple[Value, ...]:
        tables = self.top.get(key, [])
        if not isinstance(tables, list):
            self.problems.append(Problem(key, f"needs double brackets: [[{key}]]"))
            return ()
        return self.read_items(f"[[{key}]]", read, tables)

    def read_items[Value](
        self, location: str, read: Callable[[TomlTable], Value], tables: list[Any]
    ) -> tuple[Value, ...]:
        if len(tables) > MAX_RELEASES:
            raise InputError.for_key(location, f"a session holds at most {MAX_RELEASES:,} of these")
        with suppress(InputError):  # fast path: a valid file needs no error locations
            return tuple(map(read, map(require_table, tables)))
        rows = (
            self.try_read(f"{location} {number}", read, table)
            for number, table in enumerate(tables, 1)
        )
        return tuple(row for row in rows if row is not None)


def read_tables(document: TomlTable) -> Session:
    """Parse each table of `document`. `finalize_session` validates the session as a whole."""
    reader, version = _DocumentReader(document), read_format_version(document)
    top = reader.try_read(
        "top",
        partial(parse_fields_or_raise, fields={"name": NAME_FIELD}),
        {"name": reader.top.get("name")},
    )
    budget = reader.read_table("budget", parse_budget) or Budget()
    dataset = reader.read_table("dataset", read_dataset) or Dataset()
    read_row = _create_row_reader(version, budget, dataset)
    lines = [
        line for block in reader.read_array("history", _read_history_records) for line in block
    ]
    stored_ledger = StoredLedger(
        rows=reader.read_array("release", read_row),
        frozen_rows=reader.read_array(
            "frozen", lambda table: read_row({**table, "status": PLANNED})
        ),
        change_rows=reader.read_array(
            "change", lambda table: ChangeEntry(**parse_fields_or_raise(table, CHANGE_FIELDS))
        ),
        records=reader.read_items("[[history]] record", _read_named_record, lines),
    )
    session = Session(
        budget,
        (top or {}).get("name", ""),
        dataset,
        limits=reader.read_array("limit", read_limit),
        partitions=reader.read_table("partitions", _read_partitions) or {},
        alternatives=reader.read_array("alternative", _read_alternative),
        calibrator=reader.read_table("calibrator", partial(_read_inputs, CALIBRATOR_FIELDS)) or {},
        planner=reader.read_table("planner", partial(_read_inputs, PLANNER_FIELDS)) or {},
        stored_ledger=stored_ledger,
    )
    if reader.problems:
        raise InputError(*reader.problems, *find_release_list_problems(stored_ledger.rows))
    return session


def finalize_session(session: Session) -> Session:
    """Apply the locked Rényi order, and raise InputError for problems across tables."""
    session = apply_locked_order(session)
    problems = [
        *find_release_list_problems(session.releases),
        *find_limit_list_problems(session.limits),
    ]
    if problems := problems + list(find_lock_problems(session)):
        raise InputError(*problems)
    return session


def _create_row_reader(
    version: int, budget: Budget, dataset: Dataset
) -> Callable[[TomlTable], Release]:
    reads_at_delta = version == 1 and get_rule(budget).sums_epsilons

    def read(table: TomlTable) -> Release:
        try:
            if version < FORMAT_VERSION:
                table = migrate_row(table, dataset.records, reads_at_delta)
            if "known_as" not in table:
                return read_release(table, dataset.records)
            keys = dict(table)
            link = parse_fields_or_raise({"known_as": keys.pop("known_as")}, _KNOWN_AS_FIELDS)
            return replace(read_release(keys, dataset.records), **link)
        except InputError as error:
            raise _add_name_to_error(error, table) from None

    return read


def _read_named_record(table: TomlTable) -> HistoryRecord:
    try:
        return read_record(table)
    except InputError as error:
        raise _add_name_to_error(error, table) from None


def _add_name_to_error(error: InputError, table: TomlTable) -> InputError:
    name = next((value for key, value in table.items() if normalize_key(key) == "name"), None)
    return error.add_location(f'"{name[:80]}"') if isinstance(name, str) else error


def _read_history_records(block: TomlTable) -> list[Any]:
    if unknown := [key for key in block if key != "records"]:
        raise InputError(*(make_unknown_key_problem(key, ["records"]) for key in unknown))
    if not isinstance(lines := block.get("records", []), list):
        raise InputError.for_key("records", "must be a list in square brackets")
    return lines


def _read_alternative(table: TomlTable) -> AlternativePlan:
    keys = dict(table)
    releases = read_embedded_plan(keys.pop("release", []))
    known_fields = {"name": NAME_FIELD, "at": CHANGE_FIELDS["at"]}
    return AlternativePlan(releases=releases, **read_required_fields(keys, known_fields, "name"))


def _read_partitions(table: TomlTable) -> dict[str, tuple[str, ...]]:
    def parse_parts(value: object) -> tuple[str, ...]:
        names = value if isinstance(value, list) else fields.parse_text(value).split(",")
        return tuple(filter(None, map(fields.parse_text, names)))

    return parse_fields_or_raise(table, {key: Field(key, key, parse_parts, "") for key in table})


def _read_inputs(known_fields: Fields, table: TomlTable) -> dict[str, str]:
    """Read worksheet inputs as text, so that an invalid value never blocks loading the ledger."""
    if unknown := [
        make_unknown_key_problem(key, known_fields)
        for key in table
        if normalize_key(key) not in known_fields
    ]:
        raise InputError(*unknown)
    if nested := [key for key, value in table.items() if isinstance(value, dict | list)]:
        raise InputError(*(Problem(key, "must be one number or word") for key in nested))
    return {normalize_key(key): format_value(value) for key, value in table.items() if value != ""}


def encode_table(session: Session, key: str) -> dict[str, Any]:
    """Return the values of the table `key`, which is one of TABLE_KEYS, without defaults."""
    if key == "budget":
        return encode_without_defaults(session.budget) | {"accounting": session.budget.accounting}
    if key == "dataset":
        return encode_without_defaults(session.dataset)
    return {name: value for name, value in getattr(session, key).items() if value != ""}


def encode_row(key: str, row: ArrayRow) -> dict[str, Any]:
    """Return the values of one row of the array `key`."""
    if isinstance(row, AlternativePlan):
        at = {"at": row.at} if row.at else {}
        return {
            "name": row.name,
            **at,
            "release": MultilineArray(map(encode_without_status, row.releases)),
        }
    if isinstance(row, Release):
        return encode_without_status(row) if key == "frozen" else row.values()
    return encode_without_defaults(row)


def encode_stored_row(key: str, row: ArrayRow) -> dict[str, Any]:
    """Return `encode_row(key, row)` with `known_as`, which only a session file stores."""
    known_as = row.known_as if isinstance(row, Release) else None
    return encode_row(key, row) | ({"known_as": known_as} if known_as else {})
