"""Admission checks other than the total budget, and slot assignment in a frozen plan."""

import math

import pytest

import dptui
from dptui.accounting.balance import Balance
from dptui.accounting.schedule import (
    find_first_violating_release,
    get_running_total,
    is_release_over_cap,
)
from dptui.ledger.admission import collect_change_notices
from dptui.ledger.name_checks import NewPartError, list_part_paths
from tests.support import build_session, build_session_toml, parse_session, run_cli, write_session

FIXED = {"epsilon": 3, "delta": 1e-5, "accounting": "fixed-plan"}
RUN = {"mechanism": "dp-sgd", "batches": "poisson", "noise_multiplier": 1.1, "sampling_rate": 0.01}


def format_limit_toml(**keys):
    return "\n[[limit]]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items())


def run_spend(path, epsilon, *flags):
    return run_cli("spend", path, "--name", f"ad hoc {flags}", "--epsilon", epsilon, *flags)


class TestPartitions:
    @pytest.mark.parametrize(
        ("part", "hint"),
        [
            ("region/nroth", 'did you mean "Region/North"'),
            ("region/all", "so far there"),
            ("region/north/city/olso", 'did you mean "Region/North/city/oslo"'),
        ],
    )
    def test_new_partition_requires_confirmation(self, tmp_path, part, hint):
        path = write_session(
            tmp_path,
            build_session_toml({"epsilon": 1}, {"epsilon": 1, "part": "Region/North/city/oslo"}),
        )
        with pytest.raises(NewPartError, match=hint):
            dptui.spend(path, "a", epsilon=1, part=part)
        assert run_spend(path, 1, "--part", part, "--new-part").status == 0

    def test_declared_partitions_are_accepted(self, tmp_path):
        path = write_session(
            tmp_path, build_session_toml({"epsilon": 1}) + '[partitions]\nsite = ["a", "b"]\n'
        )
        assert list_part_paths(dptui.load(path)) == ["site/a", "site/b"]
        assert [run_spend(path, 1, "--part", f"site/{x}").status for x in "cAb"] == [2, 0, 0]

    def test_new_partitioning_is_reported_once(self):
        rows = [{"epsilon": 1, "part": f"site/{name}"} for name in "ab"]
        empty, one, two = (build_session({"epsilon": 1}, *rows[:n]) for n in range(3))
        assert "different people" in collect_change_notices(empty, one)[0]
        assert collect_change_notices(one, two) == []


class TestLimits:
    def test_user_limit_applies_only_to_that_user(self, tmp_path):
        path = write_session(
            tmp_path,
            build_session_toml({"epsilon": 2})
            + format_limit_toml(name="Ann", by="ann", share="25%"),
        )
        refused = run_spend(path, 0.6, "--by", "Ann", "--json")
        assert (refused.status, refused.json["limit"]) == (1, "Ann")
        assert run_spend(path, 0.6, "--by", "bob").status == 0

    def test_limit_covers_nested_tag_and_rejects_typo(self, tmp_path):
        path = write_session(
            tmp_path,
            build_session_toml({"epsilon": 2})
            + format_limit_toml(name="A", tag="team/audit", epsilon=1),
        )
        assert run_spend(path, 1.5, "--tags", "Team/Audit/emea").status == 1
        assert 'did you mean "team/audit"' in run_spend(path, 1, "--tags", "team/adit").err
        assert run_spend(path, 1, "--tags", "dataset/claims").status == 2

    def test_limit_applies_per_period(self, tmp_path):
        text = build_session_toml({"epsilon": 3, "per": "year"}) + format_limit_toml(
            name="All", epsilon=1
        )
        path = write_session(tmp_path, text)
        assert [run_spend(path, 1, "--reads", x).status for x in (2020, 2021)] == [0, 0]
        assert '"All" on the data of 2021' in run_spend(path, 0.1, "--reads", "2021-05").err

    def test_an_overspent_period_or_allowance_does_not_block_another(self, tmp_path):
        over = {"epsilon": 5, "status": "spent", "reads": "2020", "date": "2021-01-05"}
        text = build_session_toml({"epsilon": 3, "per": "year"}, over) + format_limit_toml(
            name="M", epsilon=1, resets="month"
        )
        path = write_session(tmp_path, text)
        assert run_spend(path, 1, "--reads", 2021, "--date", "2022-01-05").status == 0
        assert run_spend(path, 1, "--reads", 2020, "--date", "2022-02-05").status == 1

    def test_plan_over_limit_reports_violating_row(self):
        rows = [{"epsilon": 0.6, "tags": "team/a", "date": f"2031-0{n}-01"} for n in (3, 1)]
        balance = Balance(
            parse_session(
                build_session_toml({"epsilon": 9}, *rows)
                + format_limit_toml(name="A", tag="team/a", epsilon=1)
            )
        )
        assert (balance.projected.fits, balance.first_violation.limit.name) == (True, "A")
        assert find_first_violating_release(balance) is balance.rows[0]
        assert [is_release_over_cap(balance, row) for row in balance.rows] == [True, False]
        assert [float(get_running_total(balance, n).epsilon) for n in (1, 2)] == [1.2, 0.6]

    def test_rho_limit_requires_zcdp(self):
        with pytest.raises(dptui.InputError, match='limit "R"'):
            Balance(
                parse_session(
                    build_session_toml({"epsilon": 9}) + format_limit_toml(name="R", rho=1)
                )
            )


