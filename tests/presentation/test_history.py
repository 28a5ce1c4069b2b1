from dptui.presentation.history import build_full_history, build_recent_history
from tests.support import build_session, build_session_toml, parse_session

BUDGET = {"epsilon": 5}
CHANGES = """
[[change]]
key = "epsilon"
old = "1"
new = "5"
reason = "board"
by = "cy"
at = 2027-01-03T00:00:00Z
[[change]]
key = "import"
new = "2 spent rows"
by = "di"
at = 2027-01-05T01:00:00+02:00
"""
VOID = {"status": "void", "voided_by": "bo", "voided_at": "2027-01-04T00:00:00Z"}
SESSION_WITH_HISTORY = parse_session(
    build_session_toml(
        BUDGET,
        {"status": "spent", "epsilon": 1, "count": 2},
        {**VOID, "epsilon": 2, "by": "ana", "at": "2027-01-02T00:00:00Z", "void_reason": "crash"},
        {"status": "spent", "epsilon": 9, "date": "2027-01-06", "over_budget_reason": "mailed"},
        {"epsilon": 1},
    )
    + CHANGES
)


def test_full_history_is_chronological_with_user_time_and_reason():
    (table,) = build_full_history(SESSION_WITH_HISTORY)
    assert table.rows == [
        ["–", "–", 'Spent: "release 1", 2 × ε 1', "–"],
        ["2027-01-02 00:00 UTC", "ana", 'Spent: "release 2", ε 2', "–"],
        ["2027-01-03 00:00 UTC", "cy", "Changed the budget's ε from 1 to 5", "board"],
        ["2027-01-04 00:00 UTC", "bo", 'Voided "release 2"', "crash"],
        ["2027-01-04 23:00 UTC", "di", "Imported 2 spent rows", "–"],
        ["2027-01-06", "–", 'Spent over budget: "release 3", ε 9', "mailed"],
    ]


def test_recent_history_lists_newest_first():
    notes = build_recent_history(SESSION_WITH_HISTORY)
    assert (notes[0].tone, len(notes)) == ("bad", 6)
    assert notes[2].text == '2027-01-04 00:00 UTC  Voided "release 2", by bo. Reason: crash'


def test_only_recent_history_is_truncated():
    session = build_session(BUDGET, *[{"status": "spent", "epsilon": 0.01}] * 130)
    notes = build_recent_history(session)
    assert len(notes) == 101 and "release 130" in notes[0].text and "30 earlier" in notes[-1].text
    assert len(build_full_history(session)[0].rows) == 130


def test_spend_with_insufficient_noise_is_marked():
    row = {"status": "spent", "mechanism": "laplace", "epsilon": 0.1, "scale": 1}
    assert "too little noise" in build_recent_history(build_session(BUDGET, row))[0].text


def test_planned_releases_create_no_history():
    (note,) = build_recent_history(build_session(BUDGET, {"epsilon": 1}))
    assert "Nothing" in note.text
