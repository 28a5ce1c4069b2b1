import math

import pytest
from dp_accounting import (
    NeighboringRelation,
    UnsupportedEventError,
    calibrate_dp_mechanism,
    mechanism_calibration,
    privacy_accountant_test,
)
from dp_accounting import dp_event as e
from dp_accounting.pld import PLDAccountant
from dp_accounting.rdp import RdpAccountant

import dptui
from dptui.adapters.dp_accounting import ADJACENCY_BY_RELATION, Accountant
from dptui.adapters.events import EventContext, convert_event
from dptui.model.dataset import Dataset
from tests.interop.printed import run_manual
from tests.support import build_session_toml, write_session

ADD, REPLACE, ZERO = NeighboringRelation
GAUSSIAN, LAPLACE = e.GaussianDpEvent(2.0), e.LaplaceDpEvent(4.0)
self_compose, poisson_sample = e.SelfComposedDpEvent, e.PoissonSampledDpEvent
TRAINING_RUN = self_compose(poisson_sample(0.01, e.GaussianDpEvent(1.0)), 500)


def compose_events(*events):
    return e.ComposedDpEvent(list(events))


def create_reference_accountant(relation=ADD):
    return PLDAccountant(relation, 5e-4)


# dptui and the reference PLD accountant are both tight for these.
MATCHING_CASES = [
    *((event, relation) for event in (GAUSSIAN, TRAINING_RUN) for relation in NeighboringRelation),
    (compose_events(e.NoOpDpEvent(), self_compose(LAPLACE, 20)), ADD),
    (self_compose(e.EpsilonDeltaDpEvent(0.2, 1e-8), 30), REPLACE),
    (self_compose(e.DiscreteLaplaceDpEvent(0.1, 3), 20), ZERO),
    (self_compose(e.RandomizedResponseDpEvent(0.8, 4), 20), REPLACE),
    (self_compose(e.MixtureOfGaussiansDpEvent(3.0, [0, 2], [0.9, 0.1]), 20), ADD),
    (self_compose(e.MixtureOfGaussiansDpEvent(3.0, [0, 1, 2], [0.81, 0.18, 0.01]), 20), ADD),
    (self_compose(poisson_sample(0.3, LAPLACE), 50), ADD),
    (self_compose(poisson_sample(0.3, self_compose(LAPLACE, 3)), 50), ADD),
    (self_compose(poisson_sample(0.3, poisson_sample(0.5, self_compose(GAUSSIAN, 3))), 50), ADD),
    (self_compose(poisson_sample(0.3, compose_events(LAPLACE, GAUSSIAN)), 50), ADD),
    *(
        (self_compose(e.TruncatedSubsampledGaussianDpEvent(900, 0.05, 50, 2.0), 90), r)
        for r in (ADD, REPLACE)
    ),
]
# dptui may be tighter than the reference RDP accountant. The third item is the minimum ε ratio.
TIGHTER_CASES = [
    (self_compose(e.ExponentialMechanismDpEvent(0.2), 50), ADD, 0.85),
    (self_compose(LAPLACE, 20), REPLACE, 0.85),
    (e.ZCDpEvent(0.3), REPLACE, 0.99),
    (e.DiscreteGaussianDpEvent(5.0, 2.0), REPLACE, 0.85),
    (e.SingleEpochTreeAggregationDpEvent(9.0, [100, 600]), ZERO, 0.85),
    (self_compose(e.ParallelComposedDpEvent([GAUSSIAN, TRAINING_RUN]), 2), ADD, 0.8),
    (self_compose(e.ParallelComposedDpEvent([GAUSSIAN] * 500), 500), ADD, 0.85),
    *((e.RepeatAndSelectDpEvent(TRAINING_RUN, 10, shape), ADD, 0.97) for shape in (0, 1, math.inf)),
    (e.RepeatAndSelectDpEvent(self_compose(LAPLACE, 30), 10, 1), ADD, 0.97),
    (self_compose(e.RepeatAndSelectDpEvent(self_compose(GAUSSIAN, 4), 10, 1), 2), ADD, 0.97),
]
# dptui's bound is looser than the reference for these, as the adapter documentation explains.
LOOSER_CASES = [
    (self_compose(e.PermuteAndFlipDpEvent(0.5), 20), ADD),
    (e.ZCDpEvent(0.3, 0.1), ADD),
    (self_compose(e.MixtureOfGaussiansDpEvent(3.0, [0, 1, 2], [0.8, 0.1, 0.1]), 20), ADD),
    (
        self_compose(e.SampledWithoutReplacementDpEvent(1000, 10, e.GaussianDpEvent(1.0)), 500),
        REPLACE,
    ),
    (poisson_sample(0.5, self_compose(poisson_sample(0.5, LAPLACE), 3)), ADD),
]


