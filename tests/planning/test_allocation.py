import math
import random
from copy import replace
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

import dptui
from dptui.accounting.balance import Balance, get_remaining_epsilon
from dptui.accounting.rules import RULES
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.ledger.row_edits import RowEdit, invert_edits
from dptui.model.release import read_release
from dptui.planning.allocation import compute_allocation
from dptui.presentation.text import format_plain_text
from dptui.presentation.worksheets.allocation import build_allocation_preview
from dptui.values.errors import InputError, OverBudgetError
from dptui.values.fields import format_value
from tests.support import build_session, build_session_toml, parse_session, run_cli, write_session

LAPLACE = {"mechanism": "laplace", "epsilon": 0.01}
GAUSSIAN = {"mechanism": "gaussian", "sigma": 400, "delta": 1e-9}
TRAINING = {
    "mechanism": "dp-sgd",
    "noise_multiplier": 900,
    "sampling_rate": 0.02,
    "steps": 200,
    "batches": "poisson",
    "delta": 1e-9,
}
MECHANISM_ROWS = (
    LAPLACE,
    GAUSSIAN,
    {"epsilon": 0.01},
    {"mu": 0.002, "at_delta": 1e-9},
    {"mechanism": "discrete-laplace", "scale": 300, "sensitivity": 2},
    {"mechanism": "exponential", "epsilon": 0.01},
    {"mechanism": "randomized-response", "epsilon": 0.01, "categories": 3},
    {**LAPLACE, "sampling_rate": 0.1, "sample": "fresh"},
    {**LAPLACE, "sampling_rate": 0.2, "sample": "panel"},
    {**TRAINING, "batches": "shuffled"},
)
PARTS = ("", "", "a/1", "a/2", "a/3", "b/1", "b/2", "a/1/c/1", "a/1/c/2")


def make_row_strategy(kinds):
    return st.builds(
        lambda kind, **keys: {**kind, **keys},
        st.sampled_from(kinds),
        part=st.sampled_from(PARTS),
        count=st.integers(1, 3),
        weight=st.sampled_from([1, 2, "1/3"]),
    )


def apply_allocation(session, **inputs):
    allocation = compute_allocation(session, {"how": "even"} | inputs)
    return apply_plan_edits(session, allocation.edits)


def list_epsilons(session):
    return [str(release.terms.mechanism.innermost.epsilon) for release in session.releases]


def build_budget(rule):
    return {"epsilon": 2, "delta": 1e-6, "accounting": rule}


def test_even_strategy_divides_remaining_budget_exactly():
    spent = {"epsilon": 0.3, "status": "spent"}
    after = apply_allocation(build_session({"epsilon": 1}, spent, LAPLACE, {**LAPLACE, "count": 2}))
    assert list_epsilons(after) == ["3/10", "7/30", "7/30"]
    assert get_remaining_epsilon(Balance(after)) == 0


@pytest.mark.parametrize("reserve", ["0.5", "25%"])
def test_weights_strategy_respects_locks_and_reserve(reserve):
    rows = [{**LAPLACE, "weight": 3}, LAPLACE, {"epsilon": 0.5, "locked": True}]
    after = apply_allocation(build_session({"epsilon": 2}, *rows), how="weights", reserve=reserve)
    assert list_epsilons(after) == ["3/4", "1/4", "1/2"]


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        ({}, ["1/3", "1/3", "2/3", "2/3"]),
        ({"appearances": 2}, ["1/6", "1/6", "1/3", "1/3"]),
        ({"adjacency": "replace"}, ["1/4", "1/4", "1/4", "1/4"]),
    ],
)
def test_disjoint_partitions_use_parallel_composition(dataset, expected):
    parts = [{"part": "site/a", "count": 2}, {"part": "site/b"}, {"part": "site/c"}]
    session = build_session({"epsilon": 1}, LAPLACE, *(LAPLACE | part for part in parts), **dataset)
    assert list_epsilons(apply_allocation(session)) == expected


def test_nested_partitions_are_maximized_under_replace_adjacency():
    rows = [{"part": "a/2"}, {"part": "a/1/c/1"}, {"part": "a/1/c/2", "weight": "1/3"}]
    session = build_session({"epsilon": 1}, *(LAPLACE | row for row in rows), adjacency="replace")
    assert list_epsilons(apply_allocation(session, how="weights")) == ["1/2"] * 3


