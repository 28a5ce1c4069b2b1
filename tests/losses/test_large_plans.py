"""Plans with many partitions or distinct releases, checked against every partition case."""

import itertools
import math
import random

import pytest

from dptui.losses import tree as losses
from dptui.losses.composition.tight import compute_epsilon_bound, compute_refined_bound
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
    make_training_run,
    repeat_loss,
    to_fraction,
)
from tests.losses.oracles import (
    build_gaussian_moment,
    build_laplace_moment,
    build_normal_mixture_moment,
)

pytestmark = pytest.mark.filterwarnings("error")
EXACT = "privacy loss distribution"


def make_random_partition(rng):
    """A loss, and the moment and count of its release."""
    size, count = round(rng.uniform(0.05, 0.3), 3), rng.randint(2, 30)
    kind = rng.randrange(3)
    if kind == 0:
        return repeat_loss(count, make_laplace(size)), (build_laplace_moment(size), count)
    if kind == 1:
        return repeat_loss(count, make_gaussian(to_fraction(1) / to_fraction(size))), (
            build_gaussian_moment(size),
            count,
        )
    moment = build_normal_mixture_moment([(size / 10, 0.5)], [])
    return make_training_run(2, size / 10, 300 * count), (moment, 300 * count)


def assert_near_worst_case(loss, cases, delta, within):
    epsilon, method = compute_epsilon_bound(loss, to_fraction(delta))
    curves = [oracles.build_contour_profile(case, epsilon, points=300) for case in cases]
    within = DEFAULT_TOLERANCE if method == EXACT else within
    assert_brackets(lambda at: max(curve(at) for curve in curves), epsilon, delta, within)


@pytest.mark.parametrize(("seed", "delta"), [(0, 1e-3), (1, 1e-6), (2, 1e-15)])
def test_overlapping_partitions(seed, delta):
    rng = random.Random(seed)
    partitions = [[make_random_partition(rng) for _ in range(2)] for _ in range(3)]
    loss = compose_losses(
        make_gaussian(2), *(compose_parallel(*(x for x, _ in parts)) for parts in partitions)
    )
    cases = [
        [(build_gaussian_moment(0.5), 1), *(m for _, m in x)]
        for x in itertools.product(*partitions)
    ]
    assert_near_worst_case(loss, cases, delta, DEFAULT_TOLERANCE)


def test_million_partition_cases():
    """With twenty identical partitionings, only the count on each side matters."""
    parts = compose_parallel(
        repeat_loss(9, make_laplace(0.1)), make_gaussian(to_fraction(1) / to_fraction(0.28))
    )
    cases = [
        [(build_laplace_moment(0.1), 9 * n), (build_gaussian_moment(0.28), 21 - n)]
        for n in range(21)
    ]
    loss = compose_losses(make_gaussian(to_fraction(1) / to_fraction(0.28)), *[parts] * 20)
    assert_near_worst_case(loss, cases, 1e-6, 3 * DEFAULT_TOLERANCE)


@pytest.mark.parametrize("seed", range(6))
def test_nested_partitions_with_failure_deltas(seed):
    rng = random.Random(seed)

    def leaf():
        size, count, delta = rng.choice((0.1, 0.2, 0.5)), rng.randint(1, 4), rng.choice((0, 1e-5))
        pair = oracles.compose_pairs(*[oracles.build_approximate_dp_pair(size, delta)] * count)
        return repeat_loss(count, make_declared(size, delta)), [pair]

    def choice(*options):
        return compose_parallel(*(loss for loss, _ in options)), [
            x for _, cases in options for x in cases
        ]

    def both(one, other):
        cases = itertools.starmap(oracles.compose_pairs, itertools.product(one[1], other[1]))
        return compose_losses(one[0], other[0]), list(cases)

    nested = choice(both(leaf(), choice(leaf(), leaf(), leaf())), leaf(), leaf())
    loss, cases = both(nested, both(choice(leaf(), leaf(), leaf()), choice(leaf(), leaf())))
    curves = list(map(oracles.build_pair_profile, cases))
    for delta in (0.02, 2e-4):
        epsilon = compute_epsilon(loss, delta)
        assert_brackets(
            lambda at: max(curve(at) for curve in curves), epsilon, delta, 2 * DEFAULT_TOLERANCE
        )


def test_a_record_that_moves_between_training_runs_costs_no_more_than_one_that_stays():
    run = repeat_loss(1000, losses.ReplacedGradientLoss(to_fraction(0.25), to_fraction(0.01)))
    stays = build_normal_mixture_moment([(0.01, 0.5)], [(0.01, -0.5)])
    assert_near_worst_case(
        losses.ReplaceParallelComposition((run, run)), [[(stays, 1000)]], 1e-6, DEFAULT_TOLERANCE
    )


def test_a_record_that_moves_is_removed_from_one_run_and_added_to_the_other():
    run = repeat_loss(1000, losses.ReplacedGradientLoss(to_fraction(0.25), to_fraction(0.01)))
    part = compose_losses(run, make_gaussian(1))
    removed, added = (
        build_normal_mixture_moment(*x) for x in itertools.permutations(([(0.01, 0.5)], []))
    )
    moves = [(removed, 1000), (added, 1000), (build_gaussian_moment(1), 2)]
    assert_near_worst_case(
        losses.ReplaceParallelComposition((part, part)), [moves], 1e-6, DEFAULT_TOLERANCE
    )


def test_long_schedule_bound_is_close_and_refinable():
    sigmas = [round(2 - n / 600, 5) for n in range(80)]
    loss = compose_losses(*(make_training_run(sigma, 0.004, 50) for sigma in sigmas))
    quick, refined = compute_epsilon_bound(loss, 1e-6), compute_refined_bound(loss, 1e-6)
    moments = [(build_normal_mixture_moment([(0.004, 1 / sigma)], []), 50) for sigma in sigmas]
    curve = oracles.build_contour_profile(moments, refined.epsilon, points=60)
    assert (quick.method, refined.method) == ("loss distribution of rounded-up releases", EXACT)
    assert_brackets(curve, quick.epsilon, 1e-6, EDGE_CASE_TOLERANCE)
    assert_brackets(curve, refined.epsilon, 1e-6)
    assert (
        compute_epsilon_bound(loss, 1e-6, to_fit=math.sqrt(quick.epsilon * refined.epsilon))
        == refined
    )


@pytest.mark.parametrize(
    ("rate", "delta"), [(3e-3, 1e-6), (1e-3, 1e-9), (1e-3, 1e-14), (3e-4, 1e-18)]
)
def test_heavy_tail_does_not_alias_onto_epsilon(rate, delta):
    """One rare, large loss makes up δ, far past the spread of the whole plan."""
    is_negligible = [
        compose_parallel(make_laplace(1e-7 * n), make_declared(9e-8 * n), make_gaussian(1e8 / n))
        for n in (1, 2, 3)
    ]
    epsilon = compute_epsilon(
        compose_losses(make_training_run(0.8, rate, 1), *is_negligible), delta
    )
    assert_brackets(
        oracles.build_sampled_gaussian_profile(0.8, rate), epsilon, delta, 2 * DEFAULT_TOLERANCE
    )
