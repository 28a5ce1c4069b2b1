from fractions import Fraction

import pytest

from dptui.values.errors import InputError
from tests.planning.calibrator.support import calibrate_inputs, compute_gaussian_delta

RUN = {"delta": "1e-5", "sampling_rate": "0.01", "batches": "poisson"}


def test_noise_matches_a_contour_inversion():
    result = calibrate_inputs("dp-sgd", epsilon=3, steps=15000, **RUN | {"sampling_rate": 0.004})
    assert 0.949994 <= result.query_mechanism.noise_multiplier <= 0.9519
    assert 2.997 < result.epsilon <= 3


@pytest.mark.parametrize("adjacency", ["add-remove", "replace"])
@pytest.mark.parametrize("count", [1, 3])
def test_noise_steps_and_epsilon_round_trip(adjacency, count):
    def calibrate_run(**inputs):
        return calibrate_inputs("dp-sgd", adjacency, count=count, **RUN, **inputs)

    noise = calibrate_run(epsilon=2, steps=800).query_mechanism.noise_multiplier
    steps = calibrate_run(
        solve_for="steps", epsilon=2, noise_multiplier=noise
    ).query_mechanism.steps
    assert 800 <= steps <= 802
    at_limit, above_limit = (
        calibrate_run(solve_for="epsilon", noise_multiplier=noise, steps=n)
        for n in (steps, steps + 1)
    )
    assert at_limit.epsilon <= 2 < above_limit.epsilon


@pytest.mark.parametrize(
    ("adjacency", "squared_sensitivity"), [("zero-out", 1), ("replace", 4), ("add-remove", 5)]
)
def test_shuffled_batches_are_charged_for_partial_epochs(adjacency, squared_sensitivity):
    result = calibrate_inputs(
        "dp-sgd", adjacency, epsilon=1, epochs=2.5, count=2, **RUN | {"batches": "shuffled"}
    )
    mu_squared = 6 * squared_sensitivity / result.query_mechanism.noise_multiplier**2
    assert 0.99e-5 < compute_gaussian_delta(Fraction(1), mu_squared) <= 1e-5


def test_batch_size_and_epochs_equal_sampling_rate_and_steps():
    inputs = {"solve_for": "epsilon", "noise_multiplier": 1.1, "delta": 1e-5, "batches": "poisson"}
    by_epochs = calibrate_inputs("dp-sgd", batch_size=256, records=60000, epochs=60, **inputs)
    by_steps = calibrate_inputs("dp-sgd", sampling_rate="256/60000", steps=14063, **inputs)
    assert by_epochs.epsilon == by_steps.epsilon


@pytest.mark.parametrize("unknown", ["noise", "epsilon", "steps", "delta"])
def test_batches_is_required(unknown):
    inputs = RUN | {"epsilon": 3, "noise_multiplier": 1, "steps": 100, "batches": None}
    with pytest.raises(InputError, match="batches: missing"):
        calibrate_inputs("dp-sgd", solve_for=unknown, **inputs)


def test_tree_noise_covers_every_participation():
    result = calibrate_inputs(
        "dp-ftrl", "zero-out", epsilon=1, delta=1e-5, steps=2000, participations=6
    )
    mu_squared = 11 * 6**2 / result.query_mechanism.noise_multiplier**2  # 11 levels, group size 6
    assert 0.99e-5 < compute_gaussian_delta(Fraction(1), mu_squared) <= 1e-5


def test_insufficient_noise_for_one_step_is_rejected():
    with pytest.raises(InputError, match="noise_multiplier: is too small for even one step"):
        calibrate_inputs("dp-sgd", solve_for="steps", epsilon=0.01, noise_multiplier=0.3, **RUN)
