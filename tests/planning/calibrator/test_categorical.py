import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dptui.values.errors import InputError
from tests.planning.calibrator.support import (
    calibrate_inputs,
    convert_to_mpf,
    make_decimal_strategy,
)

RESPONSE = "randomized-response"


def compute_binomial_pmf(trials, probability):
    return np.array(
        [
            math.comb(trials, k) * probability**k * (1 - probability) ** (trials - k)
            for k in range(trials + 1)
        ]
    )


def test_half_randomization_rate_costs_ln_three():
    result = calibrate_inputs(RESPONSE, given="noise", random_answer_rate="50%")
    assert math.log(3) <= result.epsilon <= math.log(3) + 1e-8


@given(make_decimal_strategy(-3, 1), st.integers(2, 5000))
def test_randomization_rate_meets_epsilon_and_round_trips(epsilon, categories):
    rate = calibrate_inputs(RESPONSE, epsilon=epsilon, categories=categories).width
    with mpmath.workdps(60):
        assert mpmath.log(convert_to_mpf(1 + categories * (1 - rate) / rate)) <= mpmath.mpf(epsilon)
    round_trip = calibrate_inputs(
        RESPONSE, given="noise", random_answer_rate=rate, categories=categories
    )
    assert float(round_trip.epsilon) == pytest.approx(float(epsilon), rel=1e-5)


@given(
    make_decimal_strategy(-1, 0),
    st.sampled_from([2, 3, 10, 300]),
    st.sampled_from([1, 2, 5, 17, 60, 200]),
    st.sampled_from([0.5, 0.9, 0.95, 0.999, 0.999999]),
)
def test_proportion_margin_covers_every_true_proportion(epsilon, categories, records, confidence):
    result = calibrate_inputs(
        RESPONSE, epsilon=epsilon, categories=categories, records=records, confidence=confidence
    )
    rate = float(result.width)
    other = rate / categories
    for members in {records * eighths // 8 for eighths in range(9)}:
        count_pmf = np.convolve(
            compute_binomial_pmf(members, 1 - rate + other),
            compute_binomial_pmf(records - members, other),
        )
        estimate = (np.arange(records + 1) / records - other) / (1 - rate)
        assert count_pmf[abs(estimate - members / records) > result.margin].sum() <= 1 - confidence


def test_proportion_error_matches_simulation():
    result = calibrate_inputs(RESPONSE, given="margin", margin="3%", categories=4, records=5000)
    rate = float(result.width)
    reports = np.random.default_rng(1).binomial(5000, 1 - rate + rate / 4, 100_000)
    error = (reports / 5000 - rate / 4) / (1 - rate) - 1
    assert 0.95 <= np.mean(abs(error) <= 0.03) < 0.96
    stated = result.randomized_response.compute_standard_error(5000)
    assert np.std(error) == pytest.approx(stated, rel=0.01)


@pytest.mark.parametrize(
    "mechanism", [RESPONSE, "exponential", "permute-and-flip", "sparse-vector"]
)
@given(make_decimal_strategy(-2, -1), st.integers(2, 50), st.integers(1, 5))
def test_margin_to_privacy_round_trip(mechanism, margin, categories, count):
    query = {"categories": categories, "count": count, "records": 10_000}
    result = calibrate_inputs(mechanism, given="margin", margin=margin, **query)
    assert result.margin <= Fraction(margin)
    round_trip = calibrate_inputs(mechanism, epsilon=result.epsilon, **query)
    assert round_trip.margin == pytest.approx(float(margin), rel=1e-6)


def test_exponential_margin_covers_simulated_score_error():
    result = calibrate_inputs("exponential", epsilon=0.5, categories=100, sensitivity=2)
    assert result.width == 8
    # Worst case: every other candidate's score is lower by exactly the margin.
    scores = np.array([0] + [-result.margin] * 99)
    noise = np.random.default_rng(2).gumbel(0, 8, (20_000, 100))
    assert 0.04 < np.mean(np.argmax(scores + noise, axis=1) != 0) <= 0.05


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"margin": "2%"}, "records: missing"),
        ({"margin": 2, "records": 100}, "like 2%"),
        ({"margin": "1%", "records": 20}, "raise records"),
    ],
)
def test_invalid_margin_error_suggests_correction(inputs, message):
    with pytest.raises(InputError, match=message):
        calibrate_inputs(RESPONSE, given="margin", **inputs)


def test_permute_and_flip_margin_covers_simulated_score_error():
    result = calibrate_inputs("permute-and-flip", epsilon=0.5, categories=100, sensitivity=2)
    scores = np.array([0] + [-result.margin] * 99)
    noise = np.random.default_rng(2).exponential(float(result.width), (20_000, 100))
    assert 0.01 < np.mean(np.argmax(scores + noise, axis=1) != 0) <= 0.05


def test_sparse_vector_margin_bounds_false_positive_rate():
    result = calibrate_inputs("sparse-vector", epsilon=1, categories=200)
    assert (result.width, result.margin) == (4, pytest.approx(8 * math.log(200 * 2 / 0.05)))
    rng = np.random.default_rng(4)
    queries = -result.margin + rng.laplace(0, 4, (5_000, 200))
    assert np.mean((queries >= rng.laplace(0, 2, (5_000, 1))).any(axis=1)) <= 0.05
