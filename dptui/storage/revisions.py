"""An older version of a session: a file, or the same file at a git revision."""

import os
import re
import subprocess
from pathlib import Path

from dptui.storage import files
from dptui.values.errors import InputError

_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_SPEND_UID = re.compile(rb"""\bspend\s*=\s*["']([^"']+)""")


def read_older_version(session: Path, since: str) -> str | None:
    """Return the text at `since`, or None if git shows that the session did not exist then.

    Raise InputError if git cannot tell, so that a failure is never taken for a new session.
    """
    if Path(since).exists() and not Path(since).is_dir():
        return files.read_text(Path(since))
    path = session.resolve()
    failure = (
        f'"{since}" is neither a file nor a git revision here; '
        "a shallow clone may need to fetch it first"
    )
    arguments = ("rev-parse", "--verify", "--end-of-options", f"{since}^{{commit}}")
    revision = _run_git(path, *arguments, failure=failure).decode().strip()
    content: bytes | None
    if _run_git(path, "ls-tree", revision, "--", f":(literal){path.name}"):
        content = _run_git(path, "cat-file", "blob", f"{revision}:./{path.name}")
    else:
        content = _read_renamed_session(path, revision)
    return None if content is None else files.decode_utf8(content, f"{session} at {since}")


def _read_renamed_session(path: Path, revision: str) -> bytes | None:
    """Return the content at `revision` of the session that was renamed to `path`, if any."""
    prefix = os.fsdecode(_run_git(path, "rev-parse", "--show-prefix")).removesuffix("\n")
    arguments = ("diff", "-z", "-M30%", "--no-relative", "--name-status", "--diff-filter=DR")
    fields = iter(os.fsdecode(_run_git(path, *arguments, revision, "--")).split("\0")[:-1])
    deleted_names = []
    for status in fields:
        name = next(fields)
        if status == "D":
            deleted_names.append(name)
        elif next(fields) == prefix + path.name:
            return _run_git(path, "cat-file", "blob", f"{revision}:{name}")
    # Git detects no rename if the new name is untracked, or if most of the content has changed.
    contents = {
        name: _run_git(path, "cat-file", "blob", f"{revision}:{name}")
        for name in deleted_names
        if Path(name).suffix.lower() in (".toml", path.suffix.lower())
    }
    sessions = {name: x for name, x in contents.items() if files.has_budget_table(x)}
    uids = set(_SPEND_UID.findall(files.read_bytes(path)))
    matches = [x for x in sessions.values() if not uids.isdisjoint(_SPEND_UID.findall(x))]
    if len(matches) == 1:
        return matches[0]
    if sessions:
        name = next(iter(sessions))
        raise InputError.for_key(
            "since",
            f"{path.name} is not in that revision, and may be the deleted session {name} renamed; "
            f"save `git show {revision[:12]}:{name}` to a file and compare with that",
        )
    return None


def _run_git(path: Path, *arguments: str, failure: str | None = None) -> bytes:
    """Return git's output in the directory of `path`. `failure` replaces git's error message."""
    try:
        result = subprocess.run(
            ["git", *arguments], cwd=path.parent, env=_get_git_environment(), capture_output=True
        )
    except OSError as error:
        raise InputError.for_key(
            "since", f"is not a file, and git cannot be run: {error.strerror}"
        ) from None
    if result.returncode:
        cause = " ".join(result.stderr.decode(errors="replace").split())
        raise InputError.for_key(
            "since",
            failure
            or f"git cannot read that revision, so nothing was compared; a partial clone needs "
            f"access to its remote: {cause}",
        )
    return result.stdout


def _get_git_environment() -> dict[str, str]:
    """Return an environment in which git finds the session's own work tree.

    Hooks get GIT_DIR alone, with which git takes any working directory for the top of the tree.
    """
    environment = {key: x for key, x in os.environ.items() if key not in _REPOSITORY_VARIABLES}
    if "GIT_WORK_TREE" in os.environ:
        for key in os.environ.keys() & _REPOSITORY_VARIABLES:
            environment[key] = str(Path(os.environ[key]).absolute())
    return environment
