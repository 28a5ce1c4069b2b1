import pytest
from tmlt.core.domains.numpy_domains import NumpyFloatDomain
from tmlt.core.domains.spark_domains import SparkDataFrameDomain, SparkStringColumnDescriptor
from tmlt.core.measurements import noise_mechanisms, spark_measurements

from tests.interop.printed import printed

THRESHOLD_FLAGS = "--query histogram --threshold-delta 1e-6"
DOMAINS = {
    "AddLaplaceNoise": [NumpyFloatDomain()],
    "AddGaussianNoise": [NumpyFloatDomain()],
    "GeometricPartitionSelection": [SparkDataFrameDomain({"key": SparkStringColumnDescriptor()})],
}


def build_measurement(output):
    [(name, arguments)] = output.calls("Tumult")
    name = name.split()[-1]
    measurement_type = getattr(noise_mechanisms, name, None) or getattr(spark_measurements, name)
    return measurement_type(*DOMAINS.get(name, []), **eval(f"dict({arguments})"))


@pytest.mark.parametrize(
    ("flags", "d_in", "cost_key"),
    [
        ("laplace --epsilon 0.3 --sensitivity 2", 2, "epsilon"),
        ("laplace --epsilon 3e6", 1, "epsilon"),
        ("discrete-laplace --epsilon 0.7 --sensitivity 3", 3, "epsilon"),
        (
            f"discrete-laplace --epsilon 1 {THRESHOLD_FLAGS} --cells 3 --contributions 2",
            6,
            "epsilon",
        ),
        ("gaussian --epsilon 1 --delta 1e-6 --sensitivity 2", 2, "rho"),
        ("discrete-gaussian --epsilon 1 --delta 1e-6", 1, "rho"),
    ],
)
def test_tumult_matches_calibrated_noise_cost(flags, d_in, cost_key):
    output = printed(flags)
    cost = build_measurement(output).privacy_function(d_in).to_float(round_up=False)
    assert cost == pytest.approx(output.figures[cost_key], rel=2e-6)


def test_partition_selection_matches_calibrated_epsilon_and_delta():
    output = printed(f"discrete-laplace --epsilon 1 {THRESHOLD_FLAGS}")
    cost = [x.to_float(round_up=False) for x in build_measurement(output).privacy_function(1)]
    assert cost == pytest.approx([output.figures["epsilon"], output.figures["delta"]], rel=1e-6)
