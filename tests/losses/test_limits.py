"""Very large plans, fallback methods and extreme values."""

import itertools
import math
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import pytest

from dptui.losses import tree as losses
from dptui.losses.cache import SizeBoundedCache
from dptui.losses.composition.tight import compute_epsilon_bound
from dptui.numerics.cancellation import ComputationCancelledError, cancel_when
from tests.losses import import_probe, oracles
from tests.losses.builders import (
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

pytestmark = pytest.mark.filterwarnings("error")
DELTA = to_fraction(1e-6)


def test_zero_delta_uses_basic_composition():
    assert compute_epsilon_bound(repeat_loss(3, make_laplace(0.1)), 0) == (
        Fraction(3, 10),
        "plain sum",
    )
    assert compute_epsilon_bound(compose_losses(make_laplace(1), make_gaussian(9)), 0) == (
        math.inf,
        "no finite bound",
    )


def test_empty_plan_has_zero_epsilon():
    assert (
        compute_epsilon(compose_losses(make_declared(0), repeat_loss(0, make_laplace(1))), 1e-6)
        == 0
    )
    assert compute_epsilon(make_training_run(10, 0.01, 1), 0.5) == 0


def test_declared_delta_equal_to_budget():
    assert compute_epsilon_bound(make_declared(0.1, 1e-6), DELTA).epsilon == Fraction(1, 10)
    assert (
        compute_epsilon_bound(
            compose_losses(make_declared(0.1, 1e-6), make_gaussian(9)), DELTA
        ).epsilon
        == math.inf
    )
    assert (
        compute_epsilon_bound(repeat_loss(2, make_declared(0.1, 1e-6)), DELTA).epsilon == math.inf
    )


def test_budget_sized_delta_does_not_affect_other_partitions():
    assert compute_epsilon_bound(
        compose_parallel(make_declared(0.9, 1e-6), make_gaussian(9)), DELTA
    ).epsilon == Fraction(9, 10)
    epsilon = compute_epsilon(
        compose_parallel(make_declared(1, 1e-6), repeat_loss(100, make_declared(0.1))), 1e-6
    )
    assert_brackets(
        oracles.build_pair_profile(
            oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(0.1), 100)
        ),
        epsilon,
        1e-6,
    )


def test_grid_bound_is_at_most_split_composition():
    alone = compute_epsilon(make_gaussian(5), 1e-6)
    assert compute_epsilon(compose_losses(make_declared(30), make_gaussian(5)), 1e-6) <= (
        30 + alone
    ) * (1 + 1e-14)


@pytest.mark.parametrize("large", [1999.85, 1.3e6])
def test_huge_release_with_training_at_tiny_delta(large):
    run = make_training_run(4, 0.00033, 10_000)
    alone, both = (
        compute_epsilon(run, 1.1e-18),
        compute_epsilon(compose_losses(run, make_declared(large)), 1.1e-18),
    )
    assert large + 0.99 * alone <= both <= (large + alone) * 1.001


def test_fallback_beyond_grid_range_reports_its_method():
    epsilon, method = compute_epsilon_bound(
        repeat_loss(10**12, make_training_run(4, 1e-5, 100)), DELTA
    )
    rho = 1e14 * 1e-10 * math.expm1(1 / 16) / 2  # the mean loss, by the central limit theorem
    assert method == "Rényi"
    assert rho < epsilon < 1.01 * (rho + 2 * math.sqrt(rho * math.log(1e6)))


def test_thousands_of_unequal_releases_are_rounded_up():
    rng = random.Random(1)
    plan = [(round(rng.uniform(1e-3, 2e-3), 9), rng.randint(1, 300)) for _ in range(8500)]
    epsilon, method = compute_epsilon_bound(
        losses.SequentialComposition(tuple((make_laplace(e), n) for e, n in plan)), DELTA
    )
    moments = [(oracles.build_laplace_moment(size), count) for size, count in plan]
    assert method == "loss distribution of rounded-up releases"
    assert_brackets(oracles.build_contour_profile(moments, epsilon, points=100), epsilon, 1e-6)


def test_thousands_of_unequal_discrete_gaussians():
    sigmas = [40 + n / 100 for n in range(1100)]
    loss = compose_losses(
        *(losses.DiscreteGaussianLoss(1 / to_fraction(sigma) ** 2 / 2) for sigma in sigmas)
    )
    # This many releases sum to a normal loss, well within the tolerance.
    mu = math.sqrt(sum(sigma**-2 for sigma in sigmas))
    epsilon = compute_epsilon(loss, 1e-6)
    assert_brackets(
        lambda at: oracles.compute_gaussian_delta(mu, at), epsilon, 1e-6, EDGE_CASE_TOLERANCE
    )


