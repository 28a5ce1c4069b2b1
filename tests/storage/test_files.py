"""Real processes, signals, users and file systems. Children are forked for fast start-up."""

import errno
import fcntl
import os
import resource
import shutil
import signal
import stat
import struct
import subprocess
import sys
import tempfile
import traceback
from copy import replace
from fractions import Fraction
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import dptui
from dptui.storage import files, journal
from dptui.storage.journal import get_journal_path
from dptui.storage.session_file import SessionFile
from dptui.values.errors import SaveError
from tests.support import run_cli, write_session

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
TEXT = "# shared\n[budget]\nepsilon = 2\n"
ALICE, BOB, TEAM = 61001, 61002, 61000


@pytest.fixture
def path(tmp_path):
    """A session, with everything that a spend imports loaded before any fork."""
    path = write_session(tmp_path, TEXT)
    assert record_test_spend(path).status == 0
    path.write_text(TEXT)
    assert record_test_spend(path).status == 0
    return reset_session(path)


def reset_session(path):
    shutil.rmtree(get_journal_path(path).parent, ignore_errors=True)
    path.write_text(TEXT)
    return path


def has_only_session_and_journal(path):
    """Return whether the directory holds only the session and its identical journal."""
    journal = get_journal_path(path)
    expected = {path, journal.parent, journal, journal.with_name(".gitignore")}
    results = {each for each in path.parent.rglob("*") if not each.is_symlink()}
    return results == expected and journal.read_bytes() == path.read_bytes()


