"""Reports and exports are no more readable than their session."""

import os
import stat

import pytest

import dptui
from tests.support import build_session_toml, run_cli, write_session

COMMANDS = [("report", "out.md"), ("export", "out.csv")]


@pytest.fixture
def path(tmp_path):
    previous_umask = os.umask(0o022)
    yield write_session(tmp_path, build_session_toml({"epsilon": 1}, {"epsilon": 0.5}))
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(("command", "name"), COMMANDS)
@pytest.mark.parametrize(
    ("session_mode", "existing_mode", "expected_mode"),
    [
        (0o600, None, 0o600),
        (0o400, None, 0o600),
        (0o660, None, 0o640),
        (0o666, None, 0o644),
        (0o600, 0o666, 0o600),
        (0o640, 0o644, 0o640),
        (0o644, 0o600, 0o600),
    ],
)
def test_output_mode(path, command, name, session_mode, existing_mode, expected_mode):
    output = path.with_name(name)
    path.chmod(session_mode)
    if existing_mode:
        output.touch()
        output.chmod(existing_mode)
    assert run_cli(command, path, "-o", output).status == 0
    assert (get_mode(output), "release 1" in output.read_text()) == (expected_mode, True)


def test_private_directory_of_the_session_restricts_outputs_outside_it(path):
    directory = path.with_name("private")
    directory.mkdir(0o700)
    session = path.rename(directory / path.name)
    for output, expected_mode in ((directory / "a.md", 0o644), (path.with_name("b.md"), 0o600)):
        run_cli("report", session, "-o", output)
        assert get_mode(output) == expected_mode


@pytest.mark.skipif(os.getuid() != 0, reason="needs root to set any group")
def test_only_the_group_of_the_session_can_read_an_output(path):
    os.chown(path, -1, 4321)
    path.chmod(0o640)
    output = path.with_name("out.md")
    run_cli("report", path, "-o", output)
    assert (output.stat().st_gid, get_mode(output)) == (4321, 0o640)
    os.chown(output, -1, 1234)
    run_cli("report", path, "-o", output)
    assert (output.stat().st_gid, get_mode(output)) == (1234, 0o600)


def test_export_of_a_loaded_session_is_private(path):
    dptui.export(dptui.load(path), output := path.with_name("out.csv"))
    assert get_mode(output) == 0o600
