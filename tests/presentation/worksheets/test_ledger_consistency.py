"""The cost that a worksheet displays equals the ledger charge, and `take_remaining` fits."""

import re
from fractions import Fraction

import pytest

from dptui.accounting.balance import Balance, get_remaining_epsilon
from dptui.accounting.rules import RULES
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.ledger.row_edits import RowEdit
from dptui.ledger.spends import record_unplanned_spend
from dptui.presentation.blocks import KeyValueList
from dptui.presentation.release import format_noise_to_apply
from dptui.presentation.text import format_plain_text
from dptui.presentation.worksheets import calibrator, planner
from dptui.services.worksheets import fits_after_plan
from dptui.values.errors import InputError, OverBudgetError
from tests.planning.calibrator.support import format_inputs
from tests.support import build_session, build_session_toml, parse_session

PARTITION_SELECTION_INPUTS = {
    "query": "histogram",
    "keys": "private",
    "threshold_delta": 1e-10,
    "delta": 1e-10,
}
INPUT_CASES = {
    "Laplace": {"mechanism": "laplace", "count": 3},
    "Laplace margin": {"mechanism": "laplace", "given": "margin", "query": "histogram"},
    "discrete Laplace": {"mechanism": "discrete-laplace", "given": "noise", "scale": 7},
    "Gaussian": {"mechanism": "gaussian", "count": 5, "query": "sum", "lower": -30},
    "Gaussian margin": {"mechanism": "gaussian", "given": "margin", "margin": 40, "count": 2},
    "discrete Gaussian": {"mechanism": "discrete-gaussian", "given": "noise"},
    "discrete Gaussians": {"mechanism": "discrete-gaussian", "count": 3},
    "exponential": {"mechanism": "exponential", "count": 2},
    "response": {"mechanism": "randomized-response", "categories": 4},
    "threshold": {"mechanism": "discrete-laplace", **PARTITION_SELECTION_INPUTS},
    "Gaussian threshold": {"mechanism": "gaussian", "count": 2, **PARTITION_SELECTION_INPUTS},
    "training": {"mechanism": "dp-sgd", "batches": "shuffled", "count": 2},
    "planner": {},
}
NON_GDP_CASES = ("discrete Gaussian", "discrete Gaussians", "threshold", "Gaussian threshold")
DATASETS = [{}, {"adjacency": "replace", "appearances": 2}, {"appearances": 3}]
EXISTING_RELEASE = {"mechanism": "gaussian", "sigma": 80, "delta": 1e-9}


def build_accountant_session(accountant, *rows, **dataset):
    budget = {"epsilon": 3, "delta": 1e-5, "accounting": accountant.replace("frozen", "fixed-plan")}
    if accountant in ("zcdp", "rdp", "frozen"):
        budget["delta_reserve"] = 1e-6
    if accountant == "frozen":
        rows = ({**EXISTING_RELEASE, "status": "spent"},)
    return build_session(budget, *rows, **dataset)


def build_worksheet_case(name, session, **overrides):
    worksheet = planner if name == "planner" else calibrator
    return worksheet, worksheet.get_default_inputs(session) | format_inputs(
        **INPUT_CASES.get(name, {}) | overrides
    )


def is_unsupported(accountant, name, dataset):
    needs_replace_adjacency = name == "response" and "adjacency" not in dataset
    return needs_replace_adjacency or (accountant == "gdp" and name in NON_GDP_CASES)


def compute_usage_with(release, session):
    return Balance(apply_plan_edits(session, [RowEdit(None, release)])).projected


def parse_displayed_cost(result):
    rows = dict(next(b for b in result.blocks if isinstance(b, KeyValueList)).rows)
    labels = ("Ledger charges", "Cost per person", "Total cost", "ε per person", "Cost")
    text = next(rows[label] for label in labels if label in rows)
    matches = re.findall(r"([εδρμ]) ([\d.e-]+)", text) or [("ε", text)]
    return {symbol: Fraction(number) for symbol, number in matches}, text.startswith("at most")


