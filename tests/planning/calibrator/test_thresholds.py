import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dptui.mechanisms.registry import MECHANISMS
from dptui.values.errors import InputError
from tests.planning.calibrator.support import calibrate_inputs, make_decimal_strategy


def calibrate_thresholded(kind, width, **inputs):
    noise = {"given": "noise", MECHANISMS[kind].noise_key: width, "delta": 1e-9}
    return calibrate_inputs(kind, query="histogram", keys="private", **noise, **inputs)


@pytest.mark.parametrize(
    ("kind", "probability"),
    [
        ("discrete-laplace", math.exp(-4) / (1 + math.exp(-1))),
        ("laplace", math.exp(-4) / 2),
        ("gaussian", 3.1671241833e-5),
        ("discrete-gaussian", sum(math.exp(-n * n / 2) for n in range(4, 12)) / 2.506628288),
    ],
)
def test_threshold_delta_matches_tail_probability(kind, probability):
    assert (
        probability
        <= calibrate_thresholded(kind, 1, threshold=5).threshold.threshold_delta
        <= probability * (1 + 1e-7)
    )


def test_threshold_delta_composes_over_partitions_and_queries():
    partition_delta = math.exp(-(20 - 2) / 3) / 2
    result = calibrate_thresholded("laplace", 3, threshold=20, contributions=2, cells=4, count=5)
    assert float(result.delta) == pytest.approx(5 * (1 - (1 - partition_delta) ** 4))


def test_integer_threshold_is_charged_its_exact_delta():
    mechanism = calibrate_thresholded("discrete-laplace", 1, threshold_delta=0.02).threshold
    assert (mechanism.threshold, round(float(mechanism.threshold_delta), 5)) == (5, 0.01339)


@pytest.mark.parametrize("kind", ["laplace", "gaussian", "discrete-laplace", "discrete-gaussian"])
@given(
    make_decimal_strategy(0, 2),
    make_decimal_strategy(-15, -4),
    st.integers(1, 4),
    st.integers(1, 4),
)
def test_calibrated_threshold_is_minimal_for_delta(kind, width, delta, cells, count):
    query = {"cells": cells, "count": count, "contributions": 2}
    result = calibrate_thresholded(kind, width, threshold_delta=delta, **query)
    threshold = result.threshold.threshold
    lower = threshold - 1 if result.noise.is_discrete else threshold * Fraction(99_999, 100_000)
    deltas = [
        calibrate_thresholded(kind, width, threshold=x, **query).threshold.threshold_delta * count
        for x in (threshold, lower)
    ]
    assert deltas[0] <= Fraction(delta) < deltas[1]


@pytest.mark.parametrize("size", [1, 7, 8, 12])
@pytest.mark.parametrize("threshold", [Fraction(8), Fraction(15, 2)])
def test_drop_probability_matches_simulation(size, threshold):
    rng = np.random.default_rng(3)
    noises = {
        "laplace": rng.laplace(0, 2, 100_000),
        "discrete-laplace": np.subtract(*rng.geometric(1 - math.exp(-1 / 2), (2, 100_000))),
    }
    for kind, noise in noises.items():
        stated = calibrate_thresholded(
            kind, 2, threshold=threshold
        ).threshold.compute_drop_probability(size)
        assert np.mean(size + noise < float(threshold)) == pytest.approx(stated, abs=0.006)


def test_threshold_with_delta_of_one_is_rejected():
    with pytest.raises(InputError, match=r"threshold: .*raise it"):
        calibrate_thresholded("laplace", 1, threshold=1, count=3)
