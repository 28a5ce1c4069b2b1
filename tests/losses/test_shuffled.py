import math

import numpy as np
import pytest
from scipy import special, stats

from dptui.losses.composition.renyi import compute_renyi_cost
from dptui.losses.kinds.shuffled import ShuffledLoss
from tests.losses import oracles
from tests.losses.builders import (
    assert_brackets,
    compute_epsilon,
    make_declared,
    repeat_loss,
    to_fraction,
)


def build_clone_pair(epsilon, reports):
    """Return the log probability of each pair of clone counts, for both values of the report."""
    clones, first = np.ogrid[:reports, : reports + 1]
    truthful = special.expit(epsilon)
    count = stats.binom.logpmf(clones, reports - 1, math.exp(-epsilon))
    joined, stayed = (
        count + stats.binom.logpmf(first - target_report, clones, 0.5) for target_report in (1, 0)
    )
    one, other = (
        np.logaddexp(joined + math.log(probability), stayed + math.log1p(-probability))
        for probability in (truthful, 1 - truthful)
    )
    return one[np.isfinite(one)], other[np.isfinite(one)]


@pytest.mark.parametrize(("epsilon", "reports"), [(0.2, 2), (1, 30), (1, 1000), (3, 1000)])
def test_every_summary_matches_the_sum_over_outcomes(epsilon, reports):
    loss, (one, other) = (
        ShuffledLoss(to_fraction(epsilon), reports),
        build_clone_pair(epsilon, reports),
    )

    def true_delta(at):
        return np.maximum(np.exp(one) - np.exp(other + at), 0).sum()

    def divergence(order):
        return special.logsumexp(order * one + (1 - order) * other) / (order - 1)

    for delta in (1e-3, 1e-12):
        assert_brackets(true_delta, compute_epsilon(loss, delta), delta)
    for order in (1.5, 8):
        assert divergence(order) <= compute_renyi_cost(loss, order)[0] <= divergence(order) * 1.001
    rho = max(divergence(order) / order for order in np.geomspace(1.001, 3000, 25))
    assert rho <= loss.get_rho() <= rho * 1.4


def test_a_year_of_reports_matches_a_contour():
    one, other = build_clone_pair(2, 400)
    moment = oracles.build_pair_moment(np.exp([one, other]).T[one > -30])
    epsilon = compute_epsilon(repeat_loss(365, ShuffledLoss(to_fraction(2), 400)), 1e-6)
    assert_brackets(
        oracles.build_contour_profile([(moment, 365)], epsilon, points=150), epsilon, 1e-6
    )


@pytest.mark.parametrize(("epsilon", "reports"), [(1, 1), (50, 10**12), (1e6, 9), (1e-100, 9)])
def test_a_report_with_no_clones_costs_its_local_epsilon(epsilon, reports):
    assert compute_epsilon(ShuffledLoss(to_fraction(epsilon), reports), 1e-6) == compute_epsilon(
        make_declared(epsilon), 1e-6
    )


def test_many_reports_are_nearly_gaussian():
    mu = 2 * math.tanh(1 / 2) / math.sqrt(10**9 / math.e)
    epsilon = compute_epsilon(ShuffledLoss(to_fraction(1), 10**9), 1e-9)
    assert_brackets(lambda at: oracles.compute_gaussian_delta(mu, at), epsilon, 1e-9)
