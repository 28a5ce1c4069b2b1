"""The audit history of a session: each event with its user, time and reason."""

import datetime as dt
from collections.abc import Iterator
from typing import NamedTuple

from dptui.ledger.descriptions import (
    describe_change,
    describe_spend,
    format_lost_records_warning,
    format_pending_warning,
)
from dptui.model.records import ApprovalEntry, ChangeEntry, ForgetEntry
from dptui.model.release import PLANNED, VOID, Release
from dptui.model.session import Session
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.presentation.blocks import Block, Note, Table, Tone
from dptui.presentation.release import get_required_noise_level
from dptui.values.formatting import NOT_APPLICABLE, format_timestamp, format_user, pluralize

_MAX_RECENT_EVENTS = 100
_EMPTY_HISTORY_NOTE = Note(
    "Nothing has been spent yet. Edits to the plan are not listed here.", "muted"
)


class _HistoryEvent(NamedTuple):
    """An event that is formatted on demand, because a large ledger has 100,000 of them."""

    subject: Release | ChangeEntry | ForgetEntry | ApprovalEntry
    at: dt.datetime | None
    by: str | None
    reason: str | None
    date: dt.date | None = None
    is_void: bool = False

    @property
    def time_text(self) -> str:
        return format_timestamp(self.at) if self.at else str(self.date or "")

    @property
    def description(self) -> str:
        if isinstance(self.subject, ChangeEntry):
            return describe_change(self.subject)
        if isinstance(self.subject, ForgetEntry):
            return f"Accepted: {self.subject.what}"
        if isinstance(self.subject, ApprovalEntry):
            return f"Approved the budget and a plan of {pluralize(len(self.subject.plan), 'row')}"
        release = self.subject
        if self.is_void:
            return f'Voided "{release.name}"'
        verb = "Spent over budget" if self.reason else "Spent"
        noise_warning = (
            ""
            if get_required_noise_level(release.terms) is None
            else " claimed, with too little noise"
        )
        return f"{verb}: {describe_spend(release)}{noise_warning}"

    @property
    def tone(self) -> Tone:
        if isinstance(self.subject, ChangeEntry):
            return "plain" if self.subject.key == "import" else "warning"
        if not isinstance(self.subject, Release):
            return "warning" if isinstance(self.subject, ForgetEntry) else "plain"
        return "warning" if self.is_void else "bad" if self.reason else "plain"


def build_recent_history(session: Session) -> list[Block]:
    """Return the latest events, newest first, as notes that wrap in a narrow terminal."""
    events = _list_events_chronologically(session)
    blocks: list[Block] = [
        _build_event_note(event) for event in reversed(events[-_MAX_RECENT_EVENTS:])
    ]
    if len(events) > _MAX_RECENT_EVENTS:
        earlier = pluralize(len(events) - _MAX_RECENT_EVENTS, "earlier event")
        blocks.append(Note(f"And {earlier}. The report lists them all.", "muted"))
    return [*_build_journal_warnings(session), *(blocks or [_EMPTY_HISTORY_NOTE])]


def build_full_history(session: Session) -> list[Block]:
    """Return a table of all events, oldest first."""
    rows = []
    for event in _list_events_chronologically(session):
        raise_if_cancelled()
        rows.append(
            [
                cell or NOT_APPLICABLE
                for cell in (event.time_text, event.by, event.description, event.reason)
            ]
        )
    table = Table(("When", "Who", "What", "Why"), rows, "<<<<")
    return [*_build_journal_warnings(session), table if rows else _EMPTY_HISTORY_NOTE]


def _build_journal_warnings(session: Session) -> list[Block]:
    messages = (
        session.lost and format_lost_records_warning(session.lost),
        session.pending and format_pending_warning(session),
        session.journal_error and "The journal cannot be read, so a lost spend would go unseen.",
    )
    return [Note(message, "bad") for message in messages if message]


def _build_event_note(event: _HistoryEvent) -> Note:
    author_suffix = f", by {event.by}" if event.by else ""
    reason = f" Reason: {event.reason}" if event.reason else ""
    return Note(
        f"{event.time_text or 'Undated'}  {event.description}{author_suffix}.{reason}", event.tone
    )


def _list_events_chronologically(session: Session) -> list[_HistoryEvent]:
    """Return all events by time. One without a timestamp follows its predecessor in the file."""
    timed_events = []
    for events in (
        _iter_release_events(session),
        _iter_change_events(session),
        _iter_decision_events(session),
    ):
        time = dt.datetime.min.replace(tzinfo=dt.UTC)
        for event in events:
            raise_if_cancelled()
            day = dt.datetime.combine(event.date, dt.time(), dt.UTC) if event.date else None
            time = event.at or day or time
            timed_events.append((time, event))
    return [event for _, event in sorted(timed_events, key=lambda pair: pair[0])]


def _iter_release_events(session: Session) -> Iterator[_HistoryEvent]:
    for row in session.releases:
        if row.status != PLANNED:
            yield _HistoryEvent(
                row, row.at, format_user(row.by, row.account), row.over_budget_reason, row.date
            )
        if row.status == VOID:
            yield _HistoryEvent(row, row.voided_at, row.voided_by, row.void_reason, is_void=True)


def _iter_change_events(session: Session) -> Iterator[_HistoryEvent]:
    for change in session.changes:
        is_manual_edit = change.at and not change.by and not change.reason
        reason = "none recorded; the file was edited by hand" if is_manual_edit else change.reason
        yield _HistoryEvent(change, change.at, change.by, reason)


def _iter_decision_events(session: Session) -> Iterator[_HistoryEvent]:
    yield from (
        _HistoryEvent(entry, entry.at, entry.by, entry.reason)
        for entry in session.stored_ledger.get_entries(ForgetEntry)
    )
    yield from (
        _HistoryEvent(entry, entry.at, format_user(entry.by, entry.account), entry.note)
        for entry in session.approvals
    )