@pytest.mark.parametrize(
    ("combination", "places"),
    [(losses.ParallelComposition, 1), (losses.ReplaceParallelComposition, 2)],
)
def test_worst_partition_may_have_lowest_variance(combination, places):
    """The last partitions have the lowest variance, but the highest ε at this δ."""
    small_partitions = [
        compose_losses(make_declared(3 + n / 200), make_gaussian(100 + n)) for n in range(70)
    ]
    loss = combination((*small_partitions, *[repeat_loss(100, make_declared(0.2))] * 2))
    curve = oracles.build_pair_profile(
        oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(0.2), 100 * places)
    )
    assert_brackets(curve, compute_epsilon(loss, 1e-6), 1e-6)


def test_closed_forms_load_no_numpy_and_short_grids_no_scipy():
    command = [sys.executable, "-m", import_probe.__name__]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert output == "False\nFalse\n"


def test_pooling_relaxation_is_reported():
    loss = losses.GroupLoss(
        compose_parallel(repeat_loss(90, make_laplace(0.01)), make_gaussian(500)), 20
    )
    assert compute_epsilon_bound(loss, DELTA).method == "loss distribution of pooled records"


def test_an_epsilon_near_zero_is_that_of_a_slightly_smaller_delta():
    curve = oracles.build_pair_profile(
        oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(1e-4), 400)
    )
    delta = float(curve(1e-9))
    epsilon, method = compute_epsilon_bound(repeat_loss(400, make_declared(1e-4)), delta)
    assert method == "privacy loss distribution"
    assert 0.9998 * delta < curve(epsilon) <= delta


def test_cancellation_leaves_caches_consistent():
    sizes = [n / 1013 for n in range(20, 100)]
    loss = compose_losses(make_gaussian(7), *map(make_laplace, sizes))
    for allowed in itertools.count():
        answers = iter([False] * allowed + [True])
        with suppress(ComputationCancelledError), cancel_when(answers.__next__):
            compute_epsilon_bound(loss, DELTA)
            break
    assert allowed > 50
    moments = [
        (oracles.build_gaussian_moment(1 / 7), 1),
        *((oracles.build_laplace_moment(e), 1) for e in sizes),
    ]
    epsilon = compute_epsilon(loss, 1e-6)
    assert_brackets(oracles.build_contour_profile(moments, epsilon), epsilon, 1e-6)


def test_concurrent_results_are_equal():
    ledger = compose_losses(*(make_laplace(n / 997) for n in range(10, 90)))
    plans = [compose_losses(ledger, repeat_loss(1 + n % 4, make_laplace(0.05))) for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        epsilons = list(pool.map(lambda loss: compute_epsilon(loss, 1e-6), plans))
    assert epsilons == 4 * sorted(set(epsilons))


def test_cache_evicts_least_recently_used():
    cache = SizeBoundedCache(5, len)
    for key in ("aa", "bb", "aa", "cc"):
        cache.get_or_compute(key, key.upper)
    assert [cache.get_or_compute(key, str) for key in ("aa", "cc", "bb")] == ["AA", "CC", ""]


def test_long_run_over_budget_is_refined():
    run, delta = make_training_run(0.49, 2.44e-12, 4 * 10**7), to_fraction(2e-18)
    epsilon, method = compute_epsilon_bound(run, delta)
    assert method == "loss distribution on a coarse grid"
    assert compute_epsilon_bound(run, delta, to_fit=epsilon / 2).epsilon < epsilon / 2


def test_no_noise_is_needed_if_a_record_is_almost_never_sampled():
    assert compute_epsilon_bound(make_training_run(1e-50, 1e-9, 999), DELTA) == (0, "closed form")
    assert compute_epsilon(make_training_run(0.01, 1e-9, 1100), 1e-6) > 1000


def test_tiny_loss_is_bounded_by_variance():
    """This many steps give a normal loss whose μ² is the likelihood ratio's variance."""
    mu = math.sqrt(1e12 * 1e-24 * math.expm1(4))
    epsilon = compute_epsilon(make_training_run(0.5, 1e-12, 10**12), 1e-6)
    assert_brackets(lambda at: oracles.compute_gaussian_delta(mu, at), epsilon, 1e-6, within=1.5)
