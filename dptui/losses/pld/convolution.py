"""Convolution of lattices: pairwise for distinct ones, and by an FFT power for copies."""

import heapq
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dptui.losses.pld.lattice import Lattice, sum_with_margin
from dptui.losses.pld.profiles import ROUND_OFF, FloatArray
from dptui.numerics.cancellation import raise_if_cancelled

_MAX_DIRECT_PRODUCTS = 150_000
_MIN_TRIM_POINTS = 400  # shorter lattices are not worth trimming
_MAX_QUEUED_POINTS = 1 << 20
_MIN_STAGING_POINTS = 1 << 16
_STAGE_SIZE = 1 << 10
_MAX_STRIDE = 33
_MAX_EXTENDED_ERROR = 64 * ROUND_OFF  # above this error, long doubles gain little
_VARIANCE_PER_COARSENING = 1 / 32


class CoarseningLimits(NamedTuple):
    """Coarsening may reach `max_step`, and exceeds it only to stay within `max_points`."""

    max_step: float
    max_points: int


def convolve_all(lattices: Iterable[Lattice], limits: CoarseningLimits) -> Lattice:
    """Convolve `lattices` finest and shortest first (Huffman order), with a bounded queue."""
    heap: list[tuple[float, int, int, Lattice]] = []
    queued_points = 0

    def merge_two() -> int:
        raise_if_cancelled()
        (*_, order, one), (*_, other) = heapq.heappop(heap), heapq.heappop(heap)
        convolved = _convolve(_coarsen_to_limits(one, limits), _coarsen_to_limits(other, limits))
        heapq.heappush(heap, (convolved.step, len(convolved.masses), order, convolved))
        return len(one.masses) + len(other.masses) - len(convolved.masses)

    for order, lattice in enumerate(lattices):
        heapq.heappush(heap, (lattice.step, len(lattice.masses), order, lattice))
        queued_points += len(lattice.masses)
        while queued_points > _MAX_QUEUED_POINTS and len(heap) > 1:
            queued_points -= merge_two()
    while len(heap) > 1:
        merge_two()
    return heap[0][-1]


def _coarsen_to_limits(lattice: Lattice, limits: CoarseningLimits) -> Lattice:
    """Coarsen while `lattice` is too long, or while that adds little to its grid variance."""
    while len(lattice.masses) > limits.max_points or (
        2 * lattice.step <= limits.max_step
        and 3 * lattice.step * lattice.step <= _VARIANCE_PER_COARSENING * lattice.grid_variance
    ):
        lattice = lattice.coarsen()
    return lattice.to_float64() if lattice.error > _MAX_EXTENDED_ERROR else lattice


def _convolve(one: Lattice, other: Lattice) -> Lattice:
    while one.step < other.step:
        one = one.coarsen()
    while other.step < one.step:
        other = other.coarsen()
    length = len(one.masses) + len(other.masses) - 1
    error = one.error + other.error + one.error * other.error
    log_scale = sum_with_margin(one.log_scale, other.log_scale)
    if len(one.masses) * len(other.masses) <= _MAX_DIRECT_PRODUCTS:
        masses = np.convolve(one.masses, other.masses)
        log_scale += length * ROUND_OFF  # positive sums have only relative error
    else:
        size = _get_fast_fft_size(length)
        left, right = np.fft.rfft(one.masses, size), np.fft.rfft(other.masses, size)
        masses = np.maximum(np.fft.irfft(left * right, size)[:length], 0.0)
        norms = sum(math.sqrt(np.square(direction.masses).sum()) for direction in (one, other))
        fft_error = compute_fft_error(size, max(one.round_off, other.round_off))
        error += 2 * fft_error * math.sqrt(size) * norms
    first, grid_variance = (
        one.first_index + other.first_index,
        one.grid_variance + other.grid_variance,
    )
    convolved = Lattice(masses, first, one.step, one.tilt, log_scale, error, grid_variance)
    return convolved.trim_tails() if length > _MIN_TRIM_POINTS else convolved


def self_convolve(lattice: Lattice, count: int, limits: CoarseningLimits) -> Lattice:
    """Convolve `count` copies of `lattice`; for a large `count`, in ever coarser stages."""
    if count == 1:
        return lattice
    raise_if_cancelled()
    lattice = _coarsen_to_limits(
        lattice.trim_tails() if len(lattice.masses) > _MIN_TRIM_POINTS else lattice, limits
    )
    low, high = _compute_window(lattice, count)
    if count >= 4 * _STAGE_SIZE and high - low > min(_MIN_STAGING_POINTS, limits.max_points):
        stages, rest = divmod(count, _STAGE_SIZE)
        staged = self_convolve(self_convolve(lattice, _STAGE_SIZE, limits), stages, limits)
        return (
            convolve_all((staged, self_convolve(lattice, rest, limits)), limits) if rest else staged
        )
    if high - low > 2 * limits.max_points:
        return self_convolve(lattice.coarsen(), count, limits)
    return _coarsen_to_limits(
        _self_convolve_in_window(lattice, count, low, high, limits), limits
    ).trim_tails()


