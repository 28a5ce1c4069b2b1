"""The contract of every accounting rule, including a custom rule defined in this module."""

import math
import random
from fractions import Fraction

import pytest

import dptui
from dptui.accounting.balance import Balance
from dptui.accounting.measures import ApproximateDpMeasure
from dptui.accounting.rules import RULES, AdditiveRule, get_rule
from dptui.losses.bounds import DpGuarantee
from dptui.model.budget import Budget
from dptui.values.errors import InputError
from tests.oracles import compute_gaussian_epsilon
from tests.support import build_session, build_session_toml, run_cli, write_session

parametrize_rules = pytest.mark.parametrize("rule", RULES)


def make_budget(rule, epsilon=500):
    return {"epsilon": epsilon, "delta": 1e-5, "accounting": rule}


def compute_randomized_response_delta(epsilon, each, count):
    """Return the exact δ of repeated randomized response (Kairouz, Oh and Viswanath)."""
    p = 1 / (1 + math.exp(-each))
    gaps = (
        math.comb(count, k)
        * max(
            p**k * (1 - p) ** (count - k) - math.exp(epsilon) * p ** (count - k) * (1 - p) ** k, 0
        )
        for k in range(count + 1)
    )
    return sum(gaps)


@parametrize_rules
@pytest.mark.parametrize("seed", range(4))
def test_no_rule_understates_gaussian_noise(rule, seed):
    rng = random.Random(seed)
    rows = [
        {"mechanism": "gaussian", "sigma": rng.randint(3, 40), "delta": 1e-8}
        | {"count": rng.randint(1, 20), "appearances": rng.randint(1, 3)}
        for _ in range(3)
    ]
    usage = Balance(build_session(make_budget(rule), *rows)).projected
    mu_squared = sum(Fraction(r["appearances"], r["sigma"]) ** 2 * r["count"] for r in rows)
    assert usage.epsilon >= compute_gaussian_epsilon(mu_squared, usage.delta) * (1 - 1e-12)


@parametrize_rules
@pytest.mark.parametrize(("each", "count"), [(1, 1), (0.1, 100), (0.5, 12)])
def test_no_rule_understates_randomized_response(rule, each, count):
    usage = Balance(build_session(make_budget(rule), {"epsilon": each, "count": count})).projected
    assert (
        compute_randomized_response_delta(float(usage.epsilon), each, count) <= usage.delta + 1e-14
    )


@parametrize_rules
@pytest.mark.parametrize("stated", ["--epsilon", "--rho", "--mu"])
def test_release_delta_above_budget_is_rejected(tmp_path, rule, stated):
    path = write_session(tmp_path, build_session_toml(make_budget(rule)))
    result = run_cli("spend", path, "--name", "a", stated, 0.02, "--delta", 0.01)
    assert result.status in (1, 2)
    assert "δ" in result.err or "delta" in result.err
    assert not dptui.load(path).releases


@parametrize_rules
def test_extra_count_is_admitted_and_one_more_is_rejected(tmp_path, rule):
    noise = {"mechanism": "laplace", "epsilon": 0.1}
    path = write_session(tmp_path, build_session_toml(make_budget(rule, 2)))
    dptui.spend(path, "First", **noise)
    extra_count = dptui.status(path)["extra_releases"]
    with pytest.raises(dptui.OverBudgetError):
        dptui.spend(path, "Too many", count=extra_count + 1, **noise)
    dptui.spend(path, "The rest", count=extra_count, **noise)


@parametrize_rules
@pytest.mark.parametrize(("adjacency", "cells"), [("add-remove", 1), ("replace", 2)])
def test_disjoint_queries_cost_max_contributed_cells(rule, adjacency, cells):
    def epsilon(*rows):
        return Balance(
            build_session(make_budget(rule), *rows, adjacency=adjacency)
        ).projected.epsilon

    twenty = {"epsilon": 0.1, "count": 20, "disjoint": True}
    assert epsilon(twenty) == epsilon({"epsilon": 0.1, "count": cells})
    assert epsilon(twenty, twenty) == epsilon({"epsilon": 0.1, "count": 2 * cells})


@parametrize_rules
def test_unit_with_several_records_spans_partitions(rule):
    noise = {"mechanism": "gaussian", "sigma": 5, "delta": 1e-8, "appearances": 1}
    separate = [noise | {"part": f"site/{name}"} for name in "abc"]
    for rows in (separate, [noise | {"count": 20, "disjoint": True}]):
        usage = Balance(build_session(make_budget(rule), *rows, appearances=3)).projected
        combined = Balance(build_session(make_budget(rule), noise | {"count": 3})).projected
        assert usage.epsilon >= compute_gaussian_epsilon("3/25", usage.delta) * (1 - 1e-12)
        assert float(usage.epsilon) == pytest.approx(float(combined.epsilon), rel=1e-6)


@parametrize_rules
def test_unsupported_void_row_is_ignored(tmp_path, rule):
    void = {"status": "void", "epsilon": 1, "sample": "fresh", "sample_size": 6, "records": 600}
    path = write_session(
        tmp_path, build_session_toml(make_budget(rule), void, {"epsilon": 1, "status": "spent"})
    )
    assert (
        run_cli("status", path).status
        == run_cli("spend", path, "--name", "a", "--epsilon", 1).status
        == 0
    )


class DoublingMeasure(ApproximateDpMeasure):
    def convert_guarantee(self, guarantee):
        return DpGuarantee(2 * guarantee.epsilon, guarantee.delta)


class DoublingRule(AdditiveRule):
    name, label, unit, risk_source = "doubling", "doubled composition", "ε", "twice the sum"
    advice = explanation = "Every ε counts twice."
    measure = DoublingMeasure


def test_registered_custom_rule_is_enforced(tmp_path, monkeypatch):
    monkeypatch.setitem(RULES, DoublingRule.name, DoublingRule())
    path = tmp_path / "own.toml"
    assert (
        run_cli("new", path, "--epsilon", 1, "--accounting", "doubling", "--per", "year").status
        == 0
    )
    spend = ("spend", path, "--name", "a", "--epsilon", 0.3, "--reads")
    assert [run_cli(*spend, year).status for year in (2020, 2020, 2021)] == [0, 1, 0]
    figures = run_cli("status", path, "--json").json
    assert (figures["epsilon_spent"], figures["lifetime"]["epsilon"]) == (0.6, 1.2)
    assert "doubled composition" in run_cli("status", path).out
    assert "Every ε counts twice." in run_cli("report", path, "--format", "markdown").out


def test_an_unknown_rule_raises():
    with pytest.raises(InputError, match="not one of basic"):
        get_rule(Budget(Fraction(1), accounting="generous"))
