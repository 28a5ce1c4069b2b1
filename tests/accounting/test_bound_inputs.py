"""Each accountant's ε against the exact ε of an explicit pair of output distributions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import dptui
from dptui.accounting.balance import Balance
from dptui.mechanisms.privacy_parameters import parse_privacy_parameters
from dptui.mechanisms.sampling import compute_bounded_rate
from dptui.model.dataset import Dataset
from tests.oracles import compute_gaussian_epsilon, is_tight_upper_bound
from tests.support import build_session, build_session_toml, run_cli, write_session

DELTA = 1e-6
RULES = ["basic", "zcdp", "gdp", "rdp", "fixed-plan"]
TREE = {"mechanism": "dp-ftrl", "noise_multiplier": 7, "steps": 2000, "delta": DELTA}
BANDS = {"mechanism": "dp-sgd", "batches": "poisson", "noise_multiplier": 10, "bands": 4}
BANDS |= {"records": 1000, "batch_size": 250, "steps": 400, "delta": DELTA}


def make_budget(rule, epsilon=20, **keys):
    return {"epsilon": epsilon, "delta": DELTA, "accounting": rule, **keys}


def compute_usage(rule, *rows, **dataset):
    return Balance(build_session(make_budget(rule), *rows, **dataset)).projected


def run_spend(path, **keys):
    flags = (f"--{key.replace('_', '-')}={value}" for key, value in keys.items())
    return run_cli("spend", path, *flags)


def compute_exact_epsilon(first, second, delta):
    """Return the smallest ε at which both hockey-stick divergences are at most `delta`."""

    def compute_excess(epsilon):
        pairs = ((first, second), (second, first))
        return max(np.maximum(p - math.exp(epsilon) * q, 0).sum() for p, q in pairs) - delta

    return optimize.brentq(compute_excess, 0, 200, xtol=1e-12)


def assert_covers(usage, first, second):
    exact_epsilon = compute_exact_epsilon(first, second, max(float(usage.delta), 1e-15))
    assert usage.epsilon >= exact_epsilon * (1 - 1e-9)


def amplify(epsilon, rate):
    return math.log1p(rate * math.expm1(epsilon))


class TestTreeAggregation:
    @pytest.mark.parametrize("rule", RULES)
    @pytest.mark.parametrize("stride", [1, 333])
    def test_participations_cover_the_sum_over_tree_nodes(self, rule, stride):
        steps = np.arange(6) * stride
        squares = sum((np.bincount(steps >> level) ** 2).sum() for level in range(11))
        usage = compute_usage(rule, TREE | {"participations": 6}, adjacency="zero-out")
        assert usage.epsilon >= compute_gaussian_epsilon(Fraction(int(squares), 49), DELTA)

    def test_trees_compose_and_participations_scale_the_sensitivity(self):
        row = TREE | {"participations": 3, "count": 2}
        assert compute_usage("zcdp", row, adjacency="replace").rho == Fraction(2 * 11 * 6**2, 98)

    def test_new_spend_requires_participations(self, tmp_path):
        path = write_session(
            tmp_path, build_session_toml(make_budget("zcdp"), adjacency="zero-out")
        )
        refused = run_spend(path, name="Model", **TREE)
        assert (refused.status, "participations" in refused.err) == (2, True)
        assert run_spend(path, name="Model", participations=2001, **TREE).status == 2
        assert run_spend(path, name="Model", participations=1, **TREE).status == 0

    def test_stored_row_keeps_its_cost_and_is_reported_as_assumed(self, tmp_path):
        row = TREE | {"count": 6, "status": "spent"}
        assert compute_usage("zcdp", row, adjacency="zero-out").rho == Fraction(11 * 6, 98)
        path = write_session(
            tmp_path, build_session_toml(make_budget("zcdp"), row, adjacency="zero-out")
        )
        assert "one participation is assumed" in dptui.report(path)

    def test_participations_complete_a_planned_row(self, tmp_path):
        text = build_session_toml(
            make_budget("zcdp"), TREE | {"name": "Model"}, adjacency="zero-out"
        )
        session = dptui.spend(write_session(tmp_path, text), "Model", participations=2)
        assert [row.status for row in session.releases] == ["spent"]
        assert dptui.status(session)["rho_spent"] == pytest.approx(11 * 2**2 / 98)


class TestRandomizedResponse:
    ROW = {"mechanism": "randomized-response", "epsilon": 2, "sampling_rate": 0.05}  # noqa: RUF012

    @pytest.mark.parametrize("rule", RULES)
    @pytest.mark.parametrize("sample", ["fresh", "panel"])
    def test_poisson_sample_does_not_amplify(self, rule, sample):
        """One respondent's output is: no report, a report of 0, or a report of 1."""
        truthful = 1 / (1 + math.exp(-2))
        outputs = np.array([0.95, 0.05 * truthful, 0.05 * (1 - truthful)])
        usage = compute_usage(rule, self.ROW | {"sample": sample, "status": "spent"})
        assert_covers(usage, outputs, outputs[[0, 2, 1]])

    @pytest.mark.parametrize("rule", ["basic", "fixed-plan"])
    @pytest.mark.parametrize("order", [1, -1])
    def test_reports_reveal_a_shared_sample_for_its_other_releases(self, rule, order):
        rows = [self.ROW, {"epsilon": 1, "sampling_rate": 0.05}][::order]
        usage = compute_usage(rule, *(row | {"sample": "panel"} for row in rows))
        assert usage.epsilon == pytest.approx(3, abs=1e-4)


