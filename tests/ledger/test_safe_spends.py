"""New spends: their sensitivity, data window, allowance, tags, part and user."""

import datetime as dt
import os
import pwd

import pytest

import dptui
from dptui.model.identity import compute_release_signature
from dptui.storage.journal import get_journal_path
from tests.support import build_session, build_session_toml, run_cli, write_session

MONTHLY_LIMIT = '[[limit]]\nname = "Monthly"\nepsilon = 1\nresets = "month"\n'
NIGHTLY = {
    "name": "Nightly",
    "epsilon": 1,
    "count": 30,
    "date": "2027-03-01",
    "repeat": "daily",
    "reads": "last day",
}


@pytest.fixture
def create_session(tmp_path):
    def create_file(budget, *releases, extra="", **dataset):
        return write_session(tmp_path, build_session_toml(budget, *releases, **dataset) + extra)

    return create_file


def get_spent(path, **keys):
    return dptui.status(path, **keys)["epsilon_spent"]


def get_last_window(session):
    return str(session.releases[-1].reads)


class TestSensitivity:
    @pytest.mark.parametrize(
        "keys",
        [
            {"mechanism": "laplace", "scale": 1000},
            {"mechanism": "discrete-laplace", "scale": 1000, "together": 2},
            {"mechanism": "laplace", "scale": 1000, "epsilon": 0.0001},
            {"mechanism": "laplace", "scale": 10, "threshold": 200},
            {"mechanism": "laplace", "scale": 10, "sample": "fresh", "sampling_rate": 0.1},
            {"mechanism": "gaussian", "sigma": 1000, "delta": 1e-7},
            {"mechanism": "gaussian", "sigma": 1000, "epsilon": 1, "delta": 1e-7},
            {"mechanism": "discrete-gaussian", "sigma": 1000, "delta": 1e-7},
        ],
    )
    def test_noise_level_requires_sensitivity(self, create_session, keys):
        path = create_session({"epsilon": 9, "delta": 1e-5}, {"name": "planned", **keys})
        for name, request in [
            ("new", keys),
            ("new", keys | {"over_budget_reason": "published in error"}),
            ("planned", {}),
            ("planned", keys),
        ]:
            with pytest.raises(dptui.InputError, match="sensitivity: missing"):
                dptui.spend(path, name, **request)
        dptui.spend(path, "new", **keys, sensitivity=1)
        assert dptui.record(path, "planned", sensitivity=1).answer == (1, 1)

    def test_sensitivity_completes_a_planned_row(self, create_session):
        path = create_session(
            {"epsilon": 1}, {"name": "Pay", "mechanism": "laplace", "scale": 1000}
        )
        session = dptui.spend(path, "Pay", sensitivity=500)
        assert (get_spent(path), session.get_releases_by_status("planned")) == (0.5, [])

    def test_sensitivity_cannot_contradict_the_planned_one(self, create_session):
        row = {"name": "Pay", "mechanism": "laplace", "scale": 1000, "sensitivity": 500}
        with pytest.raises(dptui.InputError, match="differs from the 500"):
            dptui.spend(create_session({"epsilon": 1}, row), "Pay", sensitivity=1)

    @pytest.mark.parametrize(
        "keys",
        [
            {"mechanism": "laplace", "epsilon": "1/3"},
            {"mechanism": "gaussian", "epsilon": 0.3, "delta": 1e-7},
            {"mechanism": "gaussian", "rho": 0.003, "delta": 1e-7},
            {"mechanism": "laplace", "scale": 10, "threshold": 200, "cells": 1},
        ],
    )
    def test_stated_guarantee_needs_no_sensitivity(self, create_session, keys):
        path = create_session({"epsilon": 9, "delta": 1e-5}, {"name": "planned", **keys})
        assert dptui.record(path, "planned").recorded
        assert dptui.record(path, "new", **keys).recorded

    def test_allocation_by_margin_does_not_state_an_epsilon(self, create_session):
        row = {"name": "Pay", "mechanism": "laplace", "epsilon": 0.5, "target_margin": 3000}
        path = create_session({"epsilon": 1}, row)
        assert run_cli("allocate", path, "--how", "margins").status == 0
        with pytest.raises(dptui.InputError, match="sensitivity: missing"):
            dptui.spend(path, "Pay")

    def test_stored_spend_keeps_one_and_is_reported_as_assumed(self, create_session):
        path = create_session(
            {"epsilon": 1}, {"status": "spent", "mechanism": "laplace", "scale": 4}
        )
        assert get_spent(path) == 0.25
        assert "1 (assumed)" in dptui.report(path).replace("\\", "")

    def test_stating_one_keeps_the_stored_digest(self):
        row = {"mechanism": "laplace", "scale": 4}
        assumed, stated = build_session({"epsilon": 1}, row, row | {"sensitivity": 1}).releases
        assert assumed.terms != stated.terms
        assert compute_release_signature(assumed) == compute_release_signature(stated)

    def test_stating_one_after_the_freeze_adds_no_cost(self, create_session):
        rows = [{"name": "a", "epsilon": 0.1}, {"name": "b", "mechanism": "gaussian", "sigma": 9}]
        path = create_session({"epsilon": 1, "delta": 1e-6, "accounting": "fixed-plan"}, *rows)
        dptui.spend(path, "a")
        frozen_epsilon = dptui.status(path)["epsilon_projected"]
        dptui.spend(path, "b", sensitivity=1)
        assert dptui.status(path)["epsilon_projected"] == frozen_epsilon


