import math
from fractions import Fraction
from statistics import NormalDist

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dptui.accounting.balance import Balance, create_session_accountant, get_remaining_epsilon
from dptui.accounting.capacity import count_extra_releases, find_max_epsilon, get_capacity
from dptui.accounting.rules import RULES
from dptui.accounting.schedule import get_running_total
from dptui.ledger.admission import compute_existing_locks
from dptui.losses.bounds import add_fractions, sum_weighted_fractions
from dptui.values.errors import InputError
from tests.generated_sessions import generate_session_toml
from tests.oracles import compute_gaussian_epsilon, compute_zcdp_epsilon, is_tight_upper_bound
from tests.support import build_session, parse_session

ZCDP = {"epsilon": 2, "delta": 1e-6, "accounting": "zcdp"}
GDP = ZCDP | {"accounting": "gdp"}
ADAPTIVE_RULES = [name for name, rule in RULES.items() if not rule.requires_fixed_plan]
TEN_GAUSSIANS = {"mechanism": "gaussian", "sigma": 30, "count": 10}


def build_balance(budget, *releases, **dataset):
    return Balance(build_session(budget, *releases, **dataset))


def count_extra(balance):
    return count_extra_releases(balance, balance.session.latest_release)


class TestBasic:
    def test_balance_reports_spent_and_projected_usage(self):
        balance = build_balance(
            {"epsilon": 5},
            {"epsilon": 0.35, "count": 4},
            {"epsilon": 2.4, "status": "spent"},
            {"epsilon": 9, "status": "void"},
        )
        assert balance.spent.epsilon == Fraction("2.4")
        assert balance.projected.epsilon == Fraction("3.8")
        assert balance.projected.share == Fraction("0.76")
        assert get_remaining_epsilon(balance) == find_max_epsilon(balance) == Fraction("1.2")
        assert count_extra(balance) == 3

    @pytest.mark.parametrize(("cap", "each", "count"), [(0.3, 0.1, 3), (1, "1/11", 11)])
    def test_exhausted_budget_rejects_tiny_epsilon(self, cap, each, count):
        plan = {"epsilon": each, "count": count}
        full = build_balance({"epsilon": cap}, plan)
        assert (full.projected.fits, get_remaining_epsilon(full), count_extra(full)) == (True, 0, 0)
        assert not build_balance({"epsilon": cap}, plan, {"epsilon": 1e-30}).projected.fits

    def test_delta_can_be_exhausted_before_epsilon(self):
        queries = {"mechanism": "gaussian", "epsilon": 0.1, "delta": 1e-5, "count": 20}
        balance = build_balance({"epsilon": 3, "delta": 2.5e-4}, queries)
        assert balance.projected[:2] == (2, Fraction("2e-4"))
        assert count_extra(balance) == 5
        assert build_balance({"epsilon": 3, "delta": 1e-4}, queries).projected.exceeds == "delta"

    def test_noise_is_charged_at_its_delta(self):
        budget, noise = {"epsilon": 9, "delta": 1e-5}, {"mechanism": "gaussian", "sigma": 2}
        epsilon = build_balance(budget, noise | {"delta": 1e-6}).projected.epsilon
        assert is_tight_upper_bound(epsilon, compute_gaussian_epsilon("1/4", "1e-6"))
        with pytest.raises(
            InputError, match=r'"release 1": delta: missing.*\n.*"release 2": at_delta'
        ):
            build_balance(budget, noise, {"rho": 1})

    def test_understated_epsilon_is_not_trusted(self):
        claim = {"mechanism": "gaussian", "epsilon": 1, "delta": 1e-5}
        honest, thin = (build_balance({"epsilon": 9}, claim | {"sigma": s}) for s in (3.74, 3.72))
        assert honest.projected.epsilon == 1
        assert is_tight_upper_bound(
            thin.projected.epsilon, compute_gaussian_epsilon(Fraction("3.72") ** -2, "1e-5")
        )

    def test_appearances_are_group_privacy(self):
        usage = build_balance(
            {"epsilon": 9}, {"epsilon": 0.5, "delta": 1e-8}, appearances=3
        ).projected
        assert usage.epsilon == 1.5
        assert is_tight_upper_bound(usage.delta, 1e-8 * (1 + math.exp(0.5) + math.e))

    def test_a_free_release_fits_any_number_of_times(self):
        assert count_extra(build_balance({"epsilon": 0}, {"epsilon": 0})) is None


