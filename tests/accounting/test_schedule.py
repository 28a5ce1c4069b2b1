import datetime as dt
from fractions import Fraction
from itertools import accumulate, count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dptui.accounting.balance import Balance
from dptui.accounting.forecast import forecast_exhaustion
from dptui.numerics.cancellation import ComputationCancelledError, cancel_when
from dptui.presentation.timeline import Timeline, build_forecast_notes
from tests.support import build_schedule, build_session

MONTHLY = {"name": "monthly", "epsilon": 1, "count": 3, "date": "2027-01-31", "repeat": "monthly"}
REPORT = {"name": "report", "epsilon": 2, "date": "2027-02-10"}


def forecast_date(budget, *releases):
    result = forecast_exhaustion(Balance(build_session(budget, *releases)))
    return result and result[0]


def test_steps_sort_by_date_and_undated_row_follows_previous():
    schedule = build_schedule(
        build_session({"epsilon": 9}, MONTHLY, REPORT, {"name": "annex", "epsilon": 1})
    )
    assert [
        (schedule.get_step(n).row.name, str(schedule.get_due_date(n)))
        for n in range(schedule.length)
    ] == [
        ("monthly", "2027-01-31"),
        ("report", "2027-02-10"),
        ("annex", "2027-02-10"),
        ("monthly", "2027-02-28"),
        ("monthly", "2027-03-31"),
    ]
    monthly, report, annex = schedule.session.releases
    assert schedule.count_queries_by_serial(2) == {
        monthly.serial: 1,
        report.serial: 1,
        annex.serial: 0,
    }


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 4)), max_size=5), st.integers(0, 40))
def test_running_totals_locate_first_violation(plan, cap):
    rows = ({"epsilon": epsilon, "count": n} for epsilon, n in plan)
    schedule = build_schedule(
        build_session({"epsilon": cap}, *rows, {"epsilon": 3, "status": "spent"})
    )
    steps = [epsilon for epsilon, n in plan for _ in range(n)]
    totals = list(accumulate(steps, initial=3))
    assert schedule.find_first_violating_step() == next(
        (n for n, x in enumerate(totals[1:]) if x > cap), None
    )
    for n in reversed(range(len(steps))):
        assert schedule.get_usage_after(n).epsilon == totals[n]
        assert schedule.count_extra_after(n) == max(cap - totals[n + 1], 0) // steps[n]


def test_trillion_steps_are_not_enumerated():
    schedule = build_schedule(build_session({"epsilon": 7}, {"epsilon": 1e-11, "count": 10**12}))
    assert schedule.find_first_violating_step() == 7 * 10**11


def test_cancellation_leaves_no_partial_state():
    panel = {"sample": "panel", "sampling_rate": 1}
    schedule = build_schedule(
        build_session({"epsilon": 99}, *({"epsilon": n, **panel} for n in range(1, 6)))
    )
    calls = count()
    with pytest.raises(ComputationCancelledError), cancel_when(lambda: next(calls) == 3):
        schedule.get_usage_after(5)
    assert schedule.get_usage_after(5).epsilon == 15


@pytest.mark.parametrize(
    ("cap", "releases", "date"),
    [
        (6, [MONTHLY], "2027-07-31"),
        (6, [MONTHLY, REPORT], "2027-05-31"),
        (3, [MONTHLY], "2027-04-30"),
        (3, [MONTHLY, REPORT], "2027-02-28"),
        (9, [MONTHLY, MONTHLY | {"repeat": "weekly", "date": "2027-04-01"}], "2027-05-06"),
        (6, [REPORT], None),
        (6, [MONTHLY | {"epsilon": 1e-9}], None),
        (1, [{"epsilon": 2}], None),
        (6, [MONTHLY | {"date": "9999-01-31"}], None),
    ],
)
def test_forecast_is_date_of_first_violating_release(cap, releases, date):
    assert forecast_date({"epsilon": cap}, *releases) == (date and dt.date.fromisoformat(date))


@pytest.mark.parametrize(
    "parts",
    [
        [("2027-01-15", 2, "monthly"), ("2027-03-15", 1, None), ("2027-04-15", 3, "monthly")],
        [("2027-01-15", 5, "monthly"), ("2027-06-15", 1, None)],
    ],
)
def test_split_series_is_extrapolated_once(parts):
    rows = [
        {"name": "Visits", "epsilon": 1, "date": date, "count": n}
        | ({"repeat": repeat} if repeat else {})
        for date, n, repeat in parts
    ]
    assert forecast_date({"epsilon": 8}, *rows) == dt.date(2027, 9, 15)


def test_parallel_series_are_both_extrapolated():
    row = {"name": "Visits", "epsilon": 1, "date": "2027-01-15", "count": 2, "repeat": "monthly"}
    assert forecast_date({"epsilon": 8}, row, row) == dt.date(2027, 5, 15)


def test_forecast_uses_session_accountant():
    daily = {"rho": 0.015, "count": 365, "date": "2027-01-01", "repeat": "daily"}
    assert forecast_date({"rho": 6}, daily) == dt.date(2027, 1, 1) + dt.timedelta(days=400)


def test_frozen_gaussian_plan_is_exhausted_at_its_end():
    noise = {"mechanism": "gaussian", "sigma": 50}
    plan = noise | {"count": 3, "date": "2027-01-31", "repeat": "monthly"}
    budget = {"epsilon": 9, "delta": 1e-6, "accounting": "fixed-plan"}
    assert forecast_date(budget, noise | {"status": "spent"}, plan) == dt.date(2027, 4, 30)


def test_dated_plan_uses_time_axis():
    past = {"epsilon": 0.5, "status": "spent", "date": "2026-12-31"}
    session = build_session({"epsilon": 3}, past, MONTHLY)
    balance = Balance(session)
    chart = Timeline(balance).build_chart()
    lines = {
        line.label: [(chart.format_x_tick(x), y) for x, y in line.points] for line in chart.series
    }
    assert lines["planned"] == [
        ("2026-12-31", 0.5),
        ("2027-01-31", 1.5),
        ("2027-02-28", 2.5),
        ("2027-03-31", 3.5),
        ("2027-04-04", 3.5),
    ]
    assert lines["budget"] == [("2026-12-31", 3), ("2027-04-04", 3)]
    (note,) = build_forecast_notes(balance)
    assert note.text == "The budget runs out on 2027-03-31, before the plan ends."


def test_undated_plan_uses_release_axis():
    session = build_session({"epsilon": 3}, {"epsilon": 0.5, "count": 2})
    planned = Timeline(Balance(session)).build_chart().series[-1]
    assert planned.points == [(0, 0), (1, Fraction(1, 2)), (2, 1)]