@pytest.fixture
def shared_path(path):
    """A session that other users can access, unlike one in pytest's directories."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        yield write_session(Path(directory), TEXT)


def record_test_spend(path, name="job", *flags):
    return run_cli("spend", path, "--name", name, "--epsilon", "0.1", *flags)


def get_release_names(path):
    return [release.name for release in dptui.load(path).releases]


def fork_child(action):
    if pid := os.fork():
        return pid
    try:
        os._exit(action())
    except BaseException:
        traceback.print_exc()
        os._exit(99)


def wait_for_child(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def spend_in_child(prepare, path, name="job"):
    """Return the exit status and stderr of a spend in a child that first calls `prepare`."""
    reader, writer = os.pipe()

    def action():
        prepare()
        result = record_test_spend(path, name)
        os.write(writer, (result.out + result.err).encode())
        return result.status

    status = wait_for_child(fork_child(action))
    os.close(writer)
    with os.fdopen(reader) as output:
        return status, output.read()


def switch_user(user, *groups):
    if os.geteuid() == 0:
        os.setgroups(groups)
        os.setgid(user)
        os.setuid(user)
    os.umask(0o077)


def run_concurrently(actions):
    barrier, opener = os.pipe()

    def wait_at_barrier(action):
        os.close(opener)
        os.read(barrier, 1)
        return action().status

    pids = [fork_child(partial(wait_at_barrier, action)) for action in actions]
    os.close(opener)
    os.close(barrier)
    return [wait_for_child(pid) for pid in pids]


def test_of_48_racing_spends_exactly_the_20_that_fit_are_recorded(path):
    link = path.with_name("link.toml")
    link.symlink_to(path)
    statuses = run_concurrently(
        partial(record_test_spend, (path, link)[n % 2], f"job {n}") for n in range(48)
    )
    assert sorted(statuses) == [0] * 20 + [1] * 28
    assert sorted(get_release_names(path)) == sorted(
        f"job {n}" for n in range(48) if statuses[n] == 0
    )
    assert has_only_session_and_journal(path)


def test_of_racing_jobs_with_one_id_only_one_may_publish(path):
    assert (
        sorted(run_concurrently([partial(record_test_spend, path, "job", "--id", "run-7")] * 8))
        == [0] + [3] * 7
    )
    assert get_release_names(path) == ["job"]


def test_concurrent_writers_restore_lost_spend_once(path):
    record_test_spend(path, "lost")
    path.write_text(TEXT)
    assert (
        run_concurrently(partial(record_test_spend, path, f"job {n}") for n in range(8)) == [0] * 8
    )
    actions = [partial(record_test_spend, path, "more"), partial(run_cli, "verify", path)] * 8
    assert run_concurrently(actions) == [0] * 16
    assert (
        get_release_names(path).count("lost"),
        len(get_release_names(path)),
        has_only_session_and_journal(path),
    ) == (1, 17, True)


def test_exactly_one_concurrent_creation_succeeds(tmp_path):
    new = tmp_path / "new.toml"
    statuses = run_concurrently(partial(run_cli, "new", new, "--epsilon", n) for n in range(6))
    assert sorted(statuses) == [0] + [2] * 5
    assert dptui.load(new).budget.epsilon == statuses.index(0)


def run_until_killed(line, action):
    """Run `action`, and send SIGKILL after it executes `line` lines of the file modules."""
    lines = count()

    def trace(frame, event, _):
        if frame.f_code.co_filename not in (files.__file__, journal.__file__):
            return None
        if frame.f_code.co_name.startswith(("journal_of", "signature", "read_", "decoded")):
            return None  # these functions do not write
        if event == "line" and next(lines) == line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    action()
    return 0


def is_killed_at(line, action):
    """Return whether a child running `action` was killed at `line`. A child that raises fails."""
    status = wait_for_child(fork_child(partial(run_until_killed, line, action)))
    assert status in (0, -signal.SIGKILL)
    return status != 0


def test_kill_9_at_every_line_leaves_the_old_file_or_the_new_and_no_lock(path):
    seen = set()
    for line in count():
        reset_session(path)
        action = partial(dptui.spend, path, "killed", epsilon=Fraction(1, 10))
        if not is_killed_at(line, action):
            break
        before = get_release_names(path)
        assert before == ["killed"] or path.read_text() == TEXT
        seen.add(len(before))
        dptui.spend(path, "next", epsilon=1)
        assert get_release_names(path) == [*before, "next"]
        assert has_only_session_and_journal(path)
    assert seen == {0, 1}


@pytest.mark.filterwarnings("ignore::dptui.JournalWarning")
def test_kill_9_at_every_line_never_loses_what_only_the_journal_has(path):
    for line in count(step=3):
        dptui.spend(reset_session(path), "lost", epsilon=1)
        path.write_text(TEXT)
        action = partial(dptui.spend, path, "killed", epsilon=Fraction(1, 10))
        was_killed = is_killed_at(line, action)
        assert get_release_names(path) in (["lost"], ["lost", "killed"])
        path.write_text(TEXT)
        assert "lost" in get_release_names(path)
        if not was_killed:
            break


def test_kill_9_leaves_a_new_file_whole_or_absent(tmp_path):
    for line in count():
        new = tmp_path / f"{line}.toml"
        was_killed = is_killed_at(line, partial(files.create_file, new, TEXT))
        assert not new.exists() or new.read_text() == TEXT
        if not was_killed:
            break
    assert new.exists()
    assert line > 10


def test_partial_write_is_not_reported_as_saved(path):
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (40, 40))
    status, output = spend_in_child(limit, path)
    assert (status, "not saved: File too large" in output, "Recorded" in output) == (2, True, False)
    assert path.read_text() == TEXT
    assert list(path.parent.iterdir()) == [path]


def test_full_disk_keeps_old_file(tmp_path):
    """The small disk is mounted in a namespace of its own, and goes with it."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=16k none "$0" && cd "$0"'
    probe = ["sh", "-c", '"$@"', "sh", *private, mount, tmp_path]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this user may not mount a small disk in a private namespace")
    script = f"""{mount} && printf %s "$2" > s.toml; cat /dev/zero > filler 2> /dev/null
        "$1" -m dptui spend s.toml --name job --epsilon 1; echo "exit $?"; ls -A; cat s.toml"""
    done = subprocess.run(
        [*private, script, tmp_path, sys.executable, TEXT], capture_output=True, text=True
    )
    assert done.stdout == "exit 2\nfiller\ns.toml\n" + TEXT
    assert "not saved: No space left on device" in done.stderr


def test_journal_write_failure_aborts_spend(path, monkeypatch):
    record_test_spend(path, "first")
    before, synced = path.read_bytes(), count()
    monkeypatch.setattr(os, "fsync", lambda _: next(synced) and create_failing_call(errno.ENOSPC))
    result = record_test_spend(path)
    assert (result.status, "not saved: No space" in result.err) == (2, True)
    assert (path.read_bytes(), has_only_session_and_journal(path)) == (before, True)


def test_full_sync_is_used_if_available(path, monkeypatch):
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    monkeypatch.setattr(os, "fsync", None)
    assert (record_test_spend(path).status, calls) == (0, [51] * 3)
    monkeypatch.setattr(fcntl, "fcntl", lambda *_: create_failing_call(errno.ENOTSUP))
    monkeypatch.setattr(os, "fsync", calls.append)
    assert (record_test_spend(path).status, len(calls)) == (0, 6)


