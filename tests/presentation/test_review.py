from datetime import UTC, datetime
from fractions import Fraction

import pytest

from dptui.accounting.balance import Balance
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.settings import set_budget, set_dataset
from dptui.ledger.spends import record_unplanned_spend
from dptui.model.release import read_release
from dptui.planning.review import list_audit_findings
from dptui.presentation.review import build_finding_blocks, format_finding
from tests.support import build_session, build_session_toml, parse_session, run_cli, write_session

SPENT = {"status": "spent"}
APPROXIMATE_DP_BUDGET = {"epsilon": 2, "delta": 1e-5}


def get_session_findings(session):
    return {
        finding.kind: format_finding(finding) for finding in list_audit_findings(Balance(session))
    }


def get_release_findings(budget, *releases, **dataset):
    return get_session_findings(build_session(budget, *releases, **{"unit": "patient", **dataset}))


def build_audit_info(day):
    return AuditInfo("ana", datetime(2027, 1, day, tzinfo=UTC))


def record_spend_on_day(day, session):
    return record_unplanned_spend(
        session, read_release({"name": "a", **SPENT, "epsilon": "0.1"}), build_audit_info(day)
    )


def set_epsilon_cap(epsilon, day, session, reason="board minute 4"):
    budget = session.budget._replace(epsilon=Fraction(epsilon))
    return set_budget(session, budget, reason, build_audit_info(day))


def test_valid_session_has_no_findings():
    session = build_session(
        {"epsilon": 1, "delta": 1e-8},
        {**SPENT, "mechanism": "gaussian", "epsilon": 0.4, "delta": 1e-9},
        {"mechanism": "laplace", "epsilon": 0.2, "count": 3},
        unit="patient",
        records=10_000,
        audience="public",
    )
    assert get_session_findings(session) == {}
    (note,) = build_finding_blocks(list_audit_findings(Balance(session)))
    assert note.tone == "muted" and "not a verdict" in note.text


@pytest.mark.parametrize(("records", "is_flagged"), [(99_999, False), (100_000, True)])
def test_delta_is_flagged_from_one_over_n(records, is_flagged):
    assert ("delta" in get_release_findings(APPROXIMATE_DP_BUDGET, records=records)) == is_flagged


def test_delta_counts_the_plan_and_training_records():
    assert "delta" in get_release_findings(
        APPROXIMATE_DP_BUDGET, {"epsilon": 0.1, "delta": 1e-5, "count": 10}, records=10**4
    )
    run = {"mechanism": "dp-sgd", "noise_multiplier": 5, "batches": "shuffled", "delta": 1e-5}
    assert "delta" in get_release_findings(
        APPROXIMATE_DP_BUDGET, {**run, "batch_size": 10, "epochs": 1, "records": 10**6}
    )


def test_missing_privacy_unit_is_flagged():
    assert list(get_session_findings(build_session({"epsilon": 1}))) == ["unit"]


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        # By the exact privacy profile, (1, 1e-5) needs σ 3.7306316.
        ({"mechanism": "gaussian", "epsilon": 1, "delta": 1e-5, "sigma": 3.73}, "σ 3.73064"),
        ({"mechanism": "gaussian", "epsilon": 1, "delta": 1e-5, "sigma": 3.731}, None),
        ({"mechanism": "gaussian", "rho": 0.125, "sigma": 1.9, "delta": 1e-5}, "σ 2,"),
        ({"mechanism": "gaussian", "rho": 0.125, "sigma": 2, "delta": 1e-5}, None),
        ({"mechanism": "gaussian", "rho": 0, "sigma": 2, "delta": 1e-5}, "σ ∞"),
        ({"mechanism": "laplace", "epsilon": 0.5, "scale": 5, "sensitivity": 3}, "scale 6,"),
        ({"mechanism": "laplace", "epsilon": 0.5, "scale": 6, "sensitivity": 3}, None),
        ({"mechanism": "laplace", "epsilon": 0, "scale": 6}, "scale ∞"),
        ({"mechanism": "laplace", "epsilon": 0.5, "scale": 1, "status": "void"}, None),
    ],
)
def test_insufficient_noise_is_flagged(parameters, expected):
    finding = get_release_findings(APPROXIMATE_DP_BUDGET, parameters).get("noise")
    assert expected in finding.reason if expected else finding is None


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian", "discrete-gaussian"])
def test_the_noise_that_a_spend_records_is_never_flagged(mechanism):
    delta = {"delta": "1e-6"} if "gaussian" in mechanism else {}
    row = read_release({"name": "a", **SPENT, "mechanism": mechanism, "epsilon": "0.7", **delta})
    assert "noise" not in get_session_findings(
        record_unplanned_spend(build_session(APPROXIMATE_DP_BUDGET), row, build_audit_info(1))
    )