@pytest.mark.parametrize(("event", "relation"), MATCHING_CASES)
def test_accountant_matches_reference_pld_accountant(event, relation):
    actual, reference = (
        Accountant(relation).compose(event),
        create_reference_accountant(relation).compose(event),
    )
    assert actual.get_epsilon(1e-5) == pytest.approx(reference.get_epsilon(1e-5), rel=2e-3)
    assert actual.get_delta(1) == pytest.approx(reference.get_delta(1), rel=2e-2)


def test_random_allocation_matches_reference_pld_accountant():
    event = e.RandomAllocationDpEvent(GAUSSIAN, 2, 21)
    reference = PLDAccountant(value_discretization_interval=2e-3).compose(event).get_epsilon(1e-5)
    assert Accountant().compose(event).get_epsilon(1e-5) == pytest.approx(reference, rel=0.03)


@pytest.mark.parametrize(("event", "relation", "min_ratio"), TIGHTER_CASES)
def test_epsilon_is_at_most_reference_rdp_epsilon(event, relation, min_ratio):
    reference = RdpAccountant(neighboring_relation=relation).compose(event).get_epsilon(1e-5)
    assert (
        min_ratio * reference
        <= Accountant(relation).compose(event).get_epsilon(1e-5)
        <= reference * 1.002
    )


@pytest.mark.parametrize(("event", "relation"), LOOSER_CASES)
def test_looser_bound_exceeds_reference_epsilon(event, relation):
    reference = create_reference_accountant(relation)
    reference = (
        reference if reference.supports(event) else RdpAccountant(neighboring_relation=relation)
    )
    actual = Accountant(relation).compose(event).get_epsilon(1e-5)
    assert reference.compose(event).get_epsilon(1e-5) < actual < math.inf


@pytest.mark.parametrize(
    ("event", "relation"), [case[:2] for case in MATCHING_CASES + TIGHTER_CASES + LOOSER_CASES]
)
def test_spend_matches_accountant_and_retry_is_idempotent(event, relation, tmp_path):
    budget = {"epsilon": 1e4, "delta": 1e-5, "delta_reserve": 1e-6, "accounting": "zcdp"}
    path = write_session(
        tmp_path, build_session_toml(budget, adjacency=ADJACENCY_BY_RELATION[relation])
    )
    for _ in range(2):
        dptui.spend(path, "job", event=event, id="job-7", retry=True)
    expected = Accountant(relation).compose(event).get_epsilon(1e-5)
    assert dptui.tight_epsilon(dptui.load(path)) == pytest.approx(expected, rel=1e-3)


def test_individually_composed_steps_merge_into_one_run(tmp_path):
    path = write_session(tmp_path, build_session_toml({"rho": 1e5, "delta": 1e-5}))
    event = compose_events(*[poisson_sample(0.01, GAUSSIAN), LAPLACE] * 6000)
    run, counts = dptui.spend(path, "job", event=event).releases
    assert (run.terms.values()["steps"], run.count, counts.count) == (6000, 1, 6000)


def test_every_event_class_is_covered():
    tested = (
        str([MATCHING_CASES, TIGHTER_CASES, LOOSER_CASES, UNSUPPORTED_EVENTS])
        + "NonPrivateDpEvent RandomAllocationDpEvent"
    )
    event_types = [
        event_type
        for event_type in e.DpEvent.__subclasses__()
        if event_type.__module__ == e.__name__
    ]
    assert not [event_type for event_type in event_types if event_type.__name__ not in tested]


def test_accountant_calibrates_noise_and_steps():
    def build_event(noise, steps=1000):
        return self_compose(poisson_sample(0.01, e.GaussianDpEvent(noise)), steps)

    noise = calibrate_dp_mechanism(Accountant, build_event, 2, 1e-5)
    assert create_reference_accountant().compose(build_event(noise)).get_epsilon(
        1e-5
    ) == pytest.approx(2, rel=2e-3)
    bracket = mechanism_calibration.LowerEndpointAndGuess(0, 100)
    steps = calibrate_dp_mechanism(
        Accountant, lambda n: build_event(noise, n), 2, 1e-5, bracket, True
    )
    assert 998 <= steps <= 1001


