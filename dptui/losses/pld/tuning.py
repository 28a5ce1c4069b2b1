"""Choose the tilt, step and truncation. A poor choice affects only tightness and speed."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dptui.losses.bounds import round_up_to_bits
from dptui.losses.cache import SizeBoundedCache
from dptui.losses.pld.discretization import PldGrid, ProfileBlock, evaluate_signed_profile
from dptui.losses.pld.profiles import FloatArray, convert_deltas_to_masses
from dptui.numerics.cancellation import raise_if_cancelled

GRID_TOLERANCE = 2e-4
"""The target for the relative amount by which the grid raises ε."""
MIN_EFFECTIVE_RELEASES = 1000
"""With fewer, the discretization error is not normal, as `choose_grid_step` assumes."""
CHERNOFF_SLACK = 1.0
"""How far, in ln δ, a tilt's Chernoff bound may lie above the best."""

# Fractions of `max_epsilon`: uniform, and denser near zero, where a sampled loss concentrates.
_NODES = np.concatenate(([0.0], np.geomspace(1e-7, 1 / 16, 36)[:-1], np.linspace(1 / 16, 1, 31)))
_NODES *= 1 + 1e-9
_ZERO_INDEX = len(_NODES) - 1  # where a loss of zero lies, once the nodes are mirrored
_COARSE_TILTS = 4.0 ** np.arange(-8, 9)
_FINE_TILTS = 2.0 ** (np.arange(-7, 8) / 4)
_CHUNK_ROWS = 128
_DEVIATIONS = 6
_STEP_BITS = 30  # so that every node is exactly a float
_MAX_TILT_PER_STEP = 64.0  # a larger tilt × step only underflows

_summary_cache: SizeBoundedCache[tuple[FloatArray, ...]] = SizeBoundedCache(
    1 << 13, lambda summaries: len(summaries[0])
)


class GridTarget(NamedTuple):
    """The approximate ε to be computed, and the slope of −ln δ there."""

    epsilon: float
    slope: float


class CoarseEstimate:
    """Profiles sampled on a few nodes, which suffices to optimize the Chernoff bound.

    `aggregate` sums a per-block quantity, or takes the maximum sum over partition cases.
    """

    def __init__(
        self,
        blocks: Sequence[ProfileBlock],
        truncation: float = math.inf,
        aggregate: Callable[[FloatArray], FloatArray] = lambda amounts: amounts.sum(axis=0),
    ) -> None:
        summaries = [
            _summary_cache.get_or_compute(
                (block.key, truncation), partial(_summarize_block, block, truncation)
            )
            for block in blocks
        ]
        columns: list[FloatArray] = [
            np.concatenate(column) for column in zip(*summaries, strict=True)
        ]
        self._losses, self._deltas, self._log_masses, means, variances = columns
        self._counts = np.array(
            [float(x.row_count * b.repeat_count) for b in blocks for x in b.batches]
        )
        self._starts = list(accumulate((len(block.batches) for block in blocks[:-1]), initial=0))
        self._aggregate_blocks = aggregate
        self._variances = self._counts * variances
        variance, mean = self._aggregate(np.array((self._variances, self._counts * means)).T)
        self.standard_deviation = max(math.sqrt(variance), 1e-4 * float(mean))
        if not 1e-100 < self.standard_deviation < 1e100:
            raise FloatingPointError

    def _aggregate(self, amounts: FloatArray) -> FloatArray:
        return self._aggregate_blocks(np.add.reduceat(amounts, self._starts))

    @property
    def max_loss(self) -> float:
        """The largest loss of any one release."""
        return float(self._losses[:, -1].max())

    def choose_truncation_for_epsilon(self, epsilon: float) -> float:
        """Return a loss at which each release can be truncated, or infinity if none reaches it.

        A sampled loss has a long, light tail, which would waste grid points and limit the tilt.
        Truncating at T leaves a profile exact below T, so the composed δ(ε) changes only by the
        probability that the other releases sum to less than ε − T.
        """
        deviations = _DEVIATIONS * np.sqrt(self._variances)
        max_decrease = float(
            self._aggregate(np.minimum(-self._counts * self._losses[:, 0], deviations))
        )
        truncation = round_up_to_bits(
            1.05 * epsilon + min(max_decrease, _DEVIATIONS * self.standard_deviation), 4
        )
        return truncation if truncation < 0.8 * self.max_loss else math.inf

    def choose_truncation_for_delta(self, delta: float) -> float:
        """Choose the truncation from the loss that one release reaches with probability `delta`."""
        if self.choose_truncation_for_epsilon(0.0) == math.inf:
            return math.inf
        tails = self._deltas[:, _ZERO_INDEX:] - self._deltas[:, -1:]
        surprisals = -np.log(tails * self._counts[:, None] + 1e-300)
        target_surprisal = math.log(2 * len(tails) / delta)
        profiles = zip(surprisals, self._losses[:, _ZERO_INDEX:], strict=True)
        return self.choose_truncation_for_epsilon(
            max(float(np.interp(target_surprisal, *profile)) for profile in profiles)
        )

    def choose_target(self, delta: float) -> tuple[GridTarget, float]:
        """Return the Chernoff target, and the smallest near-optimal tilt, whose tail is lighter."""
        tilt = 2.0 ** -round(math.log2(self.standard_deviation))
        for grid_points in (_COARSE_TILTS, _FINE_TILTS):
            tilts = tilt * grid_points
            log_inverse_delta = -math.log(delta) - np.log1p(tilts)
            epsilons = (self._compute_cumulants(tilts) + log_inverse_delta) / tilts - np.log1p(
                1 / tilts
            )
            best = int(np.argmin(epsilons))
            tilt, epsilon = float(tilts[best]), float(epsilons[best])
        min_tilt = float(tilts[np.argmax((epsilons - epsilon) * tilts <= CHERNOFF_SLACK)])
        return GridTarget(max(epsilon, self.standard_deviation), tilt), min_tilt

    def count_effective_releases(self, target: GridTarget, tilt: float, tolerance: float) -> float:
        """Count the releases that add grid variance; losses within a step of 0 add little."""
        effective_count = release_count = float(self._counts.sum())
        if release_count <= MIN_EFFECTIVE_RELEASES:
            return release_count
        exponents = self._log_masses + tilt * self._losses
        masses = np.exp(exponents - exponents.max(axis=1, keepdims=True))
        masses /= masses.sum(axis=1, keepdims=True)
        while True:
            fractions = np.minimum(
                np.abs(self._losses) / choose_grid_step(target, effective_count, tolerance), 1.0
            )
            probabilities = np.minimum(12 * (masses * fractions).sum(axis=1), 1.0)
            reduced_count = max(float(self._counts @ probabilities), MIN_EFFECTIVE_RELEASES)
            if not reduced_count < 0.7 * effective_count:
                return effective_count
            effective_count = reduced_count

    def _compute_cumulants(self, tilts: FloatArray) -> FloatArray:
        cumulants = np.empty((len(self._counts), len(tilts)))
        for start in range(0, len(self._counts), _CHUNK_ROWS):
            raise_if_cancelled()
            rows = slice(start, start + _CHUNK_ROWS)
            exponents = self._log_masses[rows] + tilts[:, None, None] * self._losses[rows]
            peaks = exponents.max(axis=2)
            sums = np.exp(np.maximum(exponents - peaks[..., None], -60.0)).sum(axis=2)
            cumulants[rows] = ((peaks + np.log(sums)) * self._counts[rows]).T
        return self._aggregate(cumulants)


