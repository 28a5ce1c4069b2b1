from fractions import Fraction

import pytest

from dptui.accounting.balance import Balance
from dptui.accounting.capacity import count_extra_releases
from dptui.accounting.rules import RULES
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.planning.fixes import find_overspend_fixes
from dptui.presentation.fixes import format_overspend_fix
from tests.support import build_session, build_session_toml, parse_session


def list_fixed_sessions(session):
    return [apply_plan_edits(session, fix.edits) for fix in find_overspend_fixes(Balance(session))]


def list_fixed_plans(session):
    return [
        [(r.mechanism.epsilon * 10, r.count) for r in fixed_session.releases]
        for fixed_session in list_fixed_sessions(session)
    ]


def test_fixes_under_basic_composition():
    session = build_session({"epsilon": 1}, {"epsilon": 0.3, "count": 4}, {"epsilon": 0.05})
    assert list_fixed_plans(session) == [
        [(3, 3), (0.5, 1)],
        [(2.375, 4), (0.5, 1)],
        [(3, 3)],
        [(Fraction(12, 5), 4), (Fraction(2, 5), 1)],
    ]
    assert list(map(format_overspend_fix, find_overspend_fixes(Balance(session)))) == [
        'Release "release 1" 3 times instead of 4',
        'Add noise to "release 1": ε 0.2375 each, so that all 4 fit',
        "End the plan where it runs out, dropping 2 queries",
        "Add noise to 2 planned rows, keeping their proportions",
    ]


@pytest.mark.parametrize("rule", RULES)
def test_fixes_fit_budget_and_noise_fix_preserves_count(rule):
    row = {"mechanism": "laplace", "epsilon": 0.2, "count": 60}
    session = build_session({"epsilon": 2, "delta": 1e-6, "accounting": rule}, row)
    fewer, noisier = list_fixed_sessions(session)
    assert count_extra_releases(Balance(fewer), fewer.releases[0]) == 0
    assert noisier.releases[0].count == 60
    assert Fraction(99, 100) < Balance(noisier).projected.share <= 1


def test_no_fixes_for_overspent_ledger_or_feasible_plan():
    session = build_session({"epsilon": 1}, {"status": "spent", "epsilon": 2}, {"epsilon": 0.1})
    assert (
        list_fixed_sessions(session)
        == list_fixed_sessions(build_session({"epsilon": 1}, {"epsilon": 1}))
        == []
    )


def test_suggested_epsilon_is_rounded_down():
    session = build_session({"epsilon": 2}, {"epsilon": 1, "count": 3})
    assert "ε 0.6666 each" in format_overspend_fix(find_overspend_fixes(Balance(session))[1])


def test_fixes_preserve_locked_noise_and_reserved_counts():
    assert list_fixed_plans(
        build_session({"epsilon": 2}, {"epsilon": 1, "count": 3, "locked": True})
    ) == [[(10, 2)]]
    rows = {"epsilon": 1}, {"epsilon": 0.5, "count": 3, "reserved": True}
    assert list_fixed_plans(build_session({"epsilon": 2}, *rows)) == [[(5, 1), (5, 3)]]


def test_limit_fixes_edit_only_covered_rows():
    rows = [{"epsilon": 0.2, "tags": ["team/a"]}] * 2 + [{"epsilon": 0.1, "tags": ["team/b"]}]
    limit = '[[limit]]\nname = "A"\ntag = "team/a"\nepsilon = 0.3\n'
    fixed_plans = list_fixed_plans(parse_session(build_session_toml({"epsilon": 1}, *rows) + limit))
    assert fixed_plans[:2] == [[(2, 1), (1, 1)], [(2, 1), (1, 1), (1, 1)]]
    assert fixed_plans[-1] == [(1.5, 1), (1.5, 1), (1, 1)]
