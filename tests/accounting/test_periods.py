"""Periods and limits, against brute-force totals for every day, partition and limit."""

import datetime as dt
import math
import random
from collections import defaultdict
from fractions import Fraction
from itertools import product

import pytest

from dptui.accounting.balance import Balance, compute_lifetime_usage
from dptui.accounting.breakdown import list_period_balances, restrict_to_periods
from dptui.accounting.capacity import count_extra_releases, find_max_epsilon
from dptui.accounting.forecast import forecast_exhaustion
from dptui.accounting.rules import RULES
from dptui.accounting.schedule import get_schedule
from dptui.presentation.balance import format_user_level_loss
from dptui.presentation.risk import build_risk_view
from dptui.presentation.timeline import Timeline, build_forecast_notes
from dptui.values.date_ranges import parse_date_range
from tests.oracles import compute_gaussian_epsilon, is_tight_upper_bound
from tests.support import build_session, build_session_toml, parse_session

DAY = dt.timedelta(1)
START = dt.date(2031, 1, 1)
PARTS = ("", "", "site/a", "site/b", "age/old")
MEMBERSHIPS = [{"", site, "age/old"} for site in ("site/a", "site/b")]
PERIOD_KEY_FUNCTIONS = {
    "day": lambda day: day,
    "week": lambda day: day.isocalendar()[:2],
    "month": lambda day: (day.year, day.month),
    "quarter": lambda day: (day.year, (day.month - 1) // 3),
}


def generate_rows(rng, max_total=6):
    rows = []
    for _ in range(rng.randint(1, max_total)):
        date, back = START + rng.randrange(60) * DAY, rng.randint(1, 40)
        reads = rng.choice(
            [
                f"last {back} days",
                "last month",
                f"{date - back * DAY}..",
                f"{date - back * DAY}..{date + rng.randrange(9) * DAY}",
            ]
        )
        row = {"date": str(date), "reads": reads, "count": rng.randint(1, 12)}
        row |= {"repeat": rng.choice(["", "daily", "weekly"]), "part": rng.choice(PARTS)}
        row |= {"tags": [rng.choice(["team/a", "team/b"])], "size": rng.randint(1, 9)}
        rows.append(row | {"status": rng.choice(["planned", "planned", "spent"])})
    return rows


def iter_queries(rows):
    """Yield (row, date, days read) for each query."""
    for row in rows:
        for occurrence in range(row["count"]):
            stride = {"": 0, "daily": 1, "weekly": 7}[row["repeat"]]
            date, reads = (
                dt.date.fromisoformat(row["date"]) + occurrence * stride * DAY,
                row["reads"],
            )
            if reads == "last month":
                last = date.replace(day=1) - DAY
                first = last.replace(day=1)
            elif reads.startswith("last"):
                first, last = date - int(reads.split()[1]) * DAY, date - DAY
            else:
                first, last = (dt.date.fromisoformat(x or str(date)) for x in reads.split(".."))
            yield row, date, [first + n * DAY for n in range((last - first).days + 1)]


def sum_by_period(queries, per):
    """Return the sum of `size` for the worst-case privacy unit of each period."""
    sums = defaultdict(int)
    for row, _, days in queries:
        for period, membership in product(
            {PERIOD_KEY_FUNCTIONS[per](day) for day in days}, range(len(MEMBERSHIPS))
        ):
            sums[period, membership] += row["size"] * (row["part"] in MEMBERSHIPS[membership])
    return {
        period: max(sums[period, membership] for membership in range(len(MEMBERSHIPS)))
        for period, _ in list(sums)
    }


def compute_peak_total(queries, per):
    return max(sum_by_period(queries, per).values(), default=0)


def make_releases(rows, noise):
    return [{k: v for k, v in row.items() if k != "size"} | noise(row["size"]) for row in rows]


def make_pure_keys(size):
    return {"epsilon": size}


def make_gaussian_keys(size):
    """Return the keys of Gaussian noise with μ² = `size`/1000."""
    return {"mechanism": "gaussian", "rho": f"{size}/2000"}


@pytest.mark.parametrize("seed", range(40))
def test_period_partition_and_limit_totals_match_brute_force(seed):
    rng = random.Random(seed)
    rows, per = generate_rows(rng), rng.choice(list(PERIOD_KEY_FUNCTIONS))
    everything = list(iter_queries(rows))
    cap = compute_peak_total(everything, per) + 20
    limits = '[[limit]]\nname = "A"\ntag = "team/a"\nepsilon = 9999\n'
    limits += '[[limit]]\nname = "Weekly"\nresets = "week"\nepsilon = 9999\n'
    text = build_session_toml({"epsilon": cap, "per": per}, *make_releases(rows, make_pure_keys))
    balance = Balance(parse_session(text + limits))

    totals = sum_by_period(everything, per)
    assert balance.projected.epsilon == cap - 20
    assert (
        totals[PERIOD_KEY_FUNCTIONS[per](dt.date.fromordinal(balance.projected.period.first))]
        == cap - 20
    )
    assert balance.spent.epsilon == compute_peak_total(
        iter_queries(r for r in rows if r["status"] == "spent"), per
    )
    shown = {
        PERIOD_KEY_FUNCTIONS[per](dt.date.fromordinal(day)): run.projected.epsilon
        for run in list_period_balances(balance)
        for day in range(run.span.first, run.span.last + 1)
    }
    assert shown == totals
    assert compute_lifetime_usage(balance).epsilon == sum(totals.values())
    assert find_max_epsilon(balance) == 20

    team, weekly = balance.limits
    assert team.projected.epsilon == compute_peak_total(
        iter_queries(r for r in rows if "team/a" in r["tags"]), per
    )
    weeks = defaultdict(list)
    for query in everything:
        weeks[PERIOD_KEY_FUNCTIONS["week"](query[1])].append(query)
    assert weekly.projected.epsilon == max(
        compute_peak_total(subset, per) for subset in weeks.values()
    )

    days = [day for _, _, read in iter_queries(rows[-1:]) for day in read]
    more, one = count_extra_releases(balance, balance.session.releases[-1]), (rows[-1], None, days)
    assert compute_peak_total(everything + [one] * more, per) <= cap
    assert compute_peak_total(everything + [one] * (more + 1), per) > cap


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("seed", range(6))
def test_peak_period_usage_matches_isolated_period(rule, seed):
    rng = random.Random(seed)
    rows, per = generate_rows(rng, 25), rng.choice(["day", "week"])
    budget = {"epsilon": 500, "delta": 1e-6, "accounting": rule}
    budget |= {"order": 8} if "order" in RULES[rule].keys else {}
    noise = make_pure_keys if RULES[rule].sums_epsilons else make_gaussian_keys
    balance = Balance(build_session(budget | {"per": per}, *make_releases(rows, noise)))
    isolated = Balance(build_session(budget, noise(compute_peak_total(iter_queries(rows), per))))
    assert float(balance.projected.epsilon) == pytest.approx(
        float(isolated.projected.epsilon), 1e-6
    )


@pytest.mark.parametrize("rule", [name for name, rule in RULES.items() if not rule.sums_epsilons])
@pytest.mark.parametrize("seed", range(6))
def test_lifetime_usage_covers_partition_changes_between_periods(rule, seed):
    rows = generate_rows(random.Random(seed), 4)
    read = [
        (row, {PERIOD_KEY_FUNCTIONS["month"](day) for day in days})
        for row, _, days in iter_queries(rows)
    ]
    months = sorted(set().union(*(subset for _, subset in read)))
    expected = max(
        sum(row["size"] * sum(row["part"] in home[m] for m in subset) ** 2 for row, subset in read)
        for memberships in product(MEMBERSHIPS, repeat=len(months))
        for home in [dict(zip(months, memberships, strict=True))]
    )
    budget = {"epsilon": 5, "delta": 1e-6, "accounting": rule, "per": "month"}
    lifetime = compute_lifetime_usage(
        Balance(build_session(budget, *make_releases(rows, make_gaussian_keys)))
    )
    exact = compute_gaussian_epsilon(Fraction(expected, 1000), "1e-6")
    assert exact <= lifetime.epsilon <= 1.5 * exact


@pytest.mark.parametrize("seed", range(3))
def test_envelope_bounds_many_distinct_fixed_plan_periods(seed):
    rng = random.Random(seed)
    rows = [
        {"epsilon": rng.choice([0.1, 0.15, 0.2, 0.3]), "reads": f"{day}..{day + 5 * DAY}"}
        for day in (START + rng.randrange(90) * DAY for _ in range(150))
    ]
    rows[0]["status"] = "spent"
    budget = {"epsilon": 9, "delta": 1e-3, "accounting": "fixed-plan", "per": "day"}
    balance = Balance(build_session(budget, *rows))
    expected = max(run.projected.epsilon for run in list_period_balances(balance))
    assert len(balance.filters) < 50 < len(list_period_balances(balance))
    assert expected * 0.999 <= balance.projected.epsilon <= expected * 1.02


def test_a_shared_sample_is_amplified_once_in_each_period():
    monthly = {"date": "2031-02-01", "repeat": "monthly", "count": 3, "reads": "last month"}
    panel = {"epsilon": 1, "sample": "panel", "sampling_rate": 0.1, **monthly}
    balance = Balance(build_session({"epsilon": 1, "per": "month"}, panel, panel))
    each = math.log1p(0.1 * math.expm1(2))
    assert is_tight_upper_bound(balance.projected.epsilon, each)
    assert is_tight_upper_bound(compute_lifetime_usage(balance).epsilon, 3 * each)


def test_epsilon_and_delta_may_have_different_worst_periods():
    rows = {"epsilon": 2, "reads": "2030"}, {"epsilon": 1, "delta": 1e-6, "reads": "2031"}
    usage = Balance(build_session({"epsilon": 3, "per": "year"}, *rows)).projected
    assert (usage.epsilon, usage.delta, str(usage.period)) == (2, Fraction("1e-6"), "2031")
    assert usage.exceeds == "delta"


def test_the_worst_period_is_found_under_a_cap_of_zero():
    rows = {"mu": 1, "reads": "2030"}, {"epsilon": 9, "reads": "2031"}
    budget = {"epsilon": 0, "delta": 1e-6, "accounting": "fixed-plan", "per": "year"}
    assert str(Balance(build_session(budget, *rows)).projected.period) == "2031"


def test_calendar_year_is_charged_to_both_financial_years():
    budget = {"epsilon": 3, "per": "year", "starts": "2027-04-01"}
    (run,) = list_period_balances(Balance(build_session(budget, {"epsilon": 1, "reads": "2030"})))
    assert (str(run.span), run.count) == ("2029-04..2031-03", 2)


def test_an_undated_plan_reads_every_period_and_has_no_lifetime_bound():
    rows = {"epsilon": 1}, {"epsilon": 1, "reads": "2030"}
    balance = Balance(build_session({"epsilon": 3, "per": "year"}, *rows))
    assert (balance.projected.epsilon, compute_lifetime_usage(balance)) == (2, None)
    assert restrict_to_periods(balance, parse_date_range("2099")).projected.epsilon == 1
    assert format_user_level_loss(balance) == "over all years: unbounded"
    assert any("unbounded" in getattr(block, "text", "") for block in build_risk_view(balance))


def test_an_undated_spend_has_the_day_on_which_it_was_recorded():
    spend = {"epsilon": 1, "status": "spent", "at": "2030-06-01T09:00:00Z"}
    balance = Balance(build_session({"epsilon": 3, "per": "year"}, spend))
    assert [
        restrict_to_periods(balance, parse_date_range(x)).spent.epsilon for x in (1990, 2030, 2031)
    ] == [1, 1, 0]


def test_frozen_plan_slots_are_per_period():
    budget = {"epsilon": 9, "delta": 1e-6, "accounting": "fixed-plan", "per": "year"}
    frozen = '[[frozen]]\nname = "a"\nepsilon = 0.01\ncount = 100\nreads = "2030"\n'
    moved = {"name": "a", "epsilon": 0.01, "count": 100, "reads": "2031", "status": "spent"}
    balance = Balance(parse_session(build_session_toml(budget, moved) + frozen))
    owed, added = (
        restrict_to_periods(balance, parse_date_range(year)).projected.epsilon
        for year in (2030, 2031)
    )
    assert owed < 0.5 < added == balance.projected.epsilon == 1
    assert owed + 0.99 < compute_lifetime_usage(balance).epsilon < 1.5


MONTHLY = {"epsilon": 0.1, "date": "2031-02-01", "repeat": "monthly", "reads": "last month"}


def test_renewing_budget_is_exhausted_per_period():
    assert (
        forecast_exhaustion(Balance(build_session({"epsilon": 1.2, "per": "year"}, MONTHLY)))
        is None
    )
    (note,) = build_forecast_notes(Balance(build_session({"epsilon": 1, "per": "year"}, MONTHLY)))
    assert note.text == (
        "At this pace the budget for the data of 2031 runs out on 2031-12-01. "
        "Each other year has its own."
    )


def test_steps_and_chart_use_step_period():
    balance = Balance(build_session({"epsilon": 2, "per": "year"}, MONTHLY | {"count": 15}))
    before, after = get_schedule(balance).get_usages_around(13)
    assert (before.epsilon * 10, after.epsilon * 10, str(after.period)) == (1, 2, "2032")
    assert get_schedule(balance).count_extra_after(13) == 18
    chart = Timeline(restrict_to_periods(balance, parse_date_range(2032))).build_chart()
    assert "2032" in chart.title
    assert [round(y, 9) for _, y in chart.series[-1].points] == [0, 0.1, 0.2, 0.3, 0.3]


def test_the_risk_is_given_for_one_period_and_for_all():
    balance = Balance(build_session({"epsilon": 2, "per": "month"}, MONTHLY | {"count": 20}))
    _, plan, lifetime, *_ = (getattr(block, "text", "") for block in build_risk_view(balance))
    assert "in the data of one month can become at most 52.5% sure" in plan
    assert lifetime.startswith("Over all months") and "at most 88.1% sure" in lifetime
