"""The likelihood ratio of balls-in-bins batching: the mean of one log-normal ratio per bin.

The bins are summed by doubling. All terms are positive, so the tails keep their relative accuracy.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from dptui.losses.pld.gaussian import compute_gaussian_deltas
from dptui.losses.pld.profiles import FloatArray, PrivacyProfile, trim_profile
from dptui.losses.pld.ratios import build_mean_excess, split_masses_onto_nodes
from dptui.numerics.cancellation import raise_if_cancelled

_SPACING = 0.2  # between nodes, in widths, if there were only one level of sums
_MIN_LEVELS = 10  # fewer levels are fast anyway
_CHUNK_PAIRS = 8192  # fits in the CPU cache
_NODE_ERROR = 1e-11  # in ε: an upper bound on the round-off of any node
_MIN_TAIL_MASS = 1e-40


def _sum_by_doubling[Sum](bins: int, one: Sum, join: Callable[[Sum, Sum, int, int], Sum]) -> Sum:
    """Sum `bins` copies of `one`. `join` also receives the first and the total bin count."""

    @cache
    def sum_bins(count: int) -> Sum:
        raise_if_cancelled()
        if count == 1:
            return one
        power = 1 << (count - 1).bit_length() - 1
        return join(sum_bins(power), sum_bins(count - power), power, count)

    return sum_bins(bins)


class _RatioDistribution(NamedTuple):
    """A sum of ratios, when the record is absent. The first node is zero."""

    nodes: FloatArray
    masses: FloatArray
    truncated_mean: float
    """The mean removed by truncating the upper tail, which counts as infinite loss."""


class _Grid(NamedTuple):
    spacing: float
    log_step: float
    """Between nodes in the upper tail, in ln of their distance from the centre."""

    def build_nodes(self, centre: float, width: float, low: float, high: float) -> FloatArray:
        """Return nodes from 0 to beyond `high`, densest within a few `width` of `centre` in ln.

        The upper tail is one large ratio plus the rest. Its nodes are on a geometric grid shared by
        all sums, so that such a ratio is not split again at each level.
        """
        scale, step, gap = 3 * width, self.spacing / 3, centre * width * self.spacing
        depths = np.arange(step, math.asinh(math.log(centre / low) / scale) + step, step)
        first = math.ceil(math.log(gap / math.expm1(self.log_step)) / self.log_step)
        last = max(first, math.log(high - centre) / self.log_step)
        grid_points = np.exp(self.log_step * np.arange(first, last + 1))
        even = np.linspace(0.0, grid_points[0], math.ceil(grid_points[0] / gap), endpoint=False)
        lower = centre * np.exp(-scale * np.sinh(depths[::-1]))
        return np.concatenate(([0.0], lower, centre + even, centre + grid_points))


def build_balls_in_bins_profile(mu: float, bins: int, tail_mass: float) -> PrivacyProfile:
    # Quantize the tail mass, so that the cached distribution is reused.
    distribution = _compute_distribution(
        mu, bins, max(1e-4 ** math.ceil(math.log(tail_mass / 100, 1e-4)), _MIN_TAIL_MASS)
    )
    ratios = distribution.nodes / bins
    above, below = (
        build_mean_excess(ratios, distribution.masses),
        build_mean_excess(-ratios[::-1], distribution.masses[::-1]),
    )

    def remove(epsilons: FloatArray) -> FloatArray:
        return distribution.truncated_mean / bins + above(
            np.exp(np.minimum(epsilons - _NODE_ERROR, 700.0))
        )

    def add(epsilons: FloatArray) -> FloatArray:
        levels = np.exp(_NODE_ERROR - np.minimum(epsilons, 700.0))
        return below(-levels) / levels

    return PrivacyProfile(
        trim_profile(remove, math.log(ratios[-1]), tail_mass),
        trim_profile(add, -math.log(ratios[1]), tail_mass),
    )


@lru_cache(maxsize=256)
def _compute_distribution(mu: float, bins: int, tail_mass: float) -> _RatioDistribution:
    # Each level adds a variance of about spacing²/6. With a large μ, ε is large and allows more.
    spacing = _SPACING / math.sqrt(max(bins.bit_length(), _MIN_LEVELS))
    grid = _Grid(spacing, 0.44 * spacing * max(1.0, mu * min(mu / 2, 4)))

    def join(
        one: _RatioDistribution, other: _RatioDistribution, first: int, count: int
    ) -> _RatioDistribution:
        low, centre, high = _compute_quantiles(one) + _compute_quantiles(other)
        ends = one.nodes[[1, -1]] + other.nodes[[1, -1]]
        narrowing = (math.sqrt(first) + math.sqrt(count - first)) / math.sqrt(count)
        nodes = grid.build_nodes(centre, math.log(high / low) / 2 / narrowing, *ends)
        masses = _convolve(one, other, nodes)
        start = max(int(np.searchsorted(np.cumsum(masses), tail_mass * count / bins)), 1)
        end = len(nodes) - int(
            np.searchsorted(np.cumsum((masses * nodes)[::-1]), tail_mass * count)
        )
        kept = np.append(0.0, nodes[start:end])
        truncated_mean = (
            one.truncated_mean
            + other.truncated_mean
            + float(masses[end:] @ (nodes[end:] - kept[-1]))
        )
        return _RatioDistribution(
            kept, split_masses_onto_nodes(nodes, masses, kept), truncated_mean
        )

    return _sum_by_doubling(bins, _discretize_single_bin(mu, grid, tail_mass / bins), join)


def _discretize_single_bin(mu: float, grid: _Grid, tail_mass: float) -> _RatioDistribution:
    """Take masses as second differences of the Gaussian profile, on its smaller side of 1."""
    max_epsilon = mu * (mu / 2 + math.sqrt(-2 * math.log(tail_mass)))
    nodes = grid.build_nodes(1.0, mu, math.exp(-max_epsilon), math.exp(max_epsilon))
    deltas = np.minimum(nodes[1:], 1.0) * compute_gaussian_deltas(mu, np.abs(np.log(nodes[1:])))
    slopes = np.diff(deltas, prepend=0.0) / np.diff(nodes)
    masses = np.diff(slopes, prepend=0.0, append=0.0) + (nodes == 1.0)
    return _RatioDistribution(nodes, np.maximum(masses, 0.0), float(deltas[-1]))


def _compute_quantiles(distribution: _RatioDistribution) -> FloatArray:
    return np.interp([0.16, 0.5, 0.84], np.cumsum(distribution.masses), distribution.nodes)


def _convolve(one: _RatioDistribution, other: _RatioDistribution, nodes: FloatArray) -> FloatArray:
    masses, rows = np.zeros(len(nodes)), max(_CHUNK_PAIRS // len(other.nodes), 1)
    for start in range(0, len(one.nodes), rows):
        chunk, skipped = slice(start, start + rows), start if one is other else 0
        probabilities = np.outer(one.masses[chunk], other.masses[skipped:])
        if one is other:  # these pairs stand for their mirror images too, which later rows skip
            probabilities[:, rows:] *= 2
        sums = np.add.outer(one.nodes[chunk], other.nodes[skipped:])
        masses += split_masses_onto_nodes(sums.ravel(), probabilities.ravel(), nodes)
    return masses


@lru_cache(maxsize=256)
def compute_log_moments(mu_squared: float, bins: int, count: int) -> list[float]:
    """Return upper bounds on ln E[Rⁿ] of the mean ratio R for n < `count` (binomial theorem)."""
    orders = np.arange(count)
    log_factorials = np.array([math.lgamma(order + 1) for order in range(count)])
    rest = np.maximum(orders[:, None] - orders, 0)
    log_binomials = log_factorials[:, None] - log_factorials - log_factorials[rest]
    log_binomials[orders[:, None] < orders] = -np.inf

    def join(one: FloatArray, other: FloatArray, first: int, total_count: int) -> FloatArray:
        """Sum only each moment's excess over one, since the binomial weights sum to one."""
        fraction = first / total_count
        logs = one + other[rest]
        with np.errstate(divide="ignore"):
            terms = logs + np.log(-np.expm1(-logs))
            terms += log_binomials + orders * math.log(fraction) + rest * math.log1p(-fraction)
            peaks = np.maximum(terms.max(axis=1), -1e300)
            excess = peaks + np.log(np.exp(terms - peaks[:, None]).sum(axis=1))
        return np.asarray(np.logaddexp(0.0, excess))

    moments = _sum_by_doubling(bins, mu_squared / 2 * orders * (orders - 1), join)
    return list(map(float, moments * (1 + 1e-9)))
