import math
from collections import namedtuple
from fractions import Fraction
from itertools import combinations_with_replacement, product

import pytest

from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.laplace import LaplaceMechanism
from dptui.model.dataset import Dataset
from dptui.planning.calibrator.request import parse_calibration_request
from dptui.planning.calibrator.solve import solve_calibration
from dptui.values.errors import InputError
from tests.planning.calibrator.support import calibrate_inputs, format_inputs

ADJACENCIES = ("add-remove", "replace")
Norms = namedtuple("Norms", "l1 l2")


def compute_norms(adjacency, **inputs):
    request = parse_calibration_request(format_inputs(**inputs), Dataset(adjacency=adjacency))
    return Norms(
        *(
            request.query.compute_sensitivity(x, adjacency, request.records)
            for x in (LaplaceMechanism, GaussianMechanism)
        )
    )


def assert_attained(sensitivity, vectors, adjacency):
    """`vectors` lists every possible contribution of one record to the query result."""
    others = vectors if adjacency == "replace" else [(0,) * len(vectors[0])]
    differences = [[a - b for a, b in zip(x, y, strict=True)] for x in vectors for y in others]
    assert sensitivity.l1 == max(sum(map(abs, difference)) for difference in differences)
    squares = max(sum(x * x for x in difference) for difference in differences)
    assert squares <= sensitivity.l2**2 <= squares * (1 + 1e-7)


@pytest.mark.parametrize("adjacency", ADJACENCIES)
@pytest.mark.parametrize(("lower", "upper"), [(0, 5), (2, 7), (-9, 4), (-6, -1)])
@pytest.mark.parametrize(("contributions", "dimensions"), [(1, 1), (3, 1), (2, 2)])
def test_sums_and_vectors_by_brute_force(adjacency, lower, upper, contributions, dimensions):
    totals = {
        sum(values)
        for value_count in range(1, contributions + 1)
        for values in combinations_with_replacement((lower, upper), value_count)
    }
    sensitivity = compute_norms(
        adjacency,
        query="sum" if dimensions == 1 else "vector",
        lower=lower,
        upper=upper,
        contributions=contributions,
        dimensions=dimensions,
    )
    assert_attained(sensitivity, list(product(totals, repeat=dimensions)), adjacency)


@pytest.mark.parametrize("adjacency", ADJACENCIES)
@pytest.mark.parametrize(("cells", "contributions"), [(1, 1), (2, 1), (2, 2)])
def test_histograms_by_brute_force(adjacency, cells, contributions):
    counts = product(range(contributions + 1), repeat=4)
    vectors = [vector for vector in counts if sum(map(bool, vector)) <= cells]
    sensitivity = compute_norms(
        adjacency, query="histogram", cells=cells, contributions=contributions
    )
    assert_attained(sensitivity, vectors, adjacency)


@pytest.mark.parametrize("adjacency", ADJACENCIES)
def test_counts_and_means(adjacency):
    assert compute_norms(adjacency, query="count", contributions=4) == (4, 4)
    # 49 records of 20 and one of 120 have mean 22; removing or replacing the 120 gives 20.
    assert compute_norms(adjacency, query="mean", lower=20, upper=120, records=50).l1 == Fraction(2)


@pytest.mark.parametrize(("lower", "upper", "expected"), [(100, 110, "0.11"), (-70, 5, "0.07")])
def test_zero_out_mean_sensitivity_uses_absolute_bound(lower, upper, expected):
    sensitivity = compute_norms("zero-out", query="mean", lower=lower, upper=upper, records=1000)
    assert sensitivity.l1 == Fraction(expected)


def test_sampled_mean_divides_by_sample_size():
    sample = {"sampled": "fixed-size", "sample_size": 1000, "records": 100_000}
    result = calibrate_inputs("laplace", "replace", epsilon=1, query="mean", upper=100, **sample)
    assert result.sensitivity == Fraction(1, 10)
    assert float(result.width) == pytest.approx(0.1 / math.log1p(100 * math.expm1(1)), rel=1e-5)


@pytest.mark.parametrize(
    "inputs",
    [
        {"query": "mean", "upper": 100},
        {"sampled": "fixed-size", "sample_size": 10},
        {"mechanism": "dp-sgd", "batches": "poisson", "batch_size": 10, "steps": 5, "delta": 1e-6},
    ],
)
def test_data_window_does_not_inherit_dataset_record_count(inputs):
    dataset = Dataset(records=100_000, adjacency="replace")
    with pytest.raises(InputError, match="records: missing"):
        solve_calibration(
            parse_calibration_request(format_inputs(epsilon=1, reads="2025", **inputs), dataset)
        )
