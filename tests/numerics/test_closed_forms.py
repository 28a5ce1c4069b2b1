import math
from itertools import pairwise

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dptui.numerics import concentrated, discrete_gaussian, gaussian
from dptui.numerics.cancellation import ComputationCancelledError, cancel_when
from dptui.numerics.search import (
    find_local_minimum,
    find_max_feasible,
    find_max_integer,
    find_min_feasible,
)
from tests.oracles import (
    compute_gaussian_delta,
    compute_gaussian_epsilon,
    compute_zcdp_epsilon,
    is_tight_upper_bound,
)


def powers_of_ten(min_feasible, max_feasible):
    return st.floats(min_feasible, max_feasible).map(lambda exponent: 10**exponent)


@given(powers_of_ten(-6, 3), powers_of_ten(-100, -0.5))
def test_max_mu_is_maximal(epsilon, delta):
    mu = gaussian.find_max_mu(epsilon, delta)
    assert (
        compute_gaussian_delta(epsilon, mu)
        <= delta
        < compute_gaussian_delta(epsilon, mu * (1 + 1e-8))
    )


@pytest.mark.parametrize("mu", [1e-4, 0.049, 0.051, 1, 40])
@pytest.mark.parametrize("delta", [1e-5, 1e-18])
def test_gaussian_epsilon(mu, delta):
    assert is_tight_upper_bound(
        gaussian.convert_mu_to_epsilon(mu, delta), compute_gaussian_epsilon(mu * mu, delta)
    )


@pytest.mark.parametrize("rho", [1e-8, 0.5, 2.556, 1e4])
@pytest.mark.parametrize("delta", [1e-5, 1e-18])
def test_rho_converts_at_the_best_order_and_back(rho, delta):
    epsilon = concentrated.convert_rho_to_epsilon(rho, delta)
    assert is_tight_upper_bound(epsilon, compute_zcdp_epsilon(rho, delta))
    assert concentrated.find_max_rho(epsilon, delta) == pytest.approx(rho, rel=1e-9)


@given(powers_of_ten(-8, 3))
def test_pure_dp_mu_bounds_trade_off_at_corner(epsilon):
    with mpmath.workdps(40):
        kink = 1 / (1 + mpmath.exp(epsilon))
        mu = mpmath.mpf(gaussian.convert_pure_epsilon_to_mu(epsilon))
        assert mpmath.ncdf(-mu / 2) <= kink < mpmath.ncdf(-mu / 2.1)


@pytest.mark.parametrize(("sigma", "epsilon"), [(0.3, 9), (1, 0), (1.7, 2), (25, 0.1), (301, 0.01)])
def test_the_discrete_gaussian_curve_is_the_sum_over_its_outputs(sigma, epsilon):
    radius = int(14 * sigma) + 5
    weights = [math.exp(-n * n / (2 * sigma * sigma)) for n in range(-radius, radius)]
    excess = (max(p - math.exp(epsilon) * q, 0) for p, q in pairwise(weights))
    expected = math.fsum(excess) / math.fsum(weights)
    assert is_tight_upper_bound(
        math.exp(discrete_gaussian.compute_discrete_log_delta(epsilon, sigma)), expected, 1e-3
    )


@given(powers_of_ten(-200, 200), powers_of_ten(-200, 200))
def test_search_returns_feasible_point_from_any_guess(boundary, guess):
    assert boundary <= find_min_feasible(lambda x: boundary - x, guess) <= boundary * (1 + 1e-11)
    assert boundary >= find_max_feasible(lambda x: x - boundary, guess) >= boundary * (1 - 1e-11)


@given(st.integers(0, 10**6), st.integers(0, 10**6), st.integers(-5, 10**7))
def test_find_max_integer_succeeds_from_any_guess(boundary, limit, guess):
    assert find_max_integer(lambda n: n <= boundary, limit, guess) == min(boundary, limit)


def test_superseded_search_is_cancelled():
    with pytest.raises(ComputationCancelledError), cancel_when(lambda: True):
        find_max_integer(lambda n: True, 10)


@pytest.mark.parametrize("opportunistic", [False, True])
@pytest.mark.parametrize(("minimizer", "expected"), [(-7.3, -7.3), (2.6, 2.6), (50, 10)])
def test_compass_search_finds_minimum_within_domain(opportunistic, minimizer, expected):
    def objective(x):
        return (x - minimizer) ** 2 if x <= 10 else math.inf

    result = find_local_minimum(objective, 0, 4, 1e-3, opportunistic=opportunistic)
    assert result == pytest.approx(expected, abs=2e-3)
