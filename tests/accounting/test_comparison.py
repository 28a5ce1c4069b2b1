import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dptui.accounting.balance import Balance
from dptui.accounting.capacity import count_extra_releases
from dptui.accounting.comparison import compute_plan_privacy_profile, evaluate_all_methods
from tests.oracles import compute_gaussian_epsilon, compute_zcdp_epsilon, is_tight_upper_bound
from tests.support import build_session

BUDGET = {"epsilon": 12, "delta": 1e-6}


def compare_by_key(budget, *releases, **dataset):
    session = build_session(budget, *releases, **dataset)
    return {
        results.method.key: results
        for results in evaluate_all_methods(Balance(session), session.latest_release)
    }


def test_every_method_bounds_hundred_laplace_releases():
    results = compare_by_key(BUDGET, {"mechanism": "laplace", "epsilon": 0.1, "count": 100})
    assert (results["basic"].epsilon, results["basic"].delta) == (10, 0)
    advanced = 10 * math.tanh(0.05) + math.sqrt(2 * math.log(1e6))
    assert is_tight_upper_bound(results["advanced"].epsilon, advanced)
    assert is_tight_upper_bound(
        results["zcdp"].epsilon, compute_zcdp_epsilon(100 * (0.1 + math.expm1(-0.1)), "1e-6")
    )
    assert 4.692573 < results["tight"].epsilon < 4.697361  # by contour inversion
    assert results["tight"].epsilon < results["rdp"].epsilon < results["zcdp"].epsilon
    extras = [outcome.extra_releases for outcome in results.values()]
    assert extras[0] == 20
    assert extras == sorted(set(extras))


def test_extra_release_count_is_maximal_for_each_method():
    row = {"mechanism": "laplace", "epsilon": 0.2, "count": 30, "part": "site/a"}
    for key, results in compare_by_key(BUDGET, row).items():
        max_count = 30 + results.extra_releases
        full, exceeded = (
            compare_by_key(BUDGET, row | {"count": n})[key] for n in (max_count, max_count + 1)
        )
        assert full.epsilon <= 12 < exceeded.epsilon


def test_zero_delta_reduces_to_basic_composition():
    results = compare_by_key({"epsilon": 0.3}, {"epsilon": 0.1})
    assert results.pop("zcdp").epsilon is None
    assert {(x.epsilon, x.extra_releases) for x in results.values()} == {(Fraction("0.1"), 2)}


def test_unsupported_method_has_no_result():
    results = compare_by_key(BUDGET | {"accounting": "gdp"}, {"mechanism": "gaussian", "sigma": 2})
    assert results["basic"].epsilon is results["advanced"].epsilon is None
    assert is_tight_upper_bound(results["tight"].epsilon, compute_gaussian_epsilon("1/4", "1e-6"))


@pytest.mark.parametrize("budget", [{"rho": 6, "delta": 1e-7}, BUDGET | {"delta_reserve": 5e-7}])
def test_zcdp_method_matches_zcdp_balance(budget):
    budget, row = budget | {"accounting": "zcdp"}, {"rho": 0.015, "count": 65}
    balance, results = Balance(build_session(budget, row)), compare_by_key(budget, row)["zcdp"]
    assert results.epsilon == balance.projected.epsilon
    assert results.extra_releases == count_extra_releases(balance, balance.session.latest_release)


rows = st.fixed_dictionaries(
    {
        "mechanism": st.sampled_from(["declared", "laplace", "exponential", "discrete-laplace"]),
        "epsilon": st.sampled_from([0.02, 0.3, 1.1]),
        "count": st.sampled_from([1, 3, 40]),
        "part": st.sampled_from(["", "site/a", "site/b"]),
    }
)


@settings(max_examples=15)
@given(st.lists(rows, min_size=1, max_size=3), st.sampled_from([1, 2]))
def test_pld_epsilon_is_minimal(plan, appearances):
    session = build_session(BUDGET, *plan, appearances=appearances)
    *others, tight = (results.epsilon for results in evaluate_all_methods(Balance(session), None))
    assert tight <= min(others) * (1 + 1e-12)


def test_privacy_profile_matches_pld_epsilon():
    curve = compute_plan_privacy_profile(build_session(BUDGET, {"mu": 1}))
    assert (curve[0][0], curve[-1][0]) == pytest.approx((1e-12, 0.1))
    assert all(
        is_tight_upper_bound(epsilon, compute_gaussian_epsilon(1, delta))
        for delta, epsilon in curve[::11]
    )


def test_group_privacy_scales_delta_per_release():
    results = compare_by_key(BUDGET, {"epsilon": 0.5, "delta": 1e-10, "count": 100}, appearances=2)
    assert is_tight_upper_bound(results["basic"].delta, 1e-8 * (1 + math.exp(0.5)))
    epsilons = [results[key].epsilon for key in ("tight", "rdp", "zcdp")]
    assert epsilons == sorted(epsilons)
