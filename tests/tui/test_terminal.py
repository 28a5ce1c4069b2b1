"""End-to-end tests of the program in a pseudo-terminal."""

import os
import re
import signal
import subprocess
import termios
import time

import pytest

import dptui
from tests.support import write_session
from tests.terminal import DPTUI_COMMAND, Terminal
from tests.tui.ledgers import CLINIC

EXIT_ALTERNATE_SCREEN = b"\x1b[?1049l"


def extract_colour_codes(output):
    styles = re.findall(rb"\x1b\[([\d;]+)m", output)
    codes = {int(code) for style in styles for code in style.split(b";")}
    return {code for code in codes if code >= 30} - {39, 49}


def hang_up(terminal):
    """Close the master side of the pseudo-terminal, and wait for the program to exit."""
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_descriptor, terminal.child.child_fd)
    os.close(null_descriptor)
    deadline = time.monotonic() + 60
    while terminal.child.isalive():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def path(tmp_path):
    return write_session(tmp_path, CLINIC)


def test_add_quit_and_reopen(path):
    with Terminal([*DPTUI_COMMAND, path], path.parent, env={"NO_COLOR": "1"}) as terminal:
        terminal.wait_for_text("1.2 remaining")
        terminal.send("aVisits\t\t0.5\rq")
        assert terminal.wait_for_exit() == 0
        assert extract_colour_codes(terminal.output_bytes) == set()
    with Terminal(
        [*DPTUI_COMMAND, path], path.parent, env={"TERM": "screen", "COLORTERM": ""}
    ) as terminal:
        terminal.wait_for_text("0.7 remaining   2 more fit")
        assert extract_colour_codes(terminal.output_bytes).isdisjoint({38, 48})  # extended colours


def test_escape_and_next_key_in_one_read_are_two_keys(path):
    with Terminal([*DPTUI_COMMAND, path], path.parent) as terminal:
        terminal.wait_for_text("1.2 remaining")
        terminal.send("2\t\t0.2\x1ba3\t7\x1b1")
        terminal.wait_for_text("Laplace answer")
        terminal.wait_for_text("1 remaining")


def test_invalid_bytes_and_x10_mouse_reports_are_handled(path):
    with Terminal([*DPTUI_COMMAND, path], path.parent, size=(160, 40)) as terminal:
        terminal.wait_for_text("1.2 remaining")
        keypad = b"\x1b[57399u\x1b[57409;129u\x1b[57404u"
        os.write(terminal.child.child_fd, b"acaf\xe9s\x1b[MC\xa0d\t\t" + keypad + b"\rq")
        assert terminal.wait_for_exit() == 0
    added = dptui.load(path).releases[-1]
    assert (added.name, added.values()["epsilon"]) == ("caf\ufffds", 0.5)


@pytest.mark.parametrize("broken", ["app.DptuiApp.action_help", "terminal_input._decode_kitty_key"])
def test_crash_restores_terminal_and_exits_with_status_1(path, broken):
    module = broken.partition(".")[0]
    program = f"from dptui.tui import {module}; {broken} = lambda _: 1 / 0; import dptui.__main__"
    with Terminal([DPTUI_COMMAND[0], "-c", program, path], path.parent) as terminal:
        terminal.wait_for_text("1.2 remaining")
        terminal.send("\x1b[Bq" if "kitty" in broken else "?q")
        assert terminal.wait_for_exit() == 1
        assert EXIT_ALTERNATE_SCREEN in terminal.output_bytes
        assert b"ZeroDivisionError" in terminal.output_bytes


def test_exits_on_hangup_during_rendering(path):
    with Terminal(
        [*DPTUI_COMMAND, path], path.parent, size=(200, 50), ignore_hangup=True
    ) as terminal:
        terminal.wait_for_text("remaining")
        terminal.send("2\x1b3\x1b1" * 50)
        terminal.wait_for_text("Result")
        hang_up(terminal)
        assert terminal.child.exitstatus == 128 + signal.SIGHUP


def test_sigterm_restores_terminal_and_saves_inputs(path):
    with Terminal([*DPTUI_COMMAND, path], path.parent) as terminal:
        terminal.wait_for_text("remaining")
        terminal.send("3\t7")
        terminal.wait_for_text("0.70")
        terminal.child.kill(signal.SIGTERM)
        assert terminal.wait_for_exit() == 128 + signal.SIGTERM
        assert EXIT_ALTERNATE_SCREEN in terminal.output_bytes
        assert termios.tcgetattr(terminal.child.child_fd)[3] & termios.ICANON
    assert dptui.load(path).planner["quantities"] == "7"


@pytest.mark.parametrize("ignore_hangup", [False, True])
def test_hangup_exits_and_saves_inputs(path, ignore_hangup):
    # With SIGHUP ignored, the shell that leads the session passes no signal on.
    command = ["sh", "-c", '"$@"; true', "sh", *DPTUI_COMMAND] if ignore_hangup else DPTUI_COMMAND
    with Terminal([*command, path], path.parent, ignore_hangup=ignore_hangup) as terminal:
        terminal.wait_for_text("remaining")
        terminal.send("3\t7")
        terminal.wait_for_text("0.70")
        hang_up(terminal)
    assert dptui.load(path).planner["quantities"] == "7"


def test_missing_terminal_error_suggests_ssh_t_and_status(path):
    result = subprocess.run([*DPTUI_COMMAND, path], input="", capture_output=True, text=True)
    assert result.returncode == 2
    assert "ssh -t" in result.stderr
    assert "dptui status" in result.stderr


def test_invalid_file_is_reported_and_not_modified(path):
    path.write_text("[budget]\nepsilon = 'five'\n")
    with Terminal([*DPTUI_COMMAND, path], path.parent, size=(200, 24)) as terminal:
        assert terminal.wait_for_exit() == 2
        assert '"five" is not a number' in terminal.text
    assert path.read_text() == "[budget]\nepsilon = 'five'\n"


def test_wait_until_fails_when_the_program_has_exited(tmp_path):
    with Terminal(["sh", "-c", "echo broken; exit 3"], tmp_path) as terminal:
        with pytest.raises(ChildProcessError, match="status 3:\nbroken"):
            terminal.wait_for_text("remaining")
        assert terminal.wait_for_exit() == 3