class TestReserved:
    RESERVED_ROW = {"name": "Regulator", "epsilon": 0.8, "reserved": True}  # noqa: RUF012

    def test_reservation_applies_only_where_row_is_charged(self, tmp_path):
        path = write_session(
            tmp_path,
            build_session_toml(
                {"epsilon": 1, "per": "year"}, self.RESERVED_ROW | {"reads": "2020"}
            ),
        )
        assert 'reserved for "Regulator"' in run_spend(path, 0.3, "--reads", "2020-06").err
        assert run_spend(path, 1, "--reads", 2021).status == 0

    def test_overcommitted_reserved_rows_can_be_spent_as_planned(self, tmp_path):
        path = write_session(
            tmp_path,
            build_session_toml(
                {"epsilon": 1}, self.RESERVED_ROW, self.RESERVED_ROW | {"name": "Other"}
            ),
        )
        assert run_spend(path, 0.1).status == 1
        assert run_cli("spend", path, "--name", "Regulator").status == 0

    def test_spend_reports_that_plan_exceeds_budget(self, tmp_path):
        path = write_session(tmp_path, build_session_toml({"epsilon": 1}, {"epsilon": 0.8}))
        result = run_spend(path, 0.3)
        assert result.status == 0
        assert "The plan no longer fits" in result.out + result.err


class TestPlanSlots:
    def write_frozen_session(self, tmp_path, *rows):
        path = write_session(
            tmp_path, build_session_toml(FIXED, {"name": "First", "epsilon": 0.01}, *rows)
        )
        dptui.spend(path, "First")
        return path, dptui.status(path)["epsilon_projected"]

    def test_dominated_release_uses_its_slot_once(self, tmp_path):
        path, planned = self.write_frozen_session(
            tmp_path, {"name": "Sums", "mechanism": "laplace", "epsilon": 1}
        )
        dptui.spend(path, "Sums", mechanism="laplace", epsilon=0.5)
        assert dptui.status(path)["epsilon_projected"] == planned
        dptui.spend(path, "Sums", mechanism="laplace", epsilon=0.5)
        assert dptui.status(path)["epsilon_projected"] == pytest.approx(planned + 0.5)

    @pytest.mark.parametrize(("name", "epsilon"), [("Other", 0.5), ("Sums", 1.5)])
    def test_different_name_or_less_noise_is_unplanned(self, tmp_path, name, epsilon):
        path, planned = self.write_frozen_session(
            tmp_path, {"name": "Sums", "mechanism": "laplace", "epsilon": 1}
        )
        dptui.spend(path, name, mechanism="laplace", epsilon=epsilon)
        assert dptui.status(path)["epsilon_projected"] == pytest.approx(planned + epsilon)

    def test_partial_runs_consume_planned_steps(self, tmp_path):
        path, planned = self.write_frozen_session(tmp_path, RUN | {"name": "Model", "steps": 1000})
        for noise, steps in ((1.1, 400), (1.3, 500), (1.1, 100)):
            dptui.spend(path, "Model", **RUN | {"noise_multiplier": noise, "steps": steps})
        assert dptui.status(path)["epsilon_projected"] == planned
        with pytest.raises(dptui.InputError, match="not in the frozen plan"):
            dptui.spend(path, "Model", **RUN, steps=1)

    def test_first_partial_run_freezes_all_steps(self, tmp_path):
        path = write_session(
            tmp_path, build_session_toml(FIXED, RUN | {"name": "Model", "steps": 1000})
        )
        planned = dptui.status(path)["epsilon_projected"]
        for _ in range(2):
            dptui.spend(path, "Model", **RUN, steps=500)
        assert dptui.status(path)["epsilon_projected"] == planned

    @pytest.mark.filterwarnings("ignore")
    def test_frozen_plan_is_restored_after_stale_overwrite(self, tmp_path):
        text = build_session_toml(
            FIXED, {"name": "First", "mu": 0.3}, {"name": "Second", "mu": 0.3}
        )
        path = write_session(tmp_path, text)
        dptui.spend(path, "First")
        planned = dptui.status(path)["epsilon_projected"]
        path.write_text(build_session_toml(FIXED))
        assert dptui.status(path)["epsilon_projected"] == planned
        assert run_cli("restore", path).status == 0
        assert dptui.status(path)["epsilon_projected"] == planned


def test_randomized_response_never_claims_membership_privacy(tmp_path):
    survey = {"name": "Survey", "mechanism": "randomized-response", "epsilon": 1, "status": "spent"}
    path = write_session(tmp_path, build_session_toml({"epsilon": 5}, survey))
    assert 'not who is in the data, which "Survey" shows' in run_cli("status", path).out
    assert dptui.status(path)["adjacency"] == "zero-out"
    with pytest.raises(dptui.InputError, match="replace or zero-out"):
        dptui.spend(path, "Again", mechanism="randomized-response", epsilon=1)


