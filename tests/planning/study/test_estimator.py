from fractions import Fraction

import numpy as np
import pytest

from dptui.model.dataset import Dataset
from dptui.planning.study import verdict
from dptui.planning.study.error_model import Study
from dptui.planning.study.estimator import (
    NoisyMeanEstimator,
    compute_noise_crossover,
    estimate_clipping,
)
from dptui.planning.study.request import parse_study_request, solve_study
from tests.planning.calibrator.support import format_inputs

SAMPLE_COUNT = 300_000
SIZES = [(6, 20), (5, 6), (1, 1), (0.2, 1), (2, 3), (3, 100), (1, 10**6), (500, 20)]


def summarize_errors(errors):
    return np.mean(errors), np.median(errors), np.quantile(errors, 0.95)


def simulate_errors(scale, subjects, truth=None, sample_count=SAMPLE_COUNT):
    """Return simulated absolute errors. `truth` defaults to uniform samples of the range."""
    rng = np.random.default_rng(4)
    truth = rng.uniform(size=sample_count) if truth is None else truth
    total = truth * subjects + rng.laplace(0, scale, sample_count)
    count = np.maximum(subjects + rng.laplace(0, scale, sample_count), 1)
    return abs(np.clip(total / count, 0, 1) - truth)


@pytest.mark.parametrize(("scale", "subjects"), SIZES)
def test_estimator_errors_match_simulation(scale, subjects):
    estimator = NoisyMeanEstimator(scale, subjects)
    expected = summarize_errors(simulate_errors(scale, subjects))
    assert (estimator.mean, estimator.median, estimator.p95) == pytest.approx(expected, rel=0.012)


@pytest.mark.parametrize(("scale", "subjects"), SIZES)
def test_worst_case_errors_are_maximal_over_true_means(scale, subjects):
    truths = [*np.linspace(0, 0.99, 100), 0.999, 1]
    errors = [np.quantile(simulate_errors(scale, subjects, t, 20_000), [0.5, 0.95]) for t in truths]
    estimator = NoisyMeanEstimator(scale, subjects)
    assert (estimator.worst_case_median, estimator.worst_case_p95) == pytest.approx(
        np.max(errors, axis=0), rel=0.03
    )


def test_uniform_true_mean_understates_small_study_error():
    estimator = NoisyMeanEstimator(5, 6)
    assert (5**estimator.median, 5**estimator.worst_case_median) == pytest.approx(
        (1.67, 2.24), abs=0.005
    )


def test_baseline_errors_match_midpoint_estimator():
    expected = summarize_errors(abs(np.linspace(0, 1, 10_001) - 0.5))
    assert expected == pytest.approx(
        (verdict.BASELINE_ERROR, verdict.BASELINE_ERROR, verdict.BASELINE_P95_ERROR), rel=1e-3
    )


def test_each_solved_variable_meets_target_in_simulation():
    inputs = {"quantities": 30, "epsilon": 1, "subjects": 150, "prior_fold": 8, "fold_error": 1.2}
    study = solve_study(parse_study_request(format_inputs(**inputs)), Dataset())
    fold_errors = [
        8 ** simulate_errors(30, verdict.find_min_subjects(study)).mean(),
        8 ** simulate_errors(30 / float(verdict.find_min_study_epsilon(study)), 150).mean(),
        float(verdict.find_widest_prior(study).size) ** simulate_errors(30, 150).mean(),
    ]
    assert fold_errors == pytest.approx([1.2] * 3, abs=0.003)
    max_quantities = verdict.find_max_quantities(study)
    assert (
        8 ** simulate_errors(max_quantities, 150).mean()
        <= 1.2
        < 8 ** simulate_errors(max_quantities + 1, 150).mean()
    )


@pytest.mark.parametrize("kind", ["linear", "fold-range"])
@pytest.mark.parametrize(("expected", "is_near_bound"), [(2.1, True), (9, False), (40, True)])
def test_clipping_bias_matches_simulation(kind, expected, is_near_bound):
    inputs = {"quantities": 2, "epsilon": 1, "subjects": 50, "prior_low": 2, "prior_high": 32}
    request = parse_study_request(format_inputs(range=kind, expected=expected, spread=3, **inputs))
    stated = estimate_clipping(solve_study(request, Dataset()).prior)
    low, high, centre, spread = map(float if kind == "linear" else np.log, (2, 32, expected, 3))
    values = np.random.default_rng(5).normal(centre, spread, SAMPLE_COUNT)
    clipped = np.clip(values, low, high)
    assert np.mean(clipped - values) / (high - low) == pytest.approx(stated.bias, abs=0.002)
    assert np.mean(clipped != values) == pytest.approx(stated.clipped_fraction, abs=0.004)
    assert stated.is_near_bound == is_near_bound


@pytest.mark.parametrize("appearances", [1, 4])
def test_gaussian_variance_is_lower_from_nine_quantities(appearances):
    studies = (Study(d, Fraction(1), (20,), appearances=appearances) for d in (8, 9))
    at_eight, at_nine = (compute_noise_crossover(study, Fraction(1, 10**6)) for study in studies)
    assert at_eight.min_gaussian_quantities == 9
    assert at_eight.laplace_deviation < at_eight.gaussian_deviation
    # One query at (1, 1e-6) needs σ 4.224679.
    expected = (9 * 2**0.5 * appearances, 3 * 4.224679 * appearances)
    assert at_nine[:2] == pytest.approx(expected)
