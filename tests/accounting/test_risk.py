"""Risk against closed forms, and against mechanisms small enough to enumerate."""

import math
from fractions import Fraction
from itertools import pairwise

import mpmath
import numpy as np
import pytest

from dptui.accounting.balance import Balance
from dptui.accounting.risk import compute_projected_risk, compute_risk_at_cap, compute_spent_risk
from tests.support import build_session, build_session_toml, parse_session

FALSE_POSITIVE_RATES = (0.001, 0.01, 0.1, 0.6)
FIXED = {"epsilon": 50, "delta": 1e-6, "accounting": "fixed-plan"}


def compute_plan_risk(budget, *releases, **dataset):
    return compute_projected_risk(Balance(build_session(budget, *releases, **dataset)))


def is_just_above(value, expected, slack=1e-9):
    return expected <= value <= expected * (1 + slack)


def compute_gaussian_tpr(mu, fpr):
    with mpmath.workdps(40):
        return mpmath.ncdf(mpmath.sqrt(2) * mpmath.erfinv(2 * mpmath.mpf(fpr) - 1) + mu)


def compute_optimal_tpr(outcomes, fpr):
    """Neyman-Pearson test: take (P[present], P[absent]) outcomes by descending ratio."""
    tpr = 0
    for present, absent in sorted(outcomes, key=lambda pair: pair[1] / pair[0]):
        share = min(1, fpr / absent)
        tpr, fpr = tpr + share * present, max(0, fpr - share * absent)
    return tpr


def list_response_outcomes(epsilon, count):
    """Return the outcomes of repeated binary randomized response, the worst ε-DP mechanism."""
    p = 1 / (1 + math.exp(-epsilon))
    probabilities = [math.comb(count, k) * p**k * (1 - p) ** (count - k) for k in range(count + 1)]
    return list(zip(probabilities, reversed(probabilities), strict=True))


@pytest.mark.parametrize("epsilon", ["1e-6", "0.1", "1", "3.8", "12"])
def test_pure_epsilon_matches_its_closed_forms(epsilon):
    risk = compute_plan_risk({"epsilon": 20}, {"epsilon": epsilon})
    with mpmath.workdps(40):
        odds = mpmath.exp(epsilon)
        assert is_just_above(risk.compute_posterior_bound(), odds / (1 + odds))
        for fpr in FALSE_POSITIVE_RATES:
            assert is_just_above(risk.compute_tpr(fpr), min(odds * fpr, 1 - (1 - fpr) / odds))
    assert risk.failure_probability == 0


def test_delta_adds_to_tpr():
    risk = compute_plan_risk({"epsilon": 1, "delta": 0.01}, {"epsilon": 1, "delta": 0.001})
    assert risk.compute_tpr(0.01) == pytest.approx(0.01 * math.e + 0.001)


@pytest.mark.parametrize("delta", [1e-9, 1e-5, 0.02, 0.6])
def test_posterior_bound_holds_when_loss_tail_exceeds_delta(delta):
    """(ε, δ) allows an outcome with probability β if present, and (β − δ)/e^ε if absent."""
    risk = compute_plan_risk({"epsilon": 1, "delta": delta}, {"epsilon": 1, "delta": delta})
    present = risk.failure_probability * (1 + 1e-6)
    posterior = present / (present + (present - delta) / math.e)
    assert math.e / (1 + math.e) < posterior <= risk.compute_posterior_bound() < posterior + 1e-5


@pytest.mark.parametrize("rule", ["gdp", "fixed-plan"])
@pytest.mark.parametrize("sigma", [1000, 10, 1])
def test_gaussian_noise_matches_its_closed_form(rule, sigma):
    release = {"mechanism": "gaussian", "sigma": sigma, "count": 4}
    risk = compute_plan_risk({**FIXED, "accounting": rule}, release)
    for fpr in FALSE_POSITIVE_RATES:
        assert is_just_above(risk.compute_tpr(fpr), compute_gaussian_tpr(2 / sigma, fpr))
    loss = math.log(risk.compute_posterior_bound() / (1 - risk.compute_posterior_bound()))
    mu = 2 / sigma
    assert mpmath.ncdf(mu / 2 - loss / mu) <= risk.failure_probability


