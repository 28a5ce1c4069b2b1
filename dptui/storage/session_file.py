"""A session file, which other users and processes may modify at any time."""

import warnings
from collections.abc import Callable, Sequence
from copy import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.locks import (
    expire_orphaned_voids,
    pin_first_spend_settings,
    record_raised_appearances,
)
from dptui.model.records import Discrepancy, ForgetEntry, HistoryRecord, generate_uid
from dptui.model.session import Session
from dptui.storage import files
from dptui.storage.document import SessionDocument
from dptui.storage.journal import get_journal_path
from dptui.storage.rewrite import RemovedRowTexts, rewrite_document
from dptui.values.errors import InputError, JournalWarning, Problem, SaveError, locate_errors
lazy from dptui.ledger import recovery
lazy from dptui.ledger.descriptions import (
    describe_discrepancy,
    format_lost_records_warning,
    format_pending_warning,
)
lazy from dptui.ledger.discrepancies import find_discrepancies

type SessionOperation = Callable[[Session], Session]
_UNREADABLE_JOURNAL_HINT = Problem(
    "",
    "Without its journal, a lost spend would not be detected. Fix the journal, or start a new "
    "one with `dptui restore FILE --forget --reason …`",
)
_RESTORE_HINT = Problem("", "Its journal still has it; `dptui restore FILE` restores it")


class _FileState(NamedTuple):
    document: SessionDocument
    signatures: files.SessionSignatures
    journal: SessionDocument | None
    journal_error: InputError | None
    """The error from reading the journal, if it exists and is unreadable."""
    discrepancies: Sequence[Discrepancy]
    session: Session
    """The stricter combination of the file and the journal."""