def test_rho_budget_is_allocated_exactly():
    after = apply_allocation(build_session({"rho": 1}, GAUSSIAN, {**GAUSSIAN, "count": 2}))
    assert [release.terms.mechanism.innermost.rho for release in after.releases] == [
        Fraction(1, 3)
    ] * 2


def test_allocation_edits_are_invertible():
    session = build_session({"epsilon": 1}, LAPLACE, LAPLACE)
    edits = compute_allocation(session, {}).edits
    assert (
        apply_plan_edits(apply_plan_edits(session, edits), invert_edits(session, edits)) == session
    )


@pytest.mark.parametrize("rule", RULES)
def test_allocation_saturates_budget_without_exceeding_it(rule):
    @seed(0)  # the default seed depends on the source text
    @settings(max_examples=5 if rule in ("rdp", "fixed-plan") else 30, phases=[Phase.generate])
    @given(
        st.lists(
            make_row_strategy(MECHANISM_ROWS), min_size=1, max_size=3 if rule == "fixed-plan" else 6
        ),
        st.lists(make_row_strategy(MECHANISM_ROWS), max_size=2),
        st.sampled_from(["even", "weights", "proportional"]),
        st.sampled_from(["0", "0.5"]),
        st.sampled_from(["add-remove", "replace"]),
        st.integers(1, 2),
    )
    def check_allocation(rows, locked, how, reserve, adjacency, appearances):
        rows = [*rows, *({**row, "locked": True} for row in locked)]
        session = build_session(
            build_budget(rule), *rows, adjacency=adjacency, appearances=appearances
        )
        after = apply_allocation(session, how=how, reserve=reserve)
        assert 0.998 < Balance(after).projected.epsilon / (2 - Fraction(reserve)) <= 1
        for old, new in zip(session.releases, after.releases, strict=True):
            assert new == old if old.locked else new.mechanism.name == old.mechanism.name
            assert read_release({key: format_value(x) for key, x in new.values().items()}) == new

    check_allocation()


@pytest.mark.xfail(strict=True, reason="leaves 0.26% of the budget unallocated")
def test_rdp_allocation_saturates_budget_with_nested_partitions():
    rows = [
        {**LAPLACE, "sampling_rate": 0.1, "sample": "fresh", "count": 3},
        {**TRAINING, "batches": "shuffled", "part": "a/1/c/2", "weight": "1/3"},
        {"epsilon": 0.01, "part": "a/3", "count": 2, "weight": 2},
        {"epsilon": 0.01, "count": 3, "locked": True},
        {"mechanism": "exponential", "epsilon": 0.01, "part": "a/1/c/2", "locked": True},
    ]
    session = build_session(build_budget("rdp"), *rows, adjacency="replace")
    after = apply_allocation(session, how="weights", reserve="0.5")
    assert 0.998 < Balance(after).projected.epsilon / 1.5 <= 1


@pytest.mark.parametrize("rule", ["basic", "zcdp"])
@given(
    st.lists(make_row_strategy([LAPLACE]), min_size=2, max_size=7),
    st.sampled_from(["add-remove", "replace"]),
)
def test_every_partition_is_saturated(rule, rows, adjacency):
    after = apply_allocation(
        build_session(build_budget(rule), *rows, adjacency=adjacency), how="weights"
    )
    for row in after.releases:
        costlier_row = replace(
            row,
            terms=row.terms.replace_mechanism(
                replace(
                    row.terms.mechanism,
                    epsilon=row.terms.mechanism.innermost.epsilon * Fraction(101, 100),
                )
            ),
        )
        assert not Balance(apply_plan_edits(after, [RowEdit(row, costlier_row)])).projected.fits


@pytest.mark.parametrize("rule", RULES)
def test_allocation_rescales_training_runs(rule):
    session = build_session(build_budget(rule), {**TRAINING, "count": 2}, LAPLACE)
    after = apply_allocation(session)
    assert 1.996 < Balance(after).projected.epsilon <= 2
    assert after.releases[0].terms.mechanism.innermost.noise_multiplier < 900


