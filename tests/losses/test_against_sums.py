"""The PLD bound, checked against sums over every outcome."""

import itertools
from functools import partial
from statistics import NormalDist

import numpy as np
import pytest

from dptui.losses import tree as losses
from dptui.losses.composition.refinement import estimate_epsilons
from dptui.losses.composition.tight import compute_epsilon_bound, compute_epsilon_curve
from dptui.losses.kinds.sampled import PoissonSampleFactor
from tests.losses import oracles
from tests.losses.builders import (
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
from tests.losses.oracles import build_pair_profile, compose_pairs, mp

DELTAS = (0.05, 1e-3, 1e-6, 1e-11, 1e-18)


def assert_matches_profiles(loss, *curves, deltas=DELTAS, **within):
    """Check the bound against the maximum of the given profiles."""
    for delta in deltas:
        epsilon = compute_epsilon(loss, delta)
        assert_brackets(lambda at: max(curve(at) for curve in curves), epsilon, delta, **within)


def build_gaussian_profile(sigma):
    return partial(oracles.compute_gaussian_delta, 1 / oracles.to_mpf(sigma))


def build_laplace_profile(epsilon):
    return partial(oracles.compute_laplace_delta, oracles.to_mpf(epsilon))


@pytest.mark.parametrize(
    ("epsilon", "count"), [(0.3, 1), (2, 2), (0.5, 7), (0.1, 100), (1e-5, 60), (8, 125), (1, 300)]
)
def test_declared_releases(epsilon, count):
    pair = oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(epsilon), count)
    assert_matches_profiles(repeat_loss(count, make_declared(epsilon)), build_pair_profile(pair))


def test_unequal_declared_releases():
    sizes = (0.013, 0.07, 0.11, 0.29, 0.31, 0.83, 1.7)
    assert_matches_profiles(
        compose_losses(*map(make_declared, sizes)),
        build_pair_profile(compose_pairs(*map(oracles.build_approximate_dp_pair, sizes))),
    )


def test_declared_deltas_are_subtracted_from_budget():
    pair = compose_pairs(*[oracles.build_approximate_dp_pair(0.1, 1e-5)] * 20)
    assert_matches_profiles(
        repeat_loss(20, make_declared(0.1, 1e-5)),
        build_pair_profile(pair),
        deltas=(2e-4, 2.1e-4, 1e-2),
    )


@pytest.mark.parametrize("sigma", [0.03, 1, 30, 1e4, 1e7])
def test_gaussians_merge_in_closed_form(sigma):
    assert_matches_profiles(
        repeat_loss(4, make_gaussian(2 * sigma)), build_gaussian_profile(sigma), within=1e-6
    )


@pytest.mark.parametrize(("epsilon", "sigma"), [(1, 2), (0.01, 1), (10, 50), (900, 3), (1e-4, 1e5)])
def test_declared_composed_with_gaussian(epsilon, sigma):
    curve = build_pair_profile(
        oracles.build_approximate_dp_pair(epsilon), build_gaussian_profile(sigma)
    )
    assert_matches_profiles(compose_losses(make_declared(epsilon), make_gaussian(sigma)), curve)


@pytest.mark.parametrize("epsilon", [1e-3, 0.4, 30])
def test_laplace_alone_and_with_declared_releases(epsilon):
    assert_matches_profiles(make_laplace(epsilon), build_laplace_profile(epsilon))
    curve = build_pair_profile(
        oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(0.2), 30),
        build_laplace_profile(epsilon),
    )
    assert_matches_profiles(
        compose_losses(make_laplace(epsilon), repeat_loss(30, make_declared(0.2))), curve
    )


@pytest.mark.parametrize(("epsilon", "shift", "count"), [(1, 1, 9), (0.6, 2, 12), (2, 7, 5)])
def test_discrete_laplace(epsilon, shift, count):
    pair = compose_pairs(*[oracles.build_discrete_laplace_pair(epsilon, shift)] * count)
    assert_matches_profiles(
        repeat_loss(count, losses.DiscreteLaplaceLoss(to_fraction(epsilon), shift)),
        build_pair_profile(pair),
    )