class TestShuffling:
    LAPLACE = {"mechanism": "laplace", "scale": 0.5, "sensitivity": 1}  # noqa: RUF012

    @pytest.mark.parametrize("rule", RULES)
    @pytest.mark.parametrize("report_count", [2, 300, 100_000])
    def test_zero_out_covers_other_reports_at_the_opposite_bound(self, rule, report_count):
        """Count the reports above 1, when the others hold −1 and the target holds 1 or 0."""
        others = stats.binom.pmf(range(report_count), report_count - 1, math.exp(-4) / 2)
        first, second = (np.convolve(others, [1 - p, p]) for p in (0.5, math.exp(-2) / 2))
        row = self.LAPLACE | {"shuffled_among": report_count, "at_delta": DELTA}
        assert_covers(compute_usage(rule, row, adjacency="zero-out"), first, second)

    @pytest.mark.parametrize("core", [LAPLACE, {"mechanism": "exponential", "epsilon": 2}])
    def test_zero_out_doubles_the_local_epsilon(self, core):
        """The exact clone sum for a local ε of 4 is 0.1698."""
        usage = compute_usage("fixed-plan", core | {"shuffled_among": 10**5}, adjacency="zero-out")
        assert 0.1697 <= usage.epsilon <= 0.1715

    @pytest.mark.parametrize("mechanism", ["declared", "randomized-response"])
    def test_local_epsilon_is_not_doubled(self, mechanism):
        row = {"mechanism": mechanism, "epsilon": 4, "shuffled_among": 10**5}
        assert 0.1697 <= compute_usage("fixed-plan", row, adjacency="zero-out").epsilon <= 0.1715

    @pytest.mark.parametrize("rule", ["basic", "fixed-plan"])
    def test_shuffling_never_costs_more_than_the_unshuffled_reports(self, rule):
        row = self.LAPLACE | {"shuffled_among": 3}
        assert 1.99 < compute_usage(rule, row, adjacency="zero-out").epsilon <= 2

    @pytest.mark.parametrize(
        ("sample", "max_reports"),
        [
            ({}, 1000),
            ({"sample": "fresh", "sample_size": 200}, 200),
        ],
    )
    def test_new_spend_refuses_more_reports_than_records(self, tmp_path, sample, max_reports):
        path = write_session(
            tmp_path, build_session_toml({"epsilon": 9}, adjacency="replace", records=1000)
        )
        keys = {"name": "Poll", "epsilon": 1, **sample}
        refused = run_spend(path, shuffled_among=max_reports + 1, **keys)
        assert (refused.status, f"{max_reports:,} records" in refused.err) == (2, True)
        assert run_spend(path, shuffled_among=max_reports, **keys).status == 0

    def test_new_spend_refuses_shuffling_a_poisson_sample(self, tmp_path):
        path = write_session(
            tmp_path, build_session_toml({"epsilon": 9}, adjacency="replace", records=1000)
        )
        keys = {"name": "Poll", "epsilon": 1, "sample": "fresh", "sampling_rate": 0.1}
        assert "guarantees no number of reports" in run_spend(path, shuffled_among=100, **keys).err

    def test_margin_of_one_noise_draw_is_not_shown_for_a_total(self):
        mechanism = parse_privacy_parameters(self.LAPLACE | {"shuffled_among": 1000}).mechanism
        assert (mechanism.describe_margin(1000), mechanism.noise_distribution) == ("", None)

    def test_randomized_response_margin_covers_with_the_stated_report_count(self):
        keys = {"mechanism": "randomized-response", "epsilon": 1, "shuffled_among": 500}
        margin = (
            float(parse_privacy_parameters(keys).mechanism.describe_margin(10**6).strip("± points"))
            / 100
        )
        truthful, counts = 1 / (1 + math.exp(-1)), np.arange(501)
        errors = abs(counts / 500 - truthful) / (2 * truthful - 1)
        assert stats.binom.pmf(counts, 500, truthful)[errors <= margin].sum() >= 0.95


