"""`add`, `edit`, `remove` and `list`."""

import datetime as dt
import shlex
import uuid
from fractions import Fraction

import pytest

import dptui
from tests.support import build_session_toml, run_cli, write_session

COUNTS = {
    "name": "Counts",
    "mechanism": "laplace",
    "scale": 10,
    "sensitivity": 1,
    "count": 3,
    "tags": "team/a",
}
MONTHLY = {"date": "2027-01-31", "repeat": "monthly"}
SPENT_ROW = {"name": "Old", "status": "spent", "epsilon": 0.2}


@pytest.fixture
def path(tmp_path):
    text = build_session_toml(
        {"epsilon": 1, "delta": 1e-5}, SPENT_ROW, COUNTS | MONTHLY, records=60_000
    )
    return write_session(tmp_path, "# kept\n" + text)


def run_command(path, line):
    name, *flags = shlex.split(line)
    return run_cli(name, path, *flags)


def get_planned_values(path):
    return [row.values() for row in dptui.load(path).get_releases_by_status("planned")]


def test_add_edit_and_remove_update_projected_epsilon(path):
    lines = [
        "add --name W --epsilon 0.1 --count 4 --reserved",
        "edit --name w --epsilon 0.2",
        "remove --name Counts --dry-run",
        "remove --name W",
    ]
    results = [run_command(path, f"{line} --json").json for line in lines]
    assert [result["epsilon_projected"] for result in results] == pytest.approx(
        [0.9, 1.3, 1.0, 0.5]
    )
    assert [(result["saved"], result["fits"]) for result in results[1:3]] == [
        (True, False),
        (False, True),
    ]
    assert path.read_text().count("# kept\n") == 1


def test_epsilon_supersedes_scale_and_keeps_other_keys(path):
    dptui.edit(path, "Counts", epsilon=0.05, rename="Totals", unset=["repeat", "date"])
    expected = {"name": "Totals", "status": "planned", "mechanism": "laplace", "count": 3}
    expected["sensitivity"] = 1
    assert get_planned_values(path) == [
        expected | {"epsilon": Fraction(1, 20), "tags": ("team/a",)}
    ]


def test_changing_training_partition_requires_record_count(path):
    keys = {"mechanism": "dp-sgd", "batches": "poisson", "noise_multiplier": 2, "delta": 1e-6}
    dptui.add(path, "Model", batch_size=256, epochs=1, **keys)
    with pytest.raises(dptui.InputError, match="records: missing"):
        dptui.edit(path, "Model", part="site/a")


def test_duplicate_names_are_selected_by_id_or_row(path):
    key = uuid.UUID(int=7)
    dptui.add(path, "Counts", epsilon=0.01, id=key)
    assert (
        "Choose one, such as 2 (b 10 2027-01-31), 3"
        in run_command(path, "remove --name Counts").err
    )
    dptui.edit(path, "Counts", id=key, count=5)
    dptui.edit(path, row=2, count=2)
    assert [row["count"] for row in get_planned_values(path)] == [2, 5]
    assert len(dptui.remove(path, "Counts", all=True).session.releases) == 1


def test_add_rejects_unknown_partition_without_new_part(path):
    dptui.add(path, "A", epsilon=0.1, part="region/north")
    assert "north" in run_command(path, "add --name B --epsilon 0.1 --part region/nroth").err
    assert (
        run_command(path, "add --name B --epsilon 0.1 --part region/south --new-part").status == 0
    )


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("add --epsilon 1", "--name: missing"),
        ("add --name A --rho 1", "at_delta"),
        ("edit --name Conuts --count 2", 'did you mean "Counts"?'),
        ("edit --name Old --epsilon 0.01", "a spend can only be voided"),
        ("edit --name Counts", "nothing to change"),
        ("edit --name Counts --unset cuont", 'did you mean "count"?'),
        ("edit --name Counts --unset scale", "missing"),
        ("remove --name Old", "a spend can only be voided"),
        ("remove --all", "--name: missing"),
        ("remove --row 9", "no such release"),
        ("list --due soon", "--due: "),
    ],
)
def test_invalid_input_reports_cause_and_saves_nothing(path, line, expected_text):
    before = path.read_text()
    result = run_command(path, line)
    assert (result.status, expected_text in result.err, path.read_text()) == (2, True, before)


def test_list_shows_rows_or_due_queries(path):
    assert run_command(path, "list").out.split("\n")[2].split()[:3] == ["2", "Counts", "planned"]
    assert run_command(path, "list --json").json["count"] == 2
    due = run_command(path, "list --due 2027-03-30 --json").json
    assert due["count"] == 2
    assert [(row["date"], row["count"], row["tags"]) for row in due["releases"]] == [
        ("2027-01-31", 1, ["team/a"]),
        ("2027-02-28", 1, ["team/a"]),
    ]
    assert dptui.list_releases(path, due=dt.date(2027, 1, 30)) == []
    assert [row for row, _ in dptui.list_releases(path, tag="team")] == [2]
    assert [row for row, _ in dptui.list_releases(path, status="spent")] == [1]


def test_row_split_by_backfill_is_edited_as_one_row(path):
    dptui.spend(path, "Counts", date="2027-02-28")
    assert float(dptui.edit(path, "Counts", epsilon=0.05).balance.projected.epsilon) == 0.4
    assert dptui.remove(path, "Counts").session.get_releases_by_status("planned") == []
