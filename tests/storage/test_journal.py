"""Manual edits to a session, and how the journal and `verify` handle them."""

import shutil
import tomllib
from fractions import Fraction

import pytest
import tomli_w

import dptui
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.settings import set_budget, set_limits
from dptui.model.limit import read_limit
from dptui.storage.journal import get_journal_path
from dptui.storage.session_file import SessionFile
from tests.support import build_session_toml, run_cli, write_session

pytestmark = pytest.mark.filterwarnings("ignore::dptui.JournalWarning")
EARLIER = {"name": "Earlier", "status": "spent", "epsilon": 0.25}
TEXT = build_session_toml({"epsilon": 2, "delta": 1e-6}, EARLIER)


@pytest.fixture
def path(tmp_path):
    path = write_session(tmp_path, TEXT)
    dptui.spend(path, "job", epsilon=0.875, tags="team/a", id="run-1")
    return path


def edit_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def get_spent_epsilon(path):
    return dptui.status(path)["epsilon_spent"]


def get_discrepancy_kinds(path, *flags):
    result = run_cli("verify", path, "--json", *flags)
    assert result.status == (not result.json["ok"])
    return [finding["kind"] for finding in result.json["findings"]]


def test_readers_count_and_report_lost_spend_without_writing(path):
    path.write_text(TEXT)
    with pytest.warns(dptui.JournalWarning, match='1 spend \\("job"\\)'):
        assert dptui.status(path)["epsilon_spent"] == 1.125
    for command in ("status", "list", "export", "report"):
        assert "has lost" in run_cli(command, path).err
    assert "has lost" in run_cli("report", path).out
    assert run_cli("spend", path, "--name", "next", "--epsilon", 1).status == 1
    assert run_cli("spend", path, "--name", "job", "--id", "run-1").status == 3
    assert path.read_text() == TEXT


def test_reconciled_text_includes_lost_records(path):
    path.write_text(TEXT)
    file = SessionFile(path)
    file.read()
    assert get_spent_epsilon(write_session(path.parent, file.reconciled_text, "copy.toml")) == 1.125


def test_any_write_restores_lost_spend(path):
    path.write_text(TEXT)
    assert "Put back" in run_cli("add", path, "--name", "plan", "--epsilon", 0.1).err
    shutil.rmtree(get_journal_path(path).parent)
    assert get_spent_epsilon(path) == 1.125


@pytest.mark.parametrize(
    ("old", "new", "kind", "total"),
    [
        ("0.875", "0.125", "cheapened", 1.125),
        ("0.875", "1", "increased", 1.25),
        ("0.875", '0.5, part = "site/a"', "replaced", 1.625),
        ('["team/a"]', "[]", "cheapened", 1.125),
        ('id = "run-1"', 'id = "run-2"', "cheapened", 1.125),
        ("0.25", "0.125", "cheapened", 1.125),
        ("0.25", "0.5", "increased", 1.375),
        ('"spent"', '"planned"', "cheapened", 1.125),
        ('"spent"', '"void"', "cheapened", 1.125),
        (
            '"Earlier"\nstatus = "spent"\nepsilon = 0.25',
            '"Other"\nstatus = "spent"\nepsilon = 0.5',
            "missing",
            1.625,
        ),
    ],
)
def test_an_edit_never_lowers_a_cost(path, old, new, kind, total):
    edit_file(path, old, new)
    assert (get_discrepancy_kinds(path), get_spent_epsilon(path)) == ([kind], total)
    assert run_cli("restore", path).status == 0
    assert get_discrepancy_kinds(path) == []
    shutil.rmtree(get_journal_path(path).parent)
    assert get_spent_epsilon(path) == total


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"job"', '"Nightly job", note = "Renamed"'),
        ('["team/a"]', '["team/a", "dataset/b"]'),
        ('"Earlier"', '"Earlier releases"\nby = "ana"'),
        ('"Earlier"', '"Earlier"\ndate = 2026-01-01'),
        ("0.875", '"7/8"'),
        ('"spent"', '"void"\nvoid_reason = "Never sent"'),
        ("epsilon = 2", "epsilon = 1.5"),
    ],
)
def test_metadata_edit_is_accepted(path, old, new):
    edit_file(path, old, new)
    assert get_discrepancy_kinds(path) == []
    dptui.spend(path, "next", epsilon=0.1)
    assert new in path.read_text()