@pytest.mark.parametrize(
    "event", [e.NonPrivateDpEvent(), poisson_sample(0.1, e.GaussianDpEvent(0.0))]
)
def test_noiseless_event_has_infinite_epsilon(event, tmp_path):
    accountant = Accountant().compose(compose_events(GAUSSIAN, event, event))
    assert (accountant.get_epsilon(1e-5), accountant.get_delta(9)) == (math.inf, 1)
    with pytest.raises(dptui.InputError, match="not private"):
        dptui.spend(write_session(tmp_path, build_session_toml({"epsilon": 1})), "job", event=event)


UNSUPPORTED_EVENTS = [
    e.UnsupportedDpEvent(),
    e.SampledWithReplacementDpEvent(100, 10, GAUSSIAN),
    e.RepeatAndSelectDpEvent(GAUSSIAN, 10, 0.5),
    e.RepeatAndSelectDpEvent(compose_events(GAUSSIAN, LAPLACE), 10, 1),
    e.RepeatAndSelectDpEvent(poisson_sample(0.1, LAPLACE), 10, 1),
    e.RandomAllocationDpEvent(LAPLACE, 1, 10),
]


@pytest.mark.parametrize("event", UNSUPPORTED_EVENTS)
def test_unsupported_event_error_names_event_class(event):
    accountant, nested = Accountant(), compose_events(GAUSSIAN, event)
    assert not accountant.supports(nested)
    with pytest.raises(UnsupportedEventError, match=rf"\[[^]]*{type(event).__name__}"):
        accountant.compose(nested)
    assert accountant.get_epsilon(1e-5) == 0


class TestAccountantInterface(privacy_accountant_test.PrivacyAccountantTest):
    def _make_test_accountants(self):
        return [Accountant(relation) for relation in NeighboringRelation]


RANDOMIZED_RESPONSE = e.RandomizedResponseDpEvent(0.8, 4)


@pytest.mark.parametrize(
    "event",
    [
        RANDOMIZED_RESPONSE,
        self_compose(compose_events(GAUSSIAN, RANDOMIZED_RESPONSE), 3),
        poisson_sample(0.1, RANDOMIZED_RESPONSE),
    ],
)
def test_randomized_response_is_unsupported_under_add_remove(event):
    assert not Accountant().supports(event)
    with pytest.raises(UnsupportedEventError, match=r"not who answered.*subevent Randomized"):
        Accountant().compose(event)


def test_uniform_responses_reveal_membership_by_their_number():
    event = e.RandomizedResponseDpEvent(1.0, 4)
    assert Accountant(ADD).compose(event).get_epsilon(1e-5) == math.inf
    assert Accountant(REPLACE).compose(event).get_epsilon(1e-5) == 0


@pytest.mark.parametrize("count", [-1, 0.5, 2.5])
def test_negative_or_fractional_count_is_unsupported(count):
    with pytest.raises(UnsupportedEventError, match="non-negative integer"):
        Accountant().compose(GAUSSIAN, count)


@pytest.mark.parametrize(
    ("event", "relation"), [case[:2] for case in MATCHING_CASES + TIGHTER_CASES + LOOSER_CASES]
)
def test_every_noise_level_has_an_explicit_sensitivity(event, relation):
    context = EventContext(Dataset(adjacency=ADJACENCY_BY_RELATION[relation]), "event")
    for keys in convert_event(event, 1, context):
        assert ("sensitivity" in keys) == ("scale" in keys or "sigma" in keys)


def test_event_releases_are_recorded_atomically(tmp_path):
    path = write_session(tmp_path, build_session_toml({"epsilon": 3, "delta": 1e-5}))
    event = compose_events(LAPLACE, self_compose(e.GaussianDpEvent(9.0), 2), e.ZCDpEvent(0.01))
    dptui.spend(path, "job", event=event, delta=3e-6)
    assert dptui.status(dptui.load(path))["delta_spent"] == pytest.approx(3e-6)
    original_bytes = path.read_bytes()
    with pytest.raises(dptui.OverBudgetError):
        dptui.spend(path, "job", event=event, delta=3e-6)
    assert path.read_bytes() == original_bytes


def test_documentation_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert dptui.status(run_manual("dp-accounting"))["epsilon_spent"] > 0
