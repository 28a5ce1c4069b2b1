"""Margins of sampled, shuffled and repeated-trial queries, compared with seeded simulations."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import integrate, special

from dptui.planning.calibrator.aggregate_noise import LaplaceSum
from dptui.values.errors import InputError
from tests.planning.calibrator.support import calibrate_inputs

RUN_COUNT = 200_000
TOLERANCE = 0.002  # four standard errors of a coverage of 95%
SAMPLE = {"sampled": "fixed-size", "sample_size": 400, "records": 40_000}
POISSON = {"sampled": "poisson", "sampling_rate": 0.05, "records": 2000}


def simulate_total_noise(mechanism, scale, report_count):
    rng, shape = np.random.default_rng(0), (2, RUN_COUNT)
    if mechanism == "laplace":
        return np.subtract(*rng.gamma(report_count, scale, shape))
    return np.subtract(*rng.negative_binomial(report_count, -math.expm1(-1 / scale), shape))


@pytest.mark.parametrize("mechanism", ["laplace", "discrete-laplace"])
@pytest.mark.parametrize("start", [{"given": "noise", "scale": 0.7}, {"given": "margin"}])
@pytest.mark.parametrize(
    ("inputs", "report_count"),
    [
        ({"shuffled_among": 1}, 1),
        ({"shuffled_among": 3}, 3),
        ({"shuffled_among": 10_000}, 10_000),
        ({"shuffled_among": 100, "records": 900}, 900),
        ({"shuffled_among": 100, **SAMPLE}, 400),
    ],
)
def test_shuffled_total_margin_covers_noise_of_all_reports(mechanism, start, inputs, report_count):
    result = calibrate_inputs(mechanism, "replace", margin=200, delta=1e-6, **start, **inputs)
    errors = simulate_total_noise(mechanism, float(result.width), report_count)
    coverage = np.mean(abs(errors) <= result.margin)
    assert coverage >= 0.95 - TOLERANCE
    assert result.error.standard_deviation == pytest.approx(errors.std(), rel=0.02)
    if mechanism == "laplace":
        assert coverage <= 0.95 + TOLERANCE
        assert result.error.mean_error == pytest.approx(abs(errors).mean(), rel=0.02)
    if start["given"] == "margin":
        assert 199.99 < result.margin <= 200


@pytest.mark.parametrize("start", [{"epsilon": 0.5}, {"given": "margin", "margin": 3}])
def test_shuffled_mean_adds_noise_before_division(start):
    inputs = {"query": "mean", "upper": 100, "shuffled_among": 2500, "delta": 1e-6}
    result = calibrate_inputs("laplace", "replace", **inputs, **start)
    errors = simulate_total_noise("laplace", float(result.width), 2500) / 2500
    assert result.sensitivity == 100
    assert np.mean(abs(errors) <= result.margin) == pytest.approx(0.95, abs=TOLERANCE)


@pytest.mark.parametrize(("report_count", "x"), [(2, 3), (7, 40), (300, 50), (300, 200)])
def test_laplace_sum_matches_bessel_density(report_count, x):
    def compute_density(t):  # the symmetric variance-gamma distribution
        order = report_count - 0.5
        log_factor = order * math.log(t / 2) - math.lgamma(report_count)
        return math.exp(log_factor) * special.kv(order, t) / math.sqrt(math.pi)

    tail, _ = integrate.quad(compute_density, x, x + 160, epsabs=0)
    noise = LaplaceSum(2.0, report_count)
    assert noise.sf(2 * x) == pytest.approx(tail, rel=1e-6, abs=0)
    assert noise.pdf(2 * x) == pytest.approx(compute_density(x) / 2, rel=1e-6, abs=0)


@pytest.mark.parametrize("start", [{"epsilon": 0.1}, {"given": "margin", "margin": "10%"}])
@pytest.mark.parametrize(
    ("inputs", "report_count"),
    [
        (SAMPLE, 400),
        ({"shuffled_among": 1000}, 1000),
        ({"shuffled_among": 1000, "records": 100_000}, 1000),
    ],
)
def test_proportion_margin_uses_report_count(start, inputs, report_count):
    result = calibrate_inputs("randomized-response", "replace", delta=1e-6, **start, **inputs)
    rate = float(result.width)
    counts = np.random.default_rng(0).binomial(report_count, 1 - rate / 2, RUN_COUNT)
    errors = (counts / report_count - rate / 2) / (1 - rate) - 1
    assert 0.95 - TOLERANCE <= np.mean(abs(errors) <= result.margin) < 0.99
    assert result.proportion_standard_error == pytest.approx(errors.std(), rel=0.02)


def test_margin_covers_best_trial():
    result = calibrate_inputs("laplace", epsilon=1, trials=10, trials_drawn="geometric")
    rng = np.random.default_rng(0)
    trial_counts = rng.geometric(1 / 10, RUN_COUNT)
    noise = rng.laplace(0, float(result.width), trial_counts.sum())
    errors = np.maximum.reduceat(noise, np.cumsum(trial_counts) - trial_counts)
    assert 0.95 <= np.mean(abs(errors) <= result.margin) < 0.99


def test_proportion_on_poisson_sample_has_no_margin():
    result = calibrate_inputs("randomized-response", epsilon=1, **POISSON)
    assert (result.margin, result.proportion_standard_error) == (None, None)
    assert float(result.width) == pytest.approx(2 / (math.e + 1))


@pytest.mark.parametrize(
    ("mechanism", "inputs", "message"),
    [
        ("randomized-response", {"given": "margin", "margin": "5%", **POISSON}, "no public size"),
        ("laplace", {"shuffled_among": 50, **POISSON}, "no public size"),
        ("laplace", {"shuffled_among": 1001, "records": 1000}, "more than the 1,000 records"),
        ("randomized-response", {"shuffled_among": 401, **SAMPLE}, "more than the 400 records"),
    ],
)
def test_unguaranteed_report_count_is_rejected(mechanism, inputs, message):
    with pytest.raises(InputError, match=message):
        calibrate_inputs(mechanism, "replace", epsilon=1, delta=1e-6, **inputs)


@pytest.mark.parametrize("mechanism", ["laplace", "discrete-gaussian", "exponential"])
@pytest.mark.parametrize("inputs", [{"margin": "10%"}, {"margin": "10 ％", "typical": 0}])
def test_percentage_margin_requires_reference_value(mechanism, inputs):
    with pytest.raises(InputError, match="margin: 10% is a percentage with no reference value"):
        calibrate_inputs(mechanism, given="margin", delta=1e-6, **inputs)


@pytest.mark.parametrize(
    "inputs",
    [
        {"typical": -500},
        {"query": "histogram", "keys": "private", "threshold_delta": 1e-6, "cell_size": 500},
    ],
)
def test_percentage_margin_is_relative_to_reference_value(inputs):
    result = calibrate_inputs("laplace", given="margin", margin="10%", **inputs)
    assert result.request.margin == Fraction(50)
    assert float(result.width) == pytest.approx(50 / math.log(20))
