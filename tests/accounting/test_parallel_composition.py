"""Partitions and samples, against every possible partition membership of a record."""

import math
import unicodedata
from fractions import Fraction
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dptui.accounting.balance import Balance, compute_committed_usage
from dptui.accounting.breakdown import build_plan_loss, compute_partition_subtotals
from dptui.accounting.capacity import count_extra_releases
from dptui.accounting.schedule import get_running_total
from tests.oracles import is_tight_upper_bound
from tests.support import build_session

LARGE_BUDGET = {"epsilon": 1000, "delta": 0.9}
PARTS = [
    *("", "region/north", "region/south", "region/east", "age/young", "age/old"),
    *("region/north/city/a", "region/north/city/b", "region/north/sex/f", "region/south/city/a"),
]
plans = st.lists(st.tuples(st.sampled_from(PARTS), st.integers(1, 9)), min_size=1, max_size=9)


def iter_memberships():
    """Yield each membership as the set of partitions that contain the record."""
    regions, cities = ("north", "south", "east"), ("a", "b")
    for region, age, city in product(regions, ("young", "old"), cities):
        home = f"region/{region}"
        yield {"", f"age/{age}", home, f"{home}/city/{city}", f"{home}/sex/f"}


def compute_worst_case_total(plan, adjacency):
    memberships = list(iter_memberships())
    if adjacency == "replace":
        memberships = [old | new for old, new in product(memberships, memberships)]
    return max(sum(cost for part, cost in plan if part in membership) for membership in memberships)


def compute_projected_usage(budget, *releases, **dataset):
    return Balance(build_session(budget, *releases, **dataset)).projected


def amplify_epsilon(epsilon, rate):
    return math.log1p(rate * math.expm1(epsilon))


@pytest.mark.parametrize("adjacency", ["add-remove", "replace"])
@given(plan=plans)
def test_total_is_worst_case_over_partition_membership(adjacency, plan):
    rows = [{"epsilon": cost, "part": part} for part, cost in plan]
    session = build_session(LARGE_BUDGET, *rows, adjacency=adjacency)
    balance = Balance(session)
    for length in range(1, len(plan) + 1):
        assert get_running_total(balance, length).epsilon == compute_worst_case_total(
            plan[:length], adjacency
        )
    assert build_plan_loss(session).get_guarantee().epsilon == compute_worst_case_total(
        plan, adjacency
    )
    rows = [{"rho": cost, "part": part} for part, cost in plan]
    assert compute_projected_usage(
        {"rho": 1}, *rows, adjacency=adjacency
    ).rho == compute_worst_case_total(plan, adjacency)


@pytest.mark.parametrize("adjacency", ["add-remove", "replace"])
@given(plan=plans)
def test_extra_count_includes_unused_partition_capacity(adjacency, plan):
    rows = [{"epsilon": cost, "part": part} for part, cost in plan]
    cap = compute_worst_case_total(plan, adjacency) + 7
    balance = Balance(build_session({"epsilon": cap}, *rows, adjacency=adjacency))
    (part, cost), extra_count = (
        plan[-1],
        count_extra_releases(balance, balance.session.latest_release),
    )
    assert compute_worst_case_total([*plan, (part, cost * extra_count)], adjacency) <= cap
    assert compute_worst_case_total([*plan, (part, cost * (extra_count + 1))], adjacency) > cap


def test_epsilon_and_delta_may_peak_in_different_partitions():
    rows = [{"epsilon": 2, "part": "site/a"}, {"epsilon": 1, "delta": 0.25, "part": "site/b"}]
    assert compute_projected_usage(LARGE_BUDGET, *rows)[:2] == (2, 0.25)


@pytest.mark.parametrize(
    "spelling",
    [unicodedata.normalize("NFD", "São Paulo"), "SÃO  PAULO", "São\u00a0Paulo", "São Pau\u200blo"],
)
def test_partition_and_sample_names_are_normalized(spelling):
    names = ("São Paulo", spelling)
    assert (
        compute_projected_usage(
            LARGE_BUDGET, *({"epsilon": 1, "part": f"city/{x}"} for x in names)
        ).epsilon
        == 2
    )
    sampled = ({"epsilon": 1, "sample": name, "sampling_rate": 0.1} for name in names)
    assert is_tight_upper_bound(
        compute_projected_usage(LARGE_BUDGET, *sampled).epsilon, amplify_epsilon(2, 0.1)
    )


def test_subtotals_mark_worst_partition():
    plan = [("region/north", 5), ("region/south", 7), ("region/north/city/a", 3)]
    balance = Balance(
        build_session(LARGE_BUDGET, *({"epsilon": x, "part": part} for part, x in plan))
    )
    assert compute_partition_subtotals(balance) == (
        "ε",
        [
            (("region", "north"), 8, True),
            (("region", "north", "city", "a"), 3, True),
            (("region", "south"), 7, False),
        ],
    )


