"""Every query, wrapper and adjacency, against the output distributions of small datasets.

Outputs are binned. That is post-processing, so the calibrated (ε, δ) must bound their divergence.
"""

import math
from collections import Counter
from functools import cache, reduce
from itertools import combinations, combinations_with_replacement, permutations, product

import numpy as np
import pytest
from scipy import stats

from dptui.values.errors import InputError
from tests.planning.calibrator.support import calibrate_inputs

ADJACENCIES = ("add-remove", "zero-out", "replace")
MECHANISMS = ("laplace", "gaussian", "discrete-laplace", "discrete-gaussian")
RECORD_COUNT, SAMPLE_SIZE, SAMPLING_RATE, MEAN_TRIALS, REPORT_COUNT = 3, 2, 0.25, 3, 2000
BLANK = ()
"""A record is a tuple of the rows that it contributes, and a row has one value per dimension."""


def list_records(rows, max_rows=1):
    sizes = range(1, max_rows + 1)
    return [record for size in sizes for record in combinations_with_replacement(rows, size)]


QUERIES = {
    "custom": ({"sensitivity": 3}, list_records([(0,), (3,)])),
    "count": ({"query": "count", "contributions": 2}, [BLANK, *list_records([(1,)], 2)]),
    "positive sum": ({"query": "sum", "lower": 5, "upper": 6}, list_records([(5,), (6,)])),
    "signed sum": (
        {"query": "sum", "lower": -2, "upper": 2, "contributions": 2},
        list_records([(-2,), (2,)], 2),
    ),
    "positive mean": ({"query": "mean", "lower": 10, "upper": 11}, list_records([(10,), (11,)])),
    "signed mean": (
        {"query": "mean", "lower": -3, "upper": 2, "contributions": 2},
        list_records([(-3,), (2,)], 2),
    ),
    "histogram": ({"query": "histogram", "contributions": 2}, [((2, 0),), ((0, 2),), ((1, 0),)]),
    "vector": (
        {"query": "vector", "dimensions": 2, "lower": -1, "upper": 2},
        list_records([(-1, -1), (2, -1), (2, 2)]),
    ),
}
WRAPPERS = {
    "none": {},
    "together": {"count": 2},
    "poisson": {"sampled": "poisson", "sampling_rate": SAMPLING_RATE},
    "fixed-size": {"sampled": "fixed-size", "sample_size": SAMPLE_SIZE},
    "trials": {"trials": MEAN_TRIALS, "trials_drawn": "geometric"},
    "threshold": {"keys": "private", "threshold_delta": 0.01},
    "shuffled": {"shuffled_among": REPORT_COUNT, "records": REPORT_COUNT},
}


def get_expected_error_key(mechanism, query, wrapper, adjacency):
    if "mean" in query and mechanism.startswith("discrete"):
        return "query|sampling_rate"
    if "mean" in query and wrapper == "poisson":
        return "sampling_rate"
    if wrapper == "fixed-size" and adjacency != "replace":
        return "sample_size"
    return "shuffled_among" if wrapper == "shuffled" and adjacency == "add-remove" else None


def list_neighbours(records, adjacency, record_count):
    """Return ordered pairs. Under add-remove, either dataset may be the one of the stated size."""
    sizes = (record_count - 1, record_count) if adjacency == "add-remove" else (record_count - 1,)
    changes = {
        "add-remove": [((x,), ()) for x in records],
        "zero-out": [((x,), (BLANK,)) for x in records],
        "replace": [((x,), (y,)) for x, y in combinations(records, 2)],
    }[adjacency]
    return [
        pair
        for size in sizes
        for rest in combinations_with_replacement(records, size)
        for first, second in changes
        for pair in permutations((rest + first, rest + second))
    ]


def list_samples(dataset, wrapper):
    """Return (sample, probability) pairs."""
    if wrapper == "fixed-size":
        samples = list(combinations(dataset, SAMPLE_SIZE))
        return [(sample, 1 / len(samples)) for sample in samples]
    if wrapper == "poisson":
        return [
            (sample, SAMPLING_RATE**size * (1 - SAMPLING_RATE) ** (len(dataset) - size))
            for size in range(len(dataset) + 1)
            for sample in combinations(dataset, size)
        ]
    return [(dataset, 1)]


