"""Reading, locking and atomically replacing files."""

import errno
import fcntl
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from dptui.storage import journal, permissions
from dptui.values.errors import InputError, Problem, SaveError
from dptui.values.input_limits import MAX_FILE_BYTES

LOCK_TIMEOUT_SECONDS = 120
type FileSignature = tuple[int, int, int] | None
type SessionSignatures = tuple[FileSignature, ...]
_BUDGET_TABLE_PATTERN = (
    rb"""(?im)^(?:\xef\xbb\xbf)?[ \t\["']*budget[ \t"']*(?:\][^(]|=|\.\s*\w+\s*=)"""
)
"""Matches every session file, even one that does not currently load."""


def read_bytes(path: Path, locked_file: BinaryIO | None = None) -> bytes:
    """Read `path`. On SMB, a locked file is readable only through `locked_file`."""
    try:
        with nullcontext(locked_file) if locked_file else path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) <= MAX_FILE_BYTES:
            return data
        cause = f"is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB"
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    raise InputError(Problem("", cause, str(path)))


def read_text(path: Path, locked_file: BinaryIO | None = None) -> str:
    """Read `path` as UTF-8, preserving line endings and any byte-order mark."""
    return decode_utf8(read_bytes(path, locked_file), str(path))


def read_journal(session: Path) -> str | None:
    """Return the journal's text, or None if it is missing, or is an unreadable exact copy."""
    path = journal.get_journal_path(session)
    try:
        status = path.stat()
        if not os.access(path, os.R_OK):  # the session was shared since its last write
            session_status = session.stat()
            if (
                session_status.st_size == status.st_size
                and session_status.st_mtime_ns <= status.st_mtime_ns
            ):
                return None
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError:
        pass  # `read_text` reports the error
    return read_text(path)


def decode_utf8(data: bytes, location: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"is not UTF-8 text (line {line}); save it as UTF-8"
        raise InputError(Problem("", cause, location)) from None


def is_writable(path: Path) -> bool:
    """Return whether `path` and its directory are writable. A save replaces the file."""
    return os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)


