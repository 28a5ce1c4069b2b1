import hashlib
import os
import subprocess
import sys

import pytest

from tests.support import build_session_toml, run_cli, write_session

SESSION_TOML = build_session_toml({"epsilon": 1}, {"name": "Årstall", "epsilon": 2})


@pytest.fixture
def path(tmp_path):
    return write_session(tmp_path, SESSION_TOML)


def test_markdown_goes_to_standard_output_even_when_over_budget(path):
    status, out, _ = run_cli("report", path)
    assert status == 0 and out.startswith("# Privacy report: session.toml")
    assert out == run_cli("report", path, "--format", " Markdown").out
    assert path.read_bytes() == SESSION_TOML.encode()


def test_report_hash_matches_file_bytes(tmp_path):
    path = write_session(tmp_path, "\ufeff" + SESSION_TOML.replace("\n", "\r\n"))
    assert hashlib.sha256(path.read_bytes()).hexdigest() in run_cli("report", path).out


@pytest.mark.parametrize(
    ("name", "flags", "start"),
    [
        ("r.HTML", (), "<!DOCTYPE"),
        ("r.md", (), "# "),
        ("r.txt", ("--format", "html"), "<!DOCTYPE"),
    ],
)
def test_format_defaults_to_output_extension(path, name, flags, start):
    output = path.with_name(name)
    assert run_cli("report", path, "--output", output, *flags).status == 0
    assert output.read_text(encoding="utf-8").startswith(start)


@pytest.mark.parametrize("name", ["session.toml", "no-suffix"])
def test_report_never_overwrites_session(tmp_path, name):
    path = write_session(tmp_path, SESSION_TOML, name)
    assert run_cli("report", path, "--output", path).status == 2
    assert path.read_bytes() == SESSION_TOML.encode()


def test_bad_input_names_its_cause(path, tmp_path):
    uncharged = build_session_toml({"epsilon": 1}, {"mechanism": "gaussian", "sigma": 1})
    for arguments, cause in (
        ([tmp_path / "none.toml"], "none.toml"),
        ([path, "--format", "pdf"], "pdf"),
        ([path, "--output", tmp_path / "no" / "r.md"], "not saved"),
        ([write_session(tmp_path, uncharged, "bad.toml")], "bad.toml"),
    ):
        status, out, err = run_cli("report", *arguments)
        assert (status, out) == (2, "") and cause in err


def test_standard_output_is_utf_8_in_any_locale(path):
    command = [sys.executable, "-m", "dptui", "report", path, "--format", "html"]
    out = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert "Årstall" in out.decode() and "ε 2" in out.decode()
