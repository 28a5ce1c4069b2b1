import os

from dptui.storage import discovery
from tests.support import write_session

BUDGET = "[budget]\nepsilon = 1\n"


def test_recent_sessions_come_newest_first_while_they_exist(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    a, b, c = (write_session(tmp_path, BUDGET, f"{name}.toml") for name in "abc")
    assert discovery.list_recent_sessions() == []
    for path in (a, b, c, a):
        discovery.add_recent_session(path)
    c.unlink()
    assert discovery.list_recent_sessions() == [a, b]


def test_nearby_sessions_leave_out_other_toml_files_and_pipes(tmp_path):
    (tmp_path / "sessions").mkdir()
    results = [write_session(tmp_path, BUDGET, name) for name in ("a.toml", "sessions/b.toml")]
    write_session(tmp_path, '[project]\ndescription = "A privacy budget"\n', "pyproject.toml")
    os.mkfifo(tmp_path / "pipe.toml")
    assert discovery.find_nearby_sessions(tmp_path) == results