def test_discrete_laplace_covers_a_sensitivity_spread_over_cells():
    spread = compose_pairs(
        *[oracles.build_discrete_laplace_pair(0.6, 2), oracles.build_discrete_laplace_pair(0.3, 1)]
        * 4
    )
    assert_matches_profiles(
        repeat_loss(4, losses.DiscreteLaplaceLoss(to_fraction(0.9), 3)),
        build_pair_profile(spread),
        within=1e9,
    )


@pytest.mark.parametrize(("sigma", "count"), [(0.4, 1), (0.4, 5), (1.5, 3), (5, 1)])
def test_discrete_gaussian(sigma, count):
    pair = compose_pairs(*[oracles.build_discrete_gaussian_pair(sigma)] * count)
    assert_matches_profiles(
        repeat_loss(count, losses.DiscreteGaussianLoss(1 / to_fraction(sigma) ** 2 / 2)),
        build_pair_profile(pair),
    )


def test_large_sigma_discrete_gaussian_composed_with_other_release():
    curve = build_pair_profile(
        oracles.build_discrete_gaussian_pair(101), build_laplace_profile(0.01)
    )
    loss = compose_losses(
        losses.DiscreteGaussianLoss(1 / to_fraction(101) ** 2 / 2), make_laplace(0.01)
    )
    assert_matches_profiles(loss, curve, deltas=(1e-9,))


@pytest.mark.parametrize(("epsilon", "categories", "count"), [(1, 5, 12), (3, 1000, 20)])
def test_randomized_response(epsilon, categories, count):
    pair = compose_pairs(*[oracles.build_randomized_response_pair(epsilon, categories)] * count)
    assert_matches_profiles(
        repeat_loss(count, losses.RandomizedResponseLoss(to_fraction(epsilon), categories)),
        build_pair_profile(pair),
    )


def test_billion_releases_with_rare_nonzero_loss():
    """The queries with nonzero loss are two Poisson counts, one for each sign."""
    counts = range(45)
    up, down = (
        10**9 * probability for probability in oracles.build_randomized_response_pair(0.5, 10**9)[0]
    )

    def poisson(mean):
        return [mp.exp(-mean) * mean**n / mp.factorial(n) for n in counts]

    ups, downs = poisson(up), poisson(down)
    pair = compose_pairs(list(zip(ups, downs, strict=True)), list(zip(downs, ups, strict=True)))
    loss = repeat_loss(10**9, losses.RandomizedResponseLoss(to_fraction(0.5), 10**9))
    assert_matches_profiles(loss, build_pair_profile(pair), deltas=(1e-9,))


def test_exponential_mechanism_covers_every_position_of_its_range():
    pairs = [oracles.build_bounded_range_pair(0.5, share / 10) for share in range(1, 10)]
    curves = [build_pair_profile(oracles.self_compose_binary_pair(pair, 40)) for pair in pairs]
    assert_matches_profiles(
        repeat_loss(40, losses.BoundedRangeLoss(to_fraction(0.5))),
        *curves,
        deltas=(1e-3, 1e-9),
        within=0.13,
    )


def test_rho_covers_the_mechanisms_that_meet_it():
    other_loss = oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(0.3), 4)
    curves = (
        build_pair_profile(other_loss, build_gaussian_profile(2)),
        build_pair_profile(compose_pairs(other_loss, oracles.build_approximate_dp_pair(0.5))),
    )
    loss = compose_losses(losses.ZcdpLoss(to_fraction(0.125)), repeat_loss(4, make_declared(0.3)))
    assert_matches_profiles(loss, *curves, deltas=DELTAS[1:], within=0.2)


@pytest.mark.parametrize(
    ("epsilon", "rate", "count"), [(1, 0.01, 200), (5, 1e-5, 100), (0.5, 0.9, 30), (12, 0.5, 3)]
)
def test_fresh_samples(epsilon, rate, count):
    pair = oracles.self_compose_binary_pair(
        oracles.subsample_pair(oracles.build_approximate_dp_pair(epsilon), rate), count
    )
    assert_matches_profiles(
        repeat_loss(count, make_sampled(make_declared(epsilon), rate)), build_pair_profile(pair)
    )


