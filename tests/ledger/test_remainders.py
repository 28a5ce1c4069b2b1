"""Partly spent planned rows, edited manually or by dptui."""

import random
from copy import replace
from functools import partial

import pytest

import dptui
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.plan_edits import apply_plan_edits, build_step_edits
from dptui.ledger.row_edits import RowEdit, invert_edits
from dptui.mechanisms.privacy_parameters import make_declared_parameters
from dptui.model.release import read_release
from dptui.storage.session_file import SessionFile
from tests.support import build_schedule, build_session_toml, spend_step, write_session

ROW = {"name": "Counts", "epsilon": 1, "count": 4}
MONTHLY = ROW | {"date": "2027-01-15", "repeat": "monthly"}
OTHER = {"name": "Other", "epsilon": 2}


def create_half_spent_session(directory, *rows):
    path = write_session(directory, "format = 2\n" + build_session_toml({"epsilon": 9999}, *rows))
    for _ in range(2):
        dptui.spend(path, "Counts", epsilon=1)
    return path


def list_occurrences(session):
    """Return the name, ε and date of each planned occurrence."""
    return [
        (row.name, row.terms.values()["epsilon"], str(row.get_due_date(n) or ""))
        for row in session.get_releases_by_status("planned")
        for n in range(row.count)
    ]


def test_spend_preserves_plan_text(tmp_path):
    text = create_half_spent_session(tmp_path, MONTHLY, OTHER).read_text()
    assert text.startswith("format = 2\n" + build_session_toml({"epsilon": 9999}, MONTHLY, OTHER))


@pytest.mark.parametrize(
    ("row", "old", "new", "remaining"),
    [
        (ROW, "epsilon = 1\n", "epsilon = 3\n", [("Counts", 3, "")] * 2),
        (ROW, "count = 4", "count = 5", [("Counts", 1, "")] * 3),
        (ROW, "count = 4", "count = 1", []),
        (ROW, '"Counts"\n', '"COUNTS "\n', [("COUNTS", 1, "")] * 2),
        (ROW, '"Counts"\n', '"Sums"\n', [("Sums", 1, "")] * 4),
        (ROW, '"Counts"\n', '"Sums"\nknown_as = "Counts"\n', [("Sums", 1, "")] * 2),
        (ROW, "count = 4", 'count = 4\npart = "a/b"', [("Counts", 1, "")] * 4),
        (MONTHLY, '"2027-01-15"', "2027-01-02", [("Counts", 1, f"2027-0{n}-02") for n in (3, 4)]),
        (MONTHLY, '"2027-01-15"', "2028-01-15", [("Counts", 1, f"2028-0{n}-15") for n in "1234"]),
    ],
)
def test_manual_edit_changes_remainder_but_not_spends(tmp_path, row, old, new, remaining):
    path = create_half_spent_session(tmp_path, row)
    path.write_text(path.read_text().replace(old, new, 1))
    assert list_occurrences(dptui.load(path)) == remaining
    assert dptui.status(path)["epsilon_spent"] == 2


def test_manual_removal_does_not_affect_row_with_same_name(tmp_path):
    path = create_half_spent_session(tmp_path, ROW, ROW | {"epsilon": 3})
    head, _, tail = path.read_text().split("[[release]]")
    path.write_text(f"{head}[[release]]{tail}")
    assert list_occurrences(dptui.load(path)) == [("Counts", 3, "")] * 4


@pytest.mark.parametrize("row", [ROW, MONTHLY])
@pytest.mark.parametrize(
    ("keys", "lines"),
    [
        ({"terms": make_declared_parameters(3)}, ["epsilon = 3"]),
        ({"count": 5}, ["count = 7"]),
        ({"name": "Sums"}, ['name = "Sums"', 'known_as = "Counts"']),
    ],
)
def test_remainder_edit_changes_only_its_lines(tmp_path, row, keys, lines):
    file = SessionFile(create_half_spent_session(tmp_path, row, OTHER))
    remainder, before = file.read().releases[0], file.text.split("\n")
    file.commit(
        lambda session: apply_plan_edits(session, [RowEdit(remainder, replace(remainder, **keys))])
    )
    assert dptui.load(file.path).releases[0] == replace(remainder, **keys)
    assert [line for line in file.text.split("\n") if line not in before] == lines


