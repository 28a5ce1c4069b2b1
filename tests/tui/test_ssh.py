"""End-to-end tests through an OpenSSH server on loopback, with temporary keys."""

import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import write_session
from tests.terminal import DPTUI_COMMAND, Terminal
from tests.tui.ledgers import CLINIC

SSHD = shutil.which("sshd", path=f"/usr/sbin{os.pathsep}{os.environ.get('PATH', '')}")
pytestmark = pytest.mark.skipif(
    not (SSHD and shutil.which("ssh")), reason="needs openssh-server and openssh-client"
)


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def ssh(tmp_path):
    """The client's command line, for a server that accepts only this test's key."""
    for name in ("host", "client"):
        subprocess.run(
            ["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", tmp_path / name], check=True
        )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nPidFile none\n"
        f"AuthorizedKeysFile {tmp_path}/client.pub\nStrictModes no\nUsePAM no\n"
        "AuthenticationMethods publickey\nDisableForwarding yes\nPermitUserRC no\n"
    )
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # its privilege separation needs this
    log = tmp_path / "sshd.log"
    server = subprocess.Popen([SSHD, "-D", "-f", tmp_path / "sshd_config", "-E", log])
    try:
        wait_until(lambda: server.poll() or (log.exists() and "listening" in log.read_text()))
        assert server.poll() is None, log.read_text()
        options = (
            f"UserKnownHostsFile={tmp_path}/known",
            "IdentitiesOnly=yes",
            "IdentityAgent=none",
        )
        yield [
            *("ssh", "-F", "none", "-i", tmp_path / "client", "-p", str(port)),
            *(f"-o{option}" for option in (*options, "BatchMode=yes")),
            f"{getpass.getuser()}@127.0.0.1",
        ]
    finally:
        server.terminate()
        server.wait()


def is_running(pid_file):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", pid_file.read_text().strip()], capture_output=True
    )
    return state.stdout.strip()[:1] not in (b"", b"Z")


@pytest.mark.parametrize("prelude", ["", "trap '' HUP;"])
def test_disconnect_exits_app_and_preserves_release(ssh, tmp_path, prelude):
    path, pid = write_session(tmp_path, CLINIC), tmp_path / "pid"
    app = shlex.join(
        ["env", "LANG=C.UTF-8", f"XDG_STATE_HOME={tmp_path}", *DPTUI_COMMAND, str(path)]
    )
    login = [ssh[0], "-t", *ssh[1:], f"{prelude} echo $$ > {pid}; exec {app}"]
    with Terminal(login, tmp_path) as terminal:
        terminal.wait_for_text("1.2 remaining")
        terminal.send("aVisits\t\t0.5\r")
        terminal.wait_for_text("1.9 planned")
        assert is_running(pid)
        terminal.child.kill(signal.SIGKILL)
        wait_until(lambda: not is_running(pid))
    with Terminal(login, tmp_path) as terminal:
        terminal.wait_for_text("0.7 remaining")
        terminal.wait_for_text("Visits")
        terminal.send("q")
        assert terminal.wait_for_exit() == 0


def test_ssh_without_tty_suggests_t_option(ssh, tmp_path):
    command = shlex.join([*DPTUI_COMMAND, str(write_session(tmp_path, CLINIC))])
    result = subprocess.run([*ssh, command], input="", capture_output=True, text=True)
    assert (result.returncode, "ssh -t" in result.stderr) == (2, True)
