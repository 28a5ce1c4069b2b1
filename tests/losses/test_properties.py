"""Properties of every plan, checked on seeded random plans."""

import itertools
import math
import random
from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dptui
from dptui.losses import tree as losses
from dptui.losses.bounds import UnsupportedBoundError
from dptui.losses.composition.renyi import compute_renyi_epsilon
from dptui.losses.composition.tight import compute_epsilon_bound, find_closed_form_bound
from dptui.numerics import concentrated
from dptui.values.rounding import to_float_up
from tests.losses import oracles
from tests.losses.builders import (
    DEFAULT_TOLERANCE,
    assert_brackets,
    compose_losses,
    compose_parallel,
    compute_epsilon,
    make_declared,
    make_gaussian,
    make_laplace,
    make_sampled,
    repeat_loss,
    to_fraction,
)

pytestmark = pytest.mark.filterwarnings("error")


def make_log_uniform_strategy(low, high):
    return st.integers(100 * low, 100 * high).map(lambda n: to_fraction(f"{10 ** (n / 100):.3g}"))


MECHANISMS = (
    make_declared,
    make_laplace,
    lambda size: make_declared(size, 1e-25),
    lambda size: make_gaussian(1 / size),
    lambda size: losses.DiscreteLaplaceLoss(size, 3),
    lambda size: losses.RandomizedResponseLoss(size, 5),
    lambda size: losses.BoundedRangeLoss(size),
    lambda size: losses.ZcdpLoss(size * size / 2),
    lambda size: losses.DiscreteGaussianLoss(size * size / 2),
    lambda size: losses.ReplacedGradientLoss(size * size, to_fraction(0.02)),
    lambda size: make_sampled(make_gaussian(1 / size), 0.02),
    lambda size: make_sampled(compose_losses(make_laplace(size), make_declared(size / 3)), 0.3),
    lambda size: compose_parallel(make_laplace(size), repeat_loss(3, make_declared(size / 2))),
)
rows = st.tuples(
    st.sampled_from(MECHANISMS), make_log_uniform_strategy(-2, 0), st.sampled_from((1, 2, 30, 900))
)
plans = st.lists(rows, min_size=1, max_size=3)
deltas = make_log_uniform_strategy(-18, -2)
FEW_EXAMPLES = settings(max_examples=15)


def build_loss(plan):
    return losses.SequentialComposition(
        tuple((mechanism(size), count) for mechanism, size, count in plan)
    )


