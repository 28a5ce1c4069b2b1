"""The differences between a session file and its journal."""

from collections.abc import Iterator

from dptui.ledger.descriptions import (
    describe_discrepancy,
    describe_pending,
    summarize_lost_records,
    summarize_pending,
)
from dptui.model.session import Session
from dptui.presentation.blocks import Block, Note, build_truncation_notes

_MAX_LISTED_RECORDS = 4


def build_journal_difference_blocks(session: Session) -> list[Block]:
    messages = [f"The journal cannot be read: {session.journal_error}."] * bool(
        session.journal_error
    )
    messages += describe_pending(session)
    messages += [
        f"{describe_discrepancy(discrepancy)}."
        for discrepancy in session.lost[:_MAX_LISTED_RECORDS]
    ]
    count = bool(session.journal_error) + len(session.pending) + len(session.lost)
    return [
        *map(Note, messages[:_MAX_LISTED_RECORDS]),
        *build_truncation_notes(count - _MAX_LISTED_RECORDS, "record"),
    ]


def build_pending_edit_blocks(session: Session) -> list[Block]:
    messages = describe_pending(session)
    return [
        *map(Note, messages[:_MAX_LISTED_RECORDS]),
        *build_truncation_notes(len(messages) - _MAX_LISTED_RECORDS, "edit"),
    ]


def format_lost_records_summary(session: Session) -> str:
    """Return a noun phrase for the records that the file has lost. Empty if there are none."""
    return summarize_lost_records(session.lost) if session.lost else ""


def build_journal_alerts(session: Session) -> Iterator[Note]:
    """Yield the app's banner for each kind of difference."""
    if lost := format_lost_records_summary(session):
        yield Note(
            f"The file has lost or altered {lost}. The figures count the journal's "
            "copy, and the next change puts it back. Press ! to restore it now, or to forget it.",
            "bad",
        )
    if session.pending:
        summary = summarize_pending(session)
        yield Note(f"{summary} Press ! to record a reason, or to restore.", "bad")
    if error := session.journal_error:
        yield Note(f"The journal cannot be read: {error}. Press ! to start a new one.", "bad")