def test_adding_a_record_can_be_the_worse_direction():
    pair = oracles.self_compose_binary_pair(
        oracles.subsample_pair(oracles.build_approximate_dp_pair(1), 0.5), 2
    )
    epsilon = compute_epsilon(repeat_loss(2, make_sampled(make_declared(1), 0.5)), 0.15)
    assert_brackets(build_pair_profile(pair), epsilon, 0.15)
    assert sum(max(p - mp.exp(0.9 * epsilon) * q, 0) for p, q in pair) < 0.15


def test_small_epsilon_with_rare_large_losses():
    pair = oracles.self_compose_binary_pair(
        oracles.subsample_pair(oracles.build_approximate_dp_pair(19.2), 1.2e-5), 7
    )
    loss = compose_losses(
        repeat_loss(7, make_sampled(make_declared(19.2), 1.2e-5)), make_gaussian(5000)
    )
    assert_matches_profiles(
        loss, build_pair_profile(pair, build_gaussian_profile(5000)), deltas=(1e-4,)
    )


@pytest.mark.parametrize(("large", "rate"), [(0, 0.00122), (3, 3e-5)])
def test_an_epsilon_close_to_the_largest_loss(large, rate):
    rare = oracles.self_compose_binary_pair(
        oracles.subsample_pair(oracles.build_approximate_dp_pair(1), rate), 3 + 5 * large
    )
    pair = compose_pairs(
        rare, oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(1), large)
    )
    loss = compose_losses(
        repeat_loss(3 + 5 * large, make_sampled(make_declared(1), rate)),
        repeat_loss(large, make_declared(1)),
    )
    assert_matches_profiles(loss, build_pair_profile(pair), deltas=(1e-6, 1e-11))


def test_sampling_reduces_declared_delta():
    pair = compose_pairs(
        *[oracles.subsample_pair(oracles.build_approximate_dp_pair(1, 1e-6), 0.01)] * 10
    )
    assert_matches_profiles(
        repeat_loss(10, make_sampled(make_declared(1, 1e-6), 0.01)),
        build_pair_profile(pair),
        deltas=(1.01e-7, 1e-4),
    )


@pytest.mark.parametrize("rate", [1e-4, 0.124])
def test_a_shared_sample_is_amplified_after_composing(rate):
    inner = compose_pairs(
        oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(0.2), 25),
        oracles.build_approximate_dp_pair(1.25),
    )
    loss = make_sampled(
        compose_losses(repeat_loss(25, make_declared(0.2)), make_declared(1.25)), rate
    )
    assert_matches_profiles(loss, build_pair_profile(oracles.subsample_pair(inner, rate)))
    curve = build_pair_profile(oracles.subsample_pair(inner, rate), build_gaussian_profile(20))
    assert_matches_profiles(compose_losses(loss, make_gaussian(20)), curve, deltas=(1e-6, 1e-18))


@pytest.mark.parametrize(
    ("sigma", "rate"), list(itertools.product((0.1, 0.6, 2, 40), (1e-5, 0.02, 0.999)))
)
def test_one_training_step(sigma, rate):
    assert_matches_profiles(
        make_sampled(make_gaussian(sigma), rate),
        oracles.build_sampled_gaussian_profile(sigma, rate),
    )


@pytest.mark.parametrize(("sigma", "rate"), [(0.6, 1e-5), (1.5, 0.01)])
def test_two_training_steps_at_a_tiny_delta(sigma, rate):
    """Here one rare, large loss makes up most of δ."""
    one_step = oracles.build_sampled_gaussian_profile(sigma, rate)
    mu, rate = 1 / oracles.to_mpf(sigma), oracles.to_mpf(rate)

    def after(output, epsilon):
        ratio = 1 + rate * mp.expm1(mu * (output - mu / 2))
        left = epsilon - mp.log(ratio)
        rest = one_step(left) if mp.exp(left) > 1 - rate else -mp.expm1(left)
        return mp.npdf(output) * ratio * rest

    def curve(epsilon):
        # The integrand has a kink where the first step alone reaches ε.
        kink = mp.log1p(mp.expm1(epsilon) / rate) / mu + mu / 2
        edges = [-9, -3, 3, kink - 1, kink - 0.05, kink, kink + 0.05, kink + 1, kink + 5]
        nodes, weights = np.polynomial.legendre.leggauss(20)
        return mp.fsum(
            weight * (high - low) / 2 * after(low + (high - low) * (node + 1) / 2, epsilon)
            for low, high in itertools.pairwise(edges)
            for node, weight in zip(nodes.tolist(), weights.tolist(), strict=True)
        )

    assert_matches_profiles(
        repeat_loss(2, make_sampled(make_gaussian(sigma), rate)), curve, deltas=(1e-18,)
    )


