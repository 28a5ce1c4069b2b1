import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from dptui.losses.composition.renyi import compute_renyi_cost
from dptui.losses.kinds.fixed_size import FixedSizeBatchLoss, FixedSizeSampleLoss
from dptui.losses.tree import GroupLoss
from tests.losses import oracles
from tests.losses.builders import (
    assert_brackets,
    compute_epsilon,
    make_declared,
    make_gaussian,
    repeat_loss,
    to_fraction,
)


def build_symmetrized_pair(pair, rate):
    """The outcomes of a Poisson sample that favour the record, their mirror images, and a tie."""
    upper = [(p, q) for p, q in oracles.subsample_pair(pair, rate) if p > q]
    tie = 1 - sum(p + q for p, q in upper)
    return [*upper, *oracles.reverse_pair(upper), (tie, tie)]


def build_symmetrized_normal_pair(mu, rate):
    outputs = mu / 2 + np.arange(0.002, 12 + 8 * mu, 0.004)
    without = stats.norm.pdf(outputs) * 0.004
    shifted = stats.norm.pdf(outputs - mu) * 0.004
    return build_symmetrized_pair(list(zip(shifted, without, strict=True)), rate)


def test_a_pure_release_is_amplified_as_on_a_poisson_sample():
    epsilon, delta = FixedSizeSampleLoss(make_declared(1, 1e-6), to_fraction(0.01)).get_guarantee()
    assert float(epsilon) == pytest.approx(math.log(1 + 0.01 * (math.e - 1)), rel=1e-12)
    assert delta == to_fraction(1e-8)


@pytest.mark.parametrize(("epsilon", "delta", "rate"), [(1, 0, 0.1), (3, 1e-6, 0.02)])
def test_samples_compose_by_symmetrized_profile(epsilon, delta, rate):
    loss = repeat_loss(12, FixedSizeSampleLoss(make_declared(epsilon, delta), to_fraction(rate)))
    expected = oracles.compose_pairs(
        *[build_symmetrized_pair(oracles.build_approximate_dp_pair(epsilon, delta), rate)] * 12
    )
    assert_brackets(oracles.build_pair_profile(expected), compute_epsilon(loss, 1e-5), 1e-5)


def test_batches_under_replace_match_a_contour():
    loss = repeat_loss(2000, FixedSizeSampleLoss(make_gaussian(1), to_fraction(0.01)))
    epsilon = compute_epsilon(loss, 1e-6)
    moment = oracles.build_pair_moment(build_symmetrized_normal_pair(1, 0.01))
    assert_brackets(oracles.build_contour_profile([(moment, 2000)], epsilon), epsilon, 1e-6)


@pytest.mark.parametrize(
    ("sigma", "rate", "order"), [(1, 0.01, 1.5), (0.55, 0.004, 3), (10, 0.001, 900), (0.5, 0.9, 9)]
)
def test_the_renyi_divergence_of_a_batch_matches_quadrature(sigma, rate, order):
    mu = 1 / sigma

    def excess(x):
        ratio = 1 + rate * math.expm1(mu * x - mu * mu / 2)
        return stats.norm.pdf(x) * (ratio**order + ratio ** (1 - order) - 1 - ratio)

    moment = integrate.quad(excess, mu / 2, 30, points=[min(order * mu, 29)], epsabs=0)[0]
    expected = math.log1p(moment) / (order - 1)
    cost = compute_renyi_cost(FixedSizeSampleLoss(make_gaussian(sigma), to_fraction(rate)), order)[
        0
    ]
    assert expected <= cost <= expected * 1.005


@pytest.mark.parametrize("kind", [FixedSizeBatchLoss, FixedSizeSampleLoss])
def test_a_group_enters_a_batch_more_often_than_it_would_a_poisson_sample(kind):
    """Of 6 records 3 are drawn, and each of a privacy unit's 3 moves the sum by 4 deviations."""
    probabilities = stats.hypergeom(6, 3, 3).pmf(range(4))

    def delta(epsilon):
        def advantage(edge):
            present = probabilities @ stats.norm.sf(edge - 4 * np.arange(4))
            return math.exp(epsilon) * stats.norm.sf(edge) - present

        return -optimize.minimize_scalar(advantage, bounds=(0, 15), method="bounded").fun

    assert (
        delta(compute_epsilon(GroupLoss(kind(make_gaussian(0.25), Fraction(1, 2)), 3), 0.88))
        <= 0.88
    )
