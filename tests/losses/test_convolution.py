"""The error bound of a lattice, checked against its true error."""

import numpy as np
import pytest

from dptui.losses.pld.convolution import CoarseningLimits, convolve_all, self_convolve
from dptui.losses.pld.lattice import UNDERFLOW, Lattice
from tests.losses import oracles

NO_COARSENING = CoarseningLimits(max_step=1.0, max_points=1 << 19)
BERNOULLI_PAIR = [(oracles.to_mpf(0.75), 1), (oracles.to_mpf(0.25), 1)]


def make_bernoulli_lattice(dtype):
    return Lattice(np.array([0.25, 0.75], dtype), 0, 1.0, 0.0, 0.0, UNDERFLOW, 0.0)


def assert_covers_binomial(lattice, count):
    represented = dict(enumerate(lattice.masses.astype(float).tolist(), lattice.first_index))
    scale = oracles.mp.exp(lattice.log_scale)
    probabilities = enumerate(oracles.self_compose_binary_pair(BERNOULLI_PAIR, count))
    missing = sum(
        max(probability / scale - represented.get(n, 0), 0) for n, (probability, _) in probabilities
    )
    assert missing <= lattice.error < 1e-9


@pytest.mark.parametrize("dtype", [np.float64, np.longdouble])
@pytest.mark.parametrize("count", [2, 37, 3000])
def test_self_convolution_error_is_bounded(count, dtype):
    assert_covers_binomial(
        self_convolve(make_bernoulli_lattice(dtype), count, NO_COARSENING), count
    )


def test_fft_convolution_error_is_bounded():
    masses = np.array(
        [
            float(probability)
            for probability, _ in oracles.self_compose_binary_pair(BERNOULLI_PAIR, 400)
        ]
    )
    exact = make_bernoulli_lattice(np.float64)._replace(masses=masses, error=1e-16)
    assert_covers_binomial(convolve_all([exact] * 3, NO_COARSENING), 1200)


@pytest.mark.parametrize("first", [-3, 0, 2])
def test_self_convolution_onto_coarser_grid(first):
    """Each mass is split between two nodes so that both distributions keep their totals."""
    step, tilt, count = 0.01, 2.0, 4001
    one = make_bernoulli_lattice(np.float64)._replace(
        first_index=first, step=step, tilt=tilt, grid_variance=step**2
    )
    lattice = self_convolve(one, count, CoarseningLimits(max_step=8 * step, max_points=1 << 19))
    nodes = first * count + np.arange(count + 1)
    masses = np.array(
        [
            float(probability)
            for probability, _ in oracles.self_compose_binary_pair(BERNOULLI_PAIR, count)
        ]
    )
    past = step * (nodes % 8)
    raised = np.expm1(-past) / np.expm1(-8 * step)
    true = np.zeros(nodes[-1] // 8 - nodes[0] // 8 + 2)
    below = nodes // 8 - nodes[0] // 8
    np.add.at(true, below, masses * (1 - raised) * np.exp(-tilt * past))
    np.add.at(true, below + 1, masses * raised * np.exp(tilt * (8 * step - past)))
    start = lattice.first_index - nodes[0] // 8
    true[start : start + len(lattice.masses)] -= lattice.masses * np.exp(lattice.log_scale)
    assert lattice.step == 8 * step
    assert np.abs(true).sum() <= lattice.error < 1e-8
