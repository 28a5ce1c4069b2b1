"""Discretize privacy profiles on a grid and compose them."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dptui.losses.cache import SizeBoundedCache
from dptui.losses.pld.convolution import CoarseningLimits, convolve_all, self_convolve
from dptui.losses.pld.lattice import UNDERFLOW, Lattice
from dptui.losses.pld.profiles import (
    ROUND_OFF,
    DirectedProfile,
    FloatArray,
    PrivacyProfile,
    convert_deltas_to_masses,
)
from dptui.numerics.cancellation import raise_if_cancelled

_MAX_POINTS = 1 << 19  # in one lattice or batch, which bounds the memory
_MAX_TOTAL_POINTS = 1 << 24  # which bounds the time
_CHUNK_POINTS = 1 << 15
_PROFILE_MARGIN = 1 + 1e-9  # far above the relative error of any profile formula
_DIRECT_CONVOLUTION_POINTS = 1024
_DENSE_NODES = 512
_MAX_NODE_GAP = 0.02


class ProfileBatch(NamedTuple):
    """Profiles of similar range, evaluated together as the rows of one array."""

    profiles: PrivacyProfile
    representative: PrivacyProfile
    row_count: int


class ProfileBlock(NamedTuple):
    """Batches with the same `repeat_count`. `key` identifies the block in caches."""

    batches: Sequence[ProfileBatch]
    repeat_count: int
    key: Hashable

    @property
    def row_count(self) -> int:
        return sum(batch.row_count for batch in self.batches)


class PldGrid(NamedTuple):
    step: float
    max_step: float
    tilt: float
    truncation: float = math.inf
    """Each release is truncated at this loss; its remaining δ becomes mass at infinity."""
    is_extended: bool = False
    """Whether FFTs use long doubles."""
    max_points: int = _MAX_POINTS
    """The length above which a lattice is coarsened."""


class ComposedPld(NamedTuple):
    finite: Lattice
    log_total: float
    """ln of the total mass, which rounding up has raised slightly above one."""
    log_finite_fraction: float

    @property
    def infinite_mass(self) -> float:
        return math.exp(self.log_total) * -math.expm1(self.log_finite_fraction) * (1 + 1e-11)


# Search steps and partition cases differ in few releases, so most blocks hit this cache.
_block_cache: SizeBoundedCache[ComposedPld] = SizeBoundedCache(
    1 << 21, lambda block: len(block.finite.masses) + 512
)


def evaluate_signed_profile(
    profile: PrivacyProfile, below: FloatArray, above: FloatArray
) -> FloatArray:
    """Return δ at `-below`, then at `above`, using δ(−ε) = 1 − e^−ε + e^−ε δ_reverse(ε)."""
    mirrored = np.exp(-below) * _evaluate_in_chunks(profile.add, below)
    negative = (mirrored - np.expm1(-below)) * (1 + 4 * ROUND_OFF)
    return np.minimum(
        np.concatenate((negative, _evaluate_in_chunks(profile.remove, above)), axis=-1), 1.0
    )


def _evaluate_in_chunks(direction: DirectedProfile, epsilons: FloatArray) -> FloatArray:
    chunks = []
    for start in range(0, len(epsilons), _CHUNK_POINTS):
        raise_if_cancelled()
        chunks.append(direction.delta(epsilons[start : start + _CHUNK_POINTS]))
    return np.asarray(np.concatenate(chunks, axis=-1) * _PROFILE_MARGIN)


def compose_blocks(blocks: Sequence[ProfileBlock], grid: PldGrid) -> ComposedPld:
    release_count = sum(block.row_count * block.repeat_count for block in blocks)
    row_points = min(_allocate_points(sum(block.row_count for block in blocks)), grid.max_points)
    block_points = min(_allocate_points(len(blocks)), grid.max_points)

    def compose_repeated(block: ProfileBlock) -> ComposedPld:
        # A block with few releases adds little variance, even on a coarser grid.
        slack = release_count / (16 * len(blocks) * block.row_count * block.repeat_count)
        step = grid.step
        while slack >= 4 and 2 * step <= grid.max_step:
            step, slack = 2 * step, slack / 4
        sizes = grid._replace(step=step), row_points, block_points
        return _block_cache.get_or_compute(
            (block.key, block.repeat_count, sizes), lambda: _compose_repeated_block(block, *sizes)
        )

    return _convolve_distributions(map(compose_repeated, blocks), grid)


def _allocate_points(consumer_count: int) -> int:
    """Return the points allowed for each consumer: a power of two, for cache reuse."""
    return _MAX_TOTAL_POINTS >> (consumer_count - 1).bit_length()


def _compose_repeated_block(
    block: ProfileBlock, grid: PldGrid, row_points: int, block_points: int
) -> ComposedPld:
    rows = (row for batch in block.batches for row in _discretize_batch(batch, grid, row_points))
    single_copy = _block_cache.get_or_compute(
        (block.key, grid, row_points), lambda: _convolve_distributions(rows, grid)
    )
    return ComposedPld(
        self_convolve(
            single_copy.finite, block.repeat_count, CoarseningLimits(grid.max_step, block_points)
        ),
        single_copy.log_total * block.repeat_count,
        single_copy.log_finite_fraction * block.repeat_count,
    )


def _convolve_distributions(compositions: Iterator[ComposedPld], grid: PldGrid) -> ComposedPld:
    log_totals, log_finite_fractions = [], []

    def iterate_lattices() -> Iterator[Lattice]:
        for finite, log_total, log_finite_fraction in compositions:
            log_totals.append(log_total)
            log_finite_fractions.append(log_finite_fraction)
            yield finite

    finite = convolve_all(iterate_lattices(), CoarseningLimits(grid.max_step, grid.max_points))
    return ComposedPld(finite, sum(log_totals), sum(log_finite_fractions))


def _discretize_batch(batch: ProfileBatch, grid: PldGrid, points: int) -> Iterator[ComposedPld]:
    step, max_epsilons = (
        grid.step,
        [
            min(direction.max_epsilon, grid.truncation)
            for direction in batch.profiles.swap_directions()
        ],
    )
    while sum(max_epsilons) > min(points, _MAX_POINTS // batch.row_count) * step:
        step *= 2
    # The last node lies strictly past a bounded loss, so that none of it counts as infinite.
    low, high = (math.floor(max_epsilon * (1 + 1e-11) / step) + 1 for max_epsilon in max_epsilons)
    stride = min(_MAX_NODE_GAP / step, high + low) if batch.profiles.remove.is_smooth else 1
    below, above = _select_nodes(low, stride)[:0:-1], _select_nodes(high, stride)
    nodes = np.concatenate((-below, above))
    losses: FloatArray = step * nodes.astype(np.float64)
    deltas = np.atleast_2d(
        evaluate_signed_profile(batch.profiles, -losses[: len(below)], losses[len(below) :])
    )
    is_sparse = len(nodes) <= low + high
    masses, infinite_mass = (
        convert_deltas_to_masses(deltas, np.diff(losses) if is_sparse else step),
        deltas[:, -1],
    )
    totals = masses.sum(axis=1) + infinite_mass
    log_totals = np.log(totals) + 32 * ROUND_OFF
    log_finite_fractions = np.log1p(-infinite_mass / totals)
    rows, log_scales = _apply_tilt(masses, losses, grid.tilt)
    if is_sparse:
        rows, sparse = np.zeros((batch.row_count, low + high + 1)), rows
        rows[:, nodes + low] = sparse
    grid_variances = step**2 * np.clip(
        6 * (1 - rows[:, low]), 1e-15, 1.0
    )  # mass at zero is not split
    rows = rows.astype(np.longdouble) if grid.is_extended else rows
    # Convolve short rows directly. Sums of positive terms have only relative error.
    group_size = min(max(_DIRECT_CONVOLUTION_POINTS // rows.shape[1], 1), batch.row_count)
    log_scales += (group_size - 1) * ROUND_OFF * (rows.shape[1] + np.abs(log_scales))
    for start in range(0, batch.row_count, group_size):
        chunk = slice(start, start + group_size)
        count, log_scale = len(rows[chunk]), float(log_scales[chunk].sum())
        finite, grid_variance = reduce(np.convolve, rows[chunk]), float(grid_variances[chunk].sum())
        yield ComposedPld(
            Lattice(finite, -low * count, step, grid.tilt, log_scale, UNDERFLOW, grid_variance),
            float(log_totals[chunk].sum()),
            float(log_finite_fractions[chunk].sum()),
        )


def _select_nodes(last: int, max_stride: float) -> NDArray[np.intp]:
    """Return node indices from 0 to `last`, with gaps that grow up to `max_stride`."""
    runs, start, stride = [], 0, 1
    while 2 * stride <= max_stride and (end := _DENSE_NODES * stride) < last:
        runs.append(np.arange(start, end, stride))
        start, stride = end, 2 * stride
    return np.concatenate((*runs, np.arange(start, last, stride), (last,)))


def _apply_tilt(
    masses: FloatArray, losses: FloatArray, tilt: float
) -> tuple[FloatArray, FloatArray]:
    """Return each row times e^(tilt·loss), normalized, and the logs of the normalizers."""
    exponents = np.log(masses) + tilt * losses
    peaks = exponents.max(axis=1, keepdims=True)
    tilted = np.exp(exponents - peaks)
    totals = tilted.sum(axis=1, keepdims=True)
    if not np.isfinite(totals).all():
        raise FloatingPointError
    margin = 2 * ROUND_OFF * (750 + tilt * float(losses[-1] - losses[0]))
    return tilted / totals, (peaks + np.log(totals) + margin).ravel()