def test_a_writer_opens_the_file_only_to_lock_it(path, monkeypatch):
    modes, opener = [], Path.open

    def record_call(self, mode="r", *more, **named):
        modes.extend([mode] * (self == path))
        return opener(self, mode, *more, **named)

    monkeypatch.setattr(Path, "open", record_call)
    assert (record_test_spend(path).status, modes) == (0, ["r+b"])


def create_failing_call(number):
    raise OSError(number, os.strerror(number))


def test_a_failed_sync_keeps_the_old_file(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: create_failing_call(errno.EIO))
    assert record_test_spend(path).status == 2
    assert path.read_text() == TEXT


def test_file_is_synced_before_rename_and_directory_after(path, monkeypatch):
    synced = []

    def note(descriptor):
        status = os.fstat(descriptor)
        synced.append(
            ("folder" if stat.S_ISDIR(status.st_mode) else status.st_size, get_release_names(path))
        )

    monkeypatch.setattr(os, "fsync", note)
    record_test_spend(path)
    assert synced == [(path.stat().st_size, [])] * 2 + [("folder", ["job"])]


def test_directory_sync_failure_is_reported(path, monkeypatch):
    def sync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            create_failing_call(errno.EIO)

    monkeypatch.setattr(os, "fsync", sync)
    result = record_test_spend(path)
    assert (result.status, "written, but" in result.err, get_release_names(path)) == (
        2,
        True,
        ["job"],
    )


@pytest.mark.parametrize(("directory_mode", "file_mode"), [(0o555, 0o666), (0o777, 0o444)])
def test_read_only_directory_or_file_is_unchanged(shared_path, directory_mode, file_mode):
    shared_path.chmod(file_mode)
    shared_path.parent.chmod(directory_mode)
    status, output = spend_in_child(partial(switch_user, BOB), shared_path)
    assert (status, "not saved: Permission denied" in output) == (2, True)
    assert ("write permission on the directory" in output) == (directory_mode == 0o555)
    assert shared_path.read_text() == TEXT


def test_the_mode_and_a_chain_of_symlinks_survive(path):
    path.chmod(0o640)
    (path.parent / "elsewhere").mkdir()
    first, second = path.parent / "elsewhere/first.toml", path.parent / "second.toml"
    first.symlink_to("../second.toml")
    second.symlink_to(path.name)
    os.utime(path, (0, 0))
    assert record_test_spend(first).status == 0
    assert (first.is_symlink(), second.is_symlink(), get_release_names(path)) == (
        True,
        True,
        ["job"],
    )
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert path.stat().st_mtime > 0


@needs_root
def test_two_group_members_can_write_alternately(shared_path):
    for location, mode in ((shared_path, 0o660), (shared_path.parent, 0o770)):
        os.chown(location, ALICE, TEAM)
        location.chmod(mode)
    for user in (BOB, ALICE, BOB):
        assert spend_in_child(partial(switch_user, user, TEAM), shared_path, f"by {user}")[0] == 0
        assert (shared_path.stat().st_gid, stat.S_IMODE(shared_path.stat().st_mode)) == (
            TEAM,
            0o660,
        )
        assert get_permissions(get_journal_path(shared_path)) == (TEAM, 0o660)
        assert get_permissions(get_journal_path(shared_path).parent) == (TEAM, 0o771)
    shared_path.write_text(TEXT)
    assert "Put back" in spend_in_child(partial(switch_user, ALICE, TEAM), shared_path, "last")[1]
    assert get_release_names(shared_path) == [*(f"by {user}" for user in (BOB, ALICE, BOB)), "last"]


def get_permissions(path):
    return path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)


@needs_root
@pytest.mark.parametrize("first_mode", [0o644, 0o600])
def test_a_session_may_be_shared_after_its_journal_was_made(shared_path, first_mode):
    for location, mode in ((shared_path, first_mode), (shared_path.parent, first_mode + 0o100)):
        os.chown(location, ALICE, ALICE)
        location.chmod(mode)
    assert spend_in_child(partial(switch_user, ALICE), shared_path, "alone")[0] == 0
    for location, mode in ((shared_path, 0o660), (shared_path.parent, 0o2770)):
        os.chown(location, ALICE, TEAM)
        location.chmod(mode)
    for user in (BOB, ALICE):
        assert spend_in_child(partial(switch_user, user, TEAM), shared_path)[0] == 0
    assert get_journal_path(shared_path).read_bytes() == shared_path.read_bytes()