def test_worst_partition_is_selected_after_composition():
    loss = compose_losses(compose_parallel(make_declared(1), make_gaussian(3.7)), make_gaussian(2))
    both = (3.7**-2 + 2**-2) ** -0.5
    assert_matches_profiles(
        loss,
        build_pair_profile(oracles.build_approximate_dp_pair(1), build_gaussian_profile(2)),
        build_gaussian_profile(both),
    )


PARTITIONS = [(0.9, 1), (0.3, 4), (0.12, 12), (0.5, 2), (0.05, 30), (0.2, 1)]


def make_partition(epsilon, count):
    return repeat_loss(count, make_declared(epsilon))


def build_pair(*parts):
    return compose_pairs(
        *(
            oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(epsilon), n)
            for epsilon, n in parts
        )
    )


def build_group_pair(epsilon, count, records):
    """Geometric noise on a count is the worst that a group can suffer from an ε-DP release."""
    if not records:
        return compose_pairs()
    return compose_pairs(
        *[oracles.build_discrete_laplace_pair(oracles.to_mpf(epsilon) * records, records)] * count
    )


def test_two_partitions_overlap():
    one, other = PARTITIONS[:3], PARTITIONS[3:]
    loss = compose_losses(
        *(compose_parallel(*itertools.starmap(make_partition, parts)) for parts in (one, other))
    )
    curves = [build_pair_profile(build_pair(*case)) for case in itertools.product(one, other)]
    assert_matches_profiles(loss, *curves, deltas=(0.05, 1e-5))


def test_replaced_record_costs_two_worst_partitions():
    loss = losses.ReplaceParallelComposition(tuple(itertools.starmap(make_partition, PARTITIONS)))
    curves = [
        build_pair_profile(build_pair(*case)) for case in itertools.combinations(PARTITIONS, 2)
    ]
    assert_matches_profiles(loss, *curves, deltas=(0.05, 1e-5))


def test_many_partitions_are_bounded_by_an_envelope():
    loss = compose_losses(*[compose_parallel(make_partition(0.3, 1), make_partition(0.15, 3))] * 12)
    curves = [build_pair_profile(build_pair((0.3, n), (0.15, 3 * (12 - n)))) for n in (0, 4, 8, 12)]
    assert_matches_profiles(loss, *curves, deltas=(1e-2, 1e-6), within=0.2)


def test_partitions_inside_shared_sample():
    curves = [
        build_pair_profile(oracles.subsample_pair(build_pair(one), 0.1)) for one in PARTITIONS
    ]
    assert_matches_profiles(
        make_sampled(compose_parallel(*itertools.starmap(make_partition, PARTITIONS)), 0.1), *curves
    )


def test_group_size_scales_epsilon_and_mu():
    curve = build_pair_profile(
        compose_pairs(*[oracles.build_discrete_laplace_pair(0.3, 3)] * 10),
        build_gaussian_profile(2),
    )
    assert_matches_profiles(
        losses.GroupLoss(compose_losses(repeat_loss(10, make_declared(0.1)), make_gaussian(6)), 3),
        curve,
    )


def test_each_record_sends_its_own_randomized_report():
    pair = compose_pairs(*[oracles.build_randomized_response_pair(0.5, 4)] * 30)
    loss = losses.GroupLoss(repeat_loss(10, losses.RandomizedResponseLoss(to_fraction(0.5), 4)), 3)
    assert_matches_profiles(loss, build_pair_profile(pair))
    assert compute_epsilon_bound(loss, 1e-6).method == "privacy loss distribution"


