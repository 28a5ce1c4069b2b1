from fractions import Fraction

import pytest

from dptui.accounting.settings import parse_budget
from dptui.model.release import read_release
from dptui.values.errors import InputError
from tests.support import build_session

TRAINING = {"mechanism": "dp-sgd", "noise_multiplier": 2}


def build_release(**keys):
    return read_release({"name": "a", "status": "planned", **keys})


def get_loss(adjacency="add-remove", **keys):
    row = build_release(**keys)
    return row.terms.get_loss(adjacency)


def test_values_and_keys_ignore_case_and_outer_spaces():
    typed = {" NAME": " a ", "Status": " Planned", "Mechanism": "Discrete Laplace", "SCALE": "2"}
    assert read_release(typed) == build_release(mechanism="discrete-laplace", scale=2)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "epsilon: missing"),
        ({"epsilon": -1}, "epsilon: must be zero or more"),
        ({"epsilon": 1, "Epsilon": 2}, "epsilon: is given twice"),
        ({"epsilon": [1]}, "epsilon: a list is not a number"),
        ({"epsilon": 1, "rho": 1}, "rho: give only one"),
        ({"epsilon": 1, "cuont": 4}, 'cuont: unknown key; did you mean "count"'),
        ({"epsilon": 1, "count": 1.5}, "count: must be a whole number"),
        ({"epsilon": 1, "sigma": 1}, "sigma: is not for a declared release"),
        ({"epsilon": 1, "mechanism": "laplase"}, 'did you mean "laplace"'),
        ({"epsilon": 1, "mechanism": "gaussian"}, "delta: Gaussian noise needs a delta"),
        ({"epsilon": 0, "mechanism": "laplace"}, "epsilon: must be above zero"),
        ({"epsilon": 1, "part": "north"}, "part: .* must name a partition and its part"),
        ({"epsilon": 1, "part": "a/b/" * 17}, "part: parts nest at most 16 deep"),
        ({"epsilon": 1, "sampling_rate": 0.1}, "sample: missing"),
        ({"epsilon": 1, "sample": "fresh"}, "sampling_rate: missing"),
        ({"epsilon": 1, "repeat": "daily"}, "date: missing"),
        ({"epsilon": 1, "over_budget_reason": "in case"}, "only for a published release"),
        ({**TRAINING, "sampling_rate": 0.1, "steps": 5}, "batches: missing"),
        ({**TRAINING, "batch_size": 5, "steps": 5, "batches": "poisson"}, "records: missing"),
    ],
)
def test_error_names_key_and_correction(keys, words):
    with pytest.raises(InputError, match=words):
        build_release(**keys)


def test_all_problems_are_reported_together():
    with pytest.raises(InputError) as error_info:
        read_release({"epsilon": "lots", "count": 0, "part": "x"})
    keys = {problem.key for problem in error_info.value.problems}
    assert keys == {"name", "status", "epsilon", "count", "part"}


def test_boolean_is_rejected_after_integer_is_cached():
    assert build_release(epsilon=1).terms.mechanism.innermost.epsilon == 1
    with pytest.raises(InputError, match="true is not a number"):
        build_release(epsilon=True)


def test_inconsistent_epsilon_and_noise_use_higher_cost():
    assert get_loss(mechanism="laplace", epsilon=0.1, scale=4, sensitivity=2).epsilon == 0.5
    assert get_loss(mechanism="laplace", epsilon=1, scale=4, sensitivity=2).epsilon == 1
    assert get_loss(mechanism="gaussian", rho=0.001, sigma=2).mu_squared == 0.25
    assert get_loss(mechanism="gaussian", rho=3, sigma=2).mu_squared == 6


@pytest.mark.parametrize("mechanism", ["laplace", "discrete-laplace"])
def test_recording_a_scale_keeps_the_cost(mechanism):
    row = build_release(mechanism=mechanism, epsilon=0.3)
    recorded = row.mechanism.pin_noise()
    assert recorded.scale == Fraction("3.33333334")
    assert recorded.get_loss("add-remove").epsilon == Fraction("0.3")


@pytest.mark.parametrize("sensitivity", [1, 3])
@pytest.mark.parametrize(
    ("mechanism", "given"),
    [
        ("gaussian", {"epsilon": 0.7, "delta": 1e-6}),
        ("gaussian", {"rho": 0.3}),
        ("discrete-gaussian", {"rho": 0.3}),
    ],
)
def test_recording_a_sigma_keeps_the_cost(mechanism, sensitivity, given):
    planned = build_release(mechanism=mechanism, sensitivity=sensitivity, **given).mechanism
    recorded = planned.pin_noise()
    assert recorded.sigma
    assert recorded.get_loss("add-remove") == planned.get_loss("add-remove")
    assert recorded.get_guarantee("add-remove", Fraction(1, 1000)) == planned.get_guarantee(
        "add-remove", Fraction(1, 1000)
    )


@pytest.mark.parametrize(
    ("keys", "passes"),
    [
        ({"sampling_rate": 0.01, "steps": 100}, 1),
        ({"sampling_rate": 0.01, "steps": 101}, 2),
        ({"sampling_rate": 0.01, "epochs": 2.5}, 3),
        ({"sampling_rate": 0.01, "steps": 100, "epochs": 4}, 4),  # restarted three times
        ({"sampling_rate": 0.01, "steps": 300, "epochs": 1}, 3),
        # With the short last batch dropped, each of these steps is an epoch of its own.
        ({"batch_size": 60, "records": 100, "steps": 10}, 10),
    ],
)
def test_shuffled_training_charges_every_started_epoch(keys, passes):
    keys = {**TRAINING, "batches": "shuffled", **keys}
    for adjacency, squared_reach in {"zero-out": 1, "replace": 4, "add-remove": 5}.items():
        assert get_loss(adjacency, **keys).get_mu_squared() == Fraction(passes * squared_reach, 4)
    # A replaced record can leave its part, which displaces another as a removal does.
    assert get_loss("replace", part="site/a", **keys).get_mu_squared() == Fraction(passes * 5, 4)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "a budget needs epsilon or rho"),
        ({"epsilon": 1, "rho": 1}, "give only one"),
        ({"rho": 1, "accounting": "basic"}, "needs zcdp"),
        ({"epsilon": 1, "accounting": "gdp"}, "needs a delta above zero"),
        ({"epsilon": 1, "delta": 1}, "below 1"),
        ({"rho": 1, "delta": 1e-6, "delta_reserve": 1e-6}, "must be below the budget's delta"),
    ],
)
def test_inconsistent_budget_is_rejected(keys, words):
    with pytest.raises(InputError, match=words):
        parse_budget(keys)


def test_duplicate_ids_and_inconsistent_samples_are_rejected():
    sampled = {"epsilon": 1, "sample": "panel", "sampling_rate": 0.1}
    with pytest.raises(InputError, match=r"already in use[\s\S]*differs from that of other"):
        build_session(
            {"epsilon": 1}, sampled | {"id": "x"}, sampled | {"id": "x", "sampling_rate": 1}
        )
    mistaken = sampled | {"status": "void", "sampling_rate": 1}
    assert len(build_session({"epsilon": 1}, mistaken, sampled).releases) == 2


def test_error_truncates_long_values():
    with pytest.raises(InputError) as error_info:
        build_release(epsilon=1, **{"x" * 10**6: 1})
    assert len(str(error_info.value)) < 2000
