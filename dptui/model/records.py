"""The append-only history of a session. Each record is immutable and self-contained."""

import datetime as dt
import os
from typing import Literal, NamedTuple

from dptui.model.release import Release


class SpendEntry(NamedTuple):
    """A published release, and the planned occurrence that it fulfils, if any."""

    release: Release
    plan: str | None = None
    """The name of the planned row."""
    row: str | None = None
    """The signature of the planned row, if other rows had the same name."""
    due: dt.date | None = None
    """The planned date, if it is needed to identify the occurrence."""


class VoidEntry(NamedTuple):
    target: str
    """The uid of the spend."""
    name: str
    reason: str
    by: str | None = None
    at: dt.datetime | None = None


class ChangeEntry(NamedTuple):
    """A change to the cap, a limit or a cost-affecting dataset key; or an import of spends."""

    key: str = ""
    old: str = ""
    new: str = ""
    reason: str = ""
    by: str = ""
    at: dt.datetime | None = None


class LockEntry(NamedTuple):
    """The settings locked by the first spend, by key. An absent key has its default value."""

    settings: tuple[tuple[str, object], ...]


class FrozenEntry(NamedTuple):
    """One row of the plan at the time of the first spend."""

    release: Release


class ForgetEntry(NamedTuple):
    """The reason why a record was deliberately removed or modified."""

    target: str
    """The fingerprint of the original record."""
    what: str
    reason: str
    by: str | None = None
    at: dt.datetime | None = None


class ApprovalEntry(NamedTuple):
    """A user's approval of specific settings and a specific plan."""

    by: str
    at: dt.datetime
    note: str
    settings: tuple[tuple[str, str], ...]
    plan: tuple[Release, ...]
    account: str | None = None
    """The OS account that recorded it, if that differs from `by`."""


type HistoryEntry = (
    SpendEntry | VoidEntry | ChangeEntry | LockEntry | FrozenEntry | ForgetEntry | ApprovalEntry
)


class HistoryRecord(NamedTuple):
    uid: str
    """Empty for an entry that is stored as a TOML table rather than as a history line."""
    entry: HistoryEntry

    @property
    def release(self) -> Release | None:
        return self.entry.release if isinstance(self.entry, SpendEntry | FrozenEntry) else None


class Discrepancy(NamedTuple):
    """A record or setting of an earlier version that a session has lost, modified or loosened."""

    kind: Literal["missing", "cheapened", "replaced", "increased", "cap_raised"]
    """The cost of a `replaced` spend is incomparable with the original's, so both are charged."""
    original: HistoryRecord
    modified: HistoryRecord | None = None

    @property
    def is_loss(self) -> bool:
        return self.kind in ("missing", "cheapened", "replaced")


def generate_uid() -> str:
    return os.urandom(6).hex()
