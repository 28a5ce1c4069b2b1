"""The PLD bound of long plans, checked against contour inversion."""

import math
import random

import pytest

from dptui.losses import tree as losses
from dptui.losses.factors.flatten import flatten_loss
from tests.losses import oracles
from tests.losses.builders import (
    DEFAULT_TOLERANCE,
    EDGE_CASE_TOLERANCE,
    assert_brackets,
    compose_losses,
    compose_parallel,
    compute_epsilon,
    make_declared,
    make_gaussian,
    make_laplace,
    make_sampled,
    make_training_run,
    repeat_loss,
    to_fraction,
)
from tests.losses.oracles import (
    build_gaussian_moment,
    build_laplace_moment,
    build_normal_mixture_moment,
)


def assert_matches_contour(loss, moments, delta, within=DEFAULT_TOLERANCE, **contour):
    epsilon = compute_epsilon(loss, delta)
    assert_brackets(
        oracles.build_contour_profile(moments, epsilon, **contour), epsilon, delta, within
    )


def build_step_moment(sigma, rate):
    return build_normal_mixture_moment([(rate, 1 / sigma)], [])


def test_the_contour_agrees_with_the_gaussian_closed_form():
    curve = oracles.build_contour_profile(
        [(build_normal_mixture_moment([(1, 0.1)], []), 100)], near=7
    )
    assert curve(7) == pytest.approx(float(oracles.compute_gaussian_delta(1, 7)), rel=1e-8, abs=0)


@pytest.mark.parametrize("delta", [1e-3, 1e-8, 1e-18])
@pytest.mark.parametrize(("epsilon", "count"), [(0.3, 200), (1e-3, 10**6), (1e-8, 10**7), (2, 700)])
def test_equal_laplace(epsilon, count, delta):
    moments = [(build_laplace_moment(epsilon), count), (build_gaussian_moment(2 * epsilon), 1)]
    loss = compose_losses(repeat_loss(count, make_laplace(epsilon)), make_gaussian(0.5 / epsilon))
    assert_matches_contour(loss, moments, delta if epsilon > 1e-8 else delta / 1000, points=2000)


@pytest.mark.parametrize("rows", [40, 1500])
def test_unequal_laplace_with_unequal_counts(rows):
    rng = random.Random(rows)
    plan = [(10 ** rng.uniform(-3, -1), rng.choice((1, 4, 12, 365))) for _ in range(rows)]
    loss = compose_losses(
        make_gaussian(5), *(repeat_loss(count, make_laplace(size)) for size, count in plan)
    )
    moments = [
        (build_gaussian_moment(0.2), 1),
        *((build_laplace_moment(size), n) for size, n in plan),
    ]
    assert_matches_contour(loss, moments, 1e-9)


@pytest.mark.parametrize(
    ("sigma", "rate", "steps", "delta"),
    [
        (1.1, 256 / 60000, 14_062, 1e-5),
        (1.1, 256 / 60000, 14_062, 1e-15),
        (3, 0.2, 50, 2e-5),
        (0.8, 0.125, 1000, 1e-6),
        (0.6, 0.5, 1500, 1e-10),
        (4, 0.00033, 10_000, 1.1e-18),
        (4, 0.01, 10**6, 1e-12),
        (20, 1e-5, 10**4, 1e-8),
        (0.8, 1e-3, 10**6, 1e-18),
        (0.8, 1e-5, 10**6, 1e-6),
        (1.2, 1e-5, 10**6, 1e-18),
    ],
)
def test_training(sigma, rate, steps, delta):
    assert_matches_contour(
        make_training_run(sigma, rate, steps), [(build_step_moment(sigma, rate), steps)], delta
    )


def test_hundred_billion_steps_match_contour():
    assert_matches_contour(
        make_training_run(4, 3e-4, 10**11),
        [(build_step_moment(4, 3e-4), 10**11)],
        1e-18,
        EDGE_CASE_TOLERANCE,
    )


