import shlex
import uuid
from fractions import Fraction

import pytest

import dptui
from dptui.accounting.rules import RULES
from tests.support import build_session_toml, run_cli, write_session

COUNTS = {"name": "Counts", "mechanism": "laplace", "epsilon": 0.1, "count": 4}


@pytest.fixture
def path(tmp_path):
    return write_session(tmp_path, build_session_toml({"epsilon": 1}, COUNTS))


def run_spend_command(path, flags):
    """Run `dptui spend`, and assert that a failure leaves the file unchanged."""
    before = path.read_bytes()
    result = run_cli("spend", path, *shlex.split(flags))
    assert result.status == 0 or path.read_bytes() == before
    return result


def get_row_summaries(path):
    return [(row.name, row.status, row.count) for row in dptui.load(path).releases]


def test_spends_fill_the_budget_exactly(path):
    refused = run_spend_command(path, "--name big --epsilon 2")
    assert refused == (1, "", "dptui: Refused: spending would reach ε 2 at δ 0; ε is over by 1.\n")
    assert "ε 0.9 is unspent" in run_spend_command(path, "--name a --epsilon 0,1").out
    assert run_spend_command(path, "--name b --epsilon 9/10 --json").json["epsilon_unspent"] == 0
    assert run_spend_command(path, "--name c --epsilon 1e-30").status == 1


def test_default_accountant_does_not_assume_fixed_plan(tmp_path):
    text = build_session_toml(
        {"epsilon": 5, "delta": 1e-6}, COUNTS | {"count": 50, "status": "spent"}
    )
    assert run_spend_command(write_session(tmp_path, text), "--name more --epsilon 0.1").status == 1


def test_planned_name_spends_from_planned_row(path):
    run_spend_command(path, "--name counts")
    run_spend_command(path, "--name Counts --mechanism laplace --epsilon 0.1 --count 2 --by cron")
    assert get_row_summaries(path) == [
        ("Counts", "planned", 1),
        ("Counts", "spent", 1),
        ("Counts", "spent", 2),
    ]
    assert dptui.load(path).releases[-1].by == "cron"
    assert "only 1 of" in run_spend_command(path, "--name Counts --count 2").err


def test_planned_name_with_other_parameters_is_unplanned_spend(path):
    figures = run_spend_command(path, "--name Counts --epsilon 0.5 --json").json
    assert (figures["epsilon_committed"], "in addition to" in figures["notices"][0]) == (0.5, True)
    assert get_row_summaries(path) == [("Counts", "planned", 4), ("Counts", "spent", 1)]


def test_name_with_ambiguous_parameters_is_rejected(tmp_path):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 9}, COUNTS, COUNTS | {"epsilon": 2})
    )
    assert "with different privacy parameters" in run_spend_command(path, "--name Counts").err


def test_earliest_due_matching_row_is_spent(tmp_path):
    plan = (COUNTS | {"count": 1, "date": date} for date in ("2027-05-01", "2027-04-01"))
    path = write_session(tmp_path, build_session_toml({"epsilon": 9}, *plan))
    run_spend_command(path, "--name Counts")
    dates = {row.status: str(row.date) for row in dptui.load(path).releases}
    assert dates == {"planned": "2027-05-01", "spent": "2027-04-01"}


@pytest.mark.parametrize(
    "flags", ["--name job --epsilon 1", "--name Counts", "--name Counts --count 4"]
)
def test_retry_is_detected_and_charged_once(path, flags):
    assert run_spend_command(path, f"{flags} --id run-7 --json").json["recorded"]
    saved = path.read_bytes()
    duplicate = run_spend_command(path, f"{flags} --id run-7 --json")
    assert (duplicate.status, duplicate.json["recorded"], "--retry" in duplicate.err) == (
        3,
        False,
        True,
    )
    retried = run_spend_command(path, f"{flags} --id run-7 --retry --json")
    assert (retried.status, retried.json["recorded"]) == (0, False)
    assert path.read_bytes() == saved


@pytest.mark.parametrize(
    ("flags", "differing_key"),
    [
        ("--name job --epsilon 0.2 --count 2", "mechanism or parameters"),
        ("--name other --epsilon 0.1 --count 2", "name"),
        ("--name job --epsilon 0.1", "count (2)"),
        ("--name job", "count (2)"),
        ("--name job --epsilon 0.1 --count 2 --date 2027-01-02", "date"),
    ],
)
def test_the_same_id_with_other_values_is_an_error(path, flags, differing_key):
    run_spend_command(path, "--name job --epsilon 0.1 --count 2 --date 2027-01-01 --id run-7")
    status, _, err = run_spend_command(path, f"{flags} --id run-7")
    assert status == 2
    assert err.endswith(f"differs in its {differing_key}\n")


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        ("--epsilon 0.1", "name: missing"),
        ("--name typo", 'the plan has no "typo"'),
        ("--name a --epsilon -1", "epsilon: must be zero or more"),
        ("--name a --epsilon 0.9 --epsilon 0.1", "--epsilon is given twice"),
        ("--name a --epsilon 0.1 --delta ''", "--delta is empty"),
        (
            "--name a --mechanism gaussian --sigma 5 --sensitivity 1",
            'session.toml: release "a": delta: missing',
        ),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(path, flags, expected_text):
    status, out, err = run_spend_command(path, flags)
    assert (status, out) == (2, "")
    assert expected_text in err