def test_lower_appearances_after_freeze_keep_slots(tmp_path):
    rows = [
        {"name": name, "mechanism": "gaussian", "sigma": 9, "sensitivity": 1, "count": 2}
        for name in "AB"
    ]
    budget = {"epsilon": 10, "delta": 1e-5, "accounting": "fixed-plan"}
    path = write_session(tmp_path, build_session_toml(budget, *rows, appearances=2))
    reserved = run_cli("status", path, "--json").json["epsilon_projected"]
    assert run_cli("spend", path, "--name", "A").status == 0
    path.write_text(path.read_text().replace("[dataset]\nappearances = 2", "[dataset]"))
    assert run_cli("spend", path, "--name", "B").status == 0
    assert run_cli("status", path, "--json").json["epsilon_projected"] == reserved


def spend_partial_runs(tmp_path, budget, count, partial_runs):
    """Return the exit status of each partial run of a frozen 1,000-step training job."""
    parameters = {"mechanism": "dp-sgd", "batches": "poisson", "noise_multiplier": 1, "delta": 1e-7}
    parameters["sampling_rate"] = 0.01
    plan = [
        {"name": "T", **parameters, "steps": 1000, "count": count},
        {"name": "x", "epsilon": 0.001},
    ]
    path = write_session(
        tmp_path, build_session_toml({**budget, "delta": 1e-6, "accounting": "fixed-plan"}, *plan)
    )
    assert run_cli("spend", path, "--name", "x").status == 0
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in parameters.items()]
    return [
        run_cli("spend", path, "--name", "T", *flags, *partial_run.split()).status
        for partial_run in partial_runs
    ]


def test_remaining_steps_do_not_transfer_between_periods(tmp_path):
    partial_runs = [
        "--steps 1 --reads 2025",
        "--steps 999 --reads 2026",
        "--steps 999 --reads 2025",
    ]
    assert spend_partial_runs(tmp_path, {"epsilon": 2.2, "per": "year"}, 1, partial_runs) == [
        0,
        1,
        0,
    ]


def test_partial_runs_share_steps_of_all_started_runs(tmp_path):
    partial_runs = [f"--steps {steps}" for steps in (600, 600, 400, 400, 1)]
    assert spend_partial_runs(tmp_path, {"epsilon": 3}, 2, partial_runs) == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(("reason", "status"), [("n/a", 1), ("-", 1), ("Published by mistake", 0)])
def test_overspend_requires_nonblank_reason(tmp_path, reason, status):
    path = write_session(tmp_path, build_session_toml({"epsilon": 1}))
    assert (
        run_cli("spend", path, "--name=x", "--epsilon=2", f"--over-budget-reason={reason}").status
        == status
    )


def test_shared_sample_charges_records_in_every_partition(tmp_path):
    keys = {"epsilon": 1, "sample": "s", "sampling_rate": 0.5, "appearances": 1}
    rows = [keys | {"part": f"r/{name}"} for name in "abc"]
    path = write_session(tmp_path, build_session_toml({"epsilon": 9}, *rows, appearances=3))
    figure = run_cli("status", path, "--json").json["epsilon_projected"]
    assert figure == pytest.approx(3 * math.log1p(math.expm1(1) / 2))


FIXED = {"epsilon": 9, "delta": 1e-5, "accounting": "fixed-plan"}


def test_noise_satisfying_frozen_guarantee_uses_its_slot(tmp_path):
    stated = {"name": "D", "mechanism": "discrete-gaussian", "epsilon": 0.4, "delta": 1e-9}
    path = write_session(tmp_path, build_session_toml(FIXED, stated, {"name": "L", "epsilon": 0.1}))
    assert run_cli("spend", path, "--name=L").status == 0
    reserved = run_cli("status", path, "--json").json["epsilon_projected"]
    assert (
        run_cli(
            "spend",
            path,
            "--name=D",
            "--mechanism=discrete-gaussian",
            "--sigma=14",
            "--sensitivity=1",
        ).status
        == 0
    )
    assert run_cli("status", path, "--json").json["epsilon_projected"] == reserved


def test_frozen_plan_keeps_max_appearances(tmp_path):
    rows = [{"name": name, "mechanism": "gaussian", "sigma": 9, "sensitivity": 1} for name in "AB"]
    path = write_session(tmp_path, build_session_toml(FIXED, *rows, appearances=1))
    assert run_cli("spend", path, "--name=A").status == 0
    path.write_text(path.read_text().replace("]\nappearances = 1", "]\nappearances = 2"))
    assert run_cli("spend", path, "--name=B").status == 0
    raised = run_cli("status", path, "--json").json["epsilon_projected"]
    path.write_text(path.read_text().replace("]\nappearances = 2", "]\nappearances = 1"))
    assert run_cli("status", path, "--json").json["epsilon_projected"] == raised


def test_unsupported_planned_row_does_not_block_spends(tmp_path):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 9}, {"mechanism": "gaussian", "sigma": 9})
    )
    spent = run_cli("spend", path, "--name=x", "--epsilon=1")
    assert (spent.status, "cannot be charged" in spent.out) == (0, True)