class TestZcdp:
    def test_gaussian_composition(self):
        balance = build_balance(ZCDP, TEN_GAUSSIANS)
        assert balance.projected.rho == Fraction(1, 180)
        assert is_tight_upper_bound(
            balance.projected.epsilon, compute_zcdp_epsilon("1/180", "1e-6")
        )
        assert count_extra(balance) == 148
        assert (
            compute_zcdp_epsilon("158/1800", "1e-6") < 2 < compute_zcdp_epsilon("159/1800", "1e-6")
        )

    @pytest.mark.parametrize(
        ("keys", "rho"),
        [
            ({"mechanism": "exponential", "epsilon": 0.2}, "0.005"),
            ({"mechanism": "discrete-gaussian", "sigma": 10, "sensitivity": 3}, "0.045"),
            ({"mu": 0.2}, "0.02"),
            ({"rho": 0.015}, "0.015"),
            ({"rho": 0.015, "sample": "fresh", "sampling_rate": 0.01}, "0.015"),
        ],
    )
    def test_each_mechanisms_rho_grows_with_the_square_of_appearances(self, keys, rho):
        assert build_balance(ZCDP, keys).projected.rho == Fraction(rho)
        assert build_balance(ZCDP, keys, appearances=3).projected.rho == 9 * Fraction(rho)

    @pytest.mark.parametrize("size", [1, 3])
    def test_pure_release_costs_exact_rho(self, size):
        declared, laplace = (
            build_balance(ZCDP, {"mechanism": name, "epsilon": 0.2}, appearances=size).projected.rho
            for name in ("declared", "laplace")
        )
        assert is_tight_upper_bound(declared, 0.2 * size * math.tanh(0.1 * size))
        assert is_tight_upper_bound(laplace, 0.2 * size + math.expm1(-0.2 * size))

    def test_a_budget_in_rho_is_exact(self):
        balance = build_balance({"rho": 6, "delta": 1e-7}, {"rho": 0.015, "count": 365})
        assert (balance.projected.share, count_extra(balance)) == (Fraction("0.9125"), 35)
        assert is_tight_upper_bound(
            balance.projected.epsilon, compute_zcdp_epsilon("5.475", "1e-7")
        )
        assert build_balance({"rho": 6}, {"rho": 6}).projected[:4] == (None, 0, 1, None)

    def test_release_with_delta_requires_reserve(self):
        approximate_row = {"epsilon": 0.1, "delta": 1e-7, "count": 2}
        assert build_balance(ZCDP, approximate_row).projected.exceeds == "delta_reserve"
        balance = build_balance(ZCDP | {"delta_reserve": 5e-7}, approximate_row)
        assert is_tight_upper_bound(
            balance.projected.epsilon, compute_zcdp_epsilon(0.2 * math.tanh(0.05), "5e-7")
        )
        assert (balance.projected.delta, count_extra(balance)) == (Fraction("7e-7"), 3)

    def test_max_epsilon_differs_from_remaining_epsilon(self):
        balance = build_balance(ZCDP, TEN_GAUSSIANS)
        largest = find_max_epsilon(balance)
        reached = compute_zcdp_epsilon(Fraction(1, 180) + largest * math.tanh(largest / 2), "1e-6")
        assert 1.9999 < reached <= 2
        assert largest < get_remaining_epsilon(balance) / 3


class TestGdp:
    def test_gaussian_composition(self):
        balance = build_balance(GDP, TEN_GAUSSIANS)
        assert is_tight_upper_bound(
            balance.projected.epsilon, compute_gaussian_epsilon("1/90", "1e-6")
        )
        assert count_extra(balance) == 170
        assert (
            compute_gaussian_epsilon("180/900", "1e-6")
            < 2
            < compute_gaussian_epsilon("181/900", "1e-6")
        )

    def test_pure_release_costs_exact_mu(self):
        mu = build_balance(
            GDP, {"mechanism": "laplace", "epsilon": 0.1}, appearances=2
        ).projected.mu
        assert is_tight_upper_bound(mu, 4 * NormalDist().inv_cdf(1 / (1 + math.exp(-0.1))))

    def test_training_does_not_use_central_limit_approximation(self):
        run = {"noise_multiplier": 4, "sampling_rate": 0.01, "steps": 400, "batches": "poisson"}
        assert is_tight_upper_bound(
            build_balance(GDP, {"mechanism": "dp-sgd", **run}).projected.mu, 5
        )

    @pytest.mark.parametrize(
        "keys",
        [
            {"rho": 0.1},
            {"epsilon": 1, "delta": 1e-9},
            {"mechanism": "discrete-gaussian", "sigma": 9},
        ],
    )
    def test_non_gdp_release_is_rejected_by_name(self, keys):
        with pytest.raises(InputError, match='"release 1": mechanism: gdp cannot charge'):
            build_balance(GDP, keys)