def test_fixed_plan_worst_partition_depends_on_overlaps():
    balance = Balance(
        build_session(
            {"epsilon": 9, "delta": 1e-5, "accounting": "fixed-plan"},
            {"mechanism": "laplace", "epsilon": 1, "part": "site/a"},
            {"mechanism": "gaussian", "sigma": 3.7, "part": "site/b"},
            {"mechanism": "gaussian", "sigma": 2},
        )
    )
    assert 2.91512 < balance.projected.epsilon < 2.92976  # by contour inversion
    _, ((_, laplace, laplace_is_worst), (_, gaussian, _)) = compute_partition_subtotals(balance)
    assert laplace < gaussian
    assert laplace_is_worst


def test_fixed_plan_compares_many_partitions_by_rho():
    rows = ({"mu": n, "part": f"site/{n}"} for n in range(1, 61))
    unit, results = compute_partition_subtotals(
        Balance(build_session(LARGE_BUDGET | {"accounting": "fixed-plan"}, *rows))
    )
    assert (unit, len(results)) == ("ρ", 60)
    assert [(path, rho) for path, rho, is_worst in results if is_worst] == [(("site", "60"), 1800)]


class TestSamples:
    PANEL = {"sample": "panel", "sampling_rate": 0.01}  # noqa: RUF012

    def test_a_shared_sample_is_amplified_once_and_fresh_ones_each_time(self):
        ten = {"epsilon": 1, "count": 10, **self.PANEL}
        assert is_tight_upper_bound(
            compute_projected_usage(LARGE_BUDGET, ten).epsilon, amplify_epsilon(10, 0.01)
        )
        fresh = compute_projected_usage(LARGE_BUDGET, ten | {"sample": "Fresh"})
        assert is_tight_upper_bound(fresh.epsilon, 10 * amplify_epsilon(1, 0.01))

    def test_five_published_queries_on_one_sample(self):
        rows = (
            {"epsilon": x, "sample": "homes", "sampling_rate": 0.124}
            for x in (0.1, 0.2, 4, 1.25, 1.25)
        )
        assert compute_projected_usage(LARGE_BUDGET, *rows).epsilon == pytest.approx(
            4.720364, abs=1e-6
        )

    def test_replace_adjacency_has_no_amplification(self):
        assert (
            compute_projected_usage(
                LARGE_BUDGET, {"epsilon": 1, **self.PANEL}, adjacency="replace"
            ).epsilon
            == 1
        )

    @given(plan=plans, outside=plans)
    def test_sample_across_partitions_is_never_undercharged(self, plan, outside):
        rows = [{"epsilon": cost, "part": part, **self.PANEL} for part, cost in plan]
        rows += [{"epsilon": cost, "part": part} for part, cost in outside]
        expected = max(
            amplify_epsilon(sum(cost for part, cost in plan if part in membership), 0.01)
            + sum(cost for part, cost in outside if part in membership)
            for membership in iter_memberships()
        )
        max_total = amplify_epsilon(
            compute_worst_case_total(plan, "add-remove"), 0.01
        ) + compute_worst_case_total(outside, "add-remove")
        assert (
            expected * (1 - 1e-15)
            <= compute_projected_usage(LARGE_BUDGET, *rows).epsilon
            <= max_total * (1 + 1e-12)
        )

    def test_plan_does_not_affect_spend_admission(self):
        spends = [
            {"epsilon": 5, "part": "site/a", "status": "spent", **self.PANEL},
            {"epsilon": 1, "part": "site/b", "status": "spent"},
        ]
        planned = {"epsilon": 1, **self.PANEL}
        assert compute_committed_usage(build_session(LARGE_BUDGET, *spends, planned)).epsilon == 1

    def test_single_query_delta_is_fully_amplified(self):
        one = {"epsilon": 1, "delta": 1e-6, **self.PANEL}
        assert compute_projected_usage(LARGE_BUDGET, one).delta == Fraction("1e-8")

    def test_delta_holds_against_an_analyst_who_first_probes_the_sample(self):
        """The probe is randomized response on inclusion. Given its output, the analyst reveals
        the record with probability `inside` on the sample, or `outside` on all the data."""
        rate, probe, cap = 0.01, 3.0, 1e-4
        rows = [{"epsilon": probe, **self.PANEL}, {"epsilon": 0, "delta": 1e-6, **self.PANEL}]
        inside, outside = (
            1e-6 * cap / float(compute_projected_usage(LARGE_BUDGET, *rows).delta),
            cap,
        )
        truthful = 1 / (1 + math.exp(-probe))
        reports_absent = rate * (1 - truthful) + (1 - rate) * truthful
        assert cap * 0.9999 < rate * truthful * inside + reports_absent * outside <= cap
        assert rate * truthful * (cap / rate) + reports_absent * outside > 1.8 * cap
