"""A measure on a lattice, exponentially tilted to keep relative precision in its far tail."""

import math
from typing import NamedTuple

import numpy as np

from dptui.losses.pld.profiles import ROUND_OFF, FloatArray, ProfileTable, convert_masses_to_deltas

UNDERFLOW = 1e-290
"""An upper bound on the total of all masses and δ values that underflow."""
_MAX_LEADING_ZEROS = 8192
_EXTENDED_ROUND_OFF = float(np.finfo(np.longdouble).eps)


class Lattice(NamedTuple):
    """The loss (first_index + j)·step has mass `masses[j]`·exp(log_scale − tilt·loss).

    The masses sum to one. `error` bounds the total mass lost to truncation, wrap-around and round-
    off.
    """

    masses: FloatArray
    first_index: int
    step: float
    tilt: float
    log_scale: float
    error: float
    grid_variance: float
    """About six times the variance that discretization has added."""

    @property
    def round_off(self) -> float:
        return ROUND_OFF if self.masses.dtype == np.float64 else _EXTENDED_ROUND_OFF

    def to_float64(self) -> Lattice:
        if self.round_off == ROUND_OFF:
            return self
        masses = self.masses.astype(np.float64)
        return self._replace(masses=masses, log_scale=sum_with_margin(self.log_scale))

    def normalize(self) -> Lattice:
        total = self.masses.sum()
        if not total > 1e-250:
            raise FloatingPointError
        log_total = float(np.log(total))
        return self._replace(
            masses=self.masses / total,
            log_scale=sum_with_margin(self.log_scale, log_total),
            error=self.error / float(total),
        )

    def trim_tails(self) -> Lattice:
        """Drop the tails whose mass is small relative to `error`."""
        slack = max(self.error / 16, self.round_off)
        low = int(np.searchsorted(np.cumsum(self.masses), slack))
        high = len(self.masses) - int(np.searchsorted(np.cumsum(self.masses[::-1]), slack))
        if low >= high or high - low == len(self.masses):
            return self
        masses, error = self.masses[low:high], self.error + 2.001 * slack
        return self._replace(
            masses=masses, first_index=self.first_index + low, error=error
        ).normalize()

    def coarsen(self) -> Lattice:
        """Double the step, splitting each odd node so that both distributions keep their mass."""
        padding = self.first_index % 2
        padded = np.zeros((padding + len(self.masses)) | 1, self.masses.dtype)
        padded[padding : padding + len(self.masses)] = self.masses
        # Both weights are relative to the upper node's tilt, so that neither overflows.
        step_tilt = self.tilt * self.step
        upper_weight = 1 / (1 + math.exp(-self.step))
        lower_weight = upper_weight * math.exp(-self.step - 2 * step_tilt)
        even_weight = math.exp(-step_tilt)
        masses = padded[::2] * even_weight
        masses[1:] += upper_weight * padded[1::2]
        masses[:-1] += lower_weight * padded[1::2]
        return Lattice(
            masses,
            self.first_index // 2,
            2 * self.step,
            self.tilt,
            sum_with_margin(self.log_scale, step_tilt),
            self.error * max(even_weight, upper_weight + lower_weight) + UNDERFLOW,
            self.grid_variance + 6 * self.step * self.step * float(padded[1::2].sum()),
        ).normalize()

    def compute_log_moment_bound(self) -> float:
        """Return b with ln δ(ε) ≤ b − tilt·ε, from e^−λt (1 − e^−t) ≤ λ^λ/(1 + λ)^(1 + λ)."""
        if not self.tilt:
            return self.log_scale
        peak = -self.tilt * math.log1p(1 / self.tilt) - math.log1p(self.tilt)
        return sum_with_margin(self.log_scale, peak)

    def compute_delta_error(self, epsilons: FloatArray) -> FloatArray:
        """Return an upper bound on the numerical error of δ at `epsilons`."""
        exponent = math.log(2 * self.error) + self.compute_log_moment_bound()
        return np.exp(np.minimum(exponent - self.tilt * epsilons, 50.0))

    def to_table(self, infinite_mass: float) -> ProfileTable:
        """Return the profile, including the numerical error and `infinite_mass`."""
        # Pad with zeros: ε can lie below the lowest atom.
        padding = math.ceil(
            min(max(self.first_index, 0), _MAX_LEADING_ZEROS, 20 / (self.tilt * self.step + 1e-9))
        )
        negative = min(max(-1 - self.first_index, 0), len(self.masses) - 1)  # ε is never negative
        masses = np.zeros(padding + len(self.masses) - negative + 1)
        masses[padding:-1] = self.masses[negative:]
        start = (self.first_index - padding + negative) * self.step
        losses = start + self.step * np.arange(len(masses))
        max_exponent = self.tilt * (abs(start) + abs(float(losses[-1])))
        log_scale = self.log_scale + 4 * ROUND_OFF * (750 + abs(self.log_scale) + max_exponent)
        # A mass of e^300 is far above any true one, and its cap avoids overflow.
        untilted = np.exp(np.minimum(np.log(masses) + (log_scale - self.tilt * losses), 300.0))
        deltas = (
            convert_masses_to_deltas(untilted, self.step)
            + self.compute_delta_error(losses)
            + (infinite_mass + UNDERFLOW)
        )
        return ProfileTable(start, self.step, deltas)


def sum_with_margin(*terms: float) -> float:
    """Return an upper bound on the sum of `terms`, which may have either sign."""
    return sum(terms) + 4 * ROUND_OFF * (1 + sum(map(abs, terms)))