def test_groups_of_different_sizes_in_one_plan():
    pair = compose_pairs(
        *[oracles.build_discrete_laplace_pair(0.4, 2)] * 5, oracles.build_approximate_dp_pair(0.3)
    )
    loss = compose_losses(
        losses.GroupLoss(repeat_loss(5, make_declared(0.2)), 2), make_declared(0.3)
    )
    assert_matches_profiles(
        compose_losses(loss, losses.GroupLoss(make_gaussian(8), 4)),
        build_pair_profile(pair, build_gaussian_profile(2)),
    )


def test_noise_with_failure_delta():
    loss = repeat_loss(4, losses.LossWithFailure(make_gaussian(2), to_fraction(1e-7)))
    failing = compose_pairs(*[oracles.build_approximate_dp_pair(0, 1e-7)] * 4)
    assert_matches_profiles(
        loss,
        build_pair_profile(failing, build_gaussian_profile(1)),
        deltas=(4.1e-7, 1e-3),
        within=1e-6,
    )
    assert (loss.get_rho(), loss.get_mu_squared(), loss.get_failure_delta()) == (
        0.5,
        1,
        to_fraction(4e-7),
    )


def test_each_declared_delta_grows_at_its_own_epsilon():
    grown = 1e-9 * mp.expm1(0.05) / mp.expm1(0.01)
    noise = oracles.build_discrete_laplace_pair(0.05, 5), oracles.build_discrete_laplace_pair(50, 5)
    curve = build_pair_profile(compose_pairs(*noise, oracles.build_approximate_dp_pair(0, grown)))
    assert_matches_profiles(
        losses.GroupLoss(compose_losses(make_declared(0.01, 1e-9), make_declared(10)), 5),
        curve,
        deltas=(1e-6,),
    )


def test_group_bound_covers_every_partition_assignment():
    loss = losses.GroupLoss(
        compose_losses(
            compose_parallel(make_partition(0.2, 9), make_gaussian(2)), make_gaussian(4)
        ),
        2,
    )
    curves = [
        build_pair_profile(
            build_group_pair(0.2, 9, n),
            partial(oracles.compute_gaussian_delta, mp.hypot(1 - n / 2, 0.5)),
        )
        for n in range(3)
    ]
    assert_matches_profiles(loss, *curves, deltas=(0.05, 1e-3, 1e-11))


def test_group_across_partitions_costs_one_partition_delta():
    parts = compose_parallel(make_declared(1, 1e-7), repeat_loss(9, make_declared(0.2, 1e-8)))
    grown = 1e-7 * (1 + mp.e)
    cases = [build_group_pair(1, 1, 2), build_pair((1, 1), (0.2, 9)), build_group_pair(0.2, 9, 2)]
    curves = [
        build_pair_profile(compose_pairs(case, oracles.build_approximate_dp_pair(0, grown)))
        for case in cases
    ]
    assert_matches_profiles(losses.GroupLoss(parts, 2), *curves, deltas=(4e-7, 1e-2))


@pytest.mark.parametrize(
    "parts",
    [[(0.01, 1)] * 3, [(0.2, 3)] * 3, [(0.9, 1), (0.3, 2), (0.25, 3)], [(0.1, 1), (0.09, 1)] * 2],
)
def test_replaced_group_may_move_across_many_partitions(parts):
    """Geometric noise on a count is the worst that n records can suffer from an ε-DP release."""
    loss = losses.GroupLoss(
        losses.ReplaceParallelComposition(tuple(itertools.starmap(make_partition, parts))), 3
    )
    curves = []
    for touches in itertools.product(range(4), repeat=len(parts)):
        if sum(touches) == 6:
            touched = [(size, count, n) for (size, count), n in zip(parts, touches, strict=True)]
            pairs = [
                [oracles.build_discrete_laplace_pair(e * n, n)] * count
                for e, count, n in touched
                if n
            ]
            curves.append(build_pair_profile(compose_pairs(*itertools.chain(*pairs))))
    variation = float(max(curve(0) for curve in curves))
    assert_matches_profiles(
        loss, *curves, deltas=(0.99 * variation, 0.5 * variation, 1e-4), within=1e9
    )


