"""Privacy profiles on a cyclic grid, where composing a release is one product of spectra.

A profile is stored tilted, as g(ε) = δ(ε)e^λε, and composition convolves g with the release's
tilted masses. Each grid point is at least g at every ε that aliases onto it. Convolution and the
pointwise maximum preserve this, so a grid that is too short loosens the bound but keeps it valid.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dptui.losses.pld.convolution import compute_fft_error
from dptui.losses.pld.discretization import ComposedPld
from dptui.losses.pld.lattice import UNDERFLOW, sum_with_margin
from dptui.losses.pld.profiles import ROUND_OFF, FloatArray, ProfileTable

type Spectrum = NDArray[np.complex128]


class CyclicGrid(NamedTuple):
    step: float
    point_count: int
    tilt: float

    @property
    def round_off(self) -> float:
        """The FFT error in one point of g, or in the total mass, bounded through the 2-norm."""
        return 2 * compute_fft_error(self.point_count, ROUND_OFF) * math.sqrt(self.point_count)


class CyclicSpectrum(NamedTuple):
    """The spectrum of a tilted profile g ≤ 1, or of tilted masses.

    A profile has δ(ε) ≤ (g(ε) + error)·exp(log_scale − tilt·ε) + infinite_mass. Masses sum to one,
    of which `error` may have been lost.
    """

    spectrum: Spectrum
    log_scale: float
    error: float
    infinite_mass: float
    total_mass: float
    """Slightly above one, because of rounding up."""
    is_exact: bool
    """Whether this describes one mechanism, not an envelope of several."""

    def compose(self, other: CyclicSpectrum) -> CyclicSpectrum:
        finite = other.total_mass - other.infinite_mass
        return CyclicSpectrum(
            self.spectrum * other.spectrum,
            sum_with_margin(self.log_scale, other.log_scale),
            self.error + other.error + self.error * other.error,
            (self.infinite_mass * finite + self.total_mass * other.infinite_mass) * (1 + 1e-11),
            self.total_mass * other.total_mass,
            self.is_exact and other.is_exact,
        )

    def add_failure_probability(self, probability: float) -> CyclicSpectrum:
        return self._replace(
            log_scale=sum_with_margin(self.log_scale, math.log1p(-probability)),
            infinite_mass=(self.infinite_mass * (1 - probability) + self.total_mass * probability)
            * (1 + 1e-11),
        )


def build_identity_spectrum(cyclic_grid: CyclicGrid) -> CyclicSpectrum:
    """Return the spectrum of zero releases, whose δ(ε) is 1 − e^ε for ε < 0."""
    step, points, tilt = cyclic_grid
    depths = step * np.arange(points, 0, -1.0)
    spectrum = np.maximum(np.exp(-tilt * depths) * -np.expm1(-depths), math.exp(-tilt * depths[0]))
    peak = float(spectrum.max())
    log_scale = sum_with_margin(math.log(peak), 1e-12)
    return CyclicSpectrum(
        np.fft.rfft(spectrum / peak), log_scale, cyclic_grid.round_off, 0.0, 1.0, True
    )


def build_cyclic_spectrum(
    composition: ComposedPld, cyclic_grid: CyclicGrid, is_exact: bool
) -> CyclicSpectrum:
    lattice = composition.finite
    if lattice.step != cyclic_grid.step:
        raise FloatingPointError
    indices = (lattice.first_index + np.arange(len(lattice.masses))) % cyclic_grid.point_count
    masses = np.bincount(indices, lattice.masses, cyclic_grid.point_count)
    error, total = lattice.error + cyclic_grid.round_off, math.exp(composition.log_total)
    log_scale = sum_with_margin(lattice.log_scale, len(indices) * ROUND_OFF)
    return CyclicSpectrum(
        np.fft.rfft(masses), log_scale, error, composition.infinite_mass, total, is_exact
    )


def _invert_spectra(
    spectra: Sequence[CyclicSpectrum], cyclic_grid: CyclicGrid
) -> tuple[FloatArray, FloatArray, float]:
    """Return each g and its error on a common scale, and the log of that scale."""
    log_scale = max(spectrum.log_scale for spectrum in spectra)
    scales = np.exp([[spectrum.log_scale - log_scale] for spectrum in spectra])
    values = np.fft.irfft(
        np.array([spectrum.spectrum for spectrum in spectra]), cyclic_grid.point_count
    )
    errors = np.array([[spectrum.error + cyclic_grid.round_off] for spectrum in spectra])
    log_scale = sum_with_margin(log_scale, 1e-12 * (1 + abs(log_scale)))
    return np.maximum(values, 0.0) * scales, errors * scales, log_scale


def build_spectrum_envelope(
    spectra: Sequence[CyclicSpectrum], cyclic_grid: CyclicGrid
) -> CyclicSpectrum:
    values, errors, log_scale = _invert_spectra(spectra, cyclic_grid)
    envelope, error = values.max(axis=0), float(errors.max())
    peak = float(envelope.max()) + error
    return CyclicSpectrum(
        np.fft.rfft(envelope / peak),
        sum_with_margin(log_scale, math.log(peak)),
        error / peak + cyclic_grid.round_off,
        max(spectrum.infinite_mass for spectrum in spectra),
        max(spectrum.total_mass for spectrum in spectra),
        False,
    )


class CyclicEpsilon(NamedTuple):
    epsilon: float
    relative_error: float
    """The fraction of ε caused by numerical error."""
    aliasing_error: float
    """The fraction of ε caused by aliasing, if the loss has light tails."""
    is_exact: bool


def find_cyclic_epsilon(
    spectra: Sequence[CyclicSpectrum], cyclic_grid: CyclicGrid, delta: float
) -> CyclicEpsilon:
    """Return the smallest ε at which all `spectra` meet `delta`.

    The search covers one period of the grid below the Chernoff bound.
    """
    step, points, tilt = cyclic_grid
    values, errors, log_scale = _invert_spectra(spectra, cyclic_grid)
    infinite_mass = np.array([[spectrum.infinite_mass + UNDERFLOW] for spectrum in spectra])
    if not (remaining_delta := delta - float(infinite_mass.max())) > 0:
        raise FloatingPointError
    last = math.ceil((log_scale + 0.1 - math.log(remaining_delta)) / (tilt * step))
    first = max(last - points + 1, -1)
    nodes = np.arange(first, max(last, 0) + 1)
    exponents = log_scale - (tilt * step) * nodes
    growth = np.exp(np.minimum(exponents + 4 * ROUND_OFF * (abs(log_scale) + 750), 300.0))
    deltas = (values[:, nodes % points] + errors) * growth + infinite_mass
    epsilon, slope = ProfileTable(first * step, step, deltas.max(axis=0)).find_epsilon(delta)
    if not max(first * step, 0) < epsilon < math.inf:
        return CyclicEpsilon(max(epsilon, 0.0), 0.0, 0.0 if epsilon <= 0 else math.inf, True)
    node = min(math.floor(epsilon / step) - first, len(nodes) - 1)
    worst_index = int(np.argmax(deltas[:, node]))
    spectrum, row, error = spectra[worst_index], values[worst_index], float(errors[worst_index, 0])
    # Assume that the tail decays as much in the second half-period as in the first.
    aliased_mass = float(row.min()) ** 2 / (float(row.max()) + error)
    cost = float(growth[node]) / (delta * max(slope, 1e-300) * epsilon)
    return CyclicEpsilon(epsilon, error * cost, aliased_mass * cost, spectrum.is_exact)
