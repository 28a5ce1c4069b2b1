"""The state of the open session: its file, its snapshot and the undo history."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from dptui.accounting.balance import Balance
from dptui.model.records import Discrepancy
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.services.changes import create_audit_info
from dptui.services.plan import PlanEditList, apply_edits, build_removal
from dptui.storage import files
from dptui.storage.session_file import SessionFile, SessionOperation
from dptui.tui.snapshot import Snapshot
from dptui.values.errors import ConflictError, DptuiError, InputError, SaveError, locate_errors

type Inputs = Mapping[str, str]
_SAVE_DEBOUNCE_SECONDS = 0.5


class UndoEntry(NamedTuple):
    label: str
    row_edits: PlanEditList


def _get_journal_state(session: Session) -> tuple[object, ...]:
    """Return the fields that describe the journal, which `Session` equality ignores."""
    return session.lost, session.pending, session.journal_error


class Workspace:
    def __init__(self, path: Path) -> None:
        """Load the session at `path`.

        Raises:
            InputError: The file cannot be read or is invalid.
        """
        self.file = SessionFile(path, warns=False)
        self.snapshot = self._latest_snapshot = self._create_snapshot(self.file.read())
        self.load_error: DptuiError | None = None
        """The error of the last load, if it failed. `snapshot` is then the last valid state."""
        self.is_writable = files.is_writable(path)
        self.has_failed_to_save = False
        self.listeners: list[Callable[[], object]] = []
        """Called when `snapshot`, `load_error` or the save status may have changed."""
        self._write_count = self._job_count = 0
        self._input_save_time = 0.0
        self._unsaved_inputs: dict[str, tuple[Inputs, Inputs]] = {}
        self._undo_stack: list[UndoEntry] = []
        self._redo_stack: list[UndoEntry] = []
        self._io_executor = ThreadPoolExecutor(1)  # a single thread keeps writes ordered

    @property
    def balance(self) -> Balance:
        return self.snapshot.balance

    @property
    def session(self) -> Session:
        return self.balance.session

    @property
    def is_saving(self) -> bool:
        return bool(self._write_count or self._unsaved_inputs)

    @property
    def needs_sync(self) -> bool:
        """Whether inputs are due to be saved or the file has changed, and no job is running."""
        has_inputs_due = (
            bool(self._unsaved_inputs)
            and not self.load_error
            and monotonic() > self._input_save_time
        )
        return not self._job_count and (has_inputs_due or self.file.has_changed())

    async def commit(self, operation: SessionOperation) -> None:
        """Apply `operation` to the current file content, which may be newer than `snapshot`.

        Raises:
            DptuiError: `operation` or the write failed. The snapshot is reloaded first.
        """
        await self._save(lambda: self.file.commit(operation))

    async def _write_and_reload(self, write: Callable[[], object]) -> None:
        def write_and_read() -> Session:
            write()
            return self.file.read()

        await self._save(write_and_read)

    async def _save(self, save: Callable[[], Session]) -> None:
        self._write_count += 1
        self._notify_listeners()
        try:
            await self._update_snapshot(save)
            self.has_failed_to_save = False
        except DptuiError as error:
            self.has_failed_to_save |= isinstance(error, SaveError)
            await self._reload()
            raise
        finally:
            self._write_count -= 1
            self._notify_listeners()

    async def edit_plan(self, label: str, build_edits: Callable[[Session], PlanEditList]) -> None:
        self._undo_stack.append(await self._commit_row_edits(label, build_edits))
        self._redo_stack.clear()

    def push_undo_for_added_rows(self, label: str, rows: Sequence[Release]) -> None:
        """Make the addition of planned `rows` through `commit` undoable."""
        if rows:
            self._undo_stack.append(UndoEntry(label, build_removal(rows)))
            self._redo_stack.clear()

    async def undo(self) -> UndoEntry:
        return await self._apply_undo_entry(self._undo_stack, self._redo_stack, "undo")

    async def redo(self) -> UndoEntry:
        return await self._apply_undo_entry(self._redo_stack, self._undo_stack, "redo")

    async def _apply_undo_entry(
        self, source: list[UndoEntry], target: list[UndoEntry], verb: str
    ) -> UndoEntry:
        if not source:
            raise InputError.for_key(
                "", f"Nothing to {verb}. A spend is never undone, only voided."
            )
        entry = source.pop()
        try:
            target.append(await self._commit_row_edits(entry.label, lambda _: entry.row_edits))
        except ConflictError as error:
            raise ConflictError(f"Cannot {verb} {entry.label}: {error}.") from None
        except DptuiError:
            source.append(entry)
            raise
        return entry

    async def _commit_row_edits(
        self, label: str, build_edits: Callable[[Session], PlanEditList]
    ) -> UndoEntry:
        """Commit the row edits from `build_edits`, and return the entry that reverts them."""
        inverse: PlanEditList = ()

        def operation(session: Session) -> Session:
            nonlocal inverse
            updated, inverse = apply_edits(session, build_edits(session))
            return updated

        await self.commit(operation)
        return UndoEntry(label, inverse)

    async def restore_lost(self) -> None:
        """Restore the spends that are in the journal but missing from the session file."""
        await self._write_and_reload(self.file.restore)

    async def forget_lost(self, reason: str) -> None:
        await self._write_and_reload(lambda: self.file.forget(reason, create_audit_info()))

    async def accept_pending(self, displayed: Sequence[Discrepancy], reason: str) -> None:
        """Record `reason` for the pending edits, unless they differ from those `displayed`."""

        def accept(session: Session) -> Session:
            if session.pending != tuple(displayed):
                raise ConflictError("The file was modified externally. Reopen this dialog.")
            return self.file.accept_pending(session, displayed, reason, create_audit_info())

        await self.commit(accept)

    def queue_inputs(self, worksheet: str, edited: Inputs, displayed: Inputs) -> None:
        """Queue the inputs of `worksheet`, to be saved after the debounce delay or on `close`.

        Values in `edited` override the file's. Those in `displayed` only fill in missing keys.
        """
        previously_edited, _ = self._unsaved_inputs.get(worksheet, ({}, {}))
        self._unsaved_inputs[worksheet] = {**previously_edited, **edited}, displayed
        self._input_save_time = monotonic() + _SAVE_DEBOUNCE_SECONDS
        self._notify_listeners()

    async def save_inputs(self) -> None:
        if self._unsaved_inputs and not self.load_error:
            await self.commit(self._take_input_operation())

    def _take_input_operation(self) -> SessionOperation:
        unsaved, self._unsaved_inputs = self._unsaved_inputs, {}

        def save(session: Session) -> Session:
            inputs: dict[str, Any] = {
                worksheet: {**displayed, **getattr(session, worksheet), **edited}
                for worksheet, (edited, displayed) in unsaved.items()
            }
            return replace(session, **inputs)

        return save

    async def reload_if_changed(self) -> None:
        """Reload the snapshot if another process has modified the file."""
        if self.file.has_changed():
            await self._reload()
            self._notify_listeners()

    def close(self) -> None:
        """Wait for pending writes, and save the queued worksheet inputs."""
        self._io_executor.shutdown()
        if self._unsaved_inputs:
            self.file.commit(self._take_input_operation())

    def _notify_listeners(self) -> None:
        for listener in self.listeners:
            listener()

    async def _reload(self) -> None:
        try:
            await self._update_snapshot(self.file.read)
        except InputError as error:
            self.load_error = error

    async def _update_snapshot(self, read: Callable[[], Session]) -> None:
        def load_snapshot() -> Snapshot:
            session, old = read(), self._latest_snapshot.balance.session
            is_same = replace(session, calibrator=old.calibrator, planner=old.planner) == old
            if not is_same or _get_journal_state(session) != _get_journal_state(old):
                self._latest_snapshot = self._create_snapshot(session)
            self.is_writable = files.is_writable(self.file.path)
            return self._latest_snapshot

        self._job_count += 1
        try:
            # Shielded, so that a requested write completes even if its dialog or the app closes.
            self.snapshot = await asyncio.shield(
                asyncio.wrap_future(self._io_executor.submit(load_snapshot))
            )
        finally:
            self._job_count -= 1
        self.load_error = None

    def _create_snapshot(self, session: Session) -> Snapshot:
        with locate_errors(self.file.path):
            return Snapshot(session)
