import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dptui.mechanisms.registry import MECHANISMS
from dptui.planning.calibrator.additive_noise import compute_classic_bound
from dptui.planning.calibrator.request import suggest_delta
from dptui.values.errors import InputError
from tests.planning.calibrator.support import (
    calibrate_inputs,
    compute_gaussian_delta,
    convert_to_mpf,
    make_decimal_strategy,
)

NOISE_MECHANISMS = ("laplace", "gaussian", "discrete-laplace", "discrete-gaussian")
SAMPLE_COUNT = 200_000


def sample_noise(kind, width):
    rng = np.random.default_rng(7)
    if kind == "laplace":
        return rng.laplace(0, width, SAMPLE_COUNT)
    if kind == "gaussian":
        return rng.normal(0, width, SAMPLE_COUNT)
    if kind == "discrete-laplace":
        return np.subtract(*rng.geometric(1 - math.exp(-1 / width), (2, SAMPLE_COUNT)))
    values = np.arange(-1000, 1001)
    weights = np.exp(-((values / width) ** 2) / 2)
    return rng.choice(values, SAMPLE_COUNT, p=weights / weights.sum())


def test_laplace_total_epsilon_is_divided_exactly():
    result = calibrate_inputs("laplace", epsilon="0.5", count=3, sensitivity=2)
    assert (result.query_mechanism.epsilon, result.width) == (Fraction(1, 6), 12)
    assert result.margin == pytest.approx(12 * math.log(20))


@given(
    make_decimal_strategy(-3, 2),
    make_decimal_strategy(-30, -2),
    make_decimal_strategy(-2, 3),
    st.integers(1, 500),
)
def test_gaussian_sigma_is_minimal_for_guarantee(epsilon, delta, sensitivity, count):
    result = calibrate_inputs(
        "gaussian", epsilon=epsilon, delta=delta, sensitivity=sensitivity, count=count
    )
    mu_squared = count * (Fraction(sensitivity) / result.width) ** 2
    achieved, delta_at_lower_noise = (
        compute_gaussian_delta(Fraction(epsilon), mu_squared * x)
        for x in (1, Fraction(1_000_001, 10**6))
    )
    assert achieved <= convert_to_mpf(Fraction(delta)) < delta_at_lower_noise


@given(make_decimal_strategy(-1, 2), make_decimal_strategy(-20, -5), st.integers(1, 500))
def test_gaussian_epsilon_is_never_understated(sigma, delta, count):
    epsilon = calibrate_inputs(
        "gaussian", given="noise", sigma=sigma, delta=delta, count=count
    ).epsilon
    achieved, delta_at_lower_epsilon = (
        compute_gaussian_delta(epsilon * x, count / Fraction(sigma) ** 2)
        for x in (1, Fraction(999_999, 10**6))
    )
    assert achieved <= convert_to_mpf(Fraction(delta)) < delta_at_lower_epsilon


@pytest.mark.parametrize("epsilon", [0.1, 1, 3, 8])
@pytest.mark.parametrize("sensitivity", [1, 3])
def test_discrete_gaussian_noise_meets_the_guarantee_by_brute_force(epsilon, sensitivity):
    sigma = calibrate_inputs(
        "discrete-gaussian", epsilon=epsilon, delta=1e-6, sensitivity=sensitivity
    )
    mass = np.exp(-((np.arange(-3000, 3001) / float(sigma.width)) ** 2) / 2)
    mass /= mass.sum()
    delta = np.maximum(mass[sensitivity:] - math.exp(epsilon) * mass[:-sensitivity], 0).sum()
    assert (0.999e-6 if sensitivity == 1 else 1e-8) < delta <= 1e-6


@pytest.mark.parametrize("kind", NOISE_MECHANISMS)
@given(make_decimal_strategy(-2, 0), st.integers(2, 9), st.integers(1, 30))
def test_privacy_to_noise_round_trip(kind, epsilon, sensitivity, count):
    query = {"delta": "1e-7", "sensitivity": sensitivity, "count": count}
    width = calibrate_inputs(kind, epsilon=epsilon, **query).width
    round_trip = calibrate_inputs(
        kind, given="noise", **{MECHANISMS[kind].noise_key: width}, **query
    )
    assert float(round_trip.epsilon) == pytest.approx(float(epsilon), rel=1e-6)


