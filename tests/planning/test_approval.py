from copy import replace
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import pytest

import dptui
from dptui.accounting.balance import Balance
from dptui.api import approve, compare, report
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.ledger.row_edits import RowEdit, invert_edits
from dptui.planning import alternatives
from dptui.planning.approval import get_approval_status
from dptui.presentation.approval import build_approval_badge
from dptui.presentation.comparison import build_plan_comparison_sections
from dptui.presentation.text import flatten_sections, format_plain_text
from dptui.storage.session_file import SessionFile
from dptui.values.errors import InputError, OverBudgetError
from tests.support import build_session, build_session_toml, run_cli, spend_planned, write_session

BUDGET = {"epsilon": 2, "delta": 1e-6}
COUNTS = {"name": "Counts", "mechanism": "laplace", "epsilon": 0.1, "count": 4, "tags": ["team/a"]}
SERIES = {**COUNTS, "date": "2027-01-31", "repeat": "monthly"}
SUMS = {"name": "Sums", "mechanism": "gaussian", "epsilon": 0.5, "delta": 1e-7, "tags": ["team/b"]}


def build_audit_info(day):
    return AuditInfo("ana", datetime(2027, 1, day, tzinfo=UTC))


def list_changes(path):
    status = get_approval_status(dptui.load(path))
    return [change.key for change in status.settings] + [each.name for each in status.releases]


@pytest.fixture
def approved(tmp_path):
    path = write_session(tmp_path, build_session_toml(BUDGET, SERIES, SUMS))
    run_cli("spend", path, "--name", "Before", "--epsilon", "0.1")
    assert run_cli("approve", path, "--by", "The board", "--note", "minute 4").status == 0
    return path


def test_spending_approved_plan_preserves_approval(approved):
    for name in ("Counts", "Sums", "Counts"):
        assert run_cli("spend", approved, "--name", name).status == 0
        assert list_changes(approved) == []
    assert run_cli("edit", approved, "--name", "Counts", "--note", "for the web").status == 0
    assert build_approval_badge(dptui.load(approved)).text == "approved"
    assert "Approved by The board" in report(approved)


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("edit --name Counts --epsilon 0.2", ["Counts"]),
        ("edit --name Counts --count 3", ["Counts"]),
        ("edit --name Counts --sensitivity 2", ["Counts"]),
        ("edit --name Counts --date 2027-03-31", ["Counts"]),
        ("edit --name Counts --tags team/b", ["Counts"]),
        ("edit --name Counts --scale 10", []),
        ("remove --name Sums", ["Sums"]),
        ("add --name New --epsilon 0.1", ["New"]),
        ("spend --name Before --epsilon 0.1", ["Before"]),
    ],
)
def test_changes_are_reported_until_next_approval(approved, command, names):
    verb, *flags = command.split()
    assert run_cli(verb, approved, *flags).status == 0
    assert list_changes(approved) == names
    assert run_cli("review", approved, "--json").json["approval"]["changed_releases"] == names
    approve(approved)
    assert list_changes(approved) == []


def test_changed_cap_appears_in_report_summary(approved):
    approved.write_text(approved.read_text().replace("epsilon = 2\n", "epsilon = 1.5\n", 1))
    assert "**Cap ε:** 2 → 1.5" in report(approved).partition("## 1.")[0]


def test_over_budget_plan_cannot_be_approved(tmp_path):
    with pytest.raises(OverBudgetError, match="over by 1"):
        approve(write_session(tmp_path, build_session_toml({"epsilon": 1}, {"epsilon": 2})))


def build_session_with_alternative():
    session = alternatives.save_alternative(
        build_session(BUDGET, COUNTS, SUMS), "Old", build_audit_info(1)
    )
    counts, sums = session.releases
    less_noisy = replace(
        counts, terms=counts.terms.replace_mechanism(counts.mechanism.replace_noise(Fraction(5)))
    )
    return apply_plan_edits(session, [RowEdit(counts, less_noisy), RowEdit(sums, None)])


def test_adoption_edits_are_invertible():
    session = build_session_with_alternative()
    edits = alternatives.build_adoption_edits(session, "old")
    adopted = apply_plan_edits(session, edits)
    assert adopted.releases == build_session(BUDGET, COUNTS, SUMS).releases
    assert apply_plan_edits(adopted, invert_edits(session, edits)).releases == session.releases
    assert alternatives.discard_alternative(session, "Old").alternatives == ()
    with pytest.raises(InputError, match="is in use"):
        alternatives.save_alternative(session, "OLD", build_audit_info(2))


def test_adoption_excludes_queries_spent_after_saving():
    session = build_session_with_alternative()
    row = session.releases[0]
    session = spend_planned(session, row, replace(row, count=1), build_audit_info(2))
    total = Balance(alternatives.adopt_alternative(session, "Old")).projected.epsilon
    assert total == Fraction(2, 10) + 3 * Fraction(1, 10) + Fraction(5, 10)


def test_comparison_renders_plan_and_alternatives():
    views = build_plan_comparison_sections(compare(build_session_with_alternative()))
    text = " ".join(format_plain_text(flatten_sections(views)).split())
    assert "Share used 40% 45%" in text
    assert "Posterior belief bound 69%" in text  # e^0.8/(1 + e^0.8) is 0.68997
    assert "a 40% 20% b – 25%" in text
    assert "Old: 1 release less accurate, 1 release added." in text
    assert "Counts 4 × ±15 4 × ±30 ▼ 100%" in text


def test_files_are_compared_as_json_and_as_a_report(tmp_path):
    old = write_session(tmp_path, build_session_toml(BUDGET, COUNTS, SUMS), "old.toml")
    new = write_session(
        tmp_path, build_session_toml(BUDGET, {**COUNTS, "epsilon": 0.4}, SUMS), "new.toml"
    )
    result = run_cli("compare", old, new, "--json").json
    assert [(x["name"], x["fits"]) for x in result["sessions"]] == [
        ("old.toml", True),
        ("new.toml", False),
    ]
    assert result["groups"]["team"]["team/a"] == pytest.approx([0.2, 0.8])
    assert [(x["name"], x["noise_ratios"]) for x in result["releases"]] == [("Counts", [1, 0.25])]
    assert run_cli("compare", old, new, "-o", tmp_path / "both.html").status == 0
    assert "new.toml does not fit" in (tmp_path / "both.html").read_text()
    assert run_cli("compare", old, new, "-o", new).status == 2
    assert compare(old, old).rows == []
    assert "second session" in run_cli("compare", old).err


def test_stored_alternative_can_be_adopted_after_spends(tmp_path):
    path = write_session(tmp_path, build_session_toml(BUDGET, SERIES))
    file = SessionFile(path)
    run_cli("spend", path, "--name", "Counts")
    file.commit(lambda session: alternatives.save_alternative(session, "Old", AuditInfo.now()))
    run_cli("edit", path, "--name", "Counts", "--epsilon", "0.3")
    later = AuditInfo("ana", AuditInfo.now().at + timedelta(seconds=1))

    def spend_one(session):
        (row,) = session.get_releases_by_status("planned")
        return spend_planned(session, row, replace(row, count=1), later)

    file.commit(spend_one)
    assert "Old: 1 release less accurate" in run_cli("compare", path).out
    file.commit(lambda session: alternatives.adopt_alternative(session, "Old"))
    (remaining_row,) = dptui.load(path).get_releases_by_status("planned")
    assert (remaining_row.count, str(remaining_row.date), remaining_row.mechanism.epsilon) == (
        2,
        "2027-03-31",
        Fraction(1, 10),
    )
