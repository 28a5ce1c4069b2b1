"""Every summary of every kind of loss, checked against real mechanisms that the loss covers.

Each module of `dptui.losses.kinds` has a module of the same name in `kinds` here. Its `EXAMPLES`
pair a loss with a function from the group size to the mechanism's outcomes, or to None if unknown.
"""

import importlib
import itertools
import math
import pkgutil
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

from dptui.losses import kinds
from dptui.losses import tree as losses
from dptui.losses.base.factor import Factor
from dptui.losses.base.leaf import AdditiveLoss, BoundedLoss, LeafLoss
from dptui.losses.bounds import DpGuarantee, UnsupportedBoundError
from dptui.losses.composition.domination import loss_dominates
from dptui.losses.composition.renyi import compute_renyi_cost, compute_renyi_epsilon
from dptui.losses.composition.tight import compute_delta_bound, compute_epsilon_bound
from dptui.values.rounding import to_float_up
from tests.losses import oracles
from tests.losses.builders import (
    compose_losses,
    compute_epsilon,
    make_declared,
    make_gaussian,
    make_laplace,
    repeat_loss,
    to_fraction,
)

MODULES = [module.name for module in pkgutil.iter_modules(kinds.__path__)]
SLACK = 1 + 1e-9


def load_examples(name):
    with suppress(ModuleNotFoundError):
        return importlib.import_module(f"tests.losses.kinds.{name}").EXAMPLES
    return []


@pytest.mark.parametrize("name", MODULES)
def test_every_kind_has_an_example(name):
    module = importlib.import_module(f"{kinds.__name__}.{name}")
    defined = {
        kind
        for key, kind in vars(module).items()
        if isinstance(kind, type)
        and issubclass(kind, losses.PrivacyLoss)
        and not key.startswith("_")
        if kind.__module__ == module.__name__
    }

    def kinds_in(loss):
        return {type(loss)}.union(*map(kinds_in, loss.children))

    assert defined <= set().union(*(kinds_in(loss) for loss, _ in load_examples(name)))


def test_each_factor_class_has_a_unique_sort_key():
    for name in MODULES:
        importlib.import_module(f"{kinds.__name__}.{name}")

    def list_subclasses(base):
        return {base}.union(*map(list_subclasses, base.__subclasses__()))

    sort_keys = [
        vars(subclass)["sort_key"]
        for subclass in list_subclasses(Factor) - {Factor, LeafLoss, BoundedLoss, AdditiveLoss}
        if subclass.__module__.startswith("dptui.") and not subclass.__name__.startswith("_")
    ]
    assert len(set(sort_keys)) == len(sort_keys)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((*example, records), id=f"{name}-{number}-{records}")
        for name in MODULES
        for number, example in enumerate(load_examples(name))
        for records in (1, 3)
    ],
)
def case(request):
    """Return a group's loss and its outcomes in both directions; one record's if unknown."""
    loss, pair_for, records = request.param
    pair = np.array(pair_for(records) or pair_for(1), dtype=float)
    return losses.GroupLoss(loss, records), (pair.T, pair.T[::-1])


def compute_true_delta(sides, epsilon):
    return max(np.maximum(p - math.exp(min(epsilon, 700)) * q, 0).sum() for p, q in sides)


def assert_within_divergence(sides, order, divergence, delta):
    """Assert the bound after removing the highest-loss outcomes of total probability `delta`."""
    for p, q in sides:
        with np.errstate(all="ignore"):
            ratios = np.where(p > 0, p / q, 0)
        rank = np.argsort(-ratios)
        kept = np.clip(np.cumsum(p[rank]) - float(delta) * SLACK - 1e-15, 0, p[rank])
        logs = np.log(kept[kept > 0]) + (order - 1) * np.log(ratios[rank][kept > 0])
        assert np.logaddexp.reduce(logs) / (order - 1) <= float(divergence) * SLACK + 1e-12


def test_pld_and_renyi_bounds_are_sound(case):
    loss, sides = case
    for delta in (0.05, 1e-3, 1e-9):
        epsilon = to_float_up(compute_epsilon_bound(loss, to_fraction(delta)).epsilon)
        assert epsilon == math.inf or compute_true_delta(sides, epsilon) <= delta * SLACK
        assert epsilon <= compute_renyi_epsilon(loss, to_fraction(delta))
        assert epsilon < math.inf or loss.get_failure_delta() >= delta


def test_composition_with_other_releases_is_sound(case):
    loss, sides = case
    other = np.array(
        oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(0.3), 8), dtype=float
    ).T
    both = [(np.outer(p, other[0]), np.outer(q, other[1])) for p, q in sides]
    epsilon = compute_epsilon(compose_losses(loss, repeat_loss(8, make_declared(0.3))), 0.01)
    assert compute_true_delta(both, epsilon) <= 0.01 * SLACK


def test_additive_summaries_are_sound(case):
    loss, sides = case
    failure_delta = loss.get_failure_delta()
    with suppress(UnsupportedBoundError):
        epsilon, delta = loss.get_guarantee()
        assert compute_true_delta(sides, float(epsilon) * SLACK) <= delta * SLACK + 1e-15
    with suppress(UnsupportedBoundError):
        mu = math.sqrt(loss.get_mu_squared())
        for epsilon in (0, 0.5, 2, 6):
            maximum = failure_delta + float(oracles.compute_gaussian_delta(mu, epsilon))
            assert compute_true_delta(sides, epsilon) <= maximum * SLACK + 1e-15
    for order in (1.01, 2, 5.5):
        assert_within_divergence(sides, order, *compute_renyi_cost(loss, order))
        with suppress(UnsupportedBoundError):
            assert_within_divergence(sides, order, loss.get_rho() * order, failure_delta)