def compute_total(dataset, inputs):
    dimensions = 2 if inputs.get("query") in ("histogram", "vector") else 1
    return sum((np.array(row) for record in dataset for row in record), np.zeros(dimensions))


def evaluate_query(dataset, inputs, adjacency):
    total = compute_total(dataset, inputs)
    if inputs.get("query") != "mean":
        return total
    public_size = inputs.get("sample_size", RECORD_COUNT)
    if adjacency == "zero-out":
        return total / public_size
    value_count = sum(map(len, dataset))
    padding = max(public_size - value_count, 0)
    return (total + padding * (inputs["lower"] + inputs["upper"]) / 2) / (value_count + padding)


def build_noise_cdf(mechanism, width):
    if not mechanism.startswith("discrete"):
        return (stats.laplace if mechanism == "laplace" else stats.norm)(scale=width).cdf
    support = np.arange(-math.ceil(50 * width), math.ceil(50 * width) + 1)
    exponent = abs(support / width) if "laplace" in mechanism else (support / width) ** 2 / 2
    cumulative = np.append(0, np.cumsum(np.exp(-exponent)))
    return lambda x: cumulative[np.searchsorted(support, x)] / cumulative[-1]  # P(noise < x)


def compute_delta(first, second, epsilon):
    return np.maximum(first - math.exp(epsilon) * second, 0).sum()


def select_best_trial(probabilities):
    """Apply the geometric distribution's generating function to the CDF of one trial."""
    cdf, stop = np.append(0, np.cumsum(probabilities)), 1 / MEAN_TRIALS
    return np.diff(stop * cdf / (1 - (1 - stop) * cdf))


def list_central_distributions(result, inputs, records, wrapper, adjacency):
    neighbours = list_neighbours(records, adjacency, RECORD_COUNT)
    answers = np.array([evaluate_query(first, inputs, adjacency) for first, _ in neighbours])
    width = float(result.width)
    bin_count = {1: 200, 2: 40, 4: 10}[answers.shape[1] * inputs.get("count", 1)]
    edges = np.linspace(answers.min() - 3 * width, answers.max() + 3 * width, bin_count)
    if wrapper == "threshold":  # the first bin holds the cells that are not released
        edges = float(result.threshold.threshold) + np.linspace(0, 6 * width, bin_count)
    noise_cdf = build_noise_cdf(result.request.kind.name, width)

    @cache
    def bin_noisy_value(value):
        is_absent = wrapper == "threshold" and value == 0
        cdf = np.ones(bin_count) if is_absent else noise_cdf(edges - value)
        return np.diff(cdf, prepend=0, append=1)

    @cache
    def compute_distribution(dataset):
        mixture = 0
        for sample, probability in list_samples(dataset, wrapper):
            values = [*evaluate_query(sample, inputs, adjacency)] * inputs.get("count", 1)
            mixture += probability * reduce(np.kron, map(bin_noisy_value, values))
        return select_best_trial(mixture) if wrapper == "trials" else mixture

    return [tuple(map(compute_distribution, pair)) for pair in neighbours]


def list_shuffled_distributions(probability_tables, adjacency):
    """The output is the number of reports in one event; a table has P(event) for each record."""
    for table in probability_tables:
        records = [record for record in table if record != BLANK or adjacency == "replace"]
        for other in table.values():
            rest = stats.binom.pmf(np.arange(REPORT_COUNT), REPORT_COUNT - 1, other)
            for pair in list_neighbours(records, adjacency, 1):
                yield [np.convolve(rest, [1 - table[x], table[x]]) for (x,) in pair]


