"""The Rényi bound, checked against divergences computed from the distributions."""

import math

import numpy as np
import pytest

from dptui.losses import tree as losses
from dptui.losses.composition.renyi import compute_renyi_epsilon
from tests.losses import oracles
from tests.losses.builders import (
    make_declared,
    make_gaussian,
    make_laplace,
    make_sampled,
    make_training_run,
    repeat_loss,
    to_fraction,
)

DELTA = 1e-8


def compute_optimal_order_epsilon(cumulant, tilts):
    """Canonne, Kamath and Steinke 2020, Proposition 12."""
    return min(
        (cumulant(t) - math.log(DELTA) - math.log1p(t)) / t - math.log1p(1 / t) for t in tilts
    )


@pytest.mark.parametrize(
    ("loss", "moment", "count", "tilts"),
    [
        (make_laplace(0.1), oracles.build_laplace_moment(0.1), 100, (1, 30)),
        (make_gaussian(1e5), oracles.build_gaussian_moment(1e-5), 1, (1e5, 1e6)),
        (
            make_declared(0.3),
            oracles.build_pair_moment(oracles.build_approximate_dp_pair(0.3)),
            50,
            (1, 10),
        ),
        (
            losses.RandomizedResponseLoss(to_fraction(1), 9),
            oracles.build_pair_moment(oracles.build_randomized_response_pair(1, 9)),
            500,
            (0.1, 2),
        ),
        (
            make_training_run(1.5, 0.01, 1),
            oracles.build_normal_mixture_moment([(0.01, 1 / 1.5)], []),
            9000,
            (3, 9),
        ),
        (
            losses.ReplacedGradientLoss(to_fraction(0.25), to_fraction(0.05)),
            oracles.build_normal_mixture_moment([(0.05, 0.5)], [(0.05, -0.5)]),
            1000,
            (1, 6),
        ),
    ],
)
def test_optimal_order_has_no_upper_limit(loss, moment, count, tilts):
    best = compute_optimal_order_epsilon(
        lambda t: count * moment(t + 0j).real, np.geomspace(*tilts, 300)
    )
    assert (
        best * (1 - 2e-5)
        <= compute_renyi_epsilon(repeat_loss(count, loss), to_fraction(DELTA))
        <= best * (1 + 1e-5)
    )


def test_declared_deltas_are_subtracted_first():
    loss = repeat_loss(10, make_declared(0.1, 1e-7))
    assert compute_renyi_epsilon(loss, to_fraction(1e-6)) == pytest.approx(1, rel=1e-9)
    assert compute_renyi_epsilon(loss, to_fraction(9e-7)) == math.inf
    without = compute_renyi_epsilon(repeat_loss(10, make_declared(0.1)), to_fraction(1e-6))
    assert compute_renyi_epsilon(loss, to_fraction(2e-6)) == pytest.approx(without, rel=1e-6)


def test_sampling_reduces_and_grouping_increases_declared_delta():
    loss = repeat_loss(50, make_sampled(make_declared(1, 1e-6), 0.01))
    pair = oracles.compose_pairs(
        *[oracles.subsample_pair(oracles.build_approximate_dp_pair(1, 1e-6), 0.01)] * 10
    )
    few = compute_renyi_epsilon(
        repeat_loss(10, make_sampled(make_declared(1, 1e-6), 0.01)), to_fraction(2e-7)
    )
    assert oracles.build_pair_profile(pair)(few) <= 2e-7 and few < 0.2
    assert compute_renyi_epsilon(losses.GroupLoss(loss, 2), to_fraction(9e-7)) == math.inf


@pytest.mark.parametrize("epsilon", [1e-4, 0.5, 6])
@pytest.mark.parametrize("tilt", [1e-3, 1, 40])
def test_the_exponential_mechanism_at_the_worst_position_of_its_range(epsilon, tilt):
    pairs = (oracles.build_bounded_range_pair(epsilon, share / 400) for share in range(1, 400))
    worst = max(oracles.mp.log(sum(p * (p / q) ** tilt for p, q in pair)) for pair in pairs)
    assert worst <= losses.BoundedRangeLoss(epsilon).build_cumulant()(tilt) <= 1.001 * worst
