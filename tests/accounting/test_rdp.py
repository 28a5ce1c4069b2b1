"""The Rényi rule. Expected values are from the binomial sum of Mironov, Talwar and Zhang."""

import math
from fractions import Fraction

import mpmath
import pytest

import dptui
from dptui.accounting.balance import Balance
from dptui.accounting.capacity import count_extra_releases, find_max_epsilon, get_capacity
from dptui.accounting.risk import compute_projected_risk
from dptui.accounting.trade_off import GdpTradeOff
from tests.oracles import is_tight_upper_bound
from tests.support import build_session, build_session_toml, run_cli, write_session

RDP = {"epsilon": 3, "delta": 1e-5, "accounting": "rdp"}
TRAINING = {"mechanism": "dp-sgd", "noise_multiplier": 1.1, "batches": "poisson"}
EPOCH = TRAINING | {"sampling_rate": 0.01, "steps": 100}


@mpmath.workdps(40)
def compute_step_divergence(sigma, rate, order):
    parameters = (
        math.comb(order, k)
        * (1 - rate) ** (order - k)
        * rate**k
        * mpmath.exp((k * k - k) / 2 / sigma**2)
        for k in range(order + 1)
    )
    return float(mpmath.log(sum(parameters)) / (order - 1))


def compute_conversion_overhead(order, delta):
    return math.log(1 - 1 / order) - (math.log(delta) + math.log(order)) / (order - 1)


def test_training_is_amplified_at_given_order():
    step = TRAINING | {"sampling_rate": "256/60000", "steps": 1}
    balance = Balance(build_session(RDP | {"order": 8}, step | {"count": 1000}))
    each = compute_step_divergence(mpmath.mpf("1.1"), mpmath.mpf(256) / 60000, 8)
    assert is_tight_upper_bound(
        balance.projected.epsilon, 1000 * each + compute_conversion_overhead(8, 1e-5), 1e-7
    )
    max_count = int((3 - compute_conversion_overhead(8, 1e-5)) / each)
    assert count_extra_releases(balance, balance.session.latest_release) == max_count - 1000


def test_first_spend_locks_optimal_order(tmp_path):
    path = write_session(tmp_path, build_session_toml(RDP))
    dptui.spend(path, "Epoch", **EPOCH)
    order = dptui.load(path).budget.order
    sigma, rate = mpmath.mpf("1.1"), mpmath.mpf("0.01")
    best = max(
        (3 - compute_conversion_overhead(n, 1e-5)) / compute_step_divergence(sigma, rate, n) / 100
        for n in range(2, 20)
    )
    assert dptui.status(path)["extra_releases"] + 1 >= int(best) >= 30
    dptui.spend(path, "Count", mechanism="laplace", epsilon=0.5)
    assert dptui.load(path).budget.order == order is not None


def test_order_is_optimized_for_whole_plan(tmp_path):
    path = write_session(tmp_path, build_session_toml(RDP, EPOCH | {"count": 25}))
    dptui.spend(path, "Count", mechanism="laplace", epsilon=0.1)
    assert dptui.status(path)["fits"]


def test_candidate_selects_order_before_first_spend():
    epoch = build_session(RDP, EPOCH).releases[0].terms
    assert get_capacity(Balance(build_session(RDP))).find_max_count(epoch) >= 30
    assert find_max_epsilon(Balance(build_session(RDP))) == pytest.approx(3, rel=1e-4)


def test_small_limit_selects_its_own_order(tmp_path):
    limit = '[[limit]]\nname = "Small"\nepsilon = 0.5\n'
    path = write_session(tmp_path, build_session_toml(RDP | {"order": 8}) + limit)
    assert compute_conversion_overhead(8, 1e-5) > 0.5
    spend = ("spend", path, "--mechanism", "gaussian", "--name", "a", "--sensitivity=1", "--sigma")
    assert (run_cli(*spend, 5).status, run_cli(*spend, 10).status) == (1, 0)


def test_release_delta_is_charged_to_reserve():
    approximate_row = {"rho": 0.01, "delta": 1e-6}
    assert Balance(build_session(RDP, approximate_row)).projected.exceeds == "delta_reserve"
    usage = Balance(
        build_session(RDP | {"delta_reserve": 1e-6, "order": 8}, approximate_row)
    ).projected
    assert (usage.fits, usage.delta) == (True, Fraction("1e-5"))
    assert is_tight_upper_bound(usage.epsilon, 0.08 + compute_conversion_overhead(8, 9e-6))


def test_risk_bounds_exact_mechanism_risk():
    risk = compute_projected_risk(Balance(build_session(RDP, {"mu": 0.5})))
    for rate in (0.001, 0.01, 0.1, 0.5):
        assert GdpTradeOff(0.5).compute_tpr(rate) <= risk.compute_tpr(rate) < 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"order": 1}, "from 1.001"),
        ({"delta": 0}, "needs a delta"),
        ({"accounting": "gdp", "order": 8}, "does not use order"),
    ],
)
def test_invalid_keys_are_rejected(keys, cause):
    with pytest.raises(dptui.InputError, match=cause):
        build_session(RDP | keys)
