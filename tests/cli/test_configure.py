"""`dptui configure`."""

import tomllib

import pytest

import dptui
from dptui.accounting.settings import SETTINGS_FIELDS
from dptui.cli.arguments import format_flag
from tests.support import build_session_toml, run_cli, write_session


@pytest.fixture
def path(tmp_path):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 2, "delta": 1e-6, "accounting": "zcdp"})
    )
    dptui.spend(path, "job", rho=0.01)
    return path


def read_table(path, key):
    return tomllib.loads(path.read_text()).get(key)


def get_changes(path):
    return [change[:4] for change in dptui.load(path).changes]


def test_every_setting_has_a_flag():
    help_text = run_cli("configure", "--help").out
    assert [key for key in SETTINGS_FIELDS if f"{format_flag(key)} " not in help_text] == []


def test_settings_need_no_reason_before_the_first_spend(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 1, "per": "year"}))
    flags = ("--rho", 2, "--accounting", "zcdp", "--unset", "per", "--adjacency", "replace")
    assert run_cli("configure", path, *flags).status == 0
    assert read_table(path, "budget") == {"rho": 2, "accounting": "zcdp"}
    assert read_table(path, "dataset") == {"adjacency": "replace"}


def test_each_changed_key_is_recorded_once_with_its_author(path):
    flags = ("--epsilon", 3, "--records", 500, "--reason", "Minute 12", "--by", "board", "--json")
    result = run_cli("configure", path, *flags).json
    assert (result["saved"], result["epsilon_budget"]) == (True, 3)
    expected = [("epsilon", "2", "3", "Minute 12"), ("records", "", "500", "Minute 12")]
    assert get_changes(path) == expected
    assert {change.by for change in dptui.load(path).changes} == {"board"}
    assert dptui.verify(path).ok


def test_limit_is_added_changed_and_removed(path):
    dptui.configure(path, limit="Ana", user="ana", epsilon=1, resets="month", reason="Added")
    expected = {"name": "Ana", "by": "ana", "epsilon": 1, "resets": "month"}
    assert read_table(path, "limit") == [expected]
    run_cli("configure", path, "--limit=ana", "--share=50%", "--unset=resets", "--reason=Changed")
    assert read_table(path, "limit") == [{"name": "Ana", "by": "ana", "share": 0.5}]
    run_cli("configure", path, "--limit", "Ana", "--remove", "--reason", "Removed")
    assert read_table(path, "limit") is None
    assert [change[3] for change in get_changes(path)] == ["Added", "Changed", "Removed"]


def test_dry_run_saves_nothing(path):
    before = path.read_text()
    outcome = dptui.configure(path, epsilon=5, reason="What if", dry_run=True)
    assert (outcome.saved, outcome.session.budget.epsilon, path.read_text()) == (False, 5, before)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--epsilon 3", "--reason: missing"),
        ("--unit patient", "--reason: missing"),
        ("--reason R", "nothing to change"),
        ("--per year --reason R", "--per: is locked"),
        ("--epsilon 3 --rho 1 --reason R", "only one of"),
        ("--unset epsilon --reason R", "needs epsilon or rho"),
        ("--unset epsilom --reason R", 'did you mean "epsilon"'),
        ("--epsilon 3 --unset epsilon --reason R", "both given and unset"),
        ("--tag team --reason R", "--limit: missing"),
        ("--remove --reason R", "--limit: missing"),
        ("--limit Team --tag team --reason R", "a limit needs epsilon"),
        ("--limit Team --delta 0 --reason R", "--delta: is not a key of a limit"),
        ("--limit Team --remove --reason R", 'no limit "Team"'),
        ("--limit Team --remove --epsilon 1 --reason R", "cannot be combined"),
    ],
)
def test_invalid_input_reports_flag_and_saves_nothing(path, flags, expected_message):
    before = path.read_text()
    result = run_cli("configure", path, *flags.split())
    assert (result.status, path.read_text()) == (2, before)
    assert expected_message in result.err
