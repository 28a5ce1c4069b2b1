"""The loss of a shuffled report, by the clones reduction.

Each of m reports, including the target's, takes one of two values. If the first value leads by a
fraction u, the likelihood ratio is (1 + θu)/(1 − θu), where θ = tanh(ε/2).
"""

import math
from functools import cached_property, lru_cache

import numpy as np

from dptui.losses.pld.profiles import (
    FloatArray,
    PrivacyProfile,
    build_symmetric_profile,
    trim_profile,
)
from dptui.losses.pld.ratios import build_mean_excess, split_masses_onto_nodes
from dptui.numerics.cancellation import raise_if_cancelled

_TAIL_EXPONENT = 62.0  # each binomial window omits at most e^−62 on either side
_MAX_CLONES = 1e9
_COUNT_BUCKET_WIDTH = 1e-3  # clone counts within this ratio are lowered to their minimum
_LOG_STEP = 2e-3  # between nodes, in ln u
_CUMULANT_LOG_STEP = 1.5e-2  # a cumulant is smooth, and is evaluated far more often
_MARGIN = 1 + 1e-9


class CloneDistribution:
    """The outcomes with a positive loss. Those with a negative one mirror them."""

    def __init__(self, epsilon: float, reports: int) -> None:
        self._epsilon = epsilon
        probability = math.exp(-epsilon) / _MARGIN
        others = int(min(reports - 1, _MAX_CLONES / probability))  # conservative
        clones, probabilities = _compute_binomial_window(others, probability)
        starts = np.unique(np.log1p(clones) // _COUNT_BUCKET_WIDTH, return_index=True)[1]
        imbalances, masses = [], []
        for clone_count, weight in zip(
            clones[starts] + 1, np.add.reduceat(probabilities, starts), strict=True
        ):
            first, splits = _compute_binomial_window(int(clone_count), 0.5)
            is_majority = 2 * first > clone_count
            imbalances.append((2 * first[is_majority] - clone_count) / clone_count)
            masses.append(weight * splits[is_majority])
        imbalance, depth = np.concatenate(imbalances), math.log(50 * math.sqrt(clones[-1] + 1))
        excess_ratios, null_masses = (
            self._compute_excess_ratios(imbalance),
            np.concatenate(masses) * self._compute_null_weights(imbalance),
        )

        def discretize(log_step: float) -> tuple[FloatArray, FloatArray]:
            nodes = np.append(0.0, np.exp(-np.arange(0.0, depth, log_step))[::-1])
            inside = (
                split_masses_onto_nodes(
                    excess_ratios, null_masses, self._compute_excess_ratios(nodes)
                )
                * _MARGIN
            )
            # Mass outside the windows: by Hoeffding's bound, P(imbalance ≥ u) ≤ E[exp(−mu²/2)].
            half_squares = nodes[:-1] ** 2 / 2 * math.exp(-_COUNT_BUCKET_WIDTH)
            log_tail_bounds = (
                others * np.log1p(probability * np.expm1(-half_squares)) - half_squares
            )
            outside = (
                np.append(-np.inf, np.minimum(log_tail_bounds, math.log(3) - _TAIL_EXPONENT))
                / _MARGIN
            )
            with np.errstate(divide="ignore"):
                return self._compute_excess_ratios(nodes), np.logaddexp(np.log(inside), outside)

        self._profile_nodes, self._cumulant_nodes = (
            discretize(_LOG_STEP),
            discretize(_CUMULANT_LOG_STEP),
        )

    def _compute_null_weights(self, imbalances: FloatArray) -> FloatArray:
        """Return 1 − θu, the weight of an outcome when the report has the other value."""
        return 1 - imbalances + 2 * imbalances / (1 + math.exp(self._epsilon))

    def _compute_excess_ratios(self, imbalances: FloatArray) -> FloatArray:
        """Return an upper bound on the likelihood ratio minus one."""
        return (
            2
            * math.tanh(self._epsilon / 2)
            * imbalances
            / self._compute_null_weights(imbalances)
            * _MARGIN
        )

    def build_profile(self, tail_mass: float) -> PrivacyProfile:
        excess_ratios, log_masses = self._profile_nodes
        excess = build_mean_excess(excess_ratios, np.exp(log_masses))

        def delta(epsilons: FloatArray) -> FloatArray:
            return excess(np.expm1(np.minimum(epsilons, 700.0)))

        return build_symmetric_profile(
            *trim_profile(delta, math.log1p(excess_ratios[-1]), tail_mass)
        )

    def compute_cumulant(self, tilt: float) -> float:
        """A ratio r and its mirror image add (r^λ − 1)(r − r^−λ) to e^K − 1."""
        raise_if_cancelled()
        excess_ratios, log_masses = self._cumulant_nodes
        losses = np.log1p(excess_ratios[1:])
        with np.errstate(divide="ignore"):
            shortfall = np.log(np.expm1(-tilt * losses) * np.expm1(-(1 + tilt) * losses))
        terms = log_masses[1:] + (1 + tilt) * losses + shortfall
        peak = terms.max(initial=-700.0)
        return float(np.logaddexp(0.0, peak + math.log(np.exp(terms - peak).sum() + 1e-200)))

    @cached_property
    def rho(self) -> float:
        """The greatest K(λ)/λ(1 + λ). K lies below its chords, and below λε."""
        tilts, cumulants, rho = [0.0, 0.01], [0.0, self.compute_cumulant(0.01)], 0.0
        while rho * (1 + tilts[-1]) < self._epsilon and tilts[-1] < 1e150:
            tilts.append(tilts[-1] * 1.25)
            cumulants.append(self.compute_cumulant(tilts[-1]))
            rho = max(rho, cumulants[-1] / tilts[-1] / (1 + tilts[-1]))
        fine = np.exp(np.arange(math.log(0.01), math.log(tilts[-1]), 0.004))
        fine = np.concatenate(([0.0], fine, tilts[-1:]))
        slopes = np.interp(fine[1:], tilts, cumulants) / fine[1:]
        return max(float((slopes / (1 + fine[:-1])).max()), self._epsilon / (1 + tilts[-1]))


get_clone_distribution = lru_cache(maxsize=64)(CloneDistribution)


def _compute_binomial_window(trials: int, probability: float) -> tuple[FloatArray, FloatArray]:
    """Return the likely counts (Bernstein's inequality) and upper bounds on their probabilities."""
    mean = trials * probability
    half_width = _TAIL_EXPONENT / 3 + math.sqrt(
        (_TAIL_EXPONENT / 3) ** 2 + 2 * _TAIL_EXPONENT * mean * (1 - probability)
    )
    counts = np.arange(
        max(math.floor(mean - half_width), 0), min(math.ceil(mean + half_width), trials) + 1.0
    )
    steps = np.log((trials - counts[:-1]) / counts[1:] * (probability / (1 - probability)))
    logs = np.append(0.0, np.cumsum(steps))
    probabilities = np.exp(logs - logs.max())
    return counts, probabilities / probabilities.sum()
