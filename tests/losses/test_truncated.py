import numpy as np
import pytest
from scipy import stats

from dptui.losses.composition.renyi import compute_renyi_cost
from dptui.losses.kinds.truncated import TruncatedBatchLoss
from tests.losses import oracles
from tests.losses.builders import (
    assert_brackets,
    compute_epsilon,
    make_training_run,
    repeat_loss,
    to_fraction,
)


def make_step(sigma, rate, records, most, is_replaced=False):
    return TruncatedBatchLoss(
        1 / to_fraction(sigma) ** 2, to_fraction(rate), records, most, is_replaced
    )


def build_moment(sigma, rate, records, most, is_replaced):
    """Sum the record's probability of being in a full batch over the other records' counts."""
    others = np.arange(most, records)
    probabilities = stats.binom.pmf(others, records - 1, rate)
    full, mu = probabilities.sum(), 1 / sigma
    kept = probabilities @ (rate * most / (others + 1)) / full
    usual = oracles.build_normal_mixture_moment([(rate, mu)], [(rate, -mu)] if is_replaced else [])
    rare = oracles.build_normal_mixture_moment([(kept, 2 * mu)], [(kept, -2 * mu)])
    return lambda s: np.log((1 - full) * np.exp(usual(s)) + full * np.exp(rare(s)))


@pytest.mark.parametrize("is_replaced", [False, True])
@pytest.mark.parametrize("most", [90, 115, 130])
def test_a_run_matches_a_contour(most, is_replaced):
    keys = (2, 0.01, 10_000, most, is_replaced)
    epsilon = compute_epsilon(repeat_loss(5000, make_step(*keys)), 1e-5)
    assert_brackets(
        oracles.build_contour_profile([(build_moment(*keys), 5000)], epsilon), epsilon, 1e-5
    )
    expected = build_moment(*keys)(np.array(2 + 0j)).real / 2
    assert expected * (1 - 1e-9) <= compute_renyi_cost(make_step(*keys), 3)[0] <= expected * 1.001


@pytest.mark.parametrize("most", [5000, 10_000])
def test_a_size_that_is_never_reached_costs_what_poisson_batches_do(most):
    epsilon = compute_epsilon(repeat_loss(1000, make_step(1, 0.01, 10_000, most)), 1e-5)
    assert epsilon == pytest.approx(
        compute_epsilon(make_training_run(1, 0.01, 1000), 1e-5), rel=1e-3
    )