def test_target_margins_are_met_at_minimum_cost():
    rows = [{**LAPLACE, "target_margin": 10}, {**LAPLACE, "target_margin": 30, "sensitivity": 6}]
    after = apply_allocation(build_session({"epsilon": 1}, *rows, LAPLACE), how="margins")
    min_epsilons = [math.log(20) / 10, 6 * math.log(20) / 30, 0.01]
    assert [
        float(row.terms.mechanism.innermost.charged_epsilon) for row in after.releases
    ] == pytest.approx(min_epsilons, rel=1e-7)


def test_infeasible_margins_report_overrun_and_margin_factor():
    rows = ({**LAPLACE, "target_margin": margin} for margin in (2, 6))
    session = build_session({"epsilon": 1}, *rows)
    allocation = compute_allocation(session, {"how": "margins"})
    assert float(allocation.margin_factor) == pytest.approx(
        math.log(20) * (1 / 2 + 1 / 6), rel=1e-4
    )
    text = " ".join(format_plain_text(build_allocation_preview(session, allocation)).split())
    assert "ε is over by 0.9972" in text
    assert "1.998 times their target" in text


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("target", [3, 300])
def test_margins_are_within_reported_margin_factor(rule, target):
    kinds = (LAPLACE, GAUSSIAN, {"mechanism": "discrete-laplace", "epsilon": 1, "count": 2})
    session = build_session(
        build_budget(rule), *({**row, "target_margin": target} for row in kinds)
    )
    allocation = compute_allocation(session, {"how": "margins", "reserve": "10%"})
    after = apply_plan_edits(session, allocation.edits)
    assert Balance(after).projected.epsilon <= Fraction(18, 10)
    assert (allocation.required_usage is None) == (allocation.margin_factor == 1) == (target == 300)
    for row in after.releases:
        assert (
            row.terms.mechanism.noise_distribution.get_margin() <= target * allocation.margin_factor
        )


@pytest.mark.parametrize(
    ("rows", "inputs", "error", "message"),
    [
        ([], {}, InputError, "add one first"),
        ([{**LAPLACE, "locked": True}], {}, InputError, "unlock one"),
        ([LAPLACE], {"reserve": "100%"}, InputError, "reserve: must be below the budget"),
        ([LAPLACE], {"how": "margins"}, InputError, "target margin"),
        ([{"epsilon": 1, "status": "spent"}, LAPLACE], {}, OverBudgetError, "no budget remains"),
        ([{"epsilon": 0.1, "delta": 1e-6}], {}, OverBudgetError, "their δ is over budget"),
    ],
)
def test_infeasible_allocation_reports_cause(rows, inputs, error, message):
    with pytest.raises(error, match=message):
        compute_allocation(build_session({"epsilon": 1}, *rows), inputs)


def test_frozen_plan_rejects_allocation():
    session = build_session(build_budget("fixed-plan"), {**LAPLACE, "status": "spent"}, LAPLACE)
    with pytest.raises(InputError, match="frozen"):
        compute_allocation(session, {})


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("row", [*MECHANISM_ROWS[:5], MECHANISM_ROWS[7], TRAINING])
def test_single_selected_row_receives_remaining_budget(rule, row):
    session = build_session(build_budget(rule), {**LAPLACE, "epsilon": 0.2}, {**row, "count": 3})
    after = apply_plan_edits(session, compute_allocation(session, {}, session.releases[1:]).edits)
    assert after.releases[0] == session.releases[0]
    assert 1.996 < Balance(after).projected.epsilon <= 2


CENSUS = Path(__file__).parents[2] / "sessions" / "census-2020.toml"
FINANCE = '[[limit]]\nname = "Finance"\ntag = "team/finance"\nepsilon = 0.2\n'


def test_default_strategy_preserves_census_proportions():
    census = dptui.load(CENSUS)
    assert compute_allocation(census, {}).edits == []
    smaller = apply_allocation(census, how="proportional", reserve="10%")
    for old, new in zip(census.releases, smaller.releases, strict=True):
        assert new.mechanism.rho == old.mechanism.rho * Fraction(9, 10)


