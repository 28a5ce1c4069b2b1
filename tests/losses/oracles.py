"""The true δ(ε), from the mechanisms' output distributions. Shares no code with dptui.

Two methods: sums over every outcome in mpmath, and inversion of the loss's moment generating
function along a contour, δ(ε) = (1/2πi) ∫ E[e^sL] e^−sε / s(s + 1) ds.
"""

import itertools
import math
from collections import defaultdict

import mpmath
import numpy as np
from scipy import special

mp = mpmath.mp.clone()
mp.dps = 50

# A pair is a list of outcomes, each with its probability with the record and without it.


def to_mpf(value):
    return mp.mpf(str(value))


def build_approximate_dp_pair(epsilon, delta=0):
    """Kairouz, Oh and Viswanath's worst (ε, δ)-DP mechanism."""
    delta = to_mpf(delta)
    pair = [
        (p * (1 - delta), q * (1 - delta)) for p, q in build_randomized_response_pair(epsilon, 2)
    ]
    return [*pair, (delta, 0), (0, delta)] if delta else pair


def build_randomized_response_pair(epsilon, categories):
    odds = mp.exp(to_mpf(epsilon))
    other = 1 / (odds + categories - 1)
    rest = [((categories - 2) * other,) * 2] if categories > 2 else []
    return [(odds * other, other), (other, odds * other), *rest]


def build_discrete_laplace_pair(epsilon, shift):
    ratio = mp.exp(-to_mpf(epsilon) / shift)
    tail, peak = 1 / (1 + ratio), (1 - ratio) / (1 + ratio)
    between = [(peak * ratio**n, peak * ratio ** (shift - n)) for n in range(1, shift)]
    return [(tail, tail * ratio**shift), *between, (tail * ratio**shift, tail)]


def build_discrete_gaussian_pair(sigma):
    reach = math.ceil(14 * sigma) + 2
    weights = [mp.exp(-((n / to_mpf(sigma)) ** 2) / 2) for n in range(-reach, reach + 1)]
    whole = mp.fsum(weights)
    return [(p / whole, q / whole) for p, q in itertools.pairwise(weights)]


def build_bounded_range_pair(epsilon, position):
    """The pair whose losses are t and t − ε, for t at this share of ε."""
    epsilon = to_mpf(epsilon)
    top = epsilon * to_mpf(position)
    q = (1 - mp.exp(top - epsilon)) / (mp.exp(top) - mp.exp(top - epsilon))
    return [(q * mp.exp(top), q), (1 - q * mp.exp(top), 1 - q)]


def build_laplace_pair(epsilon, cells=400):
    """Return the pair with its output rounded to `cells` bins between the two means."""
    half = [mp.exp(-to_mpf(epsilon) * n / cells) / 2 for n in range(cells + 1)]
    probabilities = [half[0], *(a - b for a, b in itertools.pairwise(half)), half[-1]]
    return list(zip(probabilities, reversed(probabilities), strict=True))


def build_normal_mixture_pair(with_record, without, width=0.05):
    """Each side lists (probability, mean) of unit normals beside a mean of zero. Outputs are
    rounded.
    """
    edges = np.concatenate(([-np.inf], np.arange(-11, 11, width), [np.inf]))

    def cells(mean):
        above, below = special.ndtr(mean - edges), special.ndtr(edges - mean)
        return np.where(edges[:-1] > mean, -np.diff(above), np.diff(below))

    def probabilities(side):
        mixed = [*side, (1 - sum(probability for probability, _ in side), 0)]
        return map(mp.mpf, sum(probability * cells(mean) for probability, mean in mixed).tolist())

    return list(zip(probabilities(with_record), probabilities(without), strict=True))


def list_sampled_shifts(mu, rate, records):
    """The (probability, mean) for each number of records that a Poisson sample may hold."""
    return [
        (math.comb(records, n) * rate**n * (1 - rate) ** (records - n), n * mu)
        for n in range(1, records + 1)
    ]


# A power function gives the greatest probability of an event with the record, from its probability
# without.


def build_pure_dp_power(epsilon):
    odds = mp.exp(to_mpf(epsilon))
    return lambda probability: min(odds * probability, 1 - (1 - probability) / odds)


def build_laplace_power(epsilon):
    pure, odds = build_pure_dp_power(epsilon), mp.exp(to_mpf(epsilon))
    return lambda probability: (
        1 - 1 / (4 * odds * probability) if 0.5 / odds < probability < 0.5 else pure(probability)
    )


def build_gaussian_power(mu):
    return lambda probability: mp.mpf(float(special.ndtr(special.ndtri(float(probability)) + mu)))


def build_group_failure_pair(power, delta, records):
    """The worst that a group can suffer if each step has this power and may fail with probability
    δ.

    Each record in turn makes the most of the event that the last one left (Dong, Roth and Su 2022).
    """
    delta = to_mpf(delta)
    without = [mp.zero, *map(mp.mpf, special.ndtr(np.arange(-9, 4, 0.1)).tolist()), mp.one]
    probabilities = without
    for _ in range(records):
        probabilities = [
            delta + (1 - delta) * power(min(x / (1 - delta), 1)) for x in probabilities
        ]
    steps = itertools.pairwise([(0, 0), *zip(probabilities, without, strict=True)])
    return [(p - before, q - under) for (before, under), (p, q) in steps]