def list_report_event_tables(result, inputs, records):
    """An event is that every value of a report is on one side of the same value of a record."""
    noise_cdf = build_noise_cdf(result.request.kind.name, float(result.width))
    totals = {record: compute_total([record], inputs) for record in records}
    for corner in totals.values():
        for signs in product((1, -1), repeat=len(corner)):
            yield {x: noise_cdf((corner - y) * signs + 1e-9).prod() for x, y in totals.items()}


@pytest.mark.parametrize("adjacency", ADJACENCIES)
@pytest.mark.parametrize(
    ("mechanism", "query", "wrapper"),
    [
        (mechanism, query, wrapper)
        for mechanism, query, wrapper in product(MECHANISMS, QUERIES, WRAPPERS)
        if wrapper != "threshold" or query == "histogram"
        if wrapper != "shuffled" or "laplace" in mechanism
    ],
)
def test_calibrated_noise_bounds_all_neighbours(mechanism, query, wrapper, adjacency):
    query_inputs, records = QUERIES[query]
    inputs = {"epsilon": 1, "delta": 1e-3, "records": RECORD_COUNT}
    inputs |= query_inputs | WRAPPERS[wrapper]
    if wrapper == "shuffled":
        inputs["epsilon"] = 0.2
    if error_key := get_expected_error_key(mechanism, query, wrapper, adjacency):
        with pytest.raises(InputError, match=f"^({error_key}):"):
            calibrate_inputs(mechanism, adjacency, **inputs)
        return
    result = calibrate_inputs(mechanism, adjacency, **inputs)
    assert result.epsilon <= inputs["epsilon"]
    if wrapper == "shuffled":
        domain = [*records, BLANK] if adjacency == "zero-out" else records
        tables = list_report_event_tables(result, inputs, domain)
        pairs = list(list_shuffled_distributions(tables, adjacency))
    else:
        pairs = list_central_distributions(result, inputs, records, wrapper, adjacency)
    assert max(compute_delta(*pair, result.epsilon) for pair in pairs) <= result.delta + 1e-9
    if wrapper == "none":  # the noise is not excessive, and the enumeration reaches the bound
        assert max(compute_delta(*pair, result.epsilon * 0.45) for pair in pairs) > result.delta


@pytest.mark.parametrize("adjacency", ADJACENCIES)
@pytest.mark.parametrize("wrapper", [name for name in WRAPPERS if name != "threshold"])
def test_randomized_response_bounds_all_neighbours(wrapper, adjacency):
    """Randomized response protects values only, so neighbours always differ by replacement."""
    inputs = {"epsilon": 1, "delta": 1e-3, "records": RECORD_COUNT, "categories": 3}
    inputs |= WRAPPERS[wrapper]
    if error_key := get_expected_error_key("randomized-response", "", wrapper, adjacency):
        with pytest.raises(InputError, match=f"^({error_key}):"):
            calibrate_inputs("randomized-response", adjacency, **inputs)
        return
    result = calibrate_inputs("randomized-response", adjacency, **inputs)
    rate = float(result.width)
    transition = (1 - rate) * np.eye(3) + rate / 3
    outputs = list(product(range(RECORD_COUNT + 1), repeat=3))

    @cache
    def compute_distribution(dataset):
        """The output is the number of reports of each category."""
        mixture = Counter()
        for sample, probability in list_samples(dataset, wrapper):
            for reports in product(range(3), repeat=len(sample)):
                likelihood = math.prod(transition[x] for x in zip(sample, reports, strict=True))
                mixture[tuple(map(reports.count, range(3)))] += probability * likelihood
        once = np.array([mixture[output] for output in outputs])
        joint = reduce(np.kron, [once] * inputs.get("count", 1))
        return select_best_trial(joint) if wrapper == "trials" else joint

    if wrapper == "shuffled":
        pairs = list_shuffled_distributions([dict(enumerate(transition[:, 0]))], "replace")
    else:
        neighbours = list_neighbours(range(3), "replace", RECORD_COUNT)
        pairs = (map(compute_distribution, pair) for pair in neighbours)
    assert max(compute_delta(*pair, result.epsilon) for pair in pairs) <= result.delta + 1e-9
