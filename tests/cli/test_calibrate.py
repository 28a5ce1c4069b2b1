import math
from fractions import Fraction

import pytest

from tests.support import build_session_toml, run_cli, write_session


def run_calibrate_command(line, *extra_arguments):
    return run_cli("calibrate", *line.split(), *extra_arguments)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "laplace --epsilon 0.5 --count 3",
            {"scale": 6, "median_error": 6 * math.log(2), "standard_deviation": 72**0.5},
        ),
        ("LAPLACE --margin 10", {"epsilon": math.log(20) / 10, "delta": 0}),
        (
            "gaussian --epsilon 0.1 --delta 1e-5 --sensitivity 2",
            {"sigma": 61.49913, "noise_multiplier": 30.74957, "classic_sigma": 96.89611},
        ),
        ("gaussian --sigma 20 --count 60 --delta 0.002", {"epsilon": 0.9029397, "rho": 0.075}),
        ("randomized-response --epsilon 14 --categories 2925", {"random_answer_rate": 0.002426322}),
        ("laplace --epsilon 0.5 --appearances 3", {"epsilon": 0.5, "epsilon_per_person": 1.5}),
        ("laplace --epsilon 1 --query histogram --adjacency replace", {"scale": 2}),
        (
            "discrete-laplace --scale 1 --threshold 5 --cell-size 5",
            {"delta": 0.01338980, "chance_dropped": 1 / (1 + math.e)},
        ),
    ],
)
def test_json_output_has_expected_figures(line, expected):
    figures = run_calibrate_command(line, "--json").json
    assert {key: figures[key] for key in expected} == pytest.approx(expected, rel=1e-6)


def test_json_rounds_noise_up():
    scale = run_calibrate_command("laplace --epsilon 3 --json").json["scale"]
    assert Fraction(str(scale)) >= Fraction(1, 3)


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        (
            "laplace --epsilon 0.5 --count 3 --typical 200",
            ["95% margin ±17.98", "Each query ε 0.1667", "8 0.375 ±1.124", "value 8.99%"],
        ),
        ("gaussian --epsilon 0.1 --delta 1e-5", ["σ 30.75", "48.45 (proved)", "saved 36.5%"]),
        ("gaussian --epsilon 2 --delta 1e-5", ["2.422 (safe, unproved)", "▸ Laplace"]),
        ("gaussian --epsilon 10 --delta 1e-5", ["0.4845 (UNSAFE)", "too little noise"]),
        ("gaussian --epsilon 1 --delta 1e-3 --records 1000", ["not below 1/n", "Use 1e-6 or less"]),
        ("laplace --epsilon 1 --query vector --upper 1 --dimensions 100", ["▸ Gaussian ±82.81"]),
        ("laplace --epsilon 2 --query count", ["▸ discrete Laplace ±1 "]),
        ("laplace --epsilon 0.3 --threshold 50", ["Noise scale b 10/3", "scale=10/3"]),
        (
            "gaussian --rho 0.5 --count 4",
            ["Side by side, at ρ 0.5", "Laplace ±5.493 2.59"],
        ),  # ε + e^−ε − 1 = 1/8 at ε 0.54538
        ("discrete-laplace --scale 1 --threshold 5", ["ε 1 at δ 0.01339", "5 26.9%"]),
        ("randomized-response --epsilon 1 --records 2000", ["53.79%", "Standard error 2.15"]),
        (
            "dp-sgd --epsilon 1 --delta 1e-6 --noise-multiplier 13 --sampling-rate 1% "
            "--batches shuffled --adjacency zero-out",
            ["Steps 900 (9 epochs)", "no amplification"],
        ),
    ],
)
def test_text_output_contains_expected_phrases(line, phrases):
    output = " ".join(run_calibrate_command(line).out.split())
    assert [phrase for phrase in phrases if phrase not in output] == []


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("laplase --epsilon 1", 'did you mean "laplace"'),
        ("laplace", "--epsilon: missing; give it, --scale or --margin"),
        ("laplace --epsilon 1 --margin 5", "only one of --epsilon and --margin"),
        ("laplace --epsilon=", "is empty"),
        ("laplace --sigma 3", "--sigma: does not apply to laplace"),
        ("laplace --epsilon 1 --upper 5", "--upper: is only for --query sum or mean or vector"),
        ("laplace --epsilon 1 --query count --threshold 5", "only for --query histogram"),
        ("laplace --epsilon 1 --confidence 95", "write it like 95%"),
        ("laplace --remaining", "needs --session"),
        ("gaussian --epsilon 1 --records 5000000", "a delta above zero, such as 1e-9"),
        ("dp-sgd --epsilon 1 --delta 1e-5 --sampling-rate 0.01", "give exactly two of"),
        ("dp-sgd --epsilon 1 --delta 1e-5 --steps 9 --batches poisson", "--sampling-rate: give"),
        ("dp-sgd --epsilon 1 --delta 1e-5 --steps 9 --sampling-rate 0.01", "--batches: missing"),
        ("laplace --epsilon 1 --count 15.000", '--count: "15.000" could be 15000 or 15'),
        ("laplace --margin 10%", "--margin: 10% is a percentage with no reference value"),
    ],
)
def test_bad_input_names_the_flag(line, expected_text):
    result = run_calibrate_command(line)
    assert (result.status, result.out) == (2, "")
    assert expected_text in result.err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("laplace --scale 1000", "1"),
        ("discrete-gaussian --sigma 5 --delta 1e-6 --count 4", "1"),
        ("gaussian --rho 1 --query sum --upper 250", "250"),
        ("exponential --epsilon 1 --sensitivity 3", "3"),
        ("discrete-laplace --scale 1 --threshold 9 --adjacency replace", "2"),
    ],
)
def test_sensitivity_is_shown_in_text_and_json(line, expected):
    assert f"Sensitivity {expected} (" in " ".join(run_calibrate_command(line).out.split())
    assert run_calibrate_command(line, "--json").json["sensitivity"] == int(expected)