def test_repeated_errors_produce_one_truncated_finding():
    rows = [{"mechanism": "laplace", "epsilon": 0.001, "scale": 999}] * 50
    reason = get_release_findings({"epsilon": 1}, *rows)["noise"].reason
    assert reason.count("claims") == 3 and "47 more releases" in reason


@pytest.mark.parametrize(
    ("audience", "threshold"), [("public", 3), ("internal", 5), ("model-training", 10)]
)
def test_epsilon_threshold_depends_on_audience(audience, threshold):
    assert not get_release_findings(
        {"epsilon": threshold}, {"epsilon": threshold}, audience=audience
    )
    results = get_release_findings({"epsilon": 20}, {"epsilon": threshold + 0.5}, audience=audience)
    assert f"come to ε {threshold}.5" in results["epsilon"].reason
    assert (
        "budget allows ε 20"
        in get_release_findings({"epsilon": 20}, audience=audience)["epsilon"].reason
    )


def test_rho_budget_without_delta_uses_default_delta():
    assert "δ 1e-6" in get_release_findings({"rho": 5}, {"rho": 5})["epsilon"].reason
    assert not get_release_findings({"rho": 0.01}, {"rho": 0.01}, audience="public")


def test_plan_overrun_names_first_violation():
    rows = {**SPENT, "epsilon": 0.3}, {"name": "Counts", "epsilon": 0.3, "count": 4}
    reason = get_release_findings({"epsilon": 1}, *rows)["plan-over"].reason
    assert "over by 0.5" in reason and '"Counts" (3 of 4)' in reason


def test_an_overspend_comes_first_with_its_reason():
    results = get_release_findings(
        {"epsilon": 1}, {**SPENT, "epsilon": 1.25, "over_budget_reason": "mailed"}
    )
    assert list(results) == ["overspent", "forced"]
    assert "0.25" in results["overspent"].reason and "mailed" in results["forced"].reason


def test_cap_increase_is_flagged_only_after_first_spend():
    unspent_session = build_session({"epsilon": 1}, unit="patient")
    assert not get_session_findings(record_spend_on_day(2, set_epsilon_cap(2, 1, unspent_session)))
    assert not get_session_findings(
        record_spend_on_day(1, set_epsilon_cap(2, 1, unspent_session, reason=""))
    )
    assert not get_session_findings(
        set_epsilon_cap("0.5", 2, record_spend_on_day(1, unspent_session))
    )
    assert "raised-cap" in get_session_findings(
        set_epsilon_cap(2, 1, record_spend_on_day(1, unspent_session))
    )
    reason = get_session_findings(set_epsilon_cap(2, 2, record_spend_on_day(1, unspent_session)))[
        "raised-cap"
    ].reason
    assert all(
        fragment in reason for fragment in ("from 1 to 2", "ana", "2027-01-02", "board minute 4")
    )


def test_cap_increase_without_timestamp_is_flagged():
    change = '[[change]]\nkey = "delta"\nold = "0"\nnew = "1e-5"\n'
    session = parse_session(
        build_session_toml(APPROXIMATE_DP_BUDGET, {**SPENT, "epsilon": 1}) + change
    )
    assert "no reason given" in get_session_findings(session)["raised-cap"].reason


def test_lowering_max_records_per_unit_is_not_flagged():
    session = record_spend_on_day(1, build_session({"epsilon": 1}, unit="patient", appearances=3))
    dataset = session.dataset._replace(appearances=2)
    assert not get_session_findings(set_dataset(session, dataset, "why", build_audit_info(2)))