class TestRepeat:
    def test_new_repeat_requires_count(self, create_session):
        path = create_session(
            {"epsilon": 1}, {"name": "once", "epsilon": 0.1, "date": "2027-01-31"}
        )
        with pytest.raises(dptui.InputError, match="count: missing"):
            dptui.add(path, "new", epsilon=0.1, date="2027-01-31", repeat="monthly")
        with pytest.raises(dptui.InputError, match="count: missing"):
            dptui.edit(path, "once", repeat="monthly")

    def test_stored_repeat_without_count_opens_and_is_a_finding(self, create_session):
        row = {"name": "m", "epsilon": 0.1, "date": "2027-01-31", "repeat": "monthly"}
        path = create_session({"epsilon": 1}, row)
        assert "single-repeat" in [finding.kind for finding in dptui.review(path)]
        assert dptui.edit(path, "m", note="edited").saved


class TestDataWindow:
    def test_planned_rolling_window_needs_no_date_on_its_day(self, create_session, set_time):
        set_time("2027-03-01T02:00")
        session = dptui.spend(create_session({"epsilon": 1, "per": "day"}, NIGHTLY), "Nightly")
        assert get_last_window(session) == "2027-02-28"

    @pytest.mark.parametrize(
        ("keys", "expected"),
        [
            ({"date": "2027-03-01"}, "2027-02-28"),
            ({"date": "2027-03-05"}, "2027-03-04"),
            ({"reads": "2027-03-03"}, "2027-03-03"),
            ({"reads": "last day"}, "2027-03-04"),
        ],
    )
    def test_late_rolling_window_requires_date_or_reads(
        self, create_session, set_time, keys, expected
    ):
        set_time("2027-03-05T02:00")
        path = create_session({"epsilon": 1, "per": "day"}, NIGHTLY)
        with pytest.raises(dptui.InputError, match=r"2027-02-28 on the planned.*2027-03-04 today"):
            dptui.spend(path, "Nightly")
        assert get_last_window(dptui.spend(path, "Nightly", id="run", **keys)) == expected
        assert dptui.record(path, "Nightly", id="run", retry=True, **keys).is_retry

    def test_window_that_depends_on_the_zone_requires_timezone(self, create_session, set_time):
        set_time("2027-03-01T23:30", "Europe/Berlin")
        keys = {"epsilon": 1, "reads": "last day"}
        with pytest.raises(dptui.InputError, match=r"2027-02-28 or 2027-03-01.*timezone"):
            dptui.spend(create_session({"epsilon": 1, "per": "day"}), "n", **keys)
        for timezone, expected in [("europe/berlin", "2027-03-01"), ("UTC", "2027-02-28")]:
            path = create_session({"epsilon": 1, "per": "day", "timezone": timezone})
            assert get_last_window(dptui.spend(path, "n", **keys)) == expected

    @pytest.mark.parametrize("budget", [{}, {"timezone": "Europe/Berlin"}])
    def test_everything_so_far_includes_the_local_date(self, create_session, set_time, budget):
        set_time("2027-12-31T23:30", "Europe/Berlin")
        path = create_session({"epsilon": 1, "per": "year", **budget})
        dptui.spend(path, "all", epsilon=0.5)
        assert get_spent(path, period="2028") == 0.5

    @pytest.mark.parametrize("keys", [{}, {"reads": "2024.."}])
    @pytest.mark.parametrize("plan", [[], [{"name": "all", "epsilon": 0.5, "date": "2025-12-31"}]])
    def test_backdating_does_not_narrow_the_data(self, create_session, set_time, keys, plan):
        set_time("2027-01-08T12:00")
        path = create_session({"epsilon": 1, "per": "year"}, *plan)
        dptui.spend(path, "all", epsilon=0.5, date="2025-12-31", id="x", **keys)
        assert [get_spent(path, period=year) for year in ("2027", "2028")] == [0.5, 0]
        assert dptui.record(path, "all", date="2025-12-31", id="x", retry=True, **keys).is_retry

    @pytest.mark.parametrize(
        "keys", [{"reads": "2072"}, {"reads": "last day", "date": "2027-01-10"}]
    )
    def test_data_cannot_start_in_the_future(self, create_session, set_time, keys):
        set_time("2027-01-08T12:00")
        with pytest.raises(dptui.InputError, match="starts after today, 2027-01-08"):
            dptui.spend(create_session({"epsilon": 1, "per": "day"}), "typo", epsilon=1, **keys)

    def test_imported_data_cannot_start_in_the_future(self, create_session, tmp_path):
        (table := tmp_path / "log.csv").write_text("name,status,epsilon,reads\na,spent,1,2072\n")
        with pytest.raises(dptui.InputError, match="2072 starts after today"):
            dptui.import_table(create_session({"epsilon": 1, "per": "year"}), table)

    def test_due_today_follows_the_timezone(self, create_session, set_time):
        set_time("2027-03-01T23:30")
        for timezone, expected in [("UTC", 1), ("Asia/Tokyo", 2)]:
            path = create_session({"epsilon": 99, "timezone": timezone}, NIGHTLY)
            assert len(dptui.list_releases(path, due="today")) == expected

    @pytest.mark.parametrize("name", ["Europe/Berln", "localtime", "../etc", "Europe"])
    def test_unknown_timezone_is_refused(self, name):
        with pytest.raises(dptui.InputError, match="not an IANA time zone"):
            build_session({"epsilon": 1, "timezone": name})


