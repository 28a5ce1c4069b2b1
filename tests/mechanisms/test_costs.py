"""The privacy loss charged for each mechanism. Expected values are computed independently."""

import math

import mpmath
import pytest

from tests.support import build_session_toml, run_cli, write_session

FIXED_PLAN_BUDGET = {"epsilon": 2000, "accounting": "fixed-plan"}
DP_SGD_RUN = {
    "mechanism": "dp-sgd",
    "noise_multiplier": 1.1,
    "sampling_rate": "256/60000",
    "steps": 14063,
}
SHUFFLED_RUN = {"mechanism": "dp-sgd", "batches": "shuffled", "noise_multiplier": 1, "epochs": 1}


@pytest.fixture
def run_status(tmp_path):
    def run_with(budget, *releases, **dataset):
        return run_cli(
            "status",
            write_session(tmp_path, build_session_toml(budget, *releases, **dataset)),
            "--json",
        )

    return run_with


def solve_gaussian_epsilon(mu_squared, delta):
    """Balle and Wang 2018, Theorem 8."""
    mu = mpmath.sqrt(mu_squared)

    def compute_excess(epsilon):
        curve = mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(
            -mu / 2 - epsilon / mu
        )
        return mpmath.log(curve / delta)

    with mpmath.workdps(40):
        return float(mpmath.findroot(compute_excess, mu * (mu / 2 + 4)))


@pytest.mark.parametrize("declared", [{"rho": 0.02}, {"mu": 0.2}])
@pytest.mark.parametrize(
    "budget",
    [
        {"epsilon": 9},
        {"rho": 1},
        {"epsilon": 9, "accounting": "gdp"},
        FIXED_PLAN_BUDGET,
        {"epsilon": 9, "accounting": "rdp"},
    ],
    ids=str,
)
def test_declared_delta_above_budget_is_rejected_with_rho_or_mu(tmp_path, budget, declared):
    path = write_session(tmp_path, build_session_toml({**budget, "delta": 1e-6}))
    ((key, amount),) = declared.items()
    assert run_cli("spend", path, "--name", "x", f"--{key}", amount, "--delta", 0.01).status in (
        1,
        2,
    )


def test_basic_composition_adds_conversion_delta_to_declared_delta(run_status):
    figures = run_status(
        {"epsilon": 5, "delta": 1e-5}, {"mu": 0.5, "delta": 1e-7, "at_delta": 1e-6}
    ).json
    assert figures["epsilon_projected"] == pytest.approx(
        solve_gaussian_epsilon(0.25, 1e-6), rel=1e-9
    )
    assert figures["delta_projected"] == pytest.approx(1.1e-6)


@pytest.mark.parametrize(
    ("adjacency", "mu_squared"), [("zero-out", 1), ("replace", 4), ("add-remove", 5)]
)
def test_shuffled_epoch_loss_depends_on_adjacency(run_status, adjacency, mu_squared):
    figures = run_status(
        {**FIXED_PLAN_BUDGET, "delta": 1e-6},
        {**SHUFFLED_RUN, "sampling_rate": 0.01},
        adjacency=adjacency,
    )
    assert figures.json["epsilon_projected"] == pytest.approx(
        solve_gaussian_epsilon(mu_squared, 1e-6)
    )


def test_calibrator_reports_zero_out_epsilon():
    arguments = "--noise-multiplier 1 --sampling-rate 1% --epochs 1 --delta 1e-6 --batches shuffled"
    assert "it would cost ε 4.887" in " ".join(
        run_cli("calibrate", "dp-sgd", *arguments.split()).out.split()
    )


@pytest.mark.parametrize(
    "keys", [{"batch_size": 256}, {"sampling_rate": 0.01, "max_batch_size": 70}], ids=str
)
@pytest.mark.parametrize("part", ["--part site/a", "--disjoint true"])
def test_training_on_partition_requires_record_count(tmp_path, keys, part):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 9, "delta": 1e-5}, records=60_000)
    )
    flags = "--name m --mechanism dp-sgd --batches poisson --noise-multiplier 1.2"
    flags += " --epochs 1 --delta 1e-6"
    flags += "".join(f" --{key.replace('_', '-')} {value}" for key, value in keys.items())
    result = run_cli("spend", path, *flags.split(), *part.split())
    assert result.status == 2
    assert "the size of that part" in result.err
    assert run_cli("spend", path, *flags.split(), *part.split(), "--records", 6000).status == 0


