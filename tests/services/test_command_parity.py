"""Each command and its Python call give the same result and the same session."""

import json

import pytest

import dptui
from dptui.cli.commands import COMMANDS
from dptui.cli.output import print_json
from dptui.presentation.figures import get_balance_figures
from tests.support import build_session_toml, run_cli, write_session

SESSION = build_session_toml(
    {"epsilon": 5, "delta": 1e-6},
    {"name": "Past", "epsilon": 1, "status": "spent", "id": "past", "tags": ["team/b"]},
    {"name": "Counts", "mechanism": "laplace", "epsilon": 0.25, "count": 4, "tags": ["team/a"]},
    {"name": "Test", "epsilon": 1, "status": "void", "void_reason": "unused", "tags": ["team/c"]},
)


def get_outcome_figures(outcome):
    return {"saved": outcome.saved, "notices": outcome.notices} | get_balance_figures(
        outcome.balance
    )


def get_totals(session):
    status = dptui.status(session)
    return {key: status[key] for key in ("epsilon_budget", "epsilon_spent", "epsilon_projected")}


def get_receipt_figures(receipt):
    return {"recorded": receipt.recorded, "answer": receipt.answer[0], "notices": receipt.notices}


def get_list_figures(rows):
    return {"releases": [{"row": row, **x.values(), "count": x.count} for row, x in rows]}


def get_comparison_figures(comparison):
    return {
        "sessions": [
            {"name": side.name, **get_balance_figures(side.balance)} for side in comparison.plans
        ]
    }


CASES = {
    "new": ("new.toml --epsilon 2", lambda _: get_totals(dptui.new("new.toml", epsilon=2))),
    "configure": (
        "FILE --epsilon 6 --reason board",
        lambda path: get_outcome_figures(dptui.configure(path, epsilon=6, reason="board")),
    ),
    "status": ("FILE --group-by team", lambda path: dptui.status(path, group_by="team")),
    "list": (
        "FILE --tag team/a",
        lambda path: get_list_figures(dptui.list_releases(path, tag="team/a")),
    ),
    "add": (
        "FILE --name New --epsilon 0.5",
        lambda path: get_outcome_figures(dptui.add(path, "New", epsilon=0.5)),
    ),
    "edit": (
        "FILE --name Counts --epsilon 0.5",
        lambda path: get_outcome_figures(dptui.edit(path, "Counts", epsilon=0.5)),
    ),
    "remove": (
        "FILE --name Counts",
        lambda path: get_outcome_figures(dptui.remove(path, "Counts")),
    ),
    "allocate": ("FILE", lambda path: get_outcome_figures(dptui.allocate(path).outcome)),
    "spend": ("FILE --name Counts", lambda path: get_receipt_figures(dptui.record(path, "Counts"))),
    "void": (
        "FILE --id past --reason unused",
        lambda path: get_totals(dptui.void(path, "past", reason="unused")),
    ),
    "calibrate": (
        "laplace --session FILE --remaining",
        lambda path: dptui.calibrate("laplace", session=path, remaining=True)._asdict(),
    ),
    "plan": (
        "--quantities 3 --subjects 40 --epsilon 4 --session FILE",
        lambda path: dptui.plan(quantities=3, subjects=40, epsilon=4, session=path)._asdict(),
    ),
    "review": ("FILE", lambda path: {"findings": dptui.review(path)}),
    "compare": ("FILE FILE", lambda path: get_comparison_figures(dptui.compare(path, path))),
    "approve": ("FILE --by board", lambda path: {"at": dptui.approve(path, by="board").at}),
    "verify": ("FILE", lambda path: dptui.verify(path)._asdict()),
    "restore": ("FILE", lambda path: {"restored": dptui.restore(path)}),
    "import": (
        "FILE ../table.csv",
        lambda path: get_outcome_figures(dptui.import_table(path, "../table.csv").outcome),
    ),
}
DOCUMENT_CALLS = {
    "report": dptui.report,
    "export": lambda path: dptui.export(path).decode("utf-8-sig"),
}


def select_keys(actual, expected):
    """Return `actual` without the keys, at any depth, that `expected` lacks."""
    if isinstance(expected, dict):
        return {key: select_keys(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [select_keys(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


def test_every_command_has_a_case():
    assert {*CASES, *DOCUMENT_CALLS, "completion"} == COMMANDS.keys()


@pytest.mark.parametrize("command", CASES)
def test_command_matches_call(command, tmp_path, monkeypatch, capsys, set_time):
    set_time("2027-03-01T12:00")
    arguments, call = CASES[command]
    (tmp_path / "table.csv").write_text("name,status,epsilon\nImported,planned,0.5\n")

    def enter_directory(name):
        (directory := tmp_path / name).mkdir()
        monkeypatch.chdir(directory)
        return write_session(directory, SESSION)

    command_path = enter_directory("command")
    actual = run_cli(command, *arguments.replace("FILE", command_path.name).split(), "--json").json
    call_path = enter_directory("call")
    print_json(call(call_path.name))
    expected = json.loads(capsys.readouterr().out)
    assert select_keys(actual, expected) == expected
    assert dptui.status(command_path) == dptui.status(call_path)


@pytest.mark.parametrize("command", DOCUMENT_CALLS)
def test_command_prints_the_document_of_its_call(command, tmp_path, set_time):
    set_time("2027-03-01T12:00")
    path = write_session(tmp_path, SESSION)
    assert run_cli(command, path).out == DOCUMENT_CALLS[command](path)


def test_status_lists_the_same_groups_in_text_and_json(tmp_path):
    path = write_session(tmp_path, SESSION)
    lines = run_cli("status", path, "--group-by", "team").out.splitlines()
    labels = {line.split()[0] for line in lines if line.strip()} & {"a", "b", "c"}
    groups = run_cli("status", path, "--group-by", "team", "--json").json["groups"]
    assert {f"team/{label}" for label in labels} == groups.keys() == {"team/a", "team/b"}