@pytest.mark.parametrize("accountant", RULES)
@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize("name", INPUT_CASES)
def test_ledger_charge_matches_displayed_cost(accountant, dataset, name):
    session = build_accountant_session(accountant, **dataset)
    worksheet, inputs = build_worksheet_case(name, session)
    result = worksheet.compute_result(inputs, session)
    if is_unsupported(accountant, name, dataset):
        assert fits_after_plan(result.release, Balance(session)) is False
        assert result.release or "cannot accept" in result.blocks[1].text
        return
    usage = compute_usage_with(result.release, session)
    if usage.delta >= 1 / 2:
        assert "no guarantee" in format_plain_text(result.blocks)
        return
    charged = {"ε": usage.epsilon, "δ": usage.delta, "ρ": usage.rho, "μ": usage.mu}
    displayed, is_upper_bound = parse_displayed_cost(result)
    if accountant == "zcdp" and "δ" in displayed:
        charged["δ"] -= Fraction(9, 10**6)  # the δ used to convert ρ to ε
    assert accountant != "basic" or ("δ" in displayed) == bool(usage.delta)
    for symbol, amount in displayed.items():
        assert charged[symbol] <= amount
        assert is_upper_bound or amount <= charged[symbol] * 1.001


@pytest.mark.parametrize("name", ["Laplace", "Gaussian", "discrete Gaussians", "planner"])
def test_entered_total_epsilon_is_spent_exactly(name):
    session = build_session({"epsilon": "0.7", "delta": 1e-6})
    worksheet, inputs = build_worksheet_case(name, session, epsilon="0.7", delta=1e-6)
    spent = record_unplanned_spend(
        session, worksheet.compute_result(inputs, session).release, AuditInfo.now("test")
    )
    assert get_remaining_epsilon(Balance(spent)) == 0


MEAN_INPUTS = {"query": "mean", "lower": 100, "upper": 110}
SAMPLE_INPUTS = {"sampled": "fixed-size", "sample_size": 1000}


@pytest.mark.parametrize("accountant", ["basic", "fixed-plan"])
@pytest.mark.parametrize(
    ("adjacency", "inputs"),
    [
        ("replace", {"mechanism": "laplace", **MEAN_INPUTS, **SAMPLE_INPUTS}),
        ("zero-out", {"mechanism": "gaussian", **MEAN_INPUTS}),
        ("zero-out", {"mechanism": "laplace", "query": "sum", "shuffled_among": 10_000}),
        (
            "replace",
            {"mechanism": "laplace", **MEAN_INPUTS, **SAMPLE_INPUTS, "shuffled_among": 1000},
        ),
        ("zero-out", {"mechanism": "randomized-response", "shuffled_among": 10_000}),
        ("zero-out", {"mechanism": "randomized-response", "sampled": "poisson"}),
        ("zero-out", {"mechanism": "dp-ftrl", "participations": 6, "count": 2}),
    ],
)
def test_spent_release_costs_displayed_epsilon(accountant, adjacency, inputs):
    budget = {"epsilon": 3, "delta": 1e-6, "accounting": accountant}
    session = build_session(budget, adjacency=adjacency, records=20_000)
    inputs = calibrator.get_default_inputs(session) | format_inputs(
        epsilon=0.5, delta=1e-6, **inputs
    )
    result = calibrator.compute_result(inputs, session)
    charged = Balance(
        record_unplanned_spend(session, result.release, AuditInfo.now("test"))
    ).projected.epsilon
    displayed, _ = parse_displayed_cost(result)
    assert charged <= displayed["ε"] <= min(charged * 1.001, 0.5005)


@pytest.mark.parametrize(
    ("mechanism", "key"), [("dp-sgd", "batches"), ("dp-ftrl", "participations")]
)
def test_form_has_no_default_for_input_that_raises_cost(mechanism, key):
    session = build_accountant_session("basic", adjacency="zero-out")
    _, inputs = build_worksheet_case("", session, mechanism=mechanism)
    with pytest.raises(InputError, match=f"{key}: missing"):
        calibrator.compute_result(inputs, session)


def assert_uses_remaining_budget(name, session, **overrides):
    worksheet, inputs = build_worksheet_case(name, session, **overrides)
    result = worksheet.compute_result(worksheet.take_remaining(inputs, Balance(session)), session)
    usage = compute_usage_with(result.release, session)
    assert usage.fits
    assert usage.share > 0.995


