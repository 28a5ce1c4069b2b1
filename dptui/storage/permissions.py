"""Copying the owner, group, mode and access control list of a file or directory."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

_ACL_ATTRIBUTE = "system.posix_acl_access"


def copy_permissions(source: Path, path: Path) -> None:
    status = source.stat()
    for owner in (-1, status.st_uid):
        with suppress(OSError):  # only members may set a group, and only root an owner
            os.chown(path, owner, status.st_gid, follow_symlinks=False)
    if hasattr(os, "removexattr"):
        with suppress(OSError):  # there is an ACL only if the directory has a default ACL
            os.removexattr(path, _ACL_ATTRIBUTE, follow_symlinks=False)
    shutil.copystat(source, path, follow_symlinks=not path.is_symlink())


def loses_group_access(source: Path, path: Path) -> bool:
    """Return whether the group of `source` has different access to `path` than to `source`."""
    status = source.stat()
    return (
        bool((status.st_mode >> 3 ^ status.st_mode) & 0o6) and path.stat().st_gid != status.st_gid
    )


def inherit_read_access(source: Path | None, path: Path) -> None:
    """Open the private, empty file `path` to the readers of `source`, within the umask."""
    umask = os.umask(0o077)  # reading it means setting it; this value is safe for other threads
    os.umask(umask)
    if source is not None:
        with suppress(OSError):  # only members may set a group
            if not (status := source.stat()).st_mode & stat.S_IROTH:
                os.chown(path, -1, status.st_gid)
    path.chmod(0o666 & ~umask & get_max_mode(source, path))


def get_max_mode(source: Path | None, path: Path) -> int:
    """Return the permission bits with which `path` has no reader that `source` lacks."""
    if source is None or not source.exists():
        return stat.S_IRWXU
    source, path = source.resolve(), path.resolve()
    # A private directory protects the session, but not an output outside that directory.
    checks = [(x, stat.S_IXOTH) for x in source.parents if x not in path.parents]
    checks.append((source, stat.S_IROTH))
    group_id, has_acl = path.stat().st_gid, _has_acl(path)
    mode = 0o777
    for checked_path, bit in checks:
        status = checked_path.stat()
        # Under an access control list, the group bits are a mask and any user may be denied.
        bits = 0 if _has_acl(checked_path) else status.st_mode
        group_allowed, other_allowed = bits >> 3 & bit, bits & bit
        if has_acl or status.st_gid != group_id:
            group_allowed = other_allowed = group_allowed & other_allowed
        mode &= (
            stat.S_IRWXU
            | (stat.S_IRWXG if group_allowed else 0)
            | (stat.S_IRWXO if other_allowed else 0)
        )
    return mode


def _has_acl(path: Path) -> bool:
    if hasattr(os, "listxattr"):
        with suppress(OSError):  # the file system has no extended attributes
            return _ACL_ATTRIBUTE in os.listxattr(path)
    return False