def test_a_removal_and_its_undo_restore_the_text(tmp_path):
    file = SessionFile(create_half_spent_session(tmp_path, ROW, OTHER))
    edits, before = [RowEdit(file.read().releases[0], None)], file.text
    undo = invert_edits(file.read(), edits)
    assert list_occurrences(file.commit(lambda current: apply_plan_edits(current, edits))) == [
        ("Other", 2, "")
    ]
    file.commit(lambda current: apply_plan_edits(current, undo))
    assert file.text == before


def test_new_row_is_not_linked_to_spends_of_removed_row(tmp_path):
    path = create_half_spent_session(tmp_path, ROW)
    dptui.remove(path, "Counts")
    dptui.add(path, "Counts", epsilon=1, count=3)
    dptui.spend(path, "Counts")
    assert list_occurrences(dptui.load(path)) == [("Counts", 1, "")] * 2


@pytest.mark.parametrize("seed", range(25))
def test_random_spends_and_edits_match_list_model(tmp_path, seed):
    rng = random.Random(seed)

    def drawn():
        dated = {"date": rng.choice(["2027-01-28", "2027-01-31", "2027-02-28"])}
        keys = rng.choice([{}, dated, dated | {"repeat": rng.choice(["monthly", "daily"])}])
        sizes = {"epsilon": rng.randint(1, 2), "count": rng.randint(1, 4)}
        return {"name": rng.choice("ab"), "status": "planned", **sizes, **keys}

    file = SessionFile(
        write_session(tmp_path, build_session_toml({"epsilon": 9999}, drawn(), drawn()))
    )
    for _ in range(14):
        session = file.read()
        schedule, expected = build_schedule(session), list_occurrences(session)
        action = rng.choice(["spend"] * 4 + ["add", "skip", "replace", "edit", "move"])
        edits, new = [], read_release(drawn())
        if action == "add" or not schedule.length:
            edits, removed, added = [RowEdit(None, new, rng.randint(0, 2))], [], [new]
        else:
            step = schedule.get_step(rng.randrange(schedule.length))
            row, added = step.row, []
            removed = [replace(row, count=1, date=step.date)]
            if action == "spend":
                file.commit(create_spend_operation(step))
            elif action == "skip":
                edits = build_step_edits(session, step, None)
            else:
                edited = replace(row, name=new.name, terms=new.terms, count=new.count)
                new = {"replace": new, "edit": edited, "move": row}[action]
                edits, removed, added = (
                    [RowEdit(row, new, 0 if action == "move" else None)],
                    [row],
                    [new],
                )
        if edits:
            file.commit(partial(apply_plan_edits, edits=edits))
        for occurrence in list_occurrences(session.with_releases(removed)):
            expected.remove(occurrence)
        expected += list_occurrences(session.with_releases(added))
        assert sorted(list_occurrences(dptui.load(file.path))) == sorted(expected)


def create_spend_operation(step):
    return lambda current: spend_step(current, step, replace(step.row, count=1), AuditInfo.now())


def test_row_split_by_backfill_is_edited_as_one(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 99}, MONTHLY))
    dptui.spend(path, "Counts", date="2027-03-15")
    dptui.edit(path, "Counts", epsilon=3, rename="Sums")
    assert list_occurrences(dptui.load(path)) == [("Sums", 3, f"2027-0{n}-15") for n in "124"]
    assert path.read_text().count("[[release]]") == 1
    dptui.remove(path, "Sums")
    assert list_occurrences(dptui.load(path)) == []
