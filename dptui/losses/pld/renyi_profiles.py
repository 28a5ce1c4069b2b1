"""From Rényi DP to δ(ε), by the conversion of Canonne, Kamath and Steinke 2020."""

import math
from collections.abc import Callable

import numpy as np

from dptui.losses.bounds import Cumulant
from dptui.losses.pld.profiles import FloatArray, PrivacyProfile, build_symmetric_profile
from dptui.numerics.cancellation import raise_if_cancelled
from dptui.numerics.concentrated import convert_renyi_to_epsilon

_TILTS_PER_OCTAVE = 6
_MAX_TILTS = 300


def build_zcdp_profile(rho: float, tail_mass: float) -> PrivacyProfile:
    """Return the profile of `rho`-zCDP, using a near-optimal order for each ε."""
    log_tilts = np.linspace(-20.0, math.log(40) - math.log(rho) / 2, 2048)
    tilts = np.exp(log_tilts)
    optimal_epsilons = (2 * tilts + 1) * rho - np.log1p(1 / tilts)

    def convert(epsilons: FloatArray) -> FloatArray:
        tilt = np.exp(np.interp(epsilons, optimal_epsilons, log_tilts))
        return _convert_to_deltas(tilt * (1 + tilt) * rho, tilt, epsilons)

    max_epsilon = rho + 2 * math.sqrt(-rho * math.log(tail_mass))
    return build_symmetric_profile(_make_convex(convert, rho + 2 * math.sqrt(rho)), max_epsilon)


def build_profile_from_cumulant(
    cumulant: Cumulant, variance: float, largest_loss: float, tail_mass: float
) -> PrivacyProfile:
    """Convert at the best of a geometric grid of orders, extended while ε keeps decreasing."""
    deviation = math.sqrt(min(max(variance, 1e-200), 1e200))
    lowest = math.floor(math.log2(min(0.1 / deviation, 0.5)) * _TILTS_PER_OCTAVE)
    max_epsilon, samples = math.inf, []
    for tilt_index in range(lowest, lowest + _MAX_TILTS):
        raise_if_cancelled()
        tilt = 2 ** (tilt_index / _TILTS_PER_OCTAVE)
        value = cumulant(tilt)
        if not (
            epsilon := convert_renyi_to_epsilon(value / tilt, tilt, tail_mass)
        ) < max_epsilon * (1 - 1e-4):
            break
        samples.append((tilt, value))
        max_epsilon = epsilon
    if not 0 < max_epsilon < math.inf:
        raise FloatingPointError
    tilts, cumulants = np.array(samples).T
    max_epsilon = min(max_epsilon, largest_loss)
    grid_points = np.linspace(0.0, max_epsilon, 256)
    best_indices = _convert_to_deltas(cumulants, tilts, grid_points[:, None]).argmin(axis=1)

    def convert(epsilons: FloatArray) -> FloatArray:
        best = best_indices[np.searchsorted(grid_points[:-1], epsilons)]
        deltas = _convert_to_deltas(cumulants[best], tilts[best], epsilons)
        return np.where(epsilons < largest_loss, deltas, 0.0)

    return build_symmetric_profile(_make_convex(convert, max_epsilon), max_epsilon)


def _convert_to_deltas(
    cumulants: FloatArray, tilts: FloatArray, epsilons: FloatArray
) -> FloatArray:
    exponent = cumulants * (1 + 2e-15) - tilts * (epsilons + np.log1p(1 / tilts))
    return np.asarray(np.exp(np.minimum(exponent - np.log1p(tilts), 0.0)))


def _make_convex(
    convert: Callable[[FloatArray], FloatArray], end: float
) -> Callable[[FloatArray], FloatArray]:
    """Replace the non-convex part near zero with the lower line of one (ε, δ) guarantee."""
    grid_points = np.linspace(0.0, end, 256)
    deltas = convert(grid_points)
    best = int(np.argmin(deltas + (1 - deltas) * np.tanh(grid_points / 2)))
    corner, corner_delta = float(grid_points[best]), float(deltas[best])

    def delta(epsilons: FloatArray) -> FloatArray:
        line = corner_delta - (1 - corner_delta) * np.expm1(epsilons - corner) / (
            1 + math.exp(-corner)
        )
        return np.where(epsilons < corner, line, convert(epsilons))

    return delta
