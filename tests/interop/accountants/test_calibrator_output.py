"""Checks the parameters that the calibrator prints against OpenDP and dp-accounting."""

import dp_accounting
import opendp.prelude as dp
import pytest
from dp_accounting.pld import PLDAccountant
from dp_accounting.rdp import RdpAccountant

from tests.interop.printed import printed

dp.enable_features("contrib")

THRESHOLD_FLAGS = "--query histogram --threshold-delta 1e-6 --cells 4 --contributions 2"
DP_SGD_FLAGS = "dp-sgd --epsilon 3 --delta 1e-5 --batch-size 100 --records 5000 --epochs 4"
POISSON_FLAGS = f"{DP_SGD_FLAGS} --batches poisson"


def build_opendp_measurement(output, *space):
    [(name, arguments)] = output.calls("OpenDP")
    constructor = getattr(dp.m, name.split()[1].strip(","))
    return constructor(*space, **eval(f"dict({arguments})"))


@pytest.mark.parametrize(
    ("flags", "value_type", "cost_key"),
    [
        ("laplace --epsilon 0.3", float, "epsilon"),
        ("laplace --epsilon 1", float, "epsilon"),
        ("discrete-laplace --epsilon 0.7", int, "epsilon"),
        ("gaussian --epsilon 1 --delta 1e-6", float, "rho"),
        ("discrete-gaussian --epsilon 1 --delta 1e-6", int, "rho"),
    ],
)
def test_opendp_matches_calibrated_noise_cost(flags, value_type, cost_key):
    output = printed(f"{flags} --sensitivity 2")
    space = dp.atom_domain(T=value_type, nan=False), dp.absolute_distance(T=value_type)
    cost = build_opendp_measurement(output, *space).map(value_type(2))
    assert cost == pytest.approx(output.figures[cost_key], rel=2e-6)


def test_opendp_matches_calibrated_threshold_cost():
    output = printed(f"laplace --epsilon 1 {THRESHOLD_FLAGS}")
    domain = dp.map_domain(dp.atom_domain(T=str), dp.atom_domain(T=float, nan=False))
    measurement = build_opendp_measurement(
        output, domain, dp.l01inf_distance(dp.absolute_distance(float))
    )
    calibrated = output.figures["epsilon"], output.figures["delta"]
    assert measurement.map((4, 8.0, 2.0)) == pytest.approx(calibrated, rel=1e-5)


@pytest.mark.parametrize(
    ("mechanism", "measure", "cost"),
    [
        ("exponential", dp.zero_concentrated_divergence(), 0.3**2 / 8),
        ("permute-and-flip", dp.max_divergence(), 0.3),
    ],
)
def test_opendp_matches_calibrated_selection_cost(mechanism, measure, cost):
    output = printed(f"{mechanism} --epsilon 0.3 --sensitivity 2")
    space = dp.vector_domain(dp.atom_domain(T=int)), dp.linf_distance(T=int), measure
    assert build_opendp_measurement(output, *space).map(2) == pytest.approx(cost, rel=2e-6)


def test_opendp_matches_calibrated_randomized_response_cost():
    output = printed("randomized-response --epsilon 1 --categories 3 --adjacency replace")
    assert build_opendp_measurement(output, ["a", "b", "c"]).map(1) == pytest.approx(1, rel=2e-6)


def build_reference_accountant(output):
    *events, (accountant_name, relation) = output.calls("dp-accounting")
    inner = {}
    for name, arguments in events:
        event_type = getattr(dp_accounting.dp_event, name.split()[-1])
        inner = {"event": event_type(**inner, **eval(f"dict({arguments})"))}
    relation = eval(f"dict({relation})", dict(vars(dp_accounting)))
    if "Rdp" in accountant_name:
        return RdpAccountant(**relation).compose(**inner)
    return PLDAccountant(**relation, value_discretization_interval=1e-3).compose(**inner)


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        ("laplace --epsilon 1 --sensitivity 3", 0.002),
        ("discrete-laplace --epsilon 1 --sensitivity 3", 0.002),
        ("gaussian --epsilon 1 --delta 1e-5 --sensitivity 3", 0.002),
        ("gaussian --epsilon 1 --delta 1e-5 --sensitivity 3 --adjacency replace", 0.002),
        ("gaussian --epsilon 1 --delta 1e-5 --adjacency zero-out", 0.002),
        ("exponential --epsilon 1", 0.002),
        ("permute-and-flip --epsilon 1", 0.002),
        ("randomized-response --epsilon 1 --categories 5 --adjacency replace", 0.002),
        (POISSON_FLAGS, 0.002),
        (f"{POISSON_FLAGS} --adjacency replace", 0.002),
        (f"{DP_SGD_FLAGS} --batches fixed-size", 0.002),
        (f"{POISSON_FLAGS} --max-batch-size 115", 0.002),
        (f"{POISSON_FLAGS} --max-batch-size 115 --adjacency replace", 0.002),
        (f"{POISSON_FLAGS} --bands 3 --adjacency zero-out", 0.002),
        (f"{DP_SGD_FLAGS} --batches balls-in-bins", 0.01),
        # dp-accounting supports only Rényi DP for these.
        ("laplace --epsilon 1 --query sum --lower -1 --upper 2 --adjacency replace", 0.004),
        ("discrete-gaussian --epsilon 1 --delta 1e-5 --sensitivity 2", 0.1),
        (
            "dp-ftrl --epsilon 3 --delta 1e-5 --steps 1000 --participations 1 --adjacency zero-out",
            0.1,
        ),
    ],
)
def test_dp_accounting_matches_calibrated_cost(flags, tolerance):
    output = printed(flags)
    calibrated = output.figures["epsilon"]
    reference = build_reference_accountant(output).get_epsilon(output.figures["delta"] or 1e-5)
    assert calibrated * 0.995 <= reference <= calibrated * (1 + tolerance)