def test_an_older_history_in_which_the_adjacency_changed_is_flagged():
    change = '[[change]]\nkey = "adjacency"\nold = "replace"\nnew = "add-remove"\n'
    session = parse_session(
        build_session_toml({"epsilon": 1}, {**SPENT, "epsilon": 1}, unit="patient") + change
    )
    assert list(get_session_findings(session)) == ["changed-dataset"]


@pytest.mark.parametrize(("delta", "is_flagged"), [(1e-5, False), (1e-4, True), (0.3, True)])
def test_a_large_delta_is_a_finding_even_with_no_records(delta, is_flagged):
    assert ("delta" in get_release_findings({"epsilon": 1, "delta": delta})) == is_flagged


def test_stored_randomized_response_under_add_remove_is_a_finding():
    row = {**SPENT, "mechanism": "randomized-response", "epsilon": 0.5}
    assert list(get_release_findings({"epsilon": 1}, row)) == ["presence"]
    assert not get_release_findings({"epsilon": 1}, row, adjacency="replace")


def test_periodic_budget_is_checked_at_user_level():
    job = {"epsilon": 1, "date": "2027-01-02", "repeat": "daily", "reads": "last day"}
    assert not get_release_findings({"epsilon": 1, "per": "day"}, {**job, "count": 10})
    assert (
        "ε 11 "
        in get_release_findings({"epsilon": 1, "per": "day"}, {**job, "count": 11})[
            "lifetime"
        ].reason
    )


def test_exceeded_limit_is_named():
    limit = '[[limit]]\nname = "Finance"\nepsilon = 0.1\n'
    finding = get_session_findings(
        parse_session(build_session_toml({"epsilon": 1}, {"epsilon": 0.3}) + limit)
    )["plan-over"]
    assert "limit" in finding.title and "Finance" in finding.reason


def test_the_command_fails_on_a_serious_finding_such_as_a_lost_spend(tmp_path):
    path = write_session(tmp_path, text := build_session_toml({"epsilon": 1}))
    assert (run_cli("review", path).status, run_cli("review", path, "--strict").status) == (0, 1)
    run_cli("spend", path, "--name", "Ages", "--epsilon", "0.5")
    path.write_text(text)
    result = run_cli("review", path, "--json")
    assert result.status == 1
    assert [(finding["kind"], finding["serious"]) for finding in result.json["findings"]] == [
        ("lost", True),
        ("unit", False),
    ]


MANY_SMALL_QUERIES = {"mechanism": "laplace", "epsilon": 0.002, "count": 1000}


def test_many_small_releases_suggest_zcdp_until_the_first_spend():
    assert (
        "zcdp before" in get_release_findings(APPROXIMATE_DP_BUDGET, MANY_SMALL_QUERIES)["rule"].fix
    )
    assert (
        "zcdp and δ to 1e-6" in get_release_findings({"epsilon": 2}, MANY_SMALL_QUERIES)["rule"].fix
    )
    assert "rule" not in get_release_findings(
        APPROXIMATE_DP_BUDGET, MANY_SMALL_QUERIES, {**SPENT, "epsilon": 0}
    )
    assert "rule" not in get_release_findings(
        {**APPROXIMATE_DP_BUDGET, "accounting": "zcdp"}, MANY_SMALL_QUERIES
    )


def test_suggestion_reserves_delta_for_approximate_dp_releases():
    fix = get_release_findings(
        APPROXIMATE_DP_BUDGET, {"epsilon": 0.002, "delta": 1e-9, "count": 1000}
    )["rule"].fix
    assert "δ 1e-6 set aside" in fix


@pytest.mark.parametrize("rule", ["zcdp", "gdp"])
def test_training_without_a_fixed_plan_suggests_rdp(rule):
    parameters = {"mechanism": "dp-sgd", "noise_multiplier": 2, "sampling_rate": 0.01, "steps": 500}
    finding = get_release_findings(
        {**APPROXIMATE_DP_BUDGET, "accounting": rule}, {**parameters, "batches": "poisson"}
    )["rule"]
    assert (
        "to rdp before" in finding.fix and "as you go" in finding.fix and "fits" in finding.reason
    )