def test_basic_composition_ignores_gaussian_trade_off():
    release = {"mechanism": "gaussian", "epsilon": 1, "delta": 1e-6}
    risk = compute_plan_risk({"epsilon": 1, "delta": 1e-6}, release)
    assert risk.compute_tpr(0.01) == pytest.approx(0.01 * math.e + 1e-6)


def compute_bernoulli_rho(present, absent):
    """Return the maximum of D_α/α over a fine grid of orders α."""
    orders = 1 + np.geomspace(1e-6, 1e4, 8000)
    p, q = np.log([[present], [1 - present]]), np.log([[absent], [1 - absent]])
    both = [np.logaddexp(*(orders * a + (1 - orders) * b)) for a, b in ((p, q), (q, p))]
    return np.max(np.array(both) / (orders * (orders - 1)))


@pytest.mark.parametrize("rho", [1e-4, 0.05, 0.5, 2.56])
@pytest.mark.parametrize("fpr", FALSE_POSITIVE_RATES)
def test_zcdp_tpr_matches_worst_bernoulli_pair(rho, fpr):
    tpr = compute_plan_risk({"rho": 3}, {"rho": rho}).compute_tpr(fpr)
    assert rho * (1 - 1e-5) <= compute_bernoulli_rho(tpr, fpr) <= rho * 1.001
    assert tpr > compute_gaussian_tpr(math.sqrt(2 * rho), fpr)


@pytest.mark.parametrize("rho", [1e-4, 0.05, 1])
def test_zcdp_posterior_matches_worst_bernoulli_pair(rho):
    risk = compute_plan_risk({"rho": 3, "delta": 1e-8}, {"rho": rho})
    absent = (
        risk.failure_probability
        * (1 - risk.compute_posterior_bound())
        / risk.compute_posterior_bound()
    )
    assert risk.failure_probability == pytest.approx(1e-6)
    assert (
        rho * (1 - 1e-5) <= compute_bernoulli_rho(risk.failure_probability, absent) <= rho * 1.001
    )


def test_zcdp_risk_includes_release_delta():
    budget = {"rho": 1, "delta": 0.1, "delta_reserve": 0.05}
    tpr = compute_plan_risk(budget, {"epsilon": 0.1, "delta": 0.04}).compute_tpr(0.01)
    assert 0.04 + 0.01 * math.exp(0.1) <= tpr < 0.06


@pytest.mark.parametrize("count", [3, 60])
def test_fixed_plan_tightly_bounds_optimal_tpr(count):
    risk = compute_plan_risk(FIXED, {"epsilon": 0.2, "count": count})
    for fpr in FALSE_POSITIVE_RATES:
        assert is_just_above(
            risk.compute_tpr(fpr),
            compute_optimal_tpr(list_response_outcomes(0.2, count), fpr),
            0.03,
        )


def build_frozen_session(*releases):
    plan = '[[frozen]]\nname = "plan"\nstatus = "planned"\nepsilon = 0.2\ncount = 30\n'
    return parse_session(build_session_toml(FIXED, *releases) + plan)


def test_spent_risk_excludes_unused_frozen_plan():
    balance = Balance(build_frozen_session({"status": "spent", "epsilon": 0.2, "count": 10}))
    for risk, count in ((compute_spent_risk(balance), 10), (compute_projected_risk(balance), 30)):
        assert is_just_above(
            risk.compute_tpr(0.01),
            compute_optimal_tpr(list_response_outcomes(0.2, count), 0.01),
            0.03,
        )