@pytest.mark.parametrize("sensitivity", [1, 2])
def test_discrete_gaussian_without_sigma_costs_stated_epsilon(run_status, sensitivity):
    row = {
        "mechanism": "discrete-gaussian",
        "epsilon": 1,
        "delta": 1e-6,
        "sensitivity": sensitivity,
    }
    assert run_status({**FIXED_PLAN_BUDGET, "delta": 1e-6}, row).json["epsilon_projected"] == 1


@pytest.mark.parametrize(
    ("adjacency", "part", "is_recorded"),
    [
        ("add-remove", [], False),
        ("replace", [], True),
        ("zero-out", [], True),
        ("replace", ["--part", "a/b"], False),
    ],
)
def test_randomized_response_requires_equal_size_neighbours(tmp_path, adjacency, part, is_recorded):
    path = write_session(tmp_path, build_session_toml({"epsilon": 5}, adjacency=adjacency))
    result = run_cli(
        "spend", path, "--name", "poll", "--mechanism", "randomized-response", "--epsilon", 1, *part
    )
    assert (result.status, "zero-out" in result.err) == ((0, False) if is_recorded else (2, True))


def test_threshold_adds_partition_selection_delta(run_status):
    row = {"mechanism": "laplace", "scale": 3, "cells": 3, "threshold": 40}
    threshold_delta = 1 - (1 - math.exp(-13) / 2) ** 3
    for adjacency, epsilon in {"add-remove": 1, "replace": 2}.items():
        figures = run_status({"epsilon": 5, "delta": 1e-5}, row, adjacency=adjacency).json
        assert figures["epsilon_projected"] == epsilon
        assert threshold_delta <= figures["delta_projected"] <= threshold_delta * (1 + 1e-7)


def test_gaussian_threshold_is_charged_in_rho(run_status):
    row = {"mechanism": "gaussian", "sigma": 10, "cells": 4, "threshold": 55}
    figures = run_status({"rho": 1, "delta": 1e-6, "delta_reserve": 5e-7}, row).json
    assert (figures["rho_projected"], figures["extra_releases"]) == (0.02, 2)  # δ 1.333e-7 each


@pytest.mark.parametrize("mechanism", ["permute-and-flip", "sparse-vector"])
def test_bounded_range_applies_only_to_exponential_mechanism(run_status, mechanism):
    figures = run_status({"rho": 1}, {"mechanism": mechanism, "epsilon": 1}).json
    assert figures["rho_projected"] == pytest.approx(math.tanh(0.5))


@pytest.mark.parametrize(("steps", "levels"), [(1, 1), (1000, 10), (1023, 10), (1024, 11)])
def test_dp_ftrl_composes_one_gaussian_per_tree_level(run_status, steps, levels):
    row = {"mechanism": "dp-ftrl", "noise_multiplier": 10, "steps": steps}
    figures = run_status({**FIXED_PLAN_BUDGET, "delta": 1e-5}, row, adjacency="zero-out").json
    assert figures["epsilon_projected"] == pytest.approx(solve_gaussian_epsilon(levels / 100, 1e-5))


@pytest.mark.parametrize(
    ("row", "adjacency", "supported"),
    [
        ({"mechanism": "dp-ftrl", "noise_multiplier": 9, "steps": 9}, "add-remove", "zero-out"),
        (
            {"epsilon": 1, "sample": "fresh", "sample_size": 9, "records": 99},
            "add-remove",
            "replace",
        ),
        ({"epsilon": 1, "shuffled_among": 999}, "add-remove", "replace"),
        ({"epsilon": 1, "shuffled_among": 999, "part": "a/b"}, "replace", "zero-out"),
    ],
)
def test_unsupported_adjacency_error_names_supported_one(run_status, row, adjacency, supported):
    result = run_status({**FIXED_PLAN_BUDGET, "delta": 1e-5}, row, adjacency=adjacency)
    assert result.status == 2
    assert supported in result.err


@pytest.mark.parametrize(
    ("row", "low", "high"),
    [  # by contour inversion
        ({**DP_SGD_RUN, "batches": "fixed-size"}, 14.718, 14.733),
        (
            {**DP_SGD_RUN, "batches": "poisson", "records": 60_000, "max_batch_size": 300},
            3.4585,
            3.4621,
        ),
        # dp-accounting's Rényi accountant gives 4.294
        (
            {**DP_SGD_RUN, "batches": "poisson", "trials": 10, "trials_drawn": "logarithmic"},
            3.86,
            4.2988,
        ),
    ],
)
def test_dp_sgd_epsilon_depends_on_batch_sampling(run_status, row, low, high):
    assert (
        low
        <= run_status({**FIXED_PLAN_BUDGET, "delta": 1e-5}, row).json["epsilon_projected"]
        <= high
    )