def test_proportional_strategy_spans_partitions_and_skips_reserved_rows():
    rows = [{"epsilon": 0.1, "part": "a/1"}, {"epsilon": 0.2, "part": "a/2"}, {"epsilon": 0}]
    session = build_session({"epsilon": 1}, *rows, {"epsilon": 0.4, "reserved": True})
    assert list_epsilons(apply_allocation(session, how="proportional")) == [
        "3/10",
        "3/5",
        "0",
        "2/5",
    ]


def test_tag_filters_allocated_rows():
    session = build_session({"epsilon": 1}, {"epsilon": 0.1, "tags": ["a/x"]}, {"epsilon": 0.3})
    assert list_epsilons(apply_allocation(session, tag="a")) == ["7/10", "3/10"]
    with pytest.raises(InputError, match='did you mean "a/x"'):
        apply_allocation(session, tag="a/y")


def test_budget_above_limit_is_allocated_to_other_rows():
    rows = [{"epsilon": 0.1, "tags": ["team/finance"], "count": 2}, LAPLACE, LAPLACE]
    session = parse_session(build_session_toml({"epsilon": 1}, *rows) + FINANCE)
    assert list_epsilons(apply_allocation(session)) == ["1/10", "2/5", "2/5"]


def test_error_names_exhausted_limit():
    rows = [{"epsilon": 0.2, "tags": ["team/finance"], "status": s} for s in ("spent", "planned")]
    with pytest.raises(OverBudgetError, match='all of the limit "Finance"'):
        apply_allocation(parse_session(build_session_toml({"epsilon": 1}, *rows) + FINANCE))


def test_periods_are_allocated_despite_overspent_past_period():
    rows = [
        {"epsilon": 2, "reads": "2026", "status": "spent"},
        {**LAPLACE, "reads": "2027", "count": 3},
        {**LAPLACE, "reads": "2027..2028"},
        {**LAPLACE, "reads": "2028"},
        {**LAPLACE, "reads": "2029", "count": 20, "disjoint": True},
    ]
    after = apply_allocation(build_session({"epsilon": 1, "per": "year"}, *rows))
    assert list_epsilons(after) == ["2", "1/4", "1/4", "3/4", "1"]


def test_rolling_window_is_charged_to_each_overlapping_period():
    job = {"date": "2027-01-08", "repeat": "daily", "count": 100, "reads": "last 7 days"}
    assert list_epsilons(
        apply_allocation(build_session({"epsilon": 1, "per": "day"}, LAPLACE | job))
    ) == ["1/7"]


def test_allocate_command_previews_and_saves(tmp_path):
    path = write_session(
        tmp_path, build_session_toml({"epsilon": 1}, LAPLACE, {**LAPLACE, "epsilon": 0.03})
    )
    output = " ".join(run_cli("allocate", path, "--dry-run").out.split())
    assert "release 1 ε 0.01 → ε 0.25 ±300 → ±12" in output  # ln 20 over ε
    assert list_epsilons(dptui.load(path)) == ["1/100", "3/100"]
    assert run_cli("allocate", path, "--json").json["changes"][1]["after"]["epsilon"] == 0.75
    assert list_epsilons(dptui.load(path)) == ["1/4", "3/4"]


@pytest.mark.parametrize("how", ["even", "proportional"])
@pytest.mark.parametrize("rule", ["basic", "zcdp", "rdp"])
def test_every_row_saturates_a_period_or_limit_constraint(rule, how):
    rng = random.Random(3)
    for _ in range(2 if rule == "rdp" else 12):
        rows = [
            {**LAPLACE, "count": rng.randint(1, 3), "tags": [rng.choice(["team/finance", "x"])]}
            | {"reads": rng.choice(["2027", "2028", "2029", "2027..2028", "2028..2029"])}
            | {"part": rng.choice(PARTS[:5] if how == "even" else [""])}
            for _ in range(5)
        ]
        session = parse_session(
            build_session_toml(build_budget(rule) | {"per": "year"}, *rows) + FINANCE
        )
        after = apply_allocation(session, how=how)
        assert Balance(after).fits
        for row in after.releases:
            less_noisy = row.mechanism.replace_noise(row.mechanism.noise_level / Fraction(105, 100))
            costlier_row = replace(row, terms=row.terms.replace_mechanism(less_noisy))
            assert not Balance(apply_plan_edits(after, [RowEdit(row, costlier_row)])).fits