class TestBands:
    @pytest.mark.parametrize("rule", RULES)
    @pytest.mark.parametrize(("adjacency", "part"), [("add-remove", ""), ("replace", "site/a")])
    def test_stored_row_covers_a_displaced_record(self, rule, adjacency, part):
        """With identity columns, 100 steps move by 2 clipping norms and 100 others by 1."""
        row = BANDS | {"status": "spent", "part": part}
        usage = compute_usage(rule, row, adjacency=adjacency)
        assert usage.epsilon >= compute_gaussian_epsilon(100 * (4 + 1) / 10**2, DELTA)

    def test_stored_row_at_rate_one_has_three_times_the_sensitivity(self):
        assert compute_usage("zcdp", BANDS).rho == Fraction(100 * 3**2, 2 * 10**2)

    @pytest.mark.parametrize(
        ("adjacency", "part", "expected_status"),
        [
            ("add-remove", {}, 2),
            ("replace", {"part": "site/a"}, 2),
            ("replace", {}, 0),
            ("zero-out", {"part": "site/a"}, 0),
        ],
    )
    def test_new_spend_requires_a_fixed_size(self, tmp_path, adjacency, part, expected_status):
        path = write_session(tmp_path, build_session_toml(make_budget("rdp"), adjacency=adjacency))
        result = run_spend(path, name="Model", **BANDS, **part)
        assert result.status == expected_status
        assert ("bands" in result.err) == bool(expected_status)


class TestContributionBoundAfterSampling:
    @given(st.integers(1, 30), st.integers(0, 60), st.floats(1e-6, 1))
    def test_bounded_rate_dominates_the_number_of_kept_records(self, max_records, excess, rate):
        bounded_rate = float(compute_bounded_rate(Fraction(rate), excess))
        thresholds = np.arange(max_records)
        actual = stats.binom.sf(thresholds, max_records + excess, rate)
        assert all(actual <= stats.binom.sf(thresholds, max_records, bounded_rate) * (1 + 1e-9))

    @pytest.mark.parametrize("rule", RULES)
    @pytest.mark.parametrize("sample", ["fresh", "panel"])
    @pytest.mark.parametrize("max_records", [1, 3, 10])
    @pytest.mark.parametrize("part", ["", "site/a"])
    def test_covers_a_noisy_count_of_the_kept_records(self, rule, sample, max_records, part):
        outputs = np.arange(-80, 81)
        noise = [stats.dlaplace.pmf(outputs, 1, min(count, max_records)) for count in range(11)]
        row = {"mechanism": "discrete-laplace", "epsilon": 1, "appearances": max_records}
        row |= {"sample": sample, "sampling_rate": 0.01, "part": part}
        usage = compute_usage(rule, row, appearances=10)
        assert_covers(usage, stats.binom.pmf(range(11), 10, 0.01) @ noise, noise[0])

    @pytest.mark.parametrize("rule", ["basic", "fixed-plan"])
    @pytest.mark.parametrize(("sample", "sample_count"), [("fresh", 2), ("panel", 1)])
    def test_is_exact_for_one_kept_record(self, rule, sample, sample_count):
        row = {"epsilon": 1, "count": 2, "appearances": 1, "sample": sample, "sampling_rate": 0.01}
        expected = sample_count * amplify(2 / sample_count, 1 - 0.99**10)
        assert compute_usage(rule, row, appearances=10).epsilon == pytest.approx(expected, 1e-4)

    def test_covers_a_sample_without_replacement(self):
        row = {"epsilon": 1, "appearances": 1, "sample": "fresh", "sample_size": 10}
        usage = compute_usage("basic", row, adjacency="replace", appearances=10, records=1000)
        assert is_tight_upper_bound(
            usage.epsilon, amplify(1, stats.hypergeom.sf(0, 1000, 10, 10)), 0.01
        )

    @pytest.mark.parametrize("sample", ["fresh", "panel"])
    def test_lower_dataset_appearances_do_not_reduce_a_spend(self, sample):
        keys = {"epsilon": 1, "appearances": 1, "sample": sample, "sampling_rate": 0.01}
        recorded = parse_privacy_parameters(keys).pin_for_spend(Dataset(appearances=10))
        usage = compute_usage("basic", keys | {"dataset_appearances": recorded.dataset_appearances})
        assert is_tight_upper_bound(usage.epsilon, amplify(1, 1 - 0.99**10))

    def test_lower_bound_than_planned_is_not_an_addition(self, tmp_path):
        row = {"mechanism": "gaussian", "sigma": 4, "sensitivity": 1, "name": "Count"}
        row |= {"sample": "fresh", "sampling_rate": 0.01, "appearances": 3}
        spent_row = row | {"appearances": 2}
        text = build_session_toml(
            make_budget("fixed-plan"), row, {"name": "A", "epsilon": 1}, appearances=10
        )
        path = write_session(tmp_path, text)
        assert run_spend(path, name="A").status == 0
        planned_epsilon = run_cli("status", path, "--json").json["epsilon_projected"]
        assert run_spend(path, **spent_row).status == 0
        assert run_cli("status", path, "--json").json["epsilon_projected"] == planned_epsilon


