import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dptui.model.dataset import Dataset
from dptui.planning.study.request import parse_study_request, solve_study
from dptui.values.errors import InputError
from tests.planning.calibrator.support import format_inputs, make_decimal_strategy


def solve_inputs(appearances=1, **inputs):
    return solve_study(
        parse_study_request(format_inputs(**inputs)), Dataset(appearances=appearances)
    )


def test_error_model_matches_reference_example():
    study = solve_inputs(quantities=3, epsilon=0.5, subjects=20, prior_fold=8)
    assert (study.f, study.scale, study.epsilon_per_sum) == (Fraction(3, 10), 6, Fraction(1, 6))
    assert study.prior.compute_error(study.f) == pytest.approx(8**0.3)


def test_range_bounds_define_fold_or_linear_prior():
    inputs = {"quantities": 3, "epsilon": 0.5, "subjects": 20, "prior_low": "1/4", "prior_high": 4}
    assert solve_inputs(range="fold-range", **inputs).prior.size == 16
    assert solve_inputs(range="linear", **inputs).prior.compute_error(
        Fraction(3, 10)
    ) == pytest.approx(1.125)


def test_appearances_scale_noise_at_constant_total_epsilon():
    study = solve_inputs(3, quantities=2, epsilon=1, subjects=30)
    assert (study.f, study.epsilon_per_sum) == (Fraction(1, 5), Fraction(1, 6))


def test_exactly_met_target_is_not_rounded_up():
    # 8^(1/3) is exactly 2, but not in floating point.
    inputs = {"quantities": 3, "epsilon": 1, "prior_fold": 8, "fold_error": 2}
    assert solve_inputs(solve_for="subjects", **inputs).subjects == 9
    assert solve_inputs(solve_for="prior", subjects=9, **inputs).prior.size == 8


@pytest.mark.parametrize("is_linear", [False, True])
@given(
    st.integers(1, 9),
    make_decimal_strategy(0, 0),
    st.integers(200, 900),
    st.integers(1, 3),
    make_decimal_strategy(-1, 0),
)
def test_each_solved_variable_is_tight_for_target(is_linear, d, epsilon, n, appearances, excess):
    error = 1 + Fraction(excess)
    prior = {"range": "linear", "prior_low": -5, "prior_high": 25} if is_linear else {}
    known = {"quantities": d, "epsilon": epsilon, "subjects": n, "prior_fold": 30, **prior}

    def compute_excess(quantities, epsilon, subjects, size=30):
        f = float(quantities * appearances / (Fraction(epsilon) * subjects))
        return f * size / error - 1 if is_linear else f * math.log(size) / math.log(error) - 1

    def solve_for(unknown):
        return solve_inputs(appearances, solve_for=unknown, fold_error=error, error=error, **known)

    subjects, quantities = solve_for("subjects").subjects, solve_for("quantities").quantities
    assert compute_excess(d, epsilon, subjects) <= 1e-15
    assert subjects == 1 or compute_excess(d, epsilon, subjects - 1) > 0
    assert (
        compute_excess(quantities, epsilon, n) <= 1e-15 < compute_excess(quantities + 1, epsilon, n)
    )
    assert -1e-7 < compute_excess(d, solve_for("epsilon").epsilon, n) <= 1e-15
    widest = solve_for("prior").prior.size
    assert compute_excess(d, epsilon, n, widest) <= 1e-15
    assert widest > 1e80 or compute_excess(d, epsilon, n, widest) > -1e-7


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"solve_for": "quantities", "f": 0.01}, "f: is infeasible.*raise subjects or epsilon"),
        ({"solve_for": "subjects", "f": 1e-20}, "f: needs over .* subjects"),
        ({"solve_for": "epsilon"}, "fold_error: missing"),
        ({"fold_error": 2}, "prior_fold: missing"),
        ({"prior_fold": 0.5}, "prior_fold: must be above 1"),
        ({"range": "fold-range", "prior_low": 0, "prior_high": 4}, "use a linear range"),
        ({"prior_fold": "2, 3, 4, 5"}, "prior_fold: lists 4 values, which is more than"),
        ({"range": "linear", "prior_low": "1, 2", "prior_high": "4, 5, 6"}, "prior_low: lists 2"),
        ({"range": "linear", "prior_low": 4, "prior_high": 4}, "prior_high: must be above"),
    ],
)
def test_invalid_request_error_names_input_key(inputs, message):
    with pytest.raises(InputError, match=message):
        solve_inputs(quantities=3, epsilon=0.5, subjects=20, **inputs)


@pytest.mark.parametrize(
    ("text", "cohorts"),
    [
        ("14, 40, 120", (14, 40, 120)),
        ("14,40,120", (14, 40, 120)),
        ("14 40 120", (14, 40, 120)),
        ("14,", (14,)),
        ("1 000", (1000,)),
    ],
)
def test_cohort_list_accepts_common_separators(text, cohorts):
    assert solve_inputs(quantities=3, epsilon=1, subjects=text).cohorts == cohorts


def test_ambiguous_thousands_separator_is_rejected():
    with pytest.raises(InputError, match="could be 40120"):
        solve_inputs(quantities=3, epsilon=1, subjects="40,120")


def test_smallest_cohort_and_widest_prior_determine_epsilon():
    inputs = {"quantities": 3, "subjects": "40, 9", "prior_fold": "2, 8", "fold_error": 2}
    assert solve_inputs(solve_for="epsilon", **inputs).epsilon == 1  # 8^(3/9) is 2


def test_replace_adjacency_doubles_noise_for_multiple_cohorts():
    request = parse_study_request(format_inputs(quantities=3, epsilon=1, subjects="10, 20"))
    assert solve_study(request, Dataset()).scale == 3
    assert solve_study(request, Dataset(adjacency="replace")).scale == 6
    assert solve_study(request._replace(subjects=(10,)), Dataset(adjacency="replace")).scale == 3
