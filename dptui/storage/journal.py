"""The journal: a copy of the session as dptui last wrote it, which git and editors ignore.

It is in a hidden directory beside the session, because a directory can contain its own .gitignore.
Each write restores the file's lost records before it replaces the journal, so the journal never
loses a spend.
"""

import os
import stat
import zlib
from contextlib import suppress
from pathlib import Path

from dptui.storage import permissions

_SUFFIX = ".journal"
_MAX_NAME_BYTES = 200
_IGNORE_ALL = "*\n"


def get_journal_path(session: Path) -> Path:
    """Return the journal's path. A symlink shares the journal of its target."""
    target = Path(os.path.realpath(session))
    name = os.fsencode(target.name)
    if len(name) > _MAX_NAME_BYTES:
        name = b"%s%08x" % (name[:_MAX_NAME_BYTES], zlib.crc32(name))
    return target.parent / f".{os.fsdecode(name)}{_SUFFIX}" / "copy"


def has_journal(session: Path) -> bool:
    return os.path.lexists(get_journal_path(session))


def find_orphaned_journals(session: Path) -> list[Path]:
    """Return the journal directories beside `session` whose sessions were renamed or deleted."""
    directory = get_journal_path(session).parent.parent
    return sorted(
        path.parent
        for path in directory.glob(f".*{_SUFFIX}/copy")
        if not os.path.lexists(directory / path.parent.name[1:].removesuffix(_SUFFIX))
    )


def is_in_journal_directory(path: Path) -> bool:
    directory = Path(os.path.realpath(path)).parent.name
    return directory.startswith(".") and directory.endswith(_SUFFIX)


def prepare_journal_directory(session: Path) -> None:
    """Create the journal directory if needed, and give it the permissions of its parent."""
    directory = get_journal_path(session).parent
    if os.path.lexists(directory) and not _is_usable(directory):
        # Its permissions predate sharing of the session. Renaming it needs only the parent's.
        directory.rename(directory.with_name(f"{directory.name}.{os.urandom(2).hex()}{_SUFFIX}"))
    directory.mkdir(0o700, exist_ok=True)
    gitignore_path = directory / ".gitignore"
    if not (os.access(gitignore_path, os.R_OK) and gitignore_path.stat().st_size):
        gitignore_path.unlink(missing_ok=True)
        with gitignore_path.open("x") as file:
            file.write(_IGNORE_ALL)
    for source, path in ((directory.parent, directory), (session, gitignore_path)):
        with suppress(OSError):  # only the owner can change permissions
            permissions.copy_permissions(source, path)
    with suppress(OSError):  # keep the journal reachable if the session is shared later
        directory.chmod(directory.stat().st_mode | 0o111)


def _is_usable(directory: Path) -> bool:
    return stat.S_ISDIR(directory.lstat().st_mode) and os.access(directory, os.W_OK | os.X_OK)