class TestAllowance:
    @pytest.mark.parametrize("date", ["2026-11-01", "2061-11-01"])
    @pytest.mark.parametrize("plan", [[], [{"name": "b", "epsilon": 1}]])
    def test_stated_date_does_not_select_the_allowance(self, create_session, set_time, date, plan):
        set_time("2027-01-08T12:00")
        path = create_session({"epsilon": 9}, *plan, extra=MONTHLY_LIMIT)
        dptui.spend(path, "b", epsilon=1, date=date)
        with pytest.raises(dptui.OverBudgetError, match="2027-01"):
            dptui.spend(path, "c", epsilon=0.1)
        set_time("2027-02-01T00:00")
        assert dptui.record(path, "c", epsilon=1).recorded

    def test_planned_spends_use_past_allowances_but_no_future_one(self, create_session, set_time):
        set_time("2027-01-08T12:00")
        row = {"name": "m", "epsilon": 1, "count": 3, "date": "2026-12-05", "repeat": "monthly"}
        path = create_session({"epsilon": 9}, row, extra=MONTHLY_LIMIT)
        with pytest.raises(dptui.OverBudgetError):
            dptui.spend(path, "m", count=3)
        dptui.spend(path, "m", count=2)
        with pytest.raises(dptui.OverBudgetError, match="2027-01"):
            dptui.spend(path, "m")

    def test_allowance_follows_the_timezone(self, create_session, set_time):
        path = create_session({"epsilon": 9, "timezone": "America/New_York"}, extra=MONTHLY_LIMIT)
        set_time("2027-01-15T12:00")
        dptui.spend(path, "a", epsilon=0.5)
        set_time("2027-02-01T03:00")  # still January in New York
        dptui.spend(path, "b", epsilon=0.5)
        current = dptui.status(path)["limits"]["Monthly"]["current"]
        assert (current["window"], current["epsilon_spent"]) == ("2027-01", 1)