@pytest.mark.parametrize("kind", NOISE_MECHANISMS)
@given(make_decimal_strategy(0, 3), st.sampled_from(["50%", "90%", "95%", "99.99%"]))
def test_margin_to_privacy_round_trip(kind, margin, confidence):
    query = {"delta": "1e-7", "confidence": confidence, "count": 2}
    result = calibrate_inputs(kind, given="margin", margin=margin, **query)
    assert result.margin <= Fraction(margin)
    achieved = math.floor(float(margin)) if result.noise.is_discrete else float(margin)
    assert calibrate_inputs(kind, epsilon=result.epsilon, **query).margin == pytest.approx(achieved)
    cheaper = calibrate_inputs(kind, epsilon=result.epsilon * Fraction(9999, 10000), **query)
    assert cheaper.margin > Fraction(margin)


@pytest.mark.parametrize("kind", NOISE_MECHANISMS)
@pytest.mark.parametrize(("margin", "confidence"), [(2, 0.9), (50, 0.95), (130, 0.99)])
def test_reported_errors_match_simulation(kind, margin, confidence):
    result = calibrate_inputs(
        kind, given="margin", margin=margin, confidence=confidence, delta=1e-6
    )
    noise = sample_noise(kind, float(result.width))
    tolerance = 4 * math.sqrt(confidence * (1 - confidence) / SAMPLE_COUNT)
    assert np.mean(abs(noise) <= margin) == pytest.approx(confidence, abs=tolerance)
    assert np.mean(abs(noise)) == pytest.approx(result.noise.mean_error, rel=0.01)
    assert np.std(noise) == pytest.approx(result.noise.standard_deviation, rel=0.01)
    assert np.median(abs(noise)) == pytest.approx(result.noise.median_error, rel=0.05)


def test_rho_is_divided_among_queries():
    result = calibrate_inputs("gaussian", rho="0.5", count=4, sensitivity=3)
    assert (result.width, result.query_mechanism.rho, result.epsilon) == (6, Fraction(1, 8), None)


@pytest.mark.parametrize(
    ("epsilon", "is_proved", "is_safe"),
    [(0.99, True, True), (1, False, True), (8.41, False, True), (8.43, False, False)],
)
def test_classic_bound_validity_depends_on_epsilon(epsilon, is_proved, is_safe):
    classic = compute_classic_bound(calibrate_inputs("gaussian", epsilon=epsilon, delta=1e-5))
    assert classic == (pytest.approx(4.844805 / epsilon), is_proved, is_safe)


@pytest.mark.parametrize(("records", "power"), [(None, 6), (50, 6), (10**5, 7), (10**5 + 1, 8)])
def test_suggested_delta_is_below_inverse_record_count(records, power):
    assert suggest_delta(records) == Fraction(1, 10**power)


@pytest.mark.parametrize(
    ("kind", "inputs", "key"),
    [
        ("gaussian", {"epsilon": 1, "delta": 0}, "delta"),
        ("gaussian", {"epsilon": 1, "delta": 1e-6, "rho": 1}, "rho"),
        ("laplace", {"given": "margin"}, "margin"),
        ("laplace", {"epsilon": 1, "confidence": 95}, "confidence"),
        ("laplace", {"epsilon": 1e-100, "count": 10}, "epsilon"),
        ("laplace", {"epsilon": 1, "query": "sum", "lower": 5, "upper": 5}, "upper"),
        ("discrete-laplace", {"epsilon": 1, "sensitivity": 0.5}, "sensitivity"),
        ("discrete-laplace", {"epsilon": 1, "query": "sum", "upper": 2.5}, "upper"),
        ("discrete-laplace", {"epsilon": 1, "query": "mean", "upper": 9, "records": 3}, "query"),
    ],
)
def test_invalid_request_error_names_input_key(kind, inputs, key):
    with pytest.raises(InputError) as raised:
        calibrate_inputs(kind, **inputs)
    assert [problem.key for problem in raised.value.problems] == [key]