def _summarize_block(block: ProfileBlock, truncation: float) -> tuple[FloatArray, ...]:
    """Return each batch's nodes, δ values and log masses, and its loss's mean and variance."""
    nodes, profiles = [], []
    for batch in block.batches:
        raise_if_cancelled()
        below = min(batch.representative.add.max_epsilon, truncation) * _NODES[:0:-1]
        above = min(batch.representative.remove.max_epsilon, truncation) * _NODES
        nodes.append(np.concatenate((-below, above)))
        profiles.append(evaluate_signed_profile(batch.representative, below, above))
    losses, deltas = np.array(nodes), np.array(profiles)
    masses = convert_deltas_to_masses(deltas, losses[:, 1:] - losses[:, :-1])
    masses /= masses.sum(axis=1, keepdims=True)
    means = (masses * losses).sum(axis=1)
    variances = (masses * (losses - means[:, None]) ** 2).sum(axis=1)
    return losses, deltas, np.log(masses), means, variances


def choose_grid_step(target: GridTarget, release_count: float, tolerance: float) -> float:
    """Return the step h. Each release adds variance V = h²/6, and (1 + slope)V/2 to ε."""
    allowed = tolerance * target.epsilon
    smooth = math.sqrt(12 * allowed / ((1 + target.slope) * release_count))
    # For any slope, ε moves by at most a few √V, and by at most h per release.
    steep = min(allowed / (2 * math.sqrt(release_count)), math.sqrt(6 * allowed / release_count))
    # Near an atom of the loss, the error is of the order of the step.
    return min(max(smooth, steep, allowed / release_count), 2 * allowed)


def choose_grid(
    target: GridTarget,
    tilt: float,
    release_count: float,
    tolerance: float,
    atom: float | None = None,
) -> PldGrid:
    """Return a grid whose step divides `atom`, or else is quantized for cache reuse."""
    step = choose_grid_step(target, release_count, tolerance)
    if not 1e-120 < step < 1e120:
        raise FloatingPointError
    step, max_step = _quantize_step(step), _quantize_step(2 * tolerance * target.epsilon)
    if atom and 0.5 < atom / step < 1e6:
        step = atom / math.ceil(atom / step) * (1 + 1e-10)
    return PldGrid(
        round_up_to_bits(step, _STEP_BITS), max_step, min(tilt, _MAX_TILT_PER_STEP / max_step)
    )


def _quantize_step(step: float) -> float:
    return float(2.0 ** (math.floor(2 * math.log2(step) + 0.25) / 2))