def _self_convolve_in_window(
    lattice: Lattice, count: int, low: int, high: int, limits: CoarseningLimits
) -> Lattice:
    """Convolve by FFT in `[low, high]`. Mass outside wraps around and is added to `error`."""
    raise_if_cancelled()
    stride = _choose_stride(lattice, count, limits) if high - low > _MIN_TRIM_POINTS else 1
    size = _get_fast_fft_size(max(high - low + 2 * stride - 1, len(lattice.masses)))
    spectrum = np.fft.rfft(lattice.masses, size)
    fft_error = compute_fft_error(size, lattice.round_off)
    raise_if_cancelled()
    moduli = np.abs(spectrum) + fft_error
    active = np.flatnonzero(moduli > math.exp(-70 / count))
    # A coefficient's error grows to count·|z|^(count − 1) times itself, and by Parseval's theorem
    # the masses' errors sum to at most the norm of the coefficients' errors.
    log_moduli = np.log1p(np.maximum(moduli[active] - 1, ROUND_OFF - 1).astype(np.float64))
    norm = math.sqrt(2 * float(np.exp((2 * count - 2) * log_moduli).sum()))
    round_off = (
        count * (fft_error + 16 * lattice.round_off) + 4 * fft_error
    ) * norm + size * math.exp(-70)
    inherited = math.expm1(count * math.log1p(lattice.error))

    # A band-limited result can be downsampled directly, with a shorter inverse FFT.
    while stride > 1 and (2 * stride * active[-1] >= size or size % (2 * stride)):
        stride //= 2
    origin = lattice.first_index * count
    first, last = (origin + low) // stride, -(-(origin + high) // stride)
    rotation, shift = divmod((first * stride - origin) % size, stride)
    raised = np.zeros(size // stride // 2 + 1, spectrum.dtype)
    raised[active] = _raise_to_power(spectrum[active], count)
    if stride > 1:
        angles = np.outer(active, np.arange(shift + 1 - stride, shift + stride)) * (
            2 * np.pi / size
        )
        raised[active] *= (np.exp(1j * angles) * _compute_coarsening_weights(lattice, stride)).sum(
            axis=1
        ) / stride
    wrapped = np.maximum(np.fft.irfft(raised, size // stride), 0.0)
    growth = math.exp(lattice.tilt * lattice.step * (stride - 1))
    return Lattice(
        np.concatenate((wrapped[rotation:], wrapped[:rotation]))[: last - first + 1],
        first,
        lattice.step * stride,
        lattice.tilt,
        sum_with_margin(count * lattice.log_scale),
        (inherited + round_off + 2 * _get_excluded_mass(lattice, count)) * 1.01 * growth,
        lattice.grid_variance * count + lattice.step**2 * (stride * stride - 1),
    ).normalize()


def _choose_stride(lattice: Lattice, count: int, limits: CoarseningLimits) -> int:
    """Return the factor by which `_coarsen_to_limits` would coarsen `count` copies."""
    max_step = min(
        limits.max_step, 2 * math.sqrt(_VARIANCE_PER_COARSENING * lattice.grid_variance * count / 3)
    )
    max_stride = min(max_step / lattice.step, 1 / (lattice.tilt * lattice.step + 1 / _MAX_STRIDE))
    return (
        1 << int(math.log2(max_stride)) if max_stride >= 2 and lattice.round_off == ROUND_OFF else 1
    )


def _compute_coarsening_weights(lattice: Lattice, stride: int) -> FloatArray:
    """Return the weights with which `Lattice.coarsen` assigns tilted masses to a coarse node."""
    offsets = lattice.step * np.arange(1.0 - stride, stride)
    weights = np.expm1(np.abs(offsets) - lattice.step * stride) / math.expm1(-lattice.step * stride)
    return np.asarray(weights * np.exp(-np.maximum(offsets, 0.0) - lattice.tilt * offsets))


def _raise_to_power(values: NDArray[np.complex128], count: int) -> NDArray[np.complex128]:
    """Exponentiate by squaring, which is several times faster than a complex power."""
    result = values.copy()
    for bit in bin(count)[3:]:
        result *= result
        if bit == "1":
            result *= values
    return result


def _get_excluded_mass(lattice: Lattice, count: int) -> float:
    """Return the mass allowed beyond each end of a window, which is below the round-off error."""
    return 64 * count * lattice.round_off


def _compute_window(lattice: Lattice, count: int) -> tuple[int, int]:
    """Return indices beyond which the sum of `count` draws has at most the excluded mass."""
    support = np.flatnonzero(lattice.masses)
    masses, indices = lattice.masses[support].astype(np.float64), support.astype(np.float64)
    mean = float((masses * indices).sum())
    offsets = indices - mean
    variance = float((masses * offsets * offsets).sum()) + 1e-6
    log_masses, log_inverse_mass = np.log(masses), -math.log(_get_excluded_mass(lattice, count))
    surprisal = np.maximum(-log_masses - math.log(count), 0.0) + 2

    def bound_deviation(signed: FloatArray) -> float:
        """Return a Chernoff bound, starting at the normal rate or a lower one for outliers."""
        rate = math.sqrt(2 * log_inverse_mass / (count * variance))
        rate, best = 1 / max(1 / rate, float((signed / surprisal).max())), math.inf
        while True:
            raise_if_cancelled()
            exponents = log_masses + rate * signed
            peak = float(exponents.max())
            cumulant = peak + math.log(float(np.exp(exponents - peak).sum()))
            bound = (count * (cumulant + 64 * ROUND_OFF) + log_inverse_mass) / rate
            if not 2.4 * log_inverse_mass / rate < bound < best:
                return min(best, bound) + 1
            rate, best = rate / 1.5, bound

    low = max(math.floor(count * mean - bound_deviation(-offsets)), 0)
    return low, min(
        math.ceil(count * mean + bound_deviation(offsets)), count * (len(lattice.masses) - 1)
    )


def compute_fft_error(size: int, round_off: float) -> float:
    """Return the relative error of one FFT (Higham 2002)."""
    return 4 * round_off * math.log2(2 * size)


def _get_fast_fft_size(length: int) -> int:
    unit = 1 << max((length - 1).bit_length() - 3, 0)
    return next(unit * factor for factor in (4, 5, 6, 8) if unit * factor >= length)