def test_tree_requires_participations_only_against_a_session(tmp_path):
    line = "dp-ftrl --noise-multiplier 7 --steps 2000 --delta 1e-6 --json"
    figures = run_calibrate_command(line, "--adjacency", "zero-out").json
    assert (figures["participations"], "participations" in figures["release"]) == (1, False)
    text = (
        build_session_toml({"epsilon": 50, "delta": 1e-6}) + '[dataset]\nadjacency = "zero-out"\n'
    )
    session = ("--session", write_session(tmp_path, text))
    result = run_calibrate_command(line, *session)
    assert (result.status, "participations" in result.out + result.err) == (2, True)
    assert (
        run_calibrate_command(line, *session, "--participations", 6).json["release"][
            "participations"
        ]
        == "6"
    )


def test_session_supplies_balance_and_is_not_modified(tmp_path):
    text = build_session_toml({"epsilon": 1, "delta": 1e-6}, {"epsilon": 0.4})
    session = ("--session", write_session(tmp_path, text))
    assert "ε 0.1 would remain" in run_calibrate_command("laplace --epsilon 0.5", *session).out
    over_budget_result = run_calibrate_command("laplace --epsilon 0.7", *session)
    assert (over_budget_result.status, "ε is over by 0.1" in over_budget_result.out) == (1, True)
    assert (
        run_calibrate_command("laplace --remaining --count 3 --json", *session).json["scale"] == 5
    )
    for flags, delta in (("", 1e-6), ("--delta 1e-8", 1e-8)):
        figures = run_calibrate_command(f"gaussian --remaining --json {flags}", *session).json
        assert (figures["epsilon"], figures["delta"], figures["fits"]) == (0.6, delta, True)
    assert (
        run_calibrate_command("laplace --remaining --threshold 40 --json", *session).json[
            "threshold"
        ]
        == 40
    )
    assert session[1].read_text() == text


def test_rho_budget_needs_no_delta(tmp_path):
    path = write_session(tmp_path, build_session_toml({"rho": 1}))
    figures = run_calibrate_command("gaussian --sigma 2 --json --session", path).json
    assert (figures["rho"], figures["fits"]) == (0.125, True)


def test_unsupported_mechanism_reports_reason(tmp_path):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 5, "delta": 1e-6, "accounting": "gdp"})
    )
    result = run_calibrate_command("discrete-gaussian --sigma 20 --session", path)
    assert (result.status, "This ledger cannot accept" in result.out) == (1, True)