@FEW_EXAMPLES
@given(plans, deltas)
def test_epsilon_rises_with_count_and_falls_with_noise_and_delta(plan, delta):
    (mechanism, size, count), *rest = plan
    epsilon = compute_epsilon(build_loss(plan), delta)
    more = [(mechanism, size, count + 1 + count // 10), *rest]
    less_noise = [(mechanism, size * 2, count), *rest]
    # Each bound lies just above its own true value, so two that are nearly equal may swap.
    assert compute_epsilon(build_loss(more), delta) >= epsilon / (1 + DEFAULT_TOLERANCE)
    assert compute_epsilon(build_loss(less_noise), delta) >= epsilon / (1 + DEFAULT_TOLERANCE)
    assert compute_epsilon(build_loss(plan), delta / 3) >= epsilon / (1 + DEFAULT_TOLERANCE)


@FEW_EXAMPLES
@given(plans, deltas)
def test_order_does_not_matter(plan, delta):
    assert compute_epsilon_bound(build_loss(plan), delta) == compute_epsilon_bound(
        build_loss(plan[::-1]), delta
    )


def test_order_does_not_matter_among_equal_variance_partitions():
    parts = [
        repeat_loss(9, make_declared(0.1)),
        repeat_loss(9, make_laplace(0.1)),
        make_gaussian(10 / 3),
    ]
    orders = itertools.permutations(parts)
    assert (
        len(
            {
                compute_epsilon(compose_losses(compose_parallel(*order), make_laplace(1)), 1e-6)
                for order in orders
            }
        )
        == 1
    )


def assert_at_most_the_other_methods(loss, delta):
    epsilon = compute_epsilon_bound(loss, delta).epsilon
    by_renyi = compute_renyi_epsilon(loss, delta)
    assert 0 <= epsilon <= by_renyi
    if (spare := delta - loss.get_failure_delta()) > 0:
        by_rho = concentrated.convert_rho_to_epsilon(to_float_up(loss.get_rho()), float(spare))
        assert by_renyi <= by_rho * (1 + 1e-12)
    with suppress(UnsupportedBoundError):
        basic = loss.get_guarantee()
        assert basic.delta > delta or epsilon <= basic.epsilon
    assert find_closed_form_bound(loss, delta) in (None, compute_epsilon_bound(loss, delta))


@FEW_EXAMPLES
@given(plans, deltas, st.sampled_from((1, 1, 3)))
def test_pld_is_at_most_every_other_method(plan, delta, appearances):
    loss = losses.GroupLoss(build_loss(plan), appearances) if appearances > 1 else build_loss(plan)
    assert_at_most_the_other_methods(loss, delta)


extreme_rows = st.tuples(
    st.sampled_from(MECHANISMS),
    make_log_uniform_strategy(-100, 100),
    st.sampled_from((1, 7, 10**5, 10**12)),
)


@FEW_EXAMPLES
@given(
    st.lists(extreme_rows, min_size=1, max_size=2),
    make_log_uniform_strategy(-100, 0),
    st.booleans(),
)
def test_extreme_plans_get_a_finite_bound(plan, delta, is_sampled):
    loss = make_sampled(build_loss(plan), 1e-30) if is_sampled else build_loss(plan)
    assert_at_most_the_other_methods(loss, delta)
    assert (
        compute_epsilon_bound(loss, delta).epsilon < math.inf or loss.get_failure_delta() >= delta
    )


def make_random_tree(rng, depth):
    """Return a loss and its pair of distributions for each partition case."""
    size = round(10 ** rng.uniform(-1.5, 0.5), 3)
    kind = rng.randrange(3 + 4 * bool(depth))
    if kind == 0:
        delta = rng.choice((0, 1e-13))
        return make_declared(size, delta), [oracles.build_approximate_dp_pair(size, delta)]
    if kind == 1:
        return losses.DiscreteLaplaceLoss(to_fraction(size), 2), [
            oracles.build_discrete_laplace_pair(size, 2)
        ]
    if kind == 2:
        return losses.RandomizedResponseLoss(to_fraction(size), 4), [
            oracles.build_randomized_response_pair(size, 4)
        ]
    (one, cases), (other, more) = make_random_tree(rng, depth - 1), make_random_tree(rng, depth - 1)
    if kind == 3:
        return make_sampled(one, size / 4), [
            oracles.subsample_pair(case, size / 4) for case in cases
        ]
    if kind == 4:
        return compose_parallel(one, other), cases + more
    return compose_losses(one, other), list(
        itertools.starmap(oracles.compose_pairs, itertools.product(cases, more))
    )


@pytest.mark.parametrize("seed", range(30))
def test_random_trees_against_every_outcome(seed):
    rng = random.Random(seed)
    (one, cases), (other, more) = make_random_tree(rng, 2), make_random_tree(rng, 1)
    curves = [
        oracles.build_pair_profile(oracles.compose_pairs(*case))
        for case in itertools.product(cases, more)
    ]
    for delta in (float(f"{10 ** rng.uniform(-3, -0.5):.2g}"), 1e-10):
        epsilon, method = compute_epsilon_bound(compose_losses(one, other), Fraction(str(delta)))
        within = 0.1 if method.startswith("envelope") else DEFAULT_TOLERANCE
        assert_brackets(lambda at: max(c(at) for c in curves), to_float_up(epsilon), delta, within)


@pytest.mark.parametrize("large", [12, 900])
@pytest.mark.parametrize(
    "noise",
    [
        'mechanism = "gaussian"\nsigma = 7',
        'mechanism = "dp-sgd"\nbatches = "poisson"\n'
        "noise_multiplier = 2\nsampling_rate = 0.001\nsteps = 1000",
    ],
)
def test_pld_is_at_most_basic_at_declared_delta(tmp_path, large, noise):
    row = '[[release]]\nstatus = "planned"\nname = '
    (tmp_path / "plan.toml").write_text(
        '[budget]\nepsilon = 1\ndelta = 1e-6\naccounting = "fixed-plan"\n'
        f'{row}"Noise"\n{noise}\ndelta = 1e-6\n{row}"Large"\nepsilon = {large}\n'
    )
    session = dptui.load(tmp_path / "plan.toml")
    status = dptui.status(session)
    assert large < dptui.tight_epsilon(session) == pytest.approx(status["epsilon_projected"], 1e-15)
    assert status["methods"]["tight"]["epsilon"] <= status["methods"]["basic"]["epsilon"]