def test_identical_table_spends_are_each_restored(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 2}, EARLIER, EARLIER, EARLIER))
    dptui.spend(path, "job", epsilon=1)
    path.write_text(path.read_text().replace("0.25", "0.125"))
    assert (get_discrepancy_kinds(path), get_spent_epsilon(path)) == (["cheapened"] * 3, 1.75)
    run_cli("restore", path)
    assert path.read_text().count("0.25") == 3


def test_a_history_at_the_very_end_of_a_file_needs_no_line_end(path):
    path.write_text(path.read_text().rstrip())
    dptui.spend(path, "next", epsilon=0.5)
    assert (path.read_text().count("[[history]]"), path.read_text().endswith("},\n]\n")) == (
        1,
        True,
    )


def test_a_repair_keeps_the_comments(path):
    edit_file(path, "0.25", "0.125  # from the old system")
    edit_file(path, "0.875", "0.125")
    edit_file(path, "},\n]", "},  # nightly\n]")
    run_cli("restore", path)
    assert "0.25  # from the old system" in path.read_text()
    assert "},  # nightly" in path.read_text()


def test_reformatted_file_is_repaired(path):
    document = tomllib.loads(path.read_text())
    document["history"][0]["records"][-1]["epsilon"] = 0.125
    path.write_text(tomli_w.dumps(document))
    dptui.spend(path, "next", epsilon=0.5)
    shutil.rmtree(get_journal_path(path).parent)
    assert get_spent_epsilon(path) == 1.625


def test_dropping_a_spend_takes_a_reason_which_other_copies_accept(path, tmp_path):
    older = shutil.copy(path, tmp_path / "older.toml")
    path.write_text(TEXT)
    assert "--reason: missing" in run_cli("restore", path, "--forget").err
    assert run_cli("restore", path, "--forget", "--reason", "Made-up data").status == 0
    assert (
        get_spent_epsilon(path),
        get_discrepancy_kinds(path),
        get_discrepancy_kinds(path, "--since", older),
    ) == (0.25, [], [])
    assert "Made-up data" in run_cli("report", path).out


def test_one_reason_covers_one_of_two_identical_spends(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 2}, EARLIER, EARLIER))
    older = shutil.copy(path, tmp_path / "older.toml")
    path.write_text(build_session_toml({"epsilon": 2}, EARLIER))
    run_cli("restore", path, "--since", older, "--forget", "--reason", "Typed twice")
    assert get_discrepancy_kinds(path, "--since", older) == []
    edit_file(path, '"spent"', '"planned"')
    assert len(get_discrepancy_kinds(path, "--since", older)) == 1


def test_reverted_void_is_charged_until_explicit_restore(path):
    before = path.read_text()
    run_cli("void", path, "--id", "run-1", "--reason", "unsent")
    path.write_text(before)
    assert (get_discrepancy_kinds(path), get_spent_epsilon(path)) == (["missing"], 1.125)
    assert (
        "so its spend is charged" in run_cli("spend", path, "--name", "next", "--epsilon", 0.5).err
    )
    assert (get_discrepancy_kinds(path), get_spent_epsilon(path), "unsent" in path.read_text()) == (
        ["missing"],
        1.625,
        False,
    )
    assert run_cli("restore", path).status == 0
    assert (get_discrepancy_kinds(path), get_spent_epsilon(path)) == ([], 0.75)


def test_reverted_void_can_be_accepted_with_a_reason(path):
    before = path.read_text()
    run_cli("void", path, "--id", "run-1", "--reason", "unsent")
    path.write_text(before)
    assert run_cli("configure", path, "--reason", "It was published").status == 0
    run_cli("restore", path)
    assert (get_discrepancy_kinds(path), get_spent_epsilon(path)) == ([], 1.125)


def test_void_lost_together_with_its_spend_is_restored_with_it(path):
    run_cli("void", path, "--id", "run-1", "--reason", "unsent")
    path.write_text(TEXT)
    dptui.spend(path, "next", epsilon=0.5)
    assert (get_discrepancy_kinds(path), get_spent_epsilon(path)) == ([], 0.75)


def test_void_record_expires_when_its_typed_row_is_deleted(tmp_path):
    """The record is as version 2 of the format stores the void of a typed row."""
    path = write_session(tmp_path, "format = 2\n" + TEXT)
    (target,) = dptui.load(path).stored_ledger.compute_table_uids({"Earlier"}).values()
    void = f'{{ void = "v1", target = "{target}", name = "Earlier", reason = "unsent" }}'
    path.write_text(f"{path.read_text()}\n[[history]]\nrecords = [\n  {void},\n]\n")
    dptui.spend(path, "job", epsilon=1)
    assert get_spent_epsilon(path) == 1
    row = TEXT[TEXT.index("[[release]]") :]
    edit_file(path, row, "")
    dptui.restore(path, forget=True, reason="Tidied up")
    edit_file(path, "[budget]", f"{row}\n[budget]")
    assert (get_discrepancy_kinds(path), get_spent_epsilon(path)) == ([], 1.25)