def test_over_budget_reason_records_spend_beyond_budget(path):
    status, out, _ = run_spend_command(
        path, "--name leak --epsilon 3 --over-budget-reason 'sent in error'"
    )
    assert status == 0
    assert "ε is over by 2" in out
    assert run_cli("status", path).status == 1


def test_python_spend_enforces_budget(path):
    session = dptui.spend(path, "Nightly", mechanism="laplace", epsilon=0.7, id="run-1")
    assert session == dptui.load(path)
    assert session.releases[-1].terms.mechanism.innermost.epsilon == Fraction(7, 10)
    with pytest.raises(dptui.OverBudgetError):
        dptui.spend(path, "Nightly", mechanism="laplace", epsilon=0.7, id="run-2")
    with pytest.raises(dptui.InputError, match='did you mean "epsilon"'):
        dptui.spend(path, "Nightly", epsilom=0.1)


def test_retry_requires_id_and_accepts_uuid(path):
    assert "--id: missing" in run_spend_command(path, "--name Counts --retry").err
    id = uuid.UUID(int=7)
    first = dptui.spend(path, "Counts", id=id)
    with pytest.raises(dptui.AlreadyRecordedError) as caught:
        dptui.spend(path, "Counts", id=id)
    assert caught.value.figures["id"] == "00000000-0000-0000-0000-000000000007"
    assert dptui.spend(path, "Counts", id=id, retry=True) == first


def test_dry_run_reports_noise_and_writes_nothing(path):
    before = path.read_bytes()
    figures = run_spend_command(path, "--name Counts --dry-run --json").json
    assert (figures["recorded"], figures["answer"], figures["answers_planned"]) == (False, 1, 4)
    assert (figures["noise"]["scale"], figures["noise"]["sensitivity"]) == (10, 1)
    assert (
        run_spend_command(path, "--name big --epsilon 2 --dry-run --json").json["recorded"] is False
    )
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_receipt_reports_query_ordinal_and_assumptions(path):
    out = " ".join(run_spend_command(path, "--name Counts").out.split())
    assert '"Counts", 1 of 4' in out
    assert "sensitivity of 1 (L1, assumed)" in out
    assert "2 to 3 of 4" in run_spend_command(path, "--name Counts --count 2").out
    assert "no longer fits" in run_spend_command(path, "--name other --epsilon 0.7").out


def test_unknown_partition_requires_new_part(path):
    assert "different people" in " ".join(
        run_spend_command(path, "--name a --epsilon 0.1 --part site/a").out.split()
    )
    assert run_spend_command(path, "--name b --epsilon 0.1 --part site/b").status == 2
    assert run_spend_command(path, "--name b --epsilon 0.1 --part site/b --new-part").status == 0


@pytest.mark.parametrize(
    ("planned", "flags"),
    [
        (
            {"mechanism": "laplace", "epsilon": 0.1},
            "--mechanism laplace --scale 10 --sensitivity 1",
        ),
        (
            {"mechanism": "laplace", "scale": 10, "sensitivity": 1},
            "--mechanism laplace --scale 20 --sensitivity 2",
        ),
        (
            {"mechanism": "gaussian", "rho": 0.005},
            "--mechanism gaussian --sigma 10 --sensitivity 1",
        ),
        ({"mechanism": "gaussian", "rho": 0.003}, None),
        ({"mechanism": "laplace", "epsilon": 0.3}, None),
    ],
)
def test_planned_release_is_matched_by_privacy_loss(tmp_path, planned, flags):
    path = write_session(
        tmp_path, build_session_toml({"rho": 1}, {"name": "a", "count": 2, **planned})
    )
    noise = run_spend_command(path, "--name a --dry-run --json").json["noise"]
    key = "scale" if "scale" in noise else "sigma"
    level = dptui.load(path).releases[0].terms.mechanism.noise_level
    noise_flags = f"--mechanism {noise['mechanism']} --{key} {level} --sensitivity 1"
    run_spend_command(path, "--name a " + (flags or noise_flags))
    assert get_row_summaries(path) == [("a", "planned", 1), ("a", "spent", 1)]


