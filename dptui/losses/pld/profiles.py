"""Privacy profiles δ(ε), as functions and as tables, and their conversion to and from masses."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]

ROUND_OFF = 2.0**-52
_GEOMETRIC_GRID = 0.9 ** np.arange(256.0)


def convert_deltas_to_masses(deltas: FloatArray, gaps: FloatArray | float) -> FloatArray:
    """Return the masses whose profile interpolates `deltas` on the last axis.

    This is connect-the-dots (Doroshenko et al. 2022): a true profile is convex in e^ε, so it lies
    below the chords. The last δ remains as the mass at infinity. Raising the survival function to
    make it monotone only raises the profile.
    """
    survival = np.empty((*deltas.shape[:-1], deltas.shape[-1] + 1))
    drops = np.maximum(deltas[..., :-1] - deltas[..., 1:], 0.0)
    survival[..., 0] = 1.0
    survival[..., 1:-1] = (deltas[..., :-1] + drops / np.expm1(gaps)) * (1 + 4 * ROUND_OFF)
    survival[..., -1] = deltas[..., -1]
    monotone: FloatArray = np.maximum.accumulate(survival[..., ::-1], axis=-1)[..., ::-1]
    return monotone[..., :-1] - monotone[..., 1:]


def convert_masses_to_deltas(masses: FloatArray, step: float) -> FloatArray:
    """Return an upper bound on δ at each node.

    The recurrence δⱼ = e^−h δⱼ₊₁ + (1 − e^−h) P(L > εⱼ) avoids cancellation.
    """
    above = np.zeros(len(masses))
    np.cumsum(masses[:0:-1], out=above[1:])
    decay = min(step, 40.0) * np.arange(len(masses))
    if decay[-1] < 300:
        growth = np.exp(decay)
        sums = np.cumsum(above * growth) / growth
    else:
        sums = np.exp(np.logaddexp.accumulate(np.log(above) + decay) - decay)
    margin = 1 + 2 * ROUND_OFF * len(masses) * (750 + float(decay[-1]))
    return np.asarray(sums[::-1] * (-math.expm1(-step) * margin))


class ProfileTable(NamedTuple):
    """Upper bounds on δ at evenly spaced ε."""

    start: float
    step: float
    deltas: FloatArray

    def interpolate(self, epsilons: FloatArray) -> FloatArray:
        """Interpolate linearly in e^ε. The first chord starts from δ(−∞) = 1."""
        last = len(self.deltas) - 1
        right = np.clip(np.ceil((epsilons - self.start) / self.step), 0, last).astype(np.intp)
        fraction = -np.expm1(np.minimum(epsilons - (self.start + right * self.step), 0.0))
        fraction = np.where(
            right > 0, np.minimum(fraction / -math.expm1(-self.step), 1.0), fraction
        )
        before = np.where(right > 0, self.deltas[right - 1], 1.0)
        return np.asarray(np.minimum(self.deltas[right] * (1 - fraction) + before * fraction, 1.0))

    def find_epsilon(self, delta: float) -> tuple[float, float]:
        """Return the smallest ε whose δ is at most `delta`, and the slope of −ln δ there."""
        right = int(np.argmax(self.deltas <= delta))
        after = float(self.deltas[right])
        if not after <= delta:
            return math.inf, 0.0
        before = float(self.deltas[right - 1]) if right else 1.0
        chord_width = -math.expm1(-self.step) if right else 1.0
        fraction = (delta - after) / (before - after) * chord_width * (1 - 1e-12)
        node = self.start + right * self.step
        epsilon = node + math.log1p(-fraction) + 4 * ROUND_OFF * (abs(self.start) + abs(node))
        return epsilon, (before - after) / chord_width * (1 - fraction) / delta


class DirectedProfile(NamedTuple):
    """δ(ε) for ε ≥ 0 in one direction. It is nearly constant beyond `max_epsilon`."""

    delta: Callable[[FloatArray], FloatArray]
    max_epsilon: float
    is_smooth: bool = False
    """Whether the loss has no atoms, so that sparse nodes suffice far from zero."""


class PrivacyProfile(NamedTuple):
    """δ(ε) for removing and for adding a record. Each determines the other at negative ε."""

    remove: DirectedProfile
    add: DirectedProfile

    def swap_directions(self) -> PrivacyProfile:
        return PrivacyProfile(self.add, self.remove)


def build_symmetric_profile(
    delta: Callable[[FloatArray], FloatArray], max_epsilon: float, is_smooth: bool = False
) -> PrivacyProfile:
    direction = DirectedProfile(delta, max_epsilon, is_smooth)
    return PrivacyProfile(direction, direction)


def trim_profile(
    delta: Callable[[FloatArray], FloatArray],
    max_epsilon: float,
    tail_mass: float,
    is_smooth: bool = False,
) -> DirectedProfile:
    """Return the profile with `max_epsilon` lowered to where δ is within `tail_mass` of its end."""
    grid_points = max_epsilon * _GEOMETRIC_GRID
    deltas = delta(grid_points)
    return DirectedProfile(
        delta,
        float(grid_points[deltas <= deltas[0] + tail_mass].min(initial=max_epsilon)),
        is_smooth,
    )


def build_profile_envelope(profiles: Sequence[PrivacyProfile]) -> PrivacyProfile:
    """Return the pointwise maximum of `profiles`."""

    def take_maximum(directions: list[DirectedProfile]) -> DirectedProfile:
        def delta(epsilons: FloatArray) -> FloatArray:
            deltas = np.zeros(len(epsilons))
            for direction in directions:
                np.maximum(deltas, direction.delta(epsilons), out=deltas)
            return deltas

        return DirectedProfile(delta, max(direction.max_epsilon for direction in directions))

    return PrivacyProfile(
        take_maximum([c.remove for c in profiles]), take_maximum([c.add for c in profiles])
    )