def test_renamed_session_works_but_does_not_verify(path):
    renamed = path.rename(path.with_name("renamed.toml"))
    result = run_cli("verify", renamed, "--json")
    assert (result.status, result.json["ok"], result.json["compared"]) == (1, False, False)
    assert get_journal_path(path).parent.name in result.json["unverified"]
    dptui.spend(renamed, "next", epsilon=0.5)
    assert (get_discrepancy_kinds(renamed), get_spent_epsilon(renamed)) == ([], 1.625)


def test_verify_without_journal_passes_only_if_nothing_was_spent(tmp_path):
    assert dptui.verify(write_session(tmp_path, build_session_toml({"epsilon": 1}))).ok
    path = write_session(tmp_path, TEXT)
    assert not dptui.verify(path).ok
    dptui.restore(path)
    assert dptui.verify(path).ok


@pytest.mark.parametrize("flags", [("--epsilon", 1), ("--example", "clinic")])
def test_new_refuses_the_name_of_a_deleted_session(path, flags):
    path.unlink()
    result = run_cli("new", path, *flags)
    assert (result.status, "dptui restore" in result.err, path.exists()) == (2, True, False)
    run_cli("restore", path)
    assert get_spent_epsilon(path) == 1.125


def test_hard_linked_session_refuses_writes_under_either_name(path):
    link = path.with_name("link.toml")
    link.hardlink_to(path)
    for name in (path, link):
        result = run_cli("spend", name, "--name", "next", "--epsilon", 0.5)
        assert (result.status, "2 hard links" in result.err, get_spent_epsilon(name)) == (
            2,
            True,
            1.125,
        )
    link.unlink()
    path.with_name(f".{path.name}.0a1b2c3d.tmp").hardlink_to(path)  # left by a killed `new`
    assert run_cli("spend", path, "--name", "next", "--epsilon", 0.5).status == 0


@pytest.mark.parametrize("is_deleted", [True, False])
def test_deleted_or_emptied_file_is_restored(path, is_deleted):
    text = path.read_text()
    path.unlink() if is_deleted else path.write_text("")
    assert "dptui restore" in run_cli("status", path).err
    assert (run_cli("restore", path).status, path.read_text()) == (0, text)


def test_session_without_spends_has_no_journal(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 1}))
    dptui.add(path, "plan", epsilon=0.1)
    assert list(tmp_path.iterdir()) == [path]


def test_corrupt_journal_blocks_writes_until_forgotten(path):
    get_journal_path(path).write_text("[[")
    result = run_cli("status", path)
    assert (result.status, "Without its journal" in result.err) == (0, True)
    verification = run_cli("verify", path, "--json")
    assert (verification.status, verification.json["ok"]) == (1, False)
    assert str(get_journal_path(path)) in verification.json["journal_error"]
    assert dptui.load(path).journal_error == verification.json["journal_error"]
    assert run_cli("spend", path, "--name", "next", "--epsilon", 0.1).status == 2
    assert run_cli("restore", path, "--forget", "--reason", "Disk fault").status == 0
    assert "Disk fault" in path.read_text()
    assert run_cli("spend", path, "--name", "next", "--epsilon", 0.1).status == 0


def test_versions_of_one_spend_that_a_merge_has_left_both_count(path):
    (line,) = (line for line in path.read_text().splitlines(True) if '"job"' in line)
    edit_file(path, line, line.replace("0.875", "0.125") + line + line)
    assert get_spent_epsilon(path) == 1.25


@pytest.mark.parametrize(
    ("old", "new"), [('"job"', '"other"'), ("run-1", "run-2"), ('"job"', '"job", note = "Again"')]
)
def test_different_records_with_one_uid_are_charged_and_voided_separately(path, old, new):
    (line,) = (line for line in path.read_text().splitlines(True) if '"job"' in line)
    edit_file(path, line, line + line.replace(old, new) * 2)
    assert get_spent_epsilon(path) == 0.25 + 2 * 0.875
    dptui.void(path, dptui.load(path).releases[-1].uid, reason="Pasted twice")
    assert get_spent_epsilon(path) == 0.25 + 0.875