class TestGuard:
    FINANCE_LIMIT = '[[limit]]\nname = "Finance"\ntag = "finance"\nepsilon = 0.5\n'
    REGIONS = '[partitions]\nregion = ["north", "south"]\n'

    @pytest.mark.parametrize("keys", [{"tags": "urgent"}, {"epsilon": 0.39}, {"count": 3}])
    def test_spend_keeps_the_tags_of_its_planned_row(self, create_session, keys):
        row = {"name": "F", "epsilon": 0.4, "count": 3, "tags": ["finance"]}
        path = create_session({"epsilon": 9}, row, extra=self.FINANCE_LIMIT)
        dptui.spend(path, "F")
        with pytest.raises(dptui.OverBudgetError, match="Finance"):
            dptui.spend(path, "F", **({"epsilon": 0.4} | keys))

    @pytest.mark.parametrize(
        ("accounting", "status", "name"),
        [("basic", "planned", "typo"), ("basic", "spent", "ok"), ("fixed-plan", "planned", "ok")],
    )
    def test_typed_part_must_be_declared(self, create_session, accounting, status, name):
        typo = {"name": "typo", "status": status, "epsilon": 1, "part": "region/nort"}
        ok = {"name": "ok", "epsilon": 1, "part": "region/north"}
        budget = {"epsilon": 1, "delta": 1e-6, "accounting": accounting}
        path = create_session(budget, typo, ok, extra=self.REGIONS)
        for operation in (lambda: dptui.spend(path, name), lambda: dptui.approve(path)):
            with pytest.raises(dptui.InputError, match='did you mean "region/north"'):
                operation()

    def test_confirmed_part_is_declared(self, create_session):
        path = create_session({"epsilon": 1}, extra=self.REGIONS)
        dptui.add(path, "east", epsilon=1, part="region/east", new_part=True)
        assert dptui.spend(path, "east").partitions == {"region": ("north", "south", "east")}

    @pytest.mark.parametrize("keys", [{}, {"by": "someone"}])
    def test_user_limit_follows_the_os_account(self, create_session, monkeypatch, tmp_path, keys):
        account = pwd.getpwuid(os.getuid()).pw_name
        path = create_session(
            {"epsilon": 9}, extra=f'[[limit]]\nname="Own"\nby="{account}"\nepsilon=1\n'
        )
        monkeypatch.setenv("LOGNAME", "someone")
        (spend,) = dptui.spend(path, "a", epsilon=1, **keys).releases
        assert (spend.by, spend.account) == ("someone", account)
        with pytest.raises(dptui.OverBudgetError, match="Own"):
            dptui.spend(path, "b", epsilon=0.1, **keys)
        (table := tmp_path / "log.csv").write_text("name,status,epsilon,by\nc,spent,1,other\n")
        with pytest.raises(dptui.OverBudgetError, match="Own"):
            dptui.import_table(path, table)
        dptui.approve(path, **keys)
        assert dptui.load(path).approvals[0].account == account

    def test_account_is_not_written_when_it_is_the_user(self, create_session, monkeypatch):
        monkeypatch.setenv("LOGNAME", pwd.getpwuid(os.getuid()).pw_name)
        dptui.spend(path := create_session({"epsilon": 1}), "a", epsilon=1)
        assert "account =" not in path.read_text()

    def test_overspent_ledger_cannot_be_approved(self, create_session):
        path = create_session({"epsilon": 1}, {"status": "spent", "epsilon": 5})
        with pytest.raises(dptui.OverBudgetError, match="overspent"):
            dptui.approve(path)


@pytest.mark.parametrize("format", ["markdown", "html"])
@pytest.mark.parametrize(("adjacency", "is_shown"), [("add-remove", False), ("replace", True)])
def test_report_shows_the_record_count_only_if_it_is_public(
    create_session, format, adjacency, is_shown
):
    training = {"mechanism": "dp-sgd", "batches": "poisson", "noise_multiplier": 9}
    training |= {"batch_size": 256, "steps": 10, "delta": 1e-6}
    study = {"mechanism": "laplace", "epsilon": 0.1, "study": "quantities 1; subjects 20417; f 0.1"}
    path = create_session(
        {"epsilon": 3, "delta": 1e-3}, training, study, records=20416, adjacency=adjacency
    )
    dptui.approve(path)
    path.write_text(path.read_text().replace("records = 20416", "records = 20417", 1))
    report = dptui.report(path, format).replace(",", "")
    assert ["20416" in report, "20417" in report] == [is_shown, is_shown]