def subsample_pair(pair, rate):
    rate = to_mpf(rate)
    return [(rate * p + (1 - rate) * q, q) for p, q in pair]


def reverse_pair(pair):
    return [(q, p) for p, q in pair]


def compose_pairs(*pairs):
    """Compose `pairs`, merging outcomes of equal loss."""
    result = [(mp.one, mp.one)]
    for pair in pairs:
        merged = defaultdict(lambda: [0, 0])
        for (p, q), (r, s) in itertools.product(result, pair):
            p_both, q_both = p * r, q * s
            if p_both or q_both:
                key = round(float(mp.log(p_both / q_both)), 11) if q_both else math.inf
                merged[key][0] += p_both
                merged[key][1] += q_both
        result = list(merged.values())
    return result


def self_compose_binary_pair(pair, count):
    """Compose `count` copies of a pair with two outcomes."""
    (p, q), (r, s) = pair
    cases, outcomes = mp.one, []
    for n in range(count + 1):
        outcomes.append((cases * p**n * r ** (count - n), cases * q**n * s ** (count - n)))
        cases *= mp.mpf(count - n) / (n + 1)
    return outcomes


def compute_gaussian_delta(mu, epsilon):
    return mp.ncdf(mu / 2 - epsilon / mu) - mp.exp(epsilon) * mp.ncdf(-mu / 2 - epsilon / mu)


def compute_laplace_delta(size, epsilon):
    return -mp.expm1(min(epsilon, (epsilon - size) / 2, 0))


def build_pair_profile(pair, other_loss=lambda epsilon: max(-mp.expm1(epsilon), 0)):
    """The worse direction of a pair, composed with a symmetric profile if one is given."""
    sides = [
        [(p, q and mp.log(p / q), q) for p, q in side if p] for side in (pair, reverse_pair(pair))
    ]
    return lambda epsilon: max(
        mp.fsum(p * other_loss(mp.mpf(epsilon) - loss) if q else p for p, loss, q in side)
        for side in sides
    )


def build_sampled_gaussian_profile(sigma, rate):
    """By the threshold on the output that is the best test. Removal is the worse direction."""
    sigma, rate = to_mpf(sigma), to_mpf(rate)

    def delta(epsilon):
        odds = mp.exp(epsilon) - (1 - rate)
        edge = sigma**2 * mp.log(odds / rate) + 0.5
        return rate * mp.ncdf((1 - edge) / sigma) - odds * mp.ncdf(-edge / sigma)

    return delta


# A moment is a function from complex s to ln E[e^sL].


def build_laplace_moment(epsilon):
    return lambda s: (
        s * epsilon + np.log(((s + 1) + s * np.exp(-(2 * s + 1) * epsilon)) / (2 * s + 1))
    )


def build_gaussian_moment(mu):
    return lambda s: mu * mu / 2 * s * (s + 1)


def build_pair_moment(pair):
    probabilities, others = np.array(pair, dtype=float).T
    return _build_moment(probabilities, np.log(probabilities / others))


def build_normal_mixture_moment(with_record, without):
    """Each side lists (probability, mean) of unit normals, beside a mean of zero."""
    outputs = np.arange(-11, 10 + max(mean for _, mean in with_record + without), 0.02)

    def log_ratio(side):
        return np.log1p(sum(c * np.expm1(mean * (outputs - mean / 2)) for c, mean in side))

    probabilities = np.exp(log_ratio(with_record) - outputs**2 / 2)
    return _build_moment(
        probabilities / probabilities.sum(), log_ratio(with_record) - log_ratio(without)
    )


def _build_moment(probabilities, losses):
    def moment(s):
        excess = (np.expm1(np.multiply.outer(s, losses)) * probabilities).sum(axis=-1)
        # NumPy's complex log1p loses the digits that a million steps need.
        squared = excess.real * (2 + excess.real) + excess.imag**2
        return np.log1p(np.maximum(squared, -1 + 1e-16)) / 2 + 1j * np.angle(1 + excess)

    return moment


def build_contour_profile(moments, near, points=400):
    """δ around the ε `near`, for (moment, count) pairs whose sum has a smooth density."""

    def log_integrand(s, epsilon):
        total = sum(count * moment(s) for moment, count in moments)
        return total - s * epsilon - np.log(s * (s + 1))

    tilts = np.geomspace(1e-3, 1e3, 140) / near * (1 + 0j)
    with np.errstate(all="ignore"):
        heights = np.nan_to_num(log_integrand(tilts, near).real, nan=np.inf)
    tilt = 0.8 * tilts[np.argmin(heights)].real  # short of where a sampled moment explodes
    # The trapezoid rule adds images of δ from 2π/step away, damped by the tilt.
    step = min(2 * np.pi * tilt / (25 - heights.min() - np.log(tilt)), np.pi / near / 2)
    line = tilt + 1j * step * (np.arange(points) + 0.5)
    logs = log_integrand(line, 0.0)
    assert logs[-points // 10 :].real.max() < logs[0].real - 16, "the contour is too short"
    return lambda epsilon: float(np.exp(logs - line * epsilon).real.sum() * step / np.pi)