class TestSettings:
    @pytest.mark.parametrize("cap", [3, 30])
    def test_manual_cap_raise_awaits_a_reason_across_writes(self, path, tmp_path, cap):
        older = shutil.copy(path, tmp_path / "older.toml")
        edit_file(path, "epsilon = 2", f"epsilon = {cap}")
        for name in "ab":
            assert run_cli("spend", path, "--name", "large", "--epsilon", 1).status == 1
            assert "configure" in run_cli("spend", path, "--name", name, "--epsilon", 0.125).err
            assert (
                get_discrepancy_kinds(path)
                == get_discrepancy_kinds(path, "--since", older)
                == ["cap_raised"]
            )
            assert dptui.status(path)["epsilon_budget"] == 2
        assert f"epsilon = {cap}\n" in path.read_text()
        assert len(dptui.load(path).changes) == 1
        assert "edited by hand" in run_cli("report", path).out
        run_cli("configure", path, "--reason", "The board agreed")
        assert get_discrepancy_kinds(path) == get_discrepancy_kinds(path, "--since", older) == []
        assert run_cli("spend", path, "--name", "large", "--epsilon", 1).status == 0

    @pytest.mark.parametrize("flags", [["restore"], ["configure", "--epsilon=2", "--reason=Typo"]])
    def test_manual_cap_raise_can_be_undone(self, path, flags):
        before = path.read_text()
        edit_file(path, "epsilon = 2", "epsilon = 3")
        assert (run_cli(flags[0], path, *flags[1:]).status, path.read_text()) == (0, before)

    def test_each_cap_takes_its_own_minimum(self, path):
        edit_file(path, "epsilon = 2\ndelta = 1e-06", "epsilon = 1.5\ndelta = 1e-03")
        dptui.spend(path, "next", epsilon=0.125)
        assert dptui.load(path).budget[:3] == (Fraction(3, 2), None, Fraction(1, 10**6))

    def test_copy_has_the_stricter_cap(self, path):
        edit_file(path, "epsilon = 2", "epsilon = 3")
        file = SessionFile(path)
        file.read()
        assert tomllib.loads(file.reconciled_text)["budget"]["epsilon"] == 2

    @pytest.mark.parametrize(
        ("old", "new", "expected_status"),
        [
            ("epsilon = 1\n", "epsilon = 1.75\n", 1),
            ('tag = "team"', 'tag = "team"\nresets = "day"', 1),
            ('tag = "team"', 'tag = "team"\nby = "nobody"', 1),
            ('"Team"\ntag = "team"\nepsilon = 1', '"TEAM"\ntag = "team"\nepsilon = 2', 1),
            ('"Team"\ntag = "team"', '"Other"\ntag = "other"', 1),
            ('[[limit]]\nname = "Team"\ntag = "team"\nepsilon = 1\n', "", 1),
            ('tag = "team"', 'tag = "other"', 2),
            ("epsilon = 1\n", "share = 1\n", 2),
        ],
    )
    def test_manually_loosened_limit_awaits_a_reason(self, path, old, new, expected_status):
        dptui.configure(path, limit="Team", tag="team", epsilon=1, reason="Agreed")
        edit_file(path, old, new)
        run_cli("add", path, "--name", "plan", "--epsilon", 0.01)
        spend = ("spend", path, "--name", "next", "--epsilon", 0.25, "--tags", "team/a")
        assert (run_cli(*spend).status, get_discrepancy_kinds(path)) == (
            expected_status,
            ["cap_raised"],
        )
        dptui.configure(path, reason="Agreed again")
        if "resets" not in new:  # the earlier spend is in today's allowance too
            assert run_cli(*spend).status == 0
        assert get_discrepancy_kinds(path) == []

    def test_cap_in_another_unit_blocks_writes_until_configured(self, tmp_path):
        path = write_session(
            tmp_path, build_session_toml({"epsilon": 2, "delta": 1e-6, "accounting": "zcdp"})
        )
        dptui.spend(path, "job", rho=0.01)
        edit_file(path, "epsilon = 2", "rho = 5")
        spend = ("spend", path, "--name", "next", "--rho", 1)
        assert "writes are blocked" in run_cli(*spend).err
        assert run_cli(*spend).status == 2
        dptui.configure(path, rho=5, reason="The board agreed")
        assert (run_cli(*spend).status, get_discrepancy_kinds(path)) == (0, [])

    @pytest.mark.parametrize("is_manual", [True, False])
    def test_appearances_raised_and_lowered_refund_nothing(self, tmp_path, is_manual):
        path = write_session(tmp_path, build_session_toml({"epsilon": 2}, appearances=1))
        dptui.spend(path, "first", epsilon=0.125)
        if is_manual:
            edit_file(path, "appearances = 1", "appearances = 4")
            dptui.add(path, "plan", epsilon=0.01)
        else:
            dptui.configure(path, appearances=4, reason="Found repeat visits")
        dptui.configure(path, appearances=1, reason="Deduplicated")
        dptui.spend(path, "second", epsilon=0.25)
        shutil.rmtree(get_journal_path(path).parent)
        assert get_spent_epsilon(path) == 4 * 0.125 + 0.25

    def test_manually_lowered_appearances_await_a_reason(self, tmp_path):
        path = write_session(tmp_path, build_session_toml({"epsilon": 2}, appearances=4))
        dptui.spend(path, "first", epsilon=0.125)
        edit_file(path, "[dataset]\nappearances = 4", "[dataset]\nappearances = 1")
        dptui.spend(path, "second", epsilon=0.125)
        dptui.configure(path, reason="Deduplicated")
        dptui.spend(path, "third", epsilon=0.125)
        assert (get_discrepancy_kinds(path), get_spent_epsilon(path)) == ([], (4 + 4 + 1) * 0.125)

    def test_an_old_buffer_does_not_undo_a_lower_cap_or_a_new_limit(self, path):
        before, audit_info = path.read_text(), AuditInfo.now()
        limits = [read_limit({"name": "All", "epsilon": 1.25})]
        file = SessionFile(path)
        file.commit(lambda s: set_budget(s, s.budget._replace(epsilon=1), "cut", audit_info))
        file.commit(lambda session: set_limits(session, limits, "agreed", audit_info))
        path.write_text(before)
        session = dptui.load(path)
        assert (session.budget.epsilon, list(session.limits)) == (1, limits)

    @pytest.mark.parametrize(
        "line",
        ['accounting = "zcdp"', 'per = "month"', 'delta = 1e-06\n[dataset]\nadjacency = "replace"'],
    )
    def test_locked_settings_cannot_be_edited_in_copy(self, path, line):
        edit_file(path, "delta = 1e-06", line if "delta" in line else f"delta = 1e-06\n{line}")
        shutil.rmtree(get_journal_path(path).parent)
        assert "is locked" in run_cli("status", path).err

    def test_stale_buffer_does_not_restore_other_accountant(self, path):
        path.write_text(build_session_toml({"epsilon": 2, "delta": 1e-6, "accounting": "zcdp"}))
        run_cli("restore", path)
        assert (dptui.load(path).budget.accounting, get_spent_epsilon(path)) == ("basic", 1.125)

    def test_an_old_buffer_does_not_shrink_a_frozen_plan(self, tmp_path):
        budget = {"epsilon": 3, "delta": 1e-6, "accounting": "fixed-plan"}
        noise = {"name": "a", "mechanism": "gaussian", "sigma": 10, "sensitivity": 1}
        path = write_session(tmp_path, build_session_toml(budget, noise | {"count": 16}))
        expected_total = dptui.status(dptui.spend(path, "a"))["epsilon_projected"]
        path.write_text(build_session_toml(budget, noise | {"count": 9}))
        run_cli("restore", path)
        assert dptui.status(path)["epsilon_projected"] == expected_total

    def test_a_chosen_order_is_kept_in_the_lock(self, tmp_path):
        text = "format = 2\n" + build_session_toml(
            {"epsilon": 3, "delta": 1e-6, "accounting": "rdp"}
        )
        path = write_session(tmp_path, text)
        order = dptui.spend(path, "a", mechanism="gaussian", sigma=10, sensitivity=1).budget.order
        assert path.read_text().startswith(text)
        path.write_text(text)
        assert dptui.spend(path, "b", epsilon=0.5).budget.order == order > 1

    def test_table_spend_keeps_dataset_settings_of_first_write(self, tmp_path):
        training = {"mechanism": "dp-sgd", "batches": "poisson", "noise_multiplier": 2}
        training |= {"status": "spent", "batch_size": 10, "steps": 10, "delta": 1e-9}
        text = build_session_toml(
            {"epsilon": 9, "delta": 1e-3}, EARLIER, training, records=100, appearances=2
        )
        path = write_session(tmp_path, text)
        before = get_spent_epsilon(path)
        dptui.add(path, "plan", epsilon=0.1)
        edit_file(path, "records = 100\nappearances = 2", "records = 9000\nappearances = 1")
        assert get_discrepancy_kinds(path) == ["cap_raised"]
        shutil.rmtree(get_journal_path(path).parent)
        assert get_spent_epsilon(path) == before