class SessionFile:
    def __init__(self, path: Path, warns: bool = True) -> None:
        """If `warns` is false, it emits no JournalWarning: the caller must show `session.lost`."""
        self.path, self._warns = path, warns
        self._state: _FileState | None = None
        self._signatures: files.SessionSignatures = ()
        self._removed: RemovedRowTexts = {}

    @property
    def text(self) -> str:
        """The file's text at the last read or write."""
        return self._state.document.text if self._state else ""

    @property
    def reconciled_text(self) -> str:
        """The text of the reconciled session, for a copy that will have no journal."""
        state = self._state
        if state and state.discrepancies:
            return self._rewrite_document(state.document, _pin_costs(state.session), {}).text
        return self.text

    @property
    def has_journal(self) -> bool:
        """Whether a readable journal existed at the last read or write."""
        return bool(self._state and self._state.journal)

    def parse_version(self, text: str) -> SessionDocument:
        """Parse another version of this session, reusing the rows whose text is unchanged."""
        return _get_or_parse_document(text, self._state and self._state.document)

    def has_changed(self) -> bool:
        """Return whether the file or journal changed since the last read, using only `stat`."""
        return files.get_session_signatures(self.path) != self._signatures

    def read(self) -> Session:
        """Return the current session, including any spend that only the journal has.

        Raises:
            InputError: The file is unreadable or invalid.
        """
        state = self._read()
        self._emit_warnings(state)
        return state.session

    def commit(self, operation: SessionOperation) -> Session:
        """Lock, reload, apply `operation`, verify, sync and rename, as one atomic step.

        It also restores any records that the file has lost.

        Args:
            operation: A function from the current session to the new one. If it raises, nothing is
                written.

        Returns:
            The saved session.

        Raises:
            InputError: The file or the journal is invalid, or their settings conflict.
            SaveError: The lock times out, or a write fails.
        """
        with files.lock_session(self.path) as file:
            state = self._read(file)
            if state.journal_error:
                raise state.journal_error
            try:
                session = operation(state.session)
                if not session.conflicts:
                    session = self._save(state, session)
            except Exception:
                self._emit_warnings(state)
                raise
        self._check_no_conflicts(session)
        self._emit_warnings(state._replace(session=replace(session, lost=state.session.lost)), True)
        return session

    def preview(self, operation: SessionOperation) -> Session:
        """Return what `commit` would save, or raise what it would raise, without writing."""
        session = self.read()
        if self._state and self._state.journal_error:
            raise self._state.journal_error
        session = operation(session)
        self._check_no_conflicts(session)
        return session

    def _check_no_conflicts(self, session: Session) -> None:
        if session.conflicts:
            message = f"not saved: {format_pending_warning(session)}"
            raise InputError(Problem("", message, str(self.path)))

    def accept_pending(
        self, session: Session, selected: Sequence[Discrepancy], reason: str, audit_info: AuditInfo
    ) -> Session:
        """Put the file's side of `selected` into effect. Call it from an operation of `commit`."""
        assert self._state is not None
        file_session = self._state.document.session
        return recovery.accept_pending(
            session, file_session, selected, describe_discrepancy, reason, audit_info
        )

    def verify(self, older: SessionDocument | None = None) -> Sequence[Discrepancy]:
        """Return the file's discrepancies with `older`, or with the journal if that is None."""
        state = self._read()
        return _compare_versions(older, state.document.session) if older else state.discrepancies

    def restore(self, older: SessionDocument | None = None) -> Sequence[Discrepancy]:
        """Restore the records and stricter settings of the journal, and of `older`.

        Return the discrepancies that this resolves. Conflicts remain.
        """
        with files.lock_session(self.path) as file:
            state = self._read(file)
            if state.journal_error:
                raise state.journal_error
            session = state.document.session
            resolved: list[Discrepancy] = []
            conflicts: tuple[Discrepancy, ...] = ()
            for version in (state.journal, older):
                if version and (differences := _compare_versions(version, session)):
                    session = recovery.reconcile_sessions(
                        version.session, session, differences, is_explicit=True
                    )
                    resolved += [
                        x
                        for x in differences
                        if x.kind != "increased" and x not in session.conflicts
                    ]
                    conflicts = session.conflicts if version is state.journal else conflicts
            # Pinning also creates the journal of a session whose spends were all entered manually.
            session = _pin_costs(replace(session, conflicts=conflicts))
            session = self._save(state, replace(session, conflicts=conflicts))
        self._emit_warnings(state._replace(session=replace(session, lost=())))
        return resolved

    def forget(
        self, reason: str, audit_info: AuditInfo, older: SessionDocument | None = None
    ) -> Sequence[Discrepancy]:
        """Accept the file's content, record `reason` for each discrepancy, and return them."""
        with files.lock_session(self.path) as file:
            state = self._read(file)
            session = state.document.session
            differences = [
                *state.discrepancies,
                *(x for x in _compare_versions(older, session) if x not in state.discrepancies),
            ]
            session = recovery.record_accepted_discrepancies(
                session, differences, describe_discrepancy, reason, audit_info
            )
            if state.journal_error:
                description = "The journal could not be read"
                entry = ForgetEntry(
                    "journal", description, reason.strip(), audit_info.by, audit_info.at
                )
                session = session.append_records([HistoryRecord(generate_uid(), entry)])
            self._save(state, session)
        return differences

    def _read(self, file: BinaryIO | None = None) -> _FileState:
        """Reload and return the state, since another thread may replace `self._state`.

        A writer replaces the file and then the journal. This reads them in the opposite order, so a
        reader without the lock never sees a journal that is newer than the file.
        """
        self._signatures = signatures = files.get_session_signatures(self.path)
        previous_state, journal, journal_error = self._state, None, None
        try:
            journal_text = files.read_journal(self.path)
        except InputError as error:
            journal_text, journal_error = None, error
        document = self._read_document(file, has_journal=journal_text is not None)
        try:
            with locate_errors(get_journal_path(self.path)):
                journal = (
                    None
                    if journal_text is None
                    else _get_or_parse_document(
                        journal_text, document, previous_state and previous_state.journal
                    )
                )
        except InputError as error:
            journal_error = error
        return self._update_state(document, signatures, journal, journal_error)

    def _update_state(
        self,
        document: SessionDocument,
        signatures: files.SessionSignatures,
        journal: SessionDocument | None,
        journal_error: InputError | None = None,
    ) -> _FileState:
        differences, session = _compare_versions(journal, document.session), document.session
        if journal and differences:
            session = recovery.reconcile_sessions(journal.session, session, differences)
        if journal_error:
            session = replace(session, journal_error=str(journal_error.problems[0]))
            journal_error = InputError(journal_error.problems[0], _UNREADABLE_JOURNAL_HINT)
        self._state = state = _FileState(
            document, signatures, journal, journal_error, differences, session
        )
        return state

    def _read_document(self, file: BinaryIO | None, has_journal: bool) -> SessionDocument:
        try:
            text = files.read_text(self.path, file)
            with locate_errors(self.path):
                return self.parse_version(text)
        except InputError as error:
            if has_journal and files.is_missing_or_empty(self.path):
                raise InputError(*error.problems, _RESTORE_HINT) from None
            raise

    def _save(self, state: _FileState, session: Session) -> Session:
        """Write the file and its journal. While `session` has conflicts, keep the old journal."""
        document, at = state.document, AuditInfo.now().at
        pending, has_conflicts = session.pending, bool(session.conflicts)
        session = expire_orphaned_voids(record_raised_appearances(session, at), at)
        if pending:
            session, journal_session = recovery.split_pending(
                _pin_costs(session), document.session, pending, at
            )
        if session != document.session or session.stored_ledger != document.session.stored_ledger:
            document = self._rewrite_document(document, _pin_costs(session), self._removed)
        journal = None
        if pending:
            journal = self._rewrite_document(document, journal_session, {})
        elif not has_conflicts and (
            state.journal or state.journal_error or document.session.stored_ledger.records
        ):
            journal = document
        if document is not state.document:
            journal_text = journal.text if journal else None
            files.replace_session(self.path, document.text, state.signatures, journal_text)
        elif journal and journal is not state.journal:
            files.replace_journal(self.path, journal.text)
        return self._update_state(document, (), journal or state.journal).session

    def _rewrite_document(
        self, document: SessionDocument, session: Session, removed: RemovedRowTexts
    ) -> SessionDocument:
        try:
            return rewrite_document(document, session, removed)
        except SaveError as error:
            raise SaveError(f"{self.path}: {error}") from None

    def _emit_warnings(self, state: _FileState, is_restored: bool = False) -> None:
        if not self._warns:
            return
        messages = [str(state.journal_error)] if state.journal_error else []
        if state.session.lost:
            messages.append(
                f"{self.path}: {format_lost_records_warning(state.session.lost, is_restored)}"
            )
        if state.session.pending:
            messages.append(f"{self.path}: {format_pending_warning(state.session)}")
        for message in messages:
            warnings.warn(JournalWarning(message), stacklevel=4)


def _pin_costs(session: Session) -> Session:
    """Return `session` as it is stored: settings pinned, and discrepancies cleared.

    Settings that conflict with the journal's are not pinned.
    """
    pinned = session if session.conflicts else pin_first_spend_settings(session)
    return replace(pinned, lost=(), pending=(), conflicts=(), journal_error=None)


def _get_or_parse_document(text: str, *cached_documents: SessionDocument | None) -> SessionDocument:
    return next((x for x in cached_documents if x and x.text == text), None) or SessionDocument(
        text, cached_documents[0]
    )


def _compare_versions(older: SessionDocument | None, session: Session) -> Sequence[Discrepancy]:
    if older is None or older.session is session:
        return ()
    return find_discrepancies(older.session, session)