@needs_root
def test_unreadable_newer_journal_is_not_ignored(shared_path):
    record_test_spend(shared_path, "lost")
    get_journal_path(shared_path).chmod(0o600)
    shared_path.write_text(TEXT)
    shared_path.chmod(0o666)
    status, output = spend_in_child(partial(switch_user, BOB), shared_path)
    assert (status, "Without its journal" in output, shared_path.read_text()) == (2, True, TEXT)


@needs_root
def test_root_leaves_the_file_with_its_owner(path):
    os.chown(path, ALICE, TEAM)
    record_test_spend(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (ALICE, TEAM)


@needs_root
def test_owner_outside_group_cannot_remove_group_access(shared_path):
    os.chown(shared_path, ALICE, TEAM)
    shared_path.chmod(0o660)
    status, output = spend_in_child(partial(switch_user, ALICE), shared_path)
    assert (status, "lose its group" in output, shared_path.stat().st_gid) == (2, True, TEAM)


def set_acl(path, kind, owner, bob, group, mask):
    anyone = 2**32 - 1
    entries = [
        (1, owner, anyone),
        (2, bob, BOB),
        (4, group, anyone),
        (16, mask, anyone),
        (32, 0, anyone),
    ]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", acl)
    except AttributeError, OSError:
        pytest.skip("this file system has no POSIX access control lists")
    return acl


def test_an_access_control_list_survives(path):
    acl = set_acl(path, "access", owner=6, bob=6, group=0, mask=6)
    assert record_test_spend(path).status == 0
    for each in (path, get_journal_path(path)):
        assert os.getxattr(each, "system.posix_acl_access") == acl


def test_default_acl_does_not_change_file_permissions(path):
    path.chmod(0o660)
    set_acl(path.parent, "default", owner=7, bob=7, group=5, mask=7)
    assert record_test_spend(path).status == 0
    for each in (path, get_journal_path(path)):
        assert (stat.S_IMODE(each.stat().st_mode), os.listxattr(each)) == (0o660, [])


def test_an_editors_save_during_a_spend_is_not_overwritten(path):
    def operation(session):
        path.write_text(TEXT + "# by hand\n")
        return replace(session, name="renamed")

    with pytest.raises(SaveError, match="edited at the same moment"):
        SessionFile(path).commit(operation)
    assert path.read_text() == TEXT + "# by hand\n"


def test_lock_timeout_is_reported(path, monkeypatch):
    monkeypatch.setattr(files, "LOCK_TIMEOUT_SECONDS", 0.03)
    with path.open("r+b") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert "waiting for the file lock" in record_test_spend(path).err
        assert run_cli("status", path).status == 0


def test_a_broken_file_is_never_written(path):
    path.write_text(TEXT + "[[release")
    assert record_test_spend(path).status == 2
    assert path.read_text() == TEXT + "[[release"


def test_read_and_no_op_commit_write_nothing(path):
    file, before = SessionFile(path), files.get_file_signature(path)
    file.commit(lambda session: session)
    assert (files.get_file_signature(path), file.has_changed()) == (before, False)
    record_test_spend(path)
    assert file.has_changed()
    assert [release.name for release in file.read().releases] == ["job"]


def test_invalid_paths_report_their_cause(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    causes = {"pipe": "regular file", ".": "regular file", "none": "No such", "loop": "symbolic"}
    for name, cause in causes.items():
        result = record_test_spend(tmp_path / name)
        assert (result.status, cause in result.err) == (2, True)
    assert "No such" in run_cli("new", tmp_path / "none/new.toml", "--epsilon", 1).err
    assert "already exists" in run_cli("new", tmp_path / "loop", "--epsilon", 1).err


def test_maximum_length_file_name_is_supported(tmp_path):
    long = tmp_path / ("統" * 83 + ".toml")
    assert (run_cli("new", long, "--epsilon", 1).status, record_test_spend(long).status) == (0, 0)


def test_a_new_file_needs_no_hard_links(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "hardlink_to", lambda *_: create_failing_call(errno.EPERM))
    files.create_file(tmp_path / "new.toml", TEXT)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("new.toml", TEXT)]


def test_output_never_overwrites_session_or_journal(path):
    record_test_spend(path)
    other = write_session(path.parent, "\ufeff[ Budget ]\nepsilon = 1\n[[broken", "ledger.csv")
    for output in (other, get_journal_path(path), get_journal_path(path).with_name(".gitignore")):
        before = output.read_bytes()
        assert "is a session" in run_cli("export", path, "--format", "csv", "-o", output).err
        assert output.read_bytes() == before
    for _ in range(2):
        assert run_cli("export", path, "-o", path.with_name("rows.csv")).status == 0