class TestDates:
    @pytest.fixture
    def path(self, tmp_path):
        row = COUNTS | {"date": "2027-01-15", "repeat": "monthly"}
        return write_session(tmp_path, build_session_toml({"epsilon": 1}, row))

    def get_planned_months(self, path):
        planned = dptui.load(path).get_releases_by_status("planned")
        return [row.get_due_date(n).month for row in planned for n in range(row.count)]

    @pytest.mark.parametrize(
        ("date", "expected_months"),
        [("2027-03-15", [1, 2, 4]), ("2027-03-02", [1, 2, 4]), ("2028-01-01", [2, 3, 4])],
    )
    def test_backfill_consumes_matching_occurrence(self, path, date, expected_months):
        run_spend_command(path, f"--name Counts --date {date}")
        assert (self.get_planned_months(path), str(dptui.load(path).releases[-1].date)) == (
            expected_months,
            date,
        )

    def test_repeated_date_consumes_no_other_occurrence(self, path):
        for _ in range(2):
            assert run_spend_command(path, "--name Counts --date 2027-02-15").status == 0
        assert self.get_planned_months(path) == [1, 3, 4]
        assert dptui.status(path)["epsilon_spent"] == 0.2


@pytest.mark.parametrize("accounting", RULES)
@pytest.mark.parametrize("appearances", [1, 2])
@pytest.mark.parametrize("per", [{}, {"per": "year"}])
def test_spending_a_plan_row_by_row_leaves_its_total_unchanged(
    tmp_path, accounting, appearances, per
):
    row = {
        "name": "a",
        "mechanism": "gaussian",
        "sigma": 9,
        "sensitivity": 1,
        "delta": 1e-7,
        "count": 2,
    }
    row |= {"date": "2999-02-01", "repeat": "monthly"}
    budget = {"epsilon": 50, "delta": 1e-3, "accounting": accounting, **per}
    path = write_session(tmp_path, build_session_toml(budget, row, row, appearances=appearances))
    planned = dptui.status(path)["epsilon_projected"]
    for _ in range(4):
        assert dptui.status(dptui.spend(path, "a"))["epsilon_projected"] == pytest.approx(planned)
    assert dptui.status(path)["epsilon_spent"] == pytest.approx(planned)


@pytest.mark.parametrize("accounting", ["basic", "fixed-plan"])
@pytest.mark.parametrize(
    ("reads", "flags", "is_charged_later"),
    [
        ({}, "", True),
        ({"reads": "2019.."}, "", True),
        ({}, "--count 2", True),
        ({}, "--date 2020-01-15", True),
        ({}, "--reads ..2020-01-15", False),
        ({"reads": "last month"}, "--date 2020-01-15", False),
    ],
)
def test_late_query_is_charged_for_later_periods(
    tmp_path, accounting, reads, flags, is_charged_later
):
    row = COUNTS | {"date": "2020-01-15", "repeat": "monthly", **reads}
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 1, "per": "year", "accounting": accounting}, row)
    )
    assert "Charged for" in run_spend_command(path, f"--name Counts {flags}").out
    later = run_cli("status", path, "--period", "2023", "--json").json
    assert (later["epsilon_spent"] >= 0.1, get_row_summaries(path)[0][1]) == (
        is_charged_later,
        "planned",
    )


class TestVoid:
    def test_by_id_name_or_uid(self, path):
        uid = run_spend_command(path, "--name Counts --json").json["uid"]
        run_spend_command(path, "--name Counts --id run-7")
        run_spend_command(path, "--name other --epsilon 0.5")
        assert "2 spends match" in run_cli("void", path, "--name", "Counts", "--reason", "x").err
        assert "--reason: missing" in run_cli("void", path, "--id", "run-7").err
        assert 'did you mean "run-7"' in run_cli("void", path, "--id", "run7", "--reason", "x").err
        for flags in (["--id", uid], ["--id", "run-7"], ["--name", "other"]):
            assert run_cli("void", path, *flags, "--reason", "unsent").status == 0
        assert dptui.status(path)["epsilon_spent"] == 0
        assert "is void" in run_cli("void", path, "--id", "run-7", "--reason", "again").err

    def test_void_of_manual_spend_marks_only_selected_row(self, tmp_path):
        identical_row = {"name": "twin", "status": "spent", "epsilon": 0.25}
        text = "format = 2\n" + build_session_toml(
            {"epsilon": 1}, identical_row, identical_row | {"id": "b"}
        )
        path = write_session(tmp_path, text)
        assert run_cli("void", path, "--id", "b", "--reason", "unsent").status == 0
        assert path.read_text().count('status = "void"') == 1
        assert [row.status for row in dptui.load(path).releases] == ["spent", "void"]


def test_training_on_data_window_requires_record_count(tmp_path):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 9, "delta": 1e-5}, records=60_000)
    )
    flags = "--name a --mechanism dp-sgd --batches poisson --noise-multiplier 2 --batch-size 60"
    flags += " --steps 10 --delta 1e-6 --reads 2026"
    assert "--records: missing" in run_spend_command(path, flags).err
    assert run_spend_command(path, f"{flags} --records 600").status == 0
