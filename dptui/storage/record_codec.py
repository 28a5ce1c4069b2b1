"""Conversion between a record and its history line, whose first key gives its type and uid."""

from collections.abc import Callable, Mapping
from datetime import date
from types import NoneType
from typing import Any, NamedTuple

from dptui.accounting.settings import BUDGET_FIELDS
from dptui.model.budget import LOCKED_KEYS
from dptui.model.dataset import DATASET_FIELDS
from dptui.model.records import (
    ApprovalEntry,
    ChangeEntry,
    ForgetEntry,
    FrozenEntry,
    HistoryEntry,
    HistoryRecord,
    LockEntry,
    SpendEntry,
    VoidEntry,
)
from dptui.model.release import PLANNED, SPENT, Release, read_release
from dptui.model.session import CHANGE_FIELDS
from dptui.values import fields
from dptui.values.dates import parse_date
from dptui.values.errors import InputError, Problem
from dptui.values.fields import Field, Fields, format_value, index_fields, parse_fields_or_raise

type TomlTable = Mapping[str, Any]


def _build_text_fields(*keys: str) -> dict[str, Field]:
    return index_fields(*(Field(key, key, fields.parse_text, "") for key in keys))


_AUDIT_FIELDS = {key: CHANGE_FIELDS[key] for key in ("by", "at")}
_LINK_FIELDS = _build_text_fields("plan", "row") | index_fields(Field("due", "due", parse_date, ""))
_TEXT_TYPES, _DATE_TYPES = (str, NoneType), (date, NoneType)
_LOCKED_FIELDS = {key: BUDGET_FIELDS[key] for key in LOCKED_KEYS}
_LOCKED_FIELDS["adjacency"] = DATASET_FIELDS["adjacency"]


def read_required_fields(table: TomlTable, known_fields: Fields, *required: str) -> dict[str, Any]:
    values = parse_fields_or_raise(table, known_fields)
    if missing := [Problem(key, "missing") for key in required if key not in values]:
        raise InputError(*missing)
    return values


def encode_without_defaults(entry: Any) -> dict[str, Any]:
    """Return the fields of the named tuple `entry` that differ from their defaults."""
    defaults = entry._field_defaults
    return {
        key: x for key, x in entry._asdict().items() if key not in defaults or x != defaults[key]
    }


def encode_without_status(row: Release) -> dict[str, Any]:
    values = row.values()
    del values["status"]
    return values


def read_embedded_plan(tables: object) -> tuple[Release, ...]:
    """Parse planned rows that are nested in another table, and so have no `status`."""
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError.for_key("release", "must be a list of releases, each in braces")
    return tuple(read_release({**table, "status": PLANNED}) for table in tables)


def _read_spend(table: dict[str, Any], uid: str) -> SpendEntry:
    plan, row, due = table.pop("plan", None), table.pop("row", None), table.pop("due", None)
    if not (type(plan) in _TEXT_TYPES and type(row) in _TEXT_TYPES and type(due) in _DATE_TYPES):
        link = parse_fields_or_raise({"plan": plan, "row": row, "due": due}, _LINK_FIELDS)
        plan, row, due = map(link.get, _LINK_FIELDS)
    if table.setdefault("status", SPENT) != SPENT:
        raise InputError.for_key("status", "is not for a recorded spend; use `dptui void` instead")
    return SpendEntry(read_release(table, uid=uid), plan or None, row or None, due)


def _encode_spend(spend: SpendEntry) -> dict[str, Any]:
    link = {key: value for key in _LINK_FIELDS if (value := getattr(spend, key))}
    return encode_without_status(spend.release) | link


def _read_approval(table: dict[str, Any], _: str) -> ApprovalEntry:
    settings, plan = table.pop("settings", {}), read_embedded_plan(table.pop("release", []))
    if not isinstance(settings, dict):
        raise InputError.for_key("settings", "must be a table of keys and values")
    values = read_required_fields(
        table, _AUDIT_FIELDS | _build_text_fields("note", "account"), "by", "at"
    )
    setting_texts = tuple((key, format_value(value)) for key, value in settings.items())
    return ApprovalEntry(
        values["by"],
        values["at"],
        values.get("note", ""),
        setting_texts,
        plan,
        values.get("account"),
    )


def _encode_approval(approval: ApprovalEntry) -> dict[str, Any]:
    note = {"note": approval.note} if approval.note else {}
    other_values = {
        "settings": dict(approval.settings),
        "release": tuple(map(encode_without_status, approval.plan)),
    }
    account = {"account": approval.account} if approval.account else {}
    return {"by": approval.by, **account, "at": approval.at, **note, **other_values}


class _EntryCodec(NamedTuple):
    key: str
    decode_entry: Callable[[dict[str, Any], str], HistoryEntry]
    encode_entry: Callable[[Any], Mapping[str, Any]] = encode_without_defaults


def _create_reason_reader(
    entry_type: Callable[..., HistoryEntry], *keys: str
) -> Callable[[TomlTable, str], HistoryEntry]:
    known_fields = _build_text_fields(*keys, "reason") | _AUDIT_FIELDS
    return lambda table, _: entry_type(**read_required_fields(table, known_fields, *keys, "reason"))


_CODECS: dict[type, _EntryCodec] = {
    SpendEntry: _EntryCodec("spend", _read_spend, _encode_spend),
    VoidEntry: _EntryCodec("void", _create_reason_reader(VoidEntry, "target", "name")),
    ChangeEntry: _EntryCodec(
        "change", lambda table, _: ChangeEntry(**parse_fields_or_raise(table, CHANGE_FIELDS))
    ),
    LockEntry: _EntryCodec(
        "lock",
        lambda table, _: LockEntry(
            tuple(read_required_fields(table, _LOCKED_FIELDS, "accounting", "adjacency").items())
        ),
        lambda lock: dict(lock.settings),
    ),
    FrozenEntry: _EntryCodec(
        "frozen",
        lambda table, _: FrozenEntry(*read_embedded_plan([table])),
        lambda frozen: encode_without_status(frozen.release),
    ),
    ForgetEntry: _EntryCodec("forget", _create_reason_reader(ForgetEntry, "target", "what")),
    ApprovalEntry: _EntryCodec("approval", _read_approval, _encode_approval),
}
RECORD_KEYS = [kind.key for kind in _CODECS.values()]


def read_record(table: TomlTable) -> HistoryRecord:
    other_values = dict(table)
    for codec in _CODECS.values():
        if (uid := other_values.pop(codec.key, None)) is not None:
            if not isinstance(uid, str) or not 0 < len(uid) <= 100:
                raise InputError.for_key(
                    codec.key, "must be the record's uid, a short text in quotes"
                )
            return HistoryRecord(uid, codec.decode_entry(other_values, uid))
    raise InputError.for_key("", f"must start with one of the keys {', '.join(RECORD_KEYS)}")


def encode_record(record: HistoryRecord) -> dict[str, Any]:
    codec = _CODECS[type(record.entry)]
    return {codec.key: record.uid, **codec.encode_entry(record.entry)}