def test_group_size_scales_discrete_laplace_shift():
    curve = build_pair_profile(compose_pairs(*[oracles.build_discrete_laplace_pair(0.375, 3)] * 8))
    assert_matches_profiles(
        losses.GroupLoss(repeat_loss(8, losses.DiscreteLaplaceLoss(to_fraction(0.125), 1)), 3),
        curve,
    )


@pytest.mark.parametrize("sigma", [1.42, 2, 5, 12])
def test_gaussian_relaxation_dominates_discrete_gaussian(sigma):
    probabilities = [p for p, _ in oracles.build_discrete_gaussian_pair(sigma)]
    below = list(itertools.accumulate(probabilities))[int(3 * sigma) : len(probabilities) // 2 + 2]
    quantiles = [NormalDist().inv_cdf(float(probability)) for probability in below]
    widest = max(high - low for low, high in itertools.pairwise(quantiles))
    mu = losses.DiscreteGaussianLoss(0.5 / sigma**2).relax_to_continuous().float_parameter ** 0.5
    assert widest <= mu < 1.002 * widest


def test_discrete_gaussian_with_sensitivity_two():
    probabilities = [p for p, _ in oracles.build_discrete_gaussian_pair(5)]
    shifted = build_pair_profile(list(zip(probabilities, probabilities[2:], strict=False)))
    split = build_pair_profile(compose_pairs(*[oracles.build_discrete_gaussian_pair(5)] * 2))
    loss = losses.DiscreteGaussianLoss(to_fraction(0.08), to_fraction(2))
    assert_matches_profiles(loss, shifted, split, deltas=(0.05, 1e-6), within=0.01)
    group = losses.GroupLoss(losses.DiscreteGaussianLoss(to_fraction(0.02)), 2)
    name = "loss distribution of smoothed discrete noise"
    assert compute_epsilon_bound(group, 1e-6) == (pytest.approx(compute_epsilon(loss, 1e-6)), name)


@pytest.mark.parametrize(("records", "rate"), [(2, 0.01), (5, 0.05)])
def test_group_records_are_sampled_independently(records, rate):
    """Geometric noise on a count of the sampled records."""
    ratio, outputs = mp.exp(-0.5), range(records + 1)

    def noise(centre):
        ends = (1 / (1 + ratio) if n in (0, records) else mp.tanh(0.25) for n in outputs)
        return [end * ratio ** abs(n - centre) for n, end in enumerate(ends)]

    probabilities = [
        mp.binomial(records, n) * rate**n * (1 - rate) ** (records - n) for n in outputs
    ]
    mixed = [sum(probabilities[centre] * noise(centre)[n] for centre in outputs) for n in outputs]
    curve = build_pair_profile(compose_pairs(*[list(zip(mixed, noise(0), strict=True))] * 6))
    loss = losses.GroupLoss(repeat_loss(6, make_sampled(make_declared(0.5), rate)), records)
    assert_matches_profiles(loss, curve, deltas=(1e-3, 1e-6), within=0.3)


def test_epsilon_curve_is_sound_and_tight():
    deltas = [10.0**-power for power in (3, 18, 1, 7, 8, 12)]
    curve = build_pair_profile(
        oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(0.2), 20),
        build_gaussian_profile(3),
    )
    epsilons = compute_epsilon_curve(
        compose_losses(repeat_loss(20, make_declared(0.2)), make_gaussian(3)), deltas
    )
    for epsilon, delta in zip(epsilons, deltas, strict=True):
        assert_brackets(curve, epsilon, delta)


def test_heavy_tail_in_add_direction():
    step = PoissonSampleFactor(((losses.GaussianLoss(0.5), 1),), 5e-4, is_reversed=True)
    [(epsilon, _, _)] = estimate_epsilons(((step, 1),), ((1e-14, 0.0),), low_precision=False)
    assert_brackets(oracles.build_sampled_gaussian_profile(2**0.5, 5e-4), epsilon, 1e-14)
