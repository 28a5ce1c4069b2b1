"""Counts the steps or epochs that a run has used of a spend, in files that survive a crash."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dptui.values.errors import AlreadyRecordedError, InputError, OverBudgetError, SaveError


class StepCounter:
    """A counter file with one byte per claimed unit. A missing or stale file grants no units.

    A second file holds the counter's size and ctime after its last write. The kernel sets the
    ctime, so a counter that git, a copy or a backup has restored never matches that fingerprint.
    """

    def __init__(self, session_path: Path, key: str) -> None:
        directory = session_path.with_name(f"{session_path.name}.steps")
        self._path = directory / hashlib.sha256(key.encode()).hexdigest()[:32]
        self._fingerprint_path = self._path.with_suffix(".fingerprint")

    @contextmanager
    def initialize_for_spend(self) -> Iterator[None]:
        """Create the counter before the body records the spend, so that a crash loses no units.

        A new counter is removed if the spend is rejected. Raise SaveError if it cannot be written.
        """
        with self._translate_os_errors():
            self._path.parent.mkdir(exist_ok=True)
            with (
                suppress(FileExistsError),
                self._path.with_name(".gitignore").open("x") as gitignore,
            ):
                gitignore.write("*\n")
            with self._lock_counter(os.O_CREAT) as counter:
                # A current counter belongs to a concurrent run of the same planned spend.
                if is_created := not self._is_current(counter):
                    counter.truncate(0)
                    self._sync_files(counter)
        try:
            yield
        except InputError, OverBudgetError, AlreadyRecordedError:
            if is_created:
                self._remove_files()
            raise

    def claim_unit(self, total_units: int) -> bool:
        """Claim one of `total_units`, and return False if none remains.

        Raises:
            SaveError: The counter cannot be written.
        """
        with (
            self._translate_os_errors(),
            suppress(FileNotFoundError),
            self._lock_counter() as counter,
        ):
            if not self._is_current(counter):
                return False
            counter.write(b".")
            self._sync_files(counter)
            if counter.tell() >= total_units:
                self._remove_files()
            return counter.tell() <= total_units
        return False

    @contextmanager
    def _lock_counter(self, flags: int = 0) -> Iterator[BinaryIO]:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | flags, 0o666)
        with os.fdopen(descriptor, "wb", buffering=0) as counter:
            fcntl.flock(counter, fcntl.LOCK_EX)
            yield counter

    def _is_current(self, counter: BinaryIO) -> bool:
        try:
            return self._fingerprint_path.read_bytes() == _compute_fingerprint(counter)
        except FileNotFoundError:
            return False

    def _sync_files(self, counter: BinaryIO) -> None:
        """Write the fingerprint before the slow fsync: a crash without it forfeits the rest."""
        descriptor = os.open(self._fingerprint_path, os.O_WRONLY | os.O_CREAT, 0o666)
        with os.fdopen(descriptor, "wb", buffering=0) as file:
            file.write(_compute_fingerprint(counter))
            file.truncate()
            os.fsync(counter)
            os.fsync(file)

    def _remove_files(self) -> None:
        with suppress(OSError):
            self._fingerprint_path.unlink()
            self._path.unlink()

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SaveError(f"{self._path}: steps not counted: {error.strerror}") from None


def _compute_fingerprint(counter: BinaryIO) -> bytes:
    status = os.fstat(counter.fileno())
    return f"{status.st_size} {status.st_ctime_ns}\n".encode()