def test_per_record_cost_is_monotone_in_group_size(case):
    loss = case[0].loss
    for summary in (
        loss.get_rho,
        loss.get_mu_squared,
        lambda records: loss.get_guarantee(records).epsilon,
    ):
        with suppress(UnsupportedBoundError):
            costs = [summary(records) / records for records in (1, 2, 3, 10, 100)]
            assert all(a <= b * SLACK for a, b in itertools.pairwise(costs))


@dataclass(frozen=True)
class CumulantOnlyLoss(LeafLoss):
    """Gaussian noise that exposes only its cumulant."""

    mu: float

    def build_cumulant(self):
        return lambda tilt: self.mu**2 / 2 * tilt * (1 + tilt)


@dataclass(frozen=True)
class EpsilonOnlyLoss(LeafLoss):
    def get_guarantee(self, records=1):
        return DpGuarantee(Fraction(50 * records), Fraction(0))


@dataclass(frozen=True)
class UnspecifiedLoss(LeafLoss):
    pass


@pytest.mark.parametrize("records", [1, 3, 100])
def test_cumulant_only_loss_matches_zcdp(records):
    """Hölder's chain is exact for Gaussian noise, and slightly above once links are merged."""
    other_loss = repeat_loss(5, make_laplace(0.1))
    loss, by_rho = (
        compose_losses(losses.GroupLoss(each, records), other_loss)
        for each in (CumulantOnlyLoss(0.5 / records), losses.ZcdpLoss(Fraction(1, 8 * records**2)))
    )
    assert 0.9999 < compute_epsilon(loss, 1e-6) / compute_epsilon(by_rho, 1e-6) < 1.01
    assert (
        1
        <= compute_renyi_cost(
            losses.GroupLoss(CumulantOnlyLoss(1 / records), records), 4
        ).divergence
        / 2
        < 1.05
    )


def test_epsilon_only_loss_costs_its_epsilon():
    assert 49.99 < compute_epsilon(EpsilonOnlyLoss(), 1e-6) <= 50
    assert 149.9 < compute_epsilon(losses.GroupLoss(EpsilonOnlyLoss(), 3), 1e-6) <= 150


@pytest.mark.parametrize("loss", [UnspecifiedLoss(), losses.PrivacyLoss()])
def test_loss_without_summaries_raises(loss):
    for figure in (compute_epsilon_bound, compute_renyi_epsilon):
        with pytest.raises((UnsupportedBoundError, NotImplementedError)):
            figure(compose_losses(loss, make_laplace(1)), 1e-6)


@pytest.mark.parametrize(
    ("loss", "pair", "count"),
    [
        (make_laplace(4), oracles.build_laplace_pair(4, 4000), 1),
        (make_declared(1), oracles.build_approximate_dp_pair(1), 1),
        (
            losses.GroupLoss(losses.RandomizedResponseLoss(to_fraction(1), 2), 3),
            oracles.build_approximate_dp_pair(1),
            3,
        ),
    ],
)
def test_the_rho_of_a_pure_release_is_its_mean_loss(loss, pair, count):
    mean = count * float(sum(p * oracles.mp.log(p / q) for p, q in pair))
    assert mean <= loss.get_rho() < mean * (1 + 1e-6)


def test_delta_at_an_epsilon():
    true = float(oracles.compute_gaussian_delta(1, 1))
    assert true <= compute_delta_bound(make_gaussian(1), 1) < true * (1 + 1e-8)
    curve = oracles.build_pair_profile(
        oracles.self_compose_binary_pair(oracles.build_approximate_dp_pair(0.1), 100)
    )
    assert (
        curve(3) <= compute_delta_bound(repeat_loss(100, make_declared(0.1)), 3) < curve(3 / 1.001)
    )
    assert compute_delta_bound(make_laplace(1), 1) == 0
    assert compute_delta_bound(make_declared(1, 1e-7), 2) == to_fraction(1e-7)
    failing = compute_delta_bound(losses.LossWithFailure(make_gaussian(1), to_fraction(0.01)), 1)
    assert failing == pytest.approx(0.01 + 0.99 * true, rel=1e-7)


def _make_training_run(sigma=2, rate=0.01, steps=100):
    return repeat_loss(steps, losses.PoissonSampledLoss(make_gaussian(sigma), to_fraction(rate)))


@pytest.mark.parametrize(
    ("wider", "narrower"),
    [
        (_make_training_run(), _make_training_run(sigma=2.01)),
        (_make_training_run(), _make_training_run(rate=0.009)),
        (_make_training_run(), _make_training_run(steps=99)),
        (
            losses.GroupLoss(_make_training_run(), 3),
            losses.GroupLoss(_make_training_run(sigma=3), 2),
        ),
        (make_laplace(0.1), losses.LaplaceLoss(Fraction(1, 10) - Fraction(1, 10**30))),
        (make_declared(1), make_laplace(1)),
        (make_declared(1, 1e-6), make_declared(1)),
        (losses.ZcdpLoss(to_fraction(0.5)), make_gaussian(1)),
        (
            losses.LossWithFailure(make_gaussian(1), to_fraction(1e-6)),
            losses.LossWithFailure(make_gaussian(2), to_fraction(1e-7)),
        ),
    ],
)
def test_domination_is_antisymmetric(wider, narrower):
    assert loss_dominates(wider, narrower) and not loss_dominates(narrower, wider)


def test_run_with_more_steps_is_not_dominated():
    assert not loss_dominates(_make_training_run(), _make_training_run(sigma=2.01, steps=200))
