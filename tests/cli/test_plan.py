import math

import pytest

import dptui
from tests.support import build_session_toml, run_cli, write_session

STUDY = "--quantities 3 --epsilon 0.5 --subjects 20"


def run_plan_command(line, *extra_arguments):
    return run_cli("plan", *line.split(), *extra_arguments)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{STUDY} --prior-range 1/4 4", {"f": 0.3, "prior_fold": 16, "fold_error": 16**0.3}),
        (f"{STUDY} --fold-error 1.5", {"prior_fold": 1.5 ** (1 / 0.3)}),
        (f"{STUDY} --prior-range -10 30 --error 5", {"error": 12, "meets_target": False}),
        (f"{STUDY} --appearances 2", {"f": 0.6, "epsilon_each": 1 / 12, "prior_fold": None}),
        ("--quantities 3 --epsilon 0.5 --prior-fold 8 --fold-error 1.5", {"subjects": 31}),
        ("--epsilon 0.3 --subjects 100 --f 0.1", {"quantities": 3}),
        ("--quantities 3 --subjects 20 --f 30%", {"epsilon": 0.5}),
        ("--quantities 3 --subjects 20 --epsilon 1 --delta 1e-6", {"gaussian_wins_from": 9}),
        (f"{STUDY} --prior-fold 8", {"prior_span": math.log(8), "gaussian_wins_from": None}),
    ],
)
def test_json_output_has_expected_figures(line, expected):
    figures = run_plan_command(line, "--json").json
    assert {key: figures[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("subjects", "verdict", "expected_text"),
    [
        (14, "useless", "Not worth its ε"),
        (20, "marginal", "Marginal"),
        (40, "worthwhile", "Worthwhile"),
        (120, "ample", "Ample"),
    ],
)
def test_output_starts_with_single_verdict(subjects, verdict, expected_text):
    line = "--quantities 3 --epsilon 0.5 --prior-fold 8 --subjects"
    assert run_plan_command(line, subjects, "--json").json["verdict"] == verdict
    out = run_plan_command(line, subjects).out
    assert out.startswith(expected_text)
    assert sum(map(out.count, ("Not worth its", "Marginal", "Worthwhile", "Ample"))) == 1


def test_each_cohort_and_each_prior_gets_its_figures():
    line = "--quantities 3 --epsilon 0.5 --subjects 14,40,120 --prior-range 1 5 --prior-range 2 16"
    figures = run_plan_command(line, "--json").json
    assert [cohort["verdict"] for cohort in figures["cohorts"]] == [
        "useless",
        "worthwhile",
        "ample",
    ]
    assert figures["errors_by_prior"] == pytest.approx([5 ** (6 / 14), 8 ** (6 / 14)])
    call = dptui.plan(
        quantities=3, epsilon=0.5, subjects=[14, 40, 120], prior_low=[1, 2], prior_high=[5, 16]
    )
    assert (call.verdict, call.errors_by_prior) == ("useless", figures["errors_by_prior"])


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        (
            f"{STUDY} --prior-fold 8",
            [
                "Noise/signal f 0.30 Fold-error 1.87-fold",
                "Noise scale 6 times the range",
                "0.5 0.60 ▸0.30 0.15* 0.06*",
                "Ranges must be public",
            ],
        ),
        (
            f"{STUDY} --prior-fold 8 --fold-error 1.5",
            ["Short of the target, and marginal", "To meet the target", "Fewer quantities 3 2"],
        ),
        (f"{STUDY} --f 0.01", ["Fewer quantities 3 none"]),
        ("--quantities 3 --epsilon 0.5 --f 0.01", ["Subjects needed 600 For the estimator 7"]),
        (f"{STUDY} --prior-range 1 8 --expected 7.5", ["against the upper bound", "too low"]),
        ("--quantities 1 --epsilon 1 --subjects 50", ["N must be public", "half the ε"]),
    ],
)
def test_text_output_contains_expected_phrases(line, phrases):
    output = " ".join(run_plan_command(line).out.split())
    assert [phrase for phrase in phrases if phrase not in output] == []


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("--quantities 3", "only one of epsilon and subjects can be solved for"),
        ("--quantities 3 --epsilon 1", "--subjects: missing"),
        (f"{STUDY} --f 0.1 --fold-error 2", "only one of --f and --fold-error"),
        (f"{STUDY} --prior-fold 8 --prior-range 1 8", "only one of"),
        (f"{STUDY} --prior-range 4 1", "--prior-range: must be above"),
        (f"{STUDY} --prior-fold 8 --expected 3", "--expected: requires both bounds"),
        (f"{STUDY} --prior-fold 8 --linear", "--prior-fold: is not for a linear range"),
    ],
)
def test_bad_input_names_the_flag(line, expected_text):
    result = run_plan_command(line)
    assert (result.status, result.out) == (2, "")
    assert expected_text in result.err


def test_session_supplies_dataset_and_remaining_budget(tmp_path):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 2}, {"epsilon": "0.38271605"}, appearances=2)
    )
    figures = run_plan_command("--quantities 3 --f 0.1 --remaining --json --session", path).json
    assert (figures["epsilon"], figures["subjects"], figures["fits"]) == (1.2345679, 49, True)
    grid = " ".join(
        run_plan_command("--quantities 3 --subjects 40 --remaining --session", path).out.split()
    )
    assert "1.23 left 0.24 ▸0.12*" in grid
    assert "2.47 over" in grid
    assert (
        run_plan_command("--quantities 3 --subjects 40 --epsilon 1.3 --session", path).status == 1
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{STUDY} --prior-range -10 30 --error 10%", "no reference value"),
        ("--quantities 3 --epsilon 0.5 --subjects 15.000", "could be 15000 or 15"),
    ],
)
def test_ambiguous_number_is_rejected(line, message):
    result = run_plan_command(line)
    assert (result.status, message in result.err) == (2, True)