@pytest.mark.parametrize("rule", RULES)
def test_zero_budget_is_valid(rule):
    budget = {"epsilon": 0, "delta": 1e-9, "accounting": rule}
    assert build_balance(budget).projected.fits
    exceeded = build_balance(budget, {"epsilon": 0.001})
    assert (exceeded.projected.fits, count_extra(exceeded), find_max_epsilon(exceeded)) == (
        False,
        0,
        0,
    )
    assert get_remaining_epsilon(exceeded) < 0


@pytest.mark.parametrize("rule", ADAPTIVE_RULES)
def test_running_totals_are_independent_of_access_order(rule):
    session = compute_existing_locks(parse_session(generate_session_toml(rule, 150, seed=3)))
    balance, accountant = Balance(session), create_session_accountant(session)
    expected = [accountant.get_usage()]
    for row in balance.rows:
        accountant.compose(row.terms, row.count)
        expected.append(accountant.get_usage())
    assert balance.projected == expected[-1]
    for rows in (140, 3, 70, 64, 150, 90, 129, 0):
        assert get_running_total(balance, rows) == expected[rows]


def test_sums_with_large_denominators_round_up():
    amounts = [Fraction(1, (10**9 + n) ** 2) for n in range(300)]
    exact, running = sum(amounts), Fraction(0)
    for amount in amounts:
        running = add_fractions(running, amount)
    for total in (running, sum_weighted_fractions((amount, 1) for amount in amounts)):
        assert exact < total < exact + Fraction(1, 10**440)


extreme_numbers = st.sampled_from(["1e-100", "1e-30", "0.5", "800", "1e30", "1e100"])
probabilities = st.sampled_from(["1e-100", "1e-6", "0.999999"])
extreme_parameters = st.one_of(
    st.fixed_dictionaries({"mechanism": st.just(mechanism), **keys})
    for mechanism, keys in [
        ("declared", {"epsilon": extreme_numbers}),
        ("declared", {"epsilon": extreme_numbers, "delta": probabilities}),
        ("declared", {"rho": extreme_numbers, "delta": probabilities}),
        ("laplace", {"scale": extreme_numbers, "sensitivity": extreme_numbers}),
        (
            "gaussian",
            {"sigma": extreme_numbers, "sensitivity": extreme_numbers, "delta": probabilities},
        ),
        (
            "gaussian",
            {"epsilon": extreme_numbers, "sensitivity": extreme_numbers, "delta": probabilities},
        ),
        (
            "discrete-gaussian",
            {"epsilon": extreme_numbers, "sensitivity": extreme_numbers, "delta": probabilities},
        ),
    ]
)
sampling_keys = st.just({}) | st.fixed_dictionaries(
    {"sample": st.sampled_from(["fresh", "panel"]), "sampling_rate": probabilities}
)


@settings(max_examples=120)
@given(
    st.sampled_from(ADAPTIVE_RULES),
    extreme_numbers,
    probabilities,
    extreme_parameters,
    sampling_keys,
    st.sampled_from([1, 10**6]),
)
def test_admission_matches_extra_count_at_extreme_magnitudes(
    rule, cap, delta, parameters, sample, times
):
    budget = {"epsilon": cap, "delta": delta, "accounting": rule}
    try:
        balance = build_balance(budget, parameters | sample | {"count": times}, appearances=times)
    except InputError as error:
        assert f"mechanism: {rule} " in str(error)
        return
    assert balance.projected.fits <= (get_remaining_epsilon(balance) >= 0)
    extra_count, release = count_extra(balance), balance.session.latest_release.terms
    assert not extra_count or get_capacity(balance).get_usage_with(release, extra_count).fits
    beyond = get_capacity(balance).get_usage_with(release, extra_count + 1)
    # The count is for the current Rényi order. An unlocked order may be reselected to fit more.
    assert extra_count >= 10**250 or not beyond.fits or beyond.order != balance.projected.order
