"""Searches for the maximum release count and the minimum noise within a budget."""

import math

import pytest

from dptui.losses.composition.tight import compute_epsilon_bound
from dptui.losses.inversion import find_max_count_within_epsilon, find_min_noise_within_epsilon
from tests.losses import oracles
from tests.losses.builders import (
    assert_brackets,
    compute_epsilon,
    make_declared,
    make_gaussian,
    make_training_run,
    repeat_loss,
    to_fraction,
)

DELTA = to_fraction(1e-6)
COST_FUNCTIONS = [
    math.sqrt,
    lambda n: n * n,
    lambda n: n // 1000,
    lambda n: n if n < 700 else math.inf,
]


def find_max_copies(loss_with, epsilon, delta, limit):
    return find_max_count_within_epsilon(
        lambda n: compute_epsilon_bound(loss_with(n), delta).epsilon, epsilon, limit
    )


def find_min_noise(loss_at, epsilon, delta, guess):
    return find_min_noise_within_epsilon(
        lambda x: compute_epsilon_bound(loss_at(x), delta).epsilon, epsilon, guess
    )


@pytest.mark.parametrize("shape", COST_FUNCTIONS)
@pytest.mark.parametrize("budget", [0, 0.5, 1, 37, 4000])
def test_max_count_matches_linear_scan(shape, budget):
    fitting = [n for n in range(1, 5001) if shape(n) <= budget]
    assert find_max_count_within_epsilon(shape, budget, 5000) == max(fitting, default=0)


@pytest.mark.parametrize("guess", [1e-90, 0.3, 7, 1e90, math.inf])
def test_min_noise_is_found_from_any_guess(guess):
    assert 7.1 <= find_min_noise_within_epsilon(lambda noise: 71 / noise, 10, guess) <= 7.1 * 1.0001
    assert find_min_noise_within_epsilon(lambda noise: 1 + 1 / noise, 0.5, guess) == math.inf


def test_max_count_fits_and_two_more_do_not():
    maximum = find_max_copies(lambda n: repeat_loss(n, make_declared(0.05)), 3, DELTA, 10**12)

    def true_delta(count):
        return oracles.build_pair_profile(
            oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(0.05), count)
        )(3)

    assert true_delta(maximum) <= 1e-6 < true_delta(maximum + 2)


def test_an_exact_sum_may_fill_the_budget():
    assert (
        find_max_copies(lambda n: repeat_loss(n, make_declared(0.1)), to_fraction(0.3), 0, 10**12)
        == 3
    )
    assert find_max_copies(lambda n: repeat_loss(n, make_declared(0)), 0, DELTA, 10**12) == 10**12


def test_min_gaussian_noise():
    sigma = find_min_noise(make_gaussian, 1, DELTA, guess=1)
    assert (
        oracles.compute_gaussian_delta(1 / sigma, 1)
        <= 1e-6
        < oracles.compute_gaussian_delta(1.0001 / sigma, 1)
    )


def test_min_training_noise():
    sigma = find_min_noise(lambda sigma: make_training_run(sigma, 0.01, 2500), 2, DELTA, guess=3)
    moments = [(oracles.build_normal_mixture_moment([(0.01, 1 / sigma)], []), 2500)]
    assert_brackets(oracles.build_contour_profile(moments, near=2), 2, 1e-6)
    assert compute_epsilon(make_training_run(sigma, 0.01, 2500), 1e-6) <= 2