def test_training_composed_with_other_mechanisms():
    loss = compose_losses(
        make_training_run(1.5, 0.01, 2000),
        make_training_run(3, 0.1, 100),
        repeat_loss(20, make_laplace(0.1)),
        repeat_loss(50, make_sampled(make_declared(1), 0.05)),
        repeat_loss(3, losses.DiscreteGaussianLoss(to_fraction(0.02))),
        repeat_loss(9, losses.RandomizedResponseLoss(to_fraction(0.5), 6)),
    )
    moments = [
        (build_step_moment(1.5, 0.01), 2000),
        (build_step_moment(3, 0.1), 100),
        (build_laplace_moment(0.1), 20),
        (
            oracles.build_pair_moment(
                oracles.subsample_pair(oracles.build_approximate_dp_pair(1), 0.05)
            ),
            50,
        ),
        (oracles.build_pair_moment(oracles.build_discrete_gaussian_pair(5)), 3),
        (oracles.build_pair_moment(oracles.build_randomized_response_pair(0.5, 6)), 9),
    ]
    assert_matches_contour(loss, moments, 1e-7)


@pytest.mark.parametrize(("sigma", "rate", "steps"), [(1.2, 0.01, 5000), (5, 0.6, 40)])
def test_training_with_a_replaced_record(sigma, rate, steps):
    step = losses.ReplacedGradientLoss(1 / to_fraction(sigma) ** 2, to_fraction(rate))
    moment = build_normal_mixture_moment([(rate, 1 / sigma)], [(rate, -1 / sigma)])
    assert_matches_contour(repeat_loss(steps, step), [(moment, steps)], 1e-8)


@pytest.mark.parametrize(("sigma", "rate", "records"), [(2, 0.01, 3), (8, 1e-3, 40), (90, 0.1, 70)])
def test_training_with_group_privacy(sigma, rate, records):
    shifts = [
        (math.comb(records, n) * rate**n * (1 - rate) ** (records - n), n / sigma)
        for n in range(1, records + 1)
    ]
    loss = losses.GroupLoss(make_training_run(sigma, rate, 2000), records)
    assert_matches_contour(loss, [(build_normal_mixture_moment(shifts, []), 2000)], 1e-6)


@pytest.mark.parametrize(("runs", "records", "charged"), [(2, 3, 2), (5, 2, 2), (5, 3, 3)])
def test_replaced_records_across_training_partitions(runs, records, charged):
    """The bound assumes that all records enter a batch whenever any one does."""
    run = repeat_loss(500, losses.ReplacedGradientLoss(to_fraction(0.01), to_fraction(0.1)))
    product, relaxation, _ = flatten_loss(
        losses.GroupLoss(losses.ReplaceParallelComposition((run,) * runs), records)
    )
    [(step, steps)] = product
    assert (relaxation, steps) == ("pooled records", 500 * charged)
    assert (step.mu_squared, step.rate) == pytest.approx((0.01 * records**2, 1 - 0.9**records))


def test_training_with_replaced_records_is_covered():
    shifts = [(2 * 0.3 * 0.7, 0.1), (0.3**2, 0.2)]
    moment = build_normal_mixture_moment(
        shifts, [(probability, -mean) for probability, mean in shifts]
    )
    run = repeat_loss(500, losses.ReplacedGradientLoss(to_fraction(0.01), to_fraction(0.3)))
    assert_matches_contour(losses.GroupLoss(run, 2), [(moment, 500)], 1e-6, within=0.5)


def test_partition_cases_reuse_common_releases():
    sizes = [n / 2000 for n in range(10, 110)]
    parts = compose_parallel(
        repeat_loss(400, make_laplace(0.01)), make_gaussian(4), repeat_loss(3, make_laplace(0.2))
    )
    epsilon = compute_epsilon(compose_losses(parts, *map(make_laplace, sizes)), 1e-7)
    common_loss = [(build_laplace_moment(size), 1) for size in sizes]
    cases = [
        (build_laplace_moment(0.01), 400),
        (build_gaussian_moment(0.25), 1),
        (build_laplace_moment(0.2), 3),
    ]
    curves = [oracles.build_contour_profile([*common_loss, case], epsilon) for case in cases]
    assert_brackets(lambda at: max(curve(at) for curve in curves), epsilon, 1e-7)