def test_set_time_fixture_controls_the_recorded_time(create_session, set_time):
    set_time("2031-05-06T07:08")
    (spend,) = dptui.spend(create_session({"epsilon": 1}), "a", epsilon=1).releases
    assert spend.at == dt.datetime(2031, 5, 6, 7, 8, tzinfo=dt.UTC)


def test_unreadable_journal_is_in_status_review_and_report(create_session):
    dptui.spend(path := create_session({"epsilon": 1}), "a", epsilon=0.5)
    get_journal_path(path).write_text("not a session")
    with pytest.warns(dptui.JournalWarning):
        assert dptui.status(path)["journal_error"]
        assert dptui.review(path)[0].kind == "journal"
        assert "The journal cannot be read" in dptui.report(path)
        with pytest.raises(dptui.InputError, match="journal"):
            dptui.spend(path, "b", epsilon=0.1, dry_run=True)


def test_cap_raised_by_hand_is_pending_in_status_and_review(create_session):
    dptui.spend(path := create_session({"epsilon": 1}), "a", epsilon=0.5)
    path.write_text(path.read_text().replace("epsilon = 1\n", "epsilon = 10\n"))
    with pytest.warns(dptui.JournalWarning):
        status = dptui.status(path)
        assert (status["epsilon_budget"], len(status["pending"])) == (1, 1)
        assert dptui.review(path)[0].kind == "pending"


def test_report_withholds_a_configured_record_count(create_session):
    path = create_session({"epsilon": 1}, records=20416)
    dptui.configure(path, records=20417, reason="recounted")
    assert "2041" not in dptui.report(path).replace(",", "").partition("SHA-256")[0]


def test_exported_spend_keeps_its_assumed_sensitivity(create_session, tmp_path):
    source = create_session({"epsilon": 1}, {"status": "spent", "mechanism": "laplace", "scale": 4})
    dptui.export(source, table := tmp_path / "export.csv")
    dptui.import_table(target := create_session({"epsilon": 1}), table)
    assert get_spent(target) == 0.25
    table.write_text("name,status,mechanism,scale\nother,spent,laplace,4\n")
    with pytest.raises(dptui.InputError, match="sensitivity"):
        dptui.import_table(target, table)


def test_report_withholds_the_count_in_step_counts_and_altered_spends(create_session):
    path = create_session({"epsilon": 9, "delta": 1e-5}, records=20417)
    keys = {"batches": "poisson", "noise_multiplier": 2, "batch_size": 1, "epochs": 1}
    dptui.spend(path, "model", mechanism="dp-sgd", delta=1e-7, **keys)
    path.write_text(path.read_text().replace("records = 20417", "records = 20418"))
    with pytest.warns(dptui.JournalWarning):
        report = dptui.report(path).replace(",", "").partition("SHA-256")[0]
    assert "was altered: records" in report
    assert "2041" not in report


def test_imported_time_does_not_select_a_future_allowance(create_session, tmp_path):
    dptui.spend(path := create_session({"epsilon": 9}, extra=MONTHLY_LIMIT), "a", epsilon=1)
    (table := tmp_path / "log.csv").write_text("name,epsilon,at\nx,1,2961-01-01T00:00:00Z\n")
    with pytest.raises(dptui.OverBudgetError, match="Monthly"):
        dptui.import_table(path, table, status="spent")


def test_timezone_edited_by_hand_waits_for_its_reason(create_session, set_time):
    set_time("2027-01-31T15:00")
    path = create_session({"epsilon": 9, "timezone": "UTC"}, extra=MONTHLY_LIMIT)
    dptui.spend(path, "a", epsilon=1)
    path.write_text(path.read_text().replace('"UTC"', '"Pacific/Kiritimati"'))
    with pytest.warns(dptui.JournalWarning), pytest.raises(dptui.OverBudgetError):
        dptui.spend(path, "b", epsilon=1)
    dptui.configure(path, reason="The office has moved")
    assert dptui.record(path, "b", epsilon=1).recorded


def test_tags_select_among_planned_rows_with_same_name(create_session):
    rows = [{"name": "F", "epsilon": 0.4, "tags": [tag]} for tag in ("finance", "hr")]
    path = create_session({"epsilon": 9}, *rows, extra=TestGuard.FINANCE_LIMIT)
    with pytest.raises(dptui.InputError, match="tags: missing"):
        dptui.spend(path, "F", epsilon=0.41)
    assert dptui.spend(path, "F", tags="hr, urgent").releases[-1].tags == ("hr", "urgent")