def test_unplanned_query_uses_basic_composition():
    spent = {"status": "spent", "epsilon": 0.2, "count": 30}
    risk = compute_projected_risk(Balance(build_frozen_session(spent, {"epsilon": 0.5})))
    flips = list_response_outcomes(0.2, 30)
    both = [(a * c, b * d) for a, b in flips for c, d in list_response_outcomes(0.5, 1)]
    assert (
        compute_optimal_tpr(both, 0.01)
        < risk.compute_tpr(0.01)
        < compute_optimal_tpr(flips, 0.01) * math.exp(0.5)
    )


def test_unplanned_query_on_planned_sample_is_not_amplified():
    sample = {"sample": "s", "sampling_rate": 0.01}
    plan = build_session_toml(FIXED, {"epsilon": 3, **sample}).split("[[release]]")[1]
    rows = {"status": "spent", "epsilon": 3, **sample}, {"epsilon": 2.5, **sample}
    risk = compute_projected_risk(
        Balance(parse_session(f"{build_session_toml(FIXED, *rows)}[[frozen]]{plan}"))
    )
    flips = [
        (a * c, b * d)
        for a, b in list_response_outcomes(3, 1)
        for c, d in list_response_outcomes(2.5, 1)
    ]
    sampled = [(0.01 * present + 0.99 * absent, absent) for present, absent in flips]
    assert risk.compute_tpr(0.001) >= compute_optimal_tpr(sampled, 0.001)


def test_risk_includes_group_privacy_and_partitions():
    releases = [{"epsilon": 0.5, "part": f"site/{site}"} for site in "abc"]
    risk = compute_plan_risk({"epsilon": 5}, *releases, appearances=3, adjacency="replace")
    assert risk.compute_posterior_bound() == pytest.approx(1 / (1 + math.exp(-3)))


@pytest.mark.parametrize("rule", ["basic", "zcdp", "gdp", "fixed-plan"])
def test_nothing_spent_means_exactly_no_risk(rule):
    risk = compute_spent_risk(Balance(build_session({**FIXED, "accounting": rule}, {"epsilon": 1})))
    assert (risk.compute_posterior_bound(), risk.compute_tpr(Fraction(1, 100))) == (
        0.5,
        Fraction(1, 100),
    )


def test_the_cap_of_gdp_is_the_largest_mu_that_fits():
    budget = build_session({"epsilon": 1, "delta": 1e-6, "accounting": "gdp"}).budget
    mu = mpmath.findroot(
        lambda m: mpmath.ncdf(m / 2 - 1 / m) - mpmath.e * mpmath.ncdf(-m / 2 - 1 / m) - 1e-6, 0.237
    )
    assert compute_risk_at_cap(budget).compute_tpr(0.01) == pytest.approx(
        float(compute_gaussian_tpr(mu, 0.01))
    )


def test_roc_points_include_corner_and_are_symmetric():
    points = compute_plan_risk({"epsilon": 5}, {"epsilon": 2}).compute_roc_points()
    corner = 1 / (1 + math.exp(2))
    assert points[len(points) // 2] == pytest.approx((corner, 1 - corner), abs=1e-3)
    for fpr, tpr in points:
        expected = min(math.exp(2) * fpr, 1 - (1 - fpr) / math.exp(2))
        assert tpr == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("rule", ["basic", "zcdp", "gdp", "fixed-plan"])
@pytest.mark.parametrize("epsilon", ["1e-100", "1e-9", "30", "1e100"])
@pytest.mark.parametrize("delta", ["1e-100", "0.999"])
def test_extreme_inputs_give_ordered_probabilities(rule, epsilon, delta):
    session = build_session(
        {"epsilon": epsilon, "delta": delta, "accounting": rule}, {"epsilon": epsilon}
    )
    for risk in (compute_projected_risk(Balance(session)), compute_risk_at_cap(session.budget)):
        assert 0.5 <= risk.compute_posterior_bound() <= 1
        assert 0.01 <= risk.compute_tpr(0.01) <= risk.compute_tpr(0.5) <= 1
    points = risk.compute_roc_points()
    assert all(a[0] <= b[0] and a[1] <= b[1] + 1e-4 for a, b in pairwise(points))