def get_file_signature(path: Path) -> FileSignature:
    """Return a value that changes whenever the file does, or None if it cannot be accessed."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def get_session_signatures(session: Path) -> SessionSignatures:
    return get_file_signature(session), get_file_signature(journal.get_journal_path(session))


@contextmanager
def _convert_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SaveError(f"{path}: not saved: {error.strerror}") from None


@contextmanager
def lock_file(path: Path) -> Iterator[BinaryIO]:
    """Hold an flock on `path` itself, which ends with the process and needs no lock file."""
    with _convert_os_errors(path):
        file = _open_locked(path)
    with file:
        yield file


@contextmanager
def lock_session(path: Path) -> Iterator[BinaryIO]:
    """Lock a session for writing. Reject a hard link, because a save replaces only one name."""
    with lock_file(path) as file:
        with _convert_os_errors(path):
            if os.fstat(file.fileno()).st_nlink > 1:
                _unlink_stale_temporary_files(path.resolve())
            link_count = os.fstat(file.fileno()).st_nlink
        if link_count > 1:
            raise SaveError(
                f"{path}: not saved: it has {link_count} hard links, and each would get a budget "
                "of its own; remove the others, or replace them with symbolic links"
            )
        yield file


def _unlink_stale_temporary_files(target: Path) -> None:
    """Remove the link that `create_file` leaves if it is killed between link and unlink."""
    for candidate in target.parent.glob(".*.tmp"):
        with suppress(FileNotFoundError):
            if os.path.samestat(candidate.lstat(), target.stat()):
                candidate.unlink()


def _open_locked(path: Path) -> BinaryIO:
    last_signature, start_time = get_file_signature(path), time.monotonic()
    while time.monotonic() - start_time < LOCK_TIMEOUT_SECONDS:
        if not stat.S_ISREG(path.stat().st_mode):
            raise SaveError(f"{path}: not saved: it is not a regular file")
        with ExitStack() as cleanup:
            file = cleanup.enter_context(path.open("r+b"))
            if _try_lock(file, path):
                cleanup.pop_all()
                return file
        if (
            current_signature := get_file_signature(path)
        ) != last_signature:  # another writer made progress, so restart the timeout
            last_signature, start_time = current_signature, time.monotonic()
        time.sleep(0.01)
    raise SaveError(
        f"{path}: not saved: timed out after {LOCK_TIMEOUT_SECONDS} s waiting for the file lock"
    )


def _try_lock(file: BinaryIO, path: Path) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    # The last holder may have renamed a new file into place since this one was opened.
    return os.path.samestat(os.fstat(file.fileno()), path.stat())


def replace_session(
    path: Path, text: str, expected_signatures: SessionSignatures, journal_text: str | None
) -> None:
    """Replace a locked session, then its journal. Both are synced before either is renamed.

    Raises:
        SaveError: A write fails, or the files no longer match `expected_signatures`.
    """
    target, content = path.resolve(), text.encode()
    journal_content = journal_text.encode() if journal_text else None
    if journal_content and journal_content != content and len(journal_content) == len(content):
        journal_content += b"\n"  # `read_journal` treats equal sizes as an exact copy
    with _convert_os_errors(path), ExitStack() as stack:
        commit_session = stack.enter_context(_stage_file(path, target, content))
        # Editors and git take no lock, and after either, another writer could lock the new file.
        is_unchanged = get_session_signatures(path) == expected_signatures
        commit_journal = journal_content and stack.enter_context(
            _stage_journal(path, journal_content)
        )
        if not is_unchanged or get_file_signature(path) != expected_signatures[0]:
            raise SaveError(f"{path}: not saved: it was edited at the same moment; try again")
        commit_session()
        try:
            if commit_journal:
                commit_journal()
        except OSError as error:
            raise SaveError(f"{path}: written, but not its journal: {error.strerror}") from None
    _sync_directory(path, target.parent)


def replace_journal(path: Path, text: str) -> None:
    """Replace the journal of the locked session `path` with `text`."""
    with _convert_os_errors(path), _stage_journal(path, text.encode()) as commit_file:
        commit_file()


def _stage_journal(path: Path, content: bytes) -> AbstractContextManager[Callable[[], object]]:
    """Stage the journal. Its directory is not synced: an outdated journal loses no spend."""
    journal.prepare_journal_directory(path)
    return _stage_file(path, journal.get_journal_path(path), content)


@contextmanager
def _stage_file(
    path: Path, target: Path, content: bytes, max_mode: Callable[[Path], int] | None = None
) -> Iterator[Callable[[], object]]:
    """Write and sync a temporary file, and yield a function that renames it to `target`.

    It gets the permissions of `path`. `max_mode` returns the permission bits that it may keep.
    """
    # One name per user, so that the next write removes the temporary file of a killed writer.
    with _open_temporary_file(path, target, os.getuid(), 0o600) as (temporary_path, file):
        permissions.copy_permissions(path, temporary_path)  # the next write updates mtime
        if permissions.loses_group_access(path, temporary_path):
            raise SaveError(
                f"{path}: not saved: it would lose its group ({path.stat().st_gid}), which you are "
                "not in; join that group, or chgrp the file"
            )
        if max_mode:
            temporary_path.chmod(temporary_path.stat().st_mode & max_mode(temporary_path))
        _write_and_sync(file, content)
        yield lambda: temporary_path.replace(target)


def create_file(path: Path, text: str | bytes) -> None:
    """Create `path` atomically. Raise InputError if it exists."""
    _create_file(path, text, 0o666, lambda _: None)


def create_derived_file(path: Path, text: str | bytes, source: Path | None) -> None:
    """Create a file that is no more readable than the session `source`, or private if None."""
    _create_file(path, text, 0o600, partial(permissions.inherit_read_access, source))


def _create_file(
    path: Path, text: str | bytes, mode: int, set_permissions: Callable[[Path], None]
) -> None:
    exists_error = InputError(Problem("", "already exists; choose another name", str(path)))
    if os.path.lexists(path):
        raise exists_error
    if journal.has_journal(path):
        message = (
            "a deleted or renamed session of this name still has its spends in a journal; run "
            "`dptui restore FILE` to recover it, or choose another name. If those spends no longer "
            f"count, delete {journal.get_journal_path(path).parent}"
        )
        raise InputError(Problem("", message, str(path)))
    with (
        _convert_os_errors(path),
        _open_temporary_file(path, path, os.urandom(4).hex(), mode) as (temporary_path, file),
    ):
        set_permissions(temporary_path)
        _write_and_sync(file, text.encode() if isinstance(text, str) else text)
        try:
            _link_exclusively(temporary_path, path)
        except FileExistsError:
            raise exists_error from None
    _sync_directory(path, path.parent)


def is_missing_or_empty(path: Path) -> bool:
    return not path.exists() or (path.is_file() and not path.stat().st_size)


def recreate_from_journal(path: Path) -> bool:
    """Recreate a missing or empty session from its journal, and return whether it did."""
    journal_path = journal.get_journal_path(path)
    if not is_missing_or_empty(path) or not journal_path.is_file():
        return False
    text = read_text(journal_path)
    with (
        _convert_os_errors(path),
        _stage_file(journal_path, path.resolve(), text.encode()) as commit_file,
    ):
        commit_file()
    _sync_directory(path, path.resolve().parent)
    return True


def _link_exclusively(temporary_path: Path, path: Path) -> None:
    try:
        path.hardlink_to(temporary_path)
    except OSError:  # the name exists, or the file system has no hard links
        path.touch(exist_ok=False)
        temporary_path.replace(path)
    else:
        temporary_path.unlink()


@contextmanager
def _open_temporary_file(
    path: Path, target: Path, owner: object, mode: int
) -> Iterator[tuple[Path, BinaryIO]]:
    """Open a hidden temporary file beside `target`, for the caller to write and rename.

    It is locked from creation, so that the next writer waits until the journal is replaced too.
    """
    name = os.fsdecode(os.fsencode(target.name)[:200])
    temporary_path = target.with_name(f".{name}.{owner}.tmp")
    try:
        temporary_path.unlink(missing_ok=True)
        with open(
            temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield temporary_path, file
    except BaseException as error:
        # Only on failure: once it has been renamed, the next writer may be using this name.
        with suppress(OSError):
            temporary_path.unlink()
        if isinstance(error, PermissionError):
            hint = f"saving needs write permission on the directory {target.parent.absolute()}"
            raise SaveError(f"{path}: not saved: {error.strerror}; {hint}") from None
        raise


def _write_and_sync(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.flush()
    _sync_descriptor(file.fileno())


def _sync_descriptor(descriptor: int) -> None:
    """Sync to disk.

    On macOS, fsync only reaches the drive's cache, so use F_FULLFSYNC if possible.
    """
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def _sync_directory(path: Path, directory: Path) -> None:
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EACCES):  # directory sync is unsupported
            raise SaveError(
                f"{path}: written, but it may not survive a power failure: {error.strerror}"
            ) from None


def has_budget_table(content: bytes) -> bool:
    return re.search(_BUDGET_TABLE_PATTERN, content) is not None


def write_output(path: Path, text: str | bytes, source: Path | None = None) -> None:
    """Write an export or a report. It may replace an older one, but no session or journal.

    It is no more readable than the session `source`. If that is None, only its owner can read it.
    """
    content = text.encode() if isinstance(text, str) else text
    cause = "is a session, or the journal of one; choose another name"
    overwrite_error = InputError(Problem("", cause, str(path)))
    with _convert_os_errors(path):
        if journal.is_in_journal_directory(path) or journal.get_journal_path(path).exists():
            raise overwrite_error
        if not path.exists():
            create_derived_file(path, content, source)
        elif not path.is_file():
            path.write_bytes(content)
        else:
            target = path.resolve()
            with lock_file(path) as file:
                has_toml_suffix = ".toml" in (path.suffix.lower(), target.suffix.lower())
                if has_toml_suffix or has_budget_table(file.read(MAX_FILE_BYTES)):
                    raise overwrite_error
                max_mode = partial(permissions.get_max_mode, source)
                with _stage_file(path, target, content, max_mode) as commit_file:
                    commit_file()
            _sync_directory(path, target.parent)