class TestLifetime:
    PANEL = {"epsilon": 3, "sample": "panel", "sampling_rate": 0.01}  # noqa: RUF012

    def compute_lifetime(self, tmp_path, rule, *rows, **dataset):
        path = write_session(
            tmp_path, build_session_toml(make_budget(rule, 50, per="year"), **dataset)
        )
        for index, row in enumerate(rows):
            assert run_spend(path, name=f"Release {index}", **row).status == 0
        return run_cli("status", path, "--json").json["lifetime"]

    @pytest.mark.parametrize("rule", RULES)
    @pytest.mark.parametrize("second_window", ["2026", "2025..2026"])
    def test_shared_sample_is_amplified_once(self, tmp_path, rule, second_window):
        """Both releases are randomized response on whether the record is in the sample."""
        rows = (self.PANEL | {"reads": window} for window in ("2026", second_window))
        lifetime = self.compute_lifetime(tmp_path, rule, *rows)
        absent = stats.binom.pmf(range(3), 2, 1 / (1 + math.exp(3)))
        present = 0.99 * absent + 0.01 * absent[::-1]
        exact_epsilon = compute_exact_epsilon(present, absent, max(lifetime["delta"], 1e-15))
        assert lifetime["epsilon"] >= exact_epsilon * (1 - 1e-9) > 1.6

    @pytest.mark.parametrize("rule", ["basic", "fixed-plan"])
    def test_records_of_different_periods_are_sampled_independently(self, tmp_path, rule):
        rows = (self.PANEL | {"reads": window, "appearances": 1} for window in ("2025", "2026"))
        lifetime = self.compute_lifetime(tmp_path, rule, *rows, appearances=10)
        assert is_tight_upper_bound(lifetime["epsilon"], 2 * amplify(3, 1 - 0.99**10))


@pytest.mark.parametrize("part", ["region/south", "region/north/city/a", "age/young"])
def test_partition_added_after_freeze_is_unplanned(tmp_path, part):
    path = write_session(tmp_path, build_session_toml(make_budget("fixed-plan", per="year")))
    keys = {"name": "Count", "epsilon": 1, "reads": "2026"}
    assert run_spend(path, part="region/north", **keys).status == 0
    flags = (f"--{key}={value}" for key, value in keys.items())
    assert run_cli("spend", path, *flags, f"--part={part}", "--new-part").status == 0
    status = run_cli("status", path, "--json").json
    assert status["epsilon_spent"] == pytest.approx(2, abs=1e-4)
    assert status["lifetime"]["epsilon"] == pytest.approx(2, abs=1e-4)