@pytest.mark.parametrize("sizes", [{"sampling_rate": 0.01}, {"batch_size": 1, "records": 103}])
def test_bands_are_charged_at_the_sampling_rate_of_one_group(run_status, sizes):
    """Both rates are 4%: 4 × 0.01 and 1/⌊103/4⌋. The interval is from contour inversion."""
    row = {"mechanism": "dp-sgd", "batches": "poisson", "noise_multiplier": 2, "steps": 2000}
    result = run_status(
        {**FIXED_PLAN_BUDGET, "delta": 1e-5}, row | sizes | {"bands": 4}, adjacency="zero-out"
    )
    assert 1.9752 <= result.json["epsilon_projected"] <= 1.9773


def test_fixed_size_sample_amplifies_under_replace(run_status):
    row = {"epsilon": 1, "count": 100, "sample_size": 100, "sample": "fresh"}
    figures = run_status({"epsilon": 9}, row, adjacency="replace", records=10_000).json
    assert figures["epsilon_projected"] == pytest.approx(100 * math.log1p(math.expm1(1) / 100))


def test_poisson_sample_does_not_amplify_under_zero_out(run_status):
    row = {"epsilon": 1, "sampling_rate": 0.01, "sample": "fresh"}
    assert run_status({"epsilon": 9}, row, adjacency="zero-out").json["epsilon_projected"] == 1


def test_one_spend_charges_all_queries_in_together(tmp_path):
    row = {"name": "Study", "mechanism": "laplace", "epsilon": "1/6", "together": 3}
    path = write_session(tmp_path, build_session_toml({"epsilon": 1}, row))
    assert run_cli("spend", path, "--name", "Study").status == 0
    assert run_cli("status", path, "--json").json["epsilon_spent"] == 0.5


def test_calibrator_applies_group_privacy_at_stated_delta():
    arguments = (
        "--noise-multiplier 10 --sampling-rate 1 --steps 4 --delta 1e-6 --appearances 8 --json"
    )
    figures = run_cli("calibrate", "dp-sgd", "--batches", "poisson", *arguments.split()).json
    assert figures["delta_per_person"] == 1e-6
    assert figures["epsilon_per_person"] == pytest.approx(
        solve_gaussian_epsilon(64 * 4 / 100, 1e-6)
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "gaussian --sigma 1",
        "dp-sgd --batches poisson --noise-multiplier 1 --sampling-rate 1 --steps 1",
    ],
)
def test_calibrator_computes_delta_from_noise_and_epsilon(arguments):
    delta = float(mpmath.ncdf(-0.5) - mpmath.e * mpmath.ncdf(-1.5))
    actual = run_cli("calibrate", *arguments.split(), "--epsilon", 1, "--json").json["delta"]
    assert delta <= actual <= delta * (1 + 1e-6)


def test_threshold_requires_contributions_instead_of_sensitivity(run_status):
    row = {"mechanism": "laplace", "scale": 1, "threshold": 15}
    assert (
        "contributions" in run_status({"epsilon": 20, "delta": 0.1}, row | {"sensitivity": 10}).err
    )
    figures = run_status({"epsilon": 20, "delta": 0.1}, row | {"contributions": 10}).json
    assert figures["delta_projected"] == pytest.approx(math.exp(-5) / 2)


@pytest.mark.parametrize("accounting", ["basic", "zcdp", "gdp", "rdp", "fixed-plan"])
def test_lowering_appearances_keeps_spent_epsilon_across_partitions(tmp_path, accounting):
    path = write_session(
        tmp_path,
        build_session_toml({"epsilon": 90, "delta": 1e-6, "accounting": accounting}, appearances=3),
    )
    for partition_flags in ["--part r/a", "--part r/b", "--part r/c", "--disjoint --count 5"]:
        flags = f"--name x --epsilon 1 --appearances 1 --new-part {partition_flags}"
        assert run_cli("spend", path, *flags.split()).status == 0
    before = run_cli("status", path, "--json").json["epsilon_spent"]
    path.write_text(
        path.read_text().replace("[dataset]\nappearances = 3", "[dataset]\nappearances = 1")
    )
    assert run_cli("status", path, "--json").json["epsilon_spent"] == before >= 5.99
