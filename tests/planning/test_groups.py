import math
from fractions import Fraction
from pathlib import Path

import pytest

import dptui
from dptui.accounting.balance import Balance
from dptui.accounting.rules import RULES
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.ledger.row_edits import invert_edits
from dptui.planning import group_edits
from dptui.planning.allocation import compute_allocation
from dptui.planning.groups import (
    SORT_COLUMNS,
    Grouping,
    compute_group_subtotals,
    list_groupings,
    sort_releases,
)
from dptui.presentation.groups import build_group_chart
from dptui.presentation.plan_changes import build_plan_edit_preview
from dptui.presentation.text import format_plain_text
from dptui.values.errors import InputError
from tests.support import build_session, build_session_toml, parse_session

CENSUS = dptui.load(Path(__file__).parents[2] / "sessions" / "census-2020.toml")
LEVEL = Grouping("tag", "level")
LAPLACE = {"mechanism": "laplace", "epsilon": 0.1}


def compute_level_shares(session):
    return {
        group.name: group.share * 4099 for group in compute_group_subtotals(Balance(session), LEVEL)
    }


def list_level_rows(name):
    return [row for row in CENSUS.releases if row.tags.has_tag(f"level/{name}")]


def test_census_level_shares_match_published_values():
    assert [grouping.label for grouping in list_groupings(CENSUS)] == ["level", "query"]
    assert list(compute_level_shares(CENSUS).values()) == [104, 1440, 447, 687, 1256, 165]


def test_transfer_between_levels_is_exact_and_invertible():
    edits = group_edits.build_transfer_edits(
        CENSUS, list_level_rows("state"), {"share": "10%", "to": "Level/Block"}
    )
    after = apply_plan_edits(CENSUS, edits)
    assert list(compute_level_shares(after).values()) == [104, 1296, 447, 687, 1256, 309]
    assert Balance(after).projected.share == 1
    assert apply_plan_edits(after, invert_edits(CENSUS, edits)) == CENSUS


@pytest.mark.parametrize("rule", RULES)
def test_transfer_keeps_plan_within_budget(rule):
    rows = [{**LAPLACE, "part": "a/1"}, {**LAPLACE, "epsilon": 0.9, "part": "a/2"}]
    session = build_session({"epsilon": 1, "delta": 1e-6, "accounting": rule}, *rows)
    full = apply_plan_edits(session, compute_allocation(session, {}).edits)
    after = apply_plan_edits(
        full, group_edits.build_transfer_edits(full, full.releases[:1], {"share": "1/2"})
    )
    assert Balance(after).fits
    assert after.releases[0].mechanism.noise_level > 1.3 * full.releases[0].mechanism.noise_level


@pytest.mark.parametrize("rule", RULES)
def test_quadrupled_cost_halves_sigma_under_quadratic_accountants(rule):
    row = {"mechanism": "gaussian", "sigma": 40, "delta": 1e-7}
    session = build_session({"epsilon": 9, "delta": 1e-6, "accounting": rule}, row)
    after = apply_plan_edits(
        session, group_edits.build_scaling_edits(session, session.releases, {"factor": "4"})
    )
    if RULES[rule].sums_epsilons:
        assert Balance(after).projected.share == pytest.approx(4 * Balance(session).projected.share)
    else:
        assert float(after.releases[0].mechanism.noise_level) == pytest.approx(20, rel=1e-4)


def test_bulk_edits_skip_spends_and_preview_lists_margins():
    rows = {**LAPLACE, "status": "spent"}, {**LAPLACE, "tags": ["team/a", "x"]}
    session = build_session({"epsilon": 1}, *rows)
    ((_, new, _),) = group_edits.build_tag_edits(
        session.releases, {"add": "team/b", "remove": "team"}
    )
    assert new.tags == ("x", "team/b")
    assert [
        edit.new.reserved for edit in group_edits.build_reservation_edits(session.releases, True)
    ] == [True]
    assert [edit.new for edit in group_edits.build_removal_edits(session.releases)] == [None]
    edits = group_edits.build_scaling_edits(session, session.releases, {"factor": "10"})
    text = " ".join(format_plain_text(build_plan_edit_preview(session, edits)).split())
    assert "Plan ε 0.2 → 1.1" in text and "over by 0.1" in text
    assert f"±{math.ceil(10 * math.log(20))} → ±3" in text
    with pytest.raises(InputError, match="a spend cannot be changed"):
        group_edits.build_removal_edits(session.releases[:1])


def test_all_columns_sort_with_missing_values_last():
    rows = {"epsilon": 0.3}, LAPLACE, {**LAPLACE, "epsilon": 0.05, "count": 9, "date": "2027-01-01"}
    balance = Balance(build_session({"epsilon": 1}, *rows))

    def get_order(*sort_arguments):
        return [int(row.name[-1]) for row in sort_releases(balance, balance.rows, *sort_arguments)]

    assert (get_order("margin"), get_order("margin", True)) == ([2, 3, 1], [3, 2, 1])
    assert (get_order("each"), get_order("cost")) == ([3, 2, 1], [2, 1, 3])
    assert all(sorted(get_order(column)) == [1, 2, 3] for column in SORT_COLUMNS)


def test_group_reports_limit_and_untagged_group_is_last():
    rows = (
        LAPLACE,
        {**LAPLACE, "tags": ["team/a"], "status": "spent"},
        {**LAPLACE, "tags": "Team/A"},
    )
    limit = '[[limit]]\nname = "A"\ntag = "team/a"\nepsilon = 0.15\n'
    balance = Balance(parse_session(build_session_toml({"epsilon": 1}, *rows) + limit))
    team, rest = build_group_chart(balance, Grouping("tag", "team")).bars
    assert (team.label, team.text, team.tone) == ("a", "20%, ε 0.2 of 0.15: over", "bad")
    assert (team.solid, team.light, team.track) == pytest.approx((0.1, 0.1, 0.15))
    assert (rest.label, rest.text) == ("no team", "10%, ε 0.1")


def test_row_is_listed_in_each_charged_period():
    rows = {"epsilon": 0.2, "reads": "2027..2028"}, {"epsilon": 0.3, "reads": "2028"}
    groups = compute_group_subtotals(
        Balance(build_session({"epsilon": 1, "per": "year"}, *rows)), Grouping("period", "")
    )
    assert [(g.name, len(g.rows), g.projected) for g in groups] == [
        ("2027", 1, Fraction(1, 5)),
        ("2028", 2, Fraction(1, 2)),
    ]
