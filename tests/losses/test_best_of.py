import itertools
import math

import numpy as np
import pytest
from scipy import optimize

from dptui.losses.composition.renyi import compute_renyi_cost
from dptui.losses.kinds.best_of import TRIAL_DISTRIBUTIONS, BestOfTrialsLoss
from dptui.losses.tree import GroupLoss
from tests.losses import oracles
from tests.losses.builders import (
    compose_losses,
    compute_epsilon,
    make_declared,
    make_gaussian,
    repeat_loss,
    to_fraction,
)

ORDERS = 1 + np.geomspace(1e-3, 1e4, 1500)


def solve_stopping_probability(mean, drawn):
    if drawn == "geometric":
        return 1 / mean
    return optimize.brentq(lambda x: (1 - 1 / x) / math.log(x) - mean, 1e-12, 1 - 1e-9, xtol=1e-16)


def build_best_trial_pair(pair, mean, drawn):
    """The distribution of the best outcome, where later ones are better, by the generating
    function.
    """
    mp, gamma = oracles.mp, solve_stopping_probability(mean, drawn)
    generate = {
        "poisson": lambda x: mp.exp(mean * (x - 1)),
        "geometric": lambda x: gamma * x / (1 - (1 - gamma) * x),
        "logarithmic": lambda x: mp.log(1 - (1 - gamma) * x) / mp.log(gamma),
    }[drawn]
    sides = [
        [0, *map(generate, itertools.accumulate(side, initial=0))]
        for side in zip(*pair, strict=True)
    ]
    return list(zip(*map(np.diff, sides), strict=True))


@pytest.mark.parametrize("drawn", TRIAL_DISTRIBUTIONS)
@pytest.mark.parametrize(("sigma", "mean"), [(2, 10), (0.7, 3), (30, 1000)])
def test_gaussian_trials_match_the_theorems_on_a_grid_of_orders(sigma, mean, drawn):
    each, tilts = ORDERS / (2 * sigma**2), ORDERS - 1
    if drawn == "poisson":
        gaps = each - np.log1p(1 / tilts) - np.log1p(1 / tilts)[:, None]
        deltas = np.exp((tilts * gaps - np.log(ORDERS)).min(axis=1))
        best = each + mean * deltas + math.log(mean + math.exp(-mean)) / tilts
    else:
        extra = ((tilts * each - math.log(solve_stopping_probability(mean, drawn))) / ORDERS).min()
        best = each + extra * (2 if drawn == "geometric" else 1) + math.log(mean) / tilts
    best = np.minimum.accumulate(best[::-1])[::-1]
    expected = (best - np.log1p(1 / tilts) - np.log(1e-6 * ORDERS) / tilts).min()
    loss = BestOfTrialsLoss(make_gaussian(sigma), to_fraction(mean), drawn)
    assert compute_epsilon(loss, 1e-6) == pytest.approx(expected, rel=2e-3)
    assert loss.get_rho() >= (best / ORDERS).max()


@pytest.mark.parametrize("drawn", TRIAL_DISTRIBUTIONS)
@pytest.mark.parametrize("mean", [1.01, 30])
@pytest.mark.parametrize("delta", [0, 1e-6])
def test_bound_holds_for_every_outcome_ranking(drawn, mean, delta):
    loss = BestOfTrialsLoss(repeat_loss(2, make_declared(0.5, delta)), to_fraction(mean), drawn)
    mixed = compute_epsilon(compose_losses(loss, make_declared(1)), 1e-3)
    guarantee, divergence = loss.get_guarantee(), compute_renyi_cost(loss, 3)[0]
    pair = oracles.compose_pairs(*[oracles.build_approximate_dp_pair(0.5, delta)] * 2)
    for ranked in itertools.islice(itertools.permutations(pair), 0, None, 7 if delta else 1):
        best = build_best_trial_pair(ranked, mean, drawn)
        assert (
            oracles.build_pair_profile(best)(float(guarantee.epsilon))
            <= float(guarantee.delta) + 1e-15
        )
        assert (
            oracles.build_pair_profile(
                oracles.compose_pairs(best, oracles.build_approximate_dp_pair(1))
            )(mixed)
            <= 1e-3
        )
        if not delta:
            expected = math.log(sum(p**3 / q**2 for p, q in best if q)) / 2
            assert expected <= min(divergence, 3 * loss.get_rho())


@pytest.mark.parametrize(("drawn", "multiple"), [("logarithmic", 2), ("geometric", 3)])
def test_a_pure_trial_costs_a_fixed_multiple(drawn, multiple):
    loss = BestOfTrialsLoss(make_declared(0.1), to_fraction(1e6), drawn)
    assert loss.get_guarantee() == (to_fraction(0.1) * multiple, 0)
    assert loss.get_guarantee(4).epsilon == to_fraction(0.4) * multiple


@pytest.mark.parametrize("size", [1, 2])
def test_every_trial_may_fail(size):
    loss = GroupLoss(
        BestOfTrialsLoss(
            compose_losses(make_gaussian(5), make_declared(0, 1e-6)), to_fraction(10), "geometric"
        ),
        size,
    )
    assert loss.get_failure_delta() == to_fraction(1e-5) * size
    assert compute_epsilon(loss, 0.99e-5 * size) == math.inf
    assert compute_epsilon(loss, 2e-5 * size) < math.inf