@pytest.mark.parametrize(
    ("accountant", "name", "dataset"),
    [
        (accountant, name, dataset)
        for dataset in DATASETS
        for accountant in (*RULES, "frozen")
        for name in INPUT_CASES
        if "margin" not in name and not is_unsupported(accountant, name, dataset)
    ],
)
def test_take_remaining_fits_budget(accountant, name, dataset):
    assert_uses_remaining_budget(
        name, build_accountant_session(accountant, EXISTING_RELEASE, **dataset)
    )


@pytest.mark.parametrize("accountant", [*RULES, "frozen"])
@pytest.mark.parametrize("unknown", ["epsilon", "steps"])
def test_take_remaining_fits_poisson_dp_sgd(accountant, unknown):
    noise = 3 if accountant in ("basic", "fixed-plan", "frozen") else 60
    session = build_accountant_session(accountant, EXISTING_RELEASE)
    assert_uses_remaining_budget(
        "",
        session,
        mechanism="dp-sgd",
        batches="poisson",
        solve_for=unknown,
        noise_multiplier=noise,
    )


@pytest.mark.parametrize("accountant", RULES)
@pytest.mark.parametrize("unknown", ["epsilon", "subjects", "quantities", "prior"])
def test_planner_take_remaining_fits_for_each_unknown(accountant, unknown):
    assert_uses_remaining_budget(
        "planner",
        build_accountant_session(accountant, EXISTING_RELEASE),
        solve_for=unknown,
        subjects=200,
    )


@pytest.mark.parametrize("budget", ["epsilon", "rho"])
def test_take_remaining_returns_exact_amount(budget):
    session = build_session({budget: 1}, {budget: "0.123456789012"})
    name = "Laplace" if budget == "epsilon" else "Gaussian"
    worksheet, inputs = build_worksheet_case(name, session, given="margin", margin="1e")
    assert worksheet.take_remaining(inputs, Balance(session))[budget] == "0.876543210988"


@pytest.mark.parametrize(
    ("spent", "name", "message"),
    [(2, "planner", "over budget"), (1, "Laplace", "no budget remains"), (0.5, "Gaussian", "no δ")],
)
def test_take_remaining_error_names_cause(spent, name, message):
    session = build_session({"epsilon": 1}, {"epsilon": spent})
    worksheet, inputs = build_worksheet_case(name, session)
    with pytest.raises(OverBudgetError, match=message):
        worksheet.take_remaining(inputs, Balance(session))


def test_release_note_omits_noise_that_allocation_can_change():
    session = build_accountant_session("basic")
    merged, thresholded = (
        calibrator.compute_result(build_worksheet_case(name, session)[1], session).release
        for name in ("Gaussian margin", "threshold")
    )
    assert merged.note == "2 answers of sensitivity 1, as one vector: add this row's noise to each"
    assert merged.target_margin == 40
    assert format_noise_to_apply(thresholded.terms) == "scale 2, cells released at 47 or more"


@pytest.mark.parametrize("accountant", RULES)
@pytest.mark.parametrize("name", ["Laplace", "Gaussian", "exponential", "training"])
def test_multiple_queries_form_one_release(accountant, name):
    session = build_accountant_session(accountant)
    assert (
        calibrator.compute_result(build_worksheet_case(name, session)[1], session).release.count
        == 1
    )


def test_take_remaining_respects_affected_periods_and_limits():
    text = build_session_toml(
        {"epsilon": 1, "per": "year"}, {"epsilon": 0.9, "reads": "2024", "tags": "team/a"}
    )
    session = parse_session(text + '[[limit]]\nname = "A"\ntag = "team/a"\nepsilon = 0.95\n')
    for scope_inputs, expected_epsilon in [
        ({}, "0.1"),
        ({"reads": "2025"}, "1"),
        ({"reads": "2025", "tags": "team/a"}, "0.95"),
        ({"reads": "2024", "tags": "team/a"}, "0.05"),
    ]:
        worksheet, inputs = build_worksheet_case("Laplace", session, count=1, **scope_inputs)
        assert worksheet.take_remaining(inputs, Balance(session))["epsilon"] == expected_epsilon
