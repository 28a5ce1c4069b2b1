import math
from functools import cache

import numpy as np
import pytest
from scipy import integrate, stats

from dptui.losses.composition.renyi import compute_renyi_cost
from dptui.losses.kinds.balls_in_bins import BallsInBinsLoss
from tests.losses import oracles
from tests.losses.builders import (
    EDGE_CASE_TOLERANCE,
    assert_brackets,
    compute_epsilon,
    make_gaussian,
    repeat_loss,
    to_fraction,
)


def make_epoch(sigma, bins):
    return BallsInBinsLoss(1 / to_fraction(sigma) ** 2, bins)


@cache
def compute_ratio_distribution(sigma, bins):
    """The mean ratio and its probabilities without the record, by one transform on an even grid."""
    step, size, mu = 0.004, 1 << 19, 1 / sigma
    edges = step * (np.arange(size) + 0.5)
    one = -np.diff(stats.norm.sf(np.log(edges) / mu + mu / 2), prepend=1.0)
    probabilities = np.fft.irfft(np.fft.rfft(one) ** bins)
    likely = np.flatnonzero(probabilities > 1e-15)
    return step * likely / bins, probabilities[likely]


def compute_two_bin_delta(mu, epsilon, is_added):
    """Given one bin's ratio, the other's part is an option on a log-normal price."""
    level = 2 * math.exp(-epsilon if is_added else epsilon)

    def given(x):
        strike = level - math.exp(mu * x - mu * mu / 2)
        if strike <= 0:
            return 0.0 if is_added else 1 - strike
        sign, edge = -1 if is_added else 1, math.log(strike) / mu
        inside = stats.norm.sf(sign * (edge - mu / 2)) - strike * stats.norm.sf(
            sign * (edge + mu / 2)
        )
        return sign * inside

    corner = math.log(level) / mu + mu / 2
    pieces = [(-15, corner), (corner, corner + 15 + mu)]
    mean = sum(
        integrate.quad(lambda x: given(x) * stats.norm.pdf(x), *p, epsabs=0)[0] for p in pieces
    )
    return mean / (level if is_added else 2)


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize("sigma", [0.3, 1, 20])
@pytest.mark.parametrize("delta", [1e-3, 1e-12])
def test_two_bins_match_quadrature_in_both_directions(sigma, delta):
    epsilon = compute_epsilon(make_epoch(sigma, 2), delta)
    assert_brackets(
        lambda at: compute_two_bin_delta(1 / sigma, at, False), epsilon, delta, EDGE_CASE_TOLERANCE
    )
    added = make_epoch(sigma, 2).build_profile(1e-18).add.delta(np.array([epsilon / 2]))[0]
    assert compute_two_bin_delta(1 / sigma, epsilon / 2, True) <= added
    assert added <= compute_two_bin_delta(1 / sigma, epsilon / 2.02, True)


@pytest.mark.parametrize(("sigma", "bins"), [(1, 10), (1.1, 234), (2, 1001)])
def test_an_epoch_matches_a_transform_in_both_directions(sigma, bins):
    ratios, probabilities = compute_ratio_distribution(sigma, bins)

    def removed(epsilon):
        return probabilities @ np.maximum(ratios - math.exp(epsilon), 0)

    def added(epsilon):
        return probabilities @ np.maximum(1 - ratios * math.exp(epsilon), 0)

    epsilon = compute_epsilon(make_epoch(sigma, bins), 1e-5)
    assert_brackets(removed, epsilon, 1e-5, EDGE_CASE_TOLERANCE)
    reported = make_epoch(sigma, bins).build_profile(1e-12).add.delta(np.array([epsilon / 2]))[0]
    assert_brackets(added, epsilon / 2, reported, EDGE_CASE_TOLERANCE)


def test_sixty_epochs_match_a_contour():
    ratios, probabilities = compute_ratio_distribution(2, 234)
    moment = oracles.build_pair_moment(np.column_stack((ratios * probabilities, probabilities)))
    epsilon = compute_epsilon(repeat_loss(60, make_epoch(2, 234)), 1e-5)
    expected = oracles.build_contour_profile([(moment, 60)], epsilon, points=120)
    assert_brackets(expected, epsilon, 1e-5, EDGE_CASE_TOLERANCE)


@pytest.mark.parametrize(("order", "within"), [(2, 1.01), (5, 1.01), (4.5, 1.03), (1.5, 1.4)])
@pytest.mark.parametrize(("sigma", "bins"), [(2, 50), (2, 234)])
def test_the_renyi_divergence_covers_both_directions(sigma, bins, order, within):
    ratios, probabilities = compute_ratio_distribution(sigma, bins)
    expected = math.log(
        max(probabilities @ ratios**order, probabilities @ ratios ** (1 - order))
    ) / (order - 1)
    assert (
        expected * (1 - 1e-4)
        <= compute_renyi_cost(make_epoch(sigma, bins), order)[0]
        <= expected * within
    )


@pytest.mark.parametrize("sigma", [0.01, 0.051, 0.4, 1e3, 1e7, 1e60])
def test_more_bins_never_cost_more_than_one(sigma):
    plain = compute_epsilon(make_gaussian(sigma), 1e-9)
    assert compute_epsilon(make_epoch(sigma, 1), 1e-9) == plain
    for bins in (3, 10**12):
        assert compute_epsilon(make_epoch(sigma, bins), 1e-9) <= plain * 1.001
