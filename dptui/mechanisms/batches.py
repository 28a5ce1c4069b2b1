"""Batch sampling schemes of DP-SGD, and the privacy loss of a step or an epoch under each."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from dptui.losses import tree
from dptui.losses.kinds.balls_in_bins import BallsInBinsLoss
from dptui.losses.kinds.fixed_size import FixedSizeBatchLoss, FixedSizeSampleLoss
from dptui.losses.kinds.truncated import TruncatedBatchLoss
from dptui.mechanisms.adjacency import (
    ADD_REMOVE,
    REPLACE,
    REPLACE_ACROSS_PARTITIONS,
    REPLACE_ADJACENCIES,
    ZERO_OUT,
)
from dptui.values.numbers import StoredText, format_exact, parse_number, reject_ambiguous_integer

POISSON, SHUFFLED, FIXED_SIZE, BALLS_IN_BINS = "poisson", "shuffled", "fixed-size", "balls-in-bins"
_MAX_PHASES = 100_000


class TrainingPhase(NamedTuple):
    """Consecutive training steps with one noise multiplier and one sampling rate."""

    multiplier: Fraction
    rate: Fraction
    steps: int

    @property
    def mu_squared(self) -> Fraction:
        return 1 / self.multiplier**2

    @property
    def steps_per_epoch(self) -> int:
        """The minimum step count of an epoch, reached when a last partial batch is dropped."""
        return math.floor(1 / self.rate)


class TrainingSchedule(tuple[TrainingPhase, ...]):
    """The phases of a training run, formatted like "1.1 0.01 1000; 0.9 0.01 500"."""

    def __str__(self) -> str:
        return "; ".join(
            f"{format_exact(z)} {format_exact(rate)} {steps}" for z, rate, steps in self
        )


def parse_training_schedule(value: object) -> TrainingSchedule:
    if isinstance(value, TrainingSchedule):
        return value
    entries = [entry.split() for entry in str(value).split(";", _MAX_PHASES) if entry.strip()]
    if len(entries) > _MAX_PHASES:
        raise ValueError(f"may have at most {_MAX_PHASES:,} phases")
    phases = []
    for entry in entries or [[]]:
        if len(entry) == 3 and not isinstance(value, StoredText):
            reject_ambiguous_integer(entry[2])
        multiplier, rate, steps = map(parse_number, entry) if len(entry) == 3 else [Fraction()] * 3
        if not (multiplier > 0 and 0 < rate <= 1 and 1 <= steps <= 10**12 and steps % 1 == 0):
            raise ValueError(
                f'"{" ".join(entry)}" is not a noise multiplier, a sampling rate and whole steps, '
                'like "1.1 0.01 1000; 0.9 0.01 500"'
            )
        phases.append(TrainingPhase(multiplier, rate, int(steps)))
    return TrainingSchedule(phases)


def count_started_epochs(phases: Sequence[TrainingPhase]) -> int:
    """Count the epochs of `phases`, including partial ones. A change of rate starts a new epoch."""
    epochs, rate = Fraction(0), None
    for phase in phases:
        epochs = epochs if phase.rate == rate else Fraction(math.ceil(epochs))
        epochs, rate = epochs + Fraction(phase.steps, phase.steps_per_epoch), phase.rate
    return math.ceil(epochs)


def compute_poisson_step_loss(phase: TrainingPhase, adjacency: str) -> tree.PrivacyLoss:
    if adjacency in REPLACE_ADJACENCIES:
        return tree.ReplacedGradientLoss(phase.mu_squared, phase.rate)
    return tree.PoissonSampledLoss(tree.GaussianLoss(phase.mu_squared), phase.rate)


def compute_displaced_band_loss(phase: TrainingPhase, adjacency: str) -> tree.PrivacyLoss:
    """Return the loss of one step per group, if a record is added to or removed from equal groups.

    An added record replaces a record in one group, and that record is added to another group. The
    two groups' columns overlap, so the noise variance is split between them, 2/3 and 1/3, and the
    two steps are composed. At rate 1 this is the triangle inequality: μ = (2 + 1)/z.
    """
    replacement = tree.ReplacedGradientLoss(phase.mu_squared * 3 / 2, phase.rate)
    addition = (
        tree.ReplacedGradientLoss(3 * phase.mu_squared, phase.rate)
        if adjacency == REPLACE_ACROSS_PARTITIONS
        else tree.PoissonSampledLoss(tree.GaussianLoss(3 * phase.mu_squared), phase.rate)
    )
    return tree.SequentialComposition(((replacement, 1), (addition, 1)))


def compute_truncated_step_loss(
    phase: TrainingPhase, adjacency: str, records: int, max_batch_size: int
) -> tree.PrivacyLoss:
    return TruncatedBatchLoss(
        phase.mu_squared, phase.rate, records, max_batch_size, adjacency in REPLACE_ADJACENCIES
    )


def compute_fixed_size_step_loss(phase: TrainingPhase, adjacency: str) -> tree.PrivacyLoss:
    """A record that enters a batch displaces another, which doubles the sensitivity."""
    loss_type = FixedSizeBatchLoss if adjacency == ADD_REMOVE else FixedSizeSampleLoss
    return loss_type(tree.GaussianLoss(4 * phase.mu_squared), phase.rate)


def compute_balls_in_bins_epoch_loss(phase: TrainingPhase, adjacency: str) -> tree.PrivacyLoss:
    """No amplification is proved for a replaced record, which is in one batch of the epoch."""
    if adjacency in REPLACE_ADJACENCIES:
        return tree.GaussianLoss(4 * phase.mu_squared)
    return BallsInBinsLoss(phase.mu_squared, phase.steps_per_epoch)


# Squared L2 sensitivity of an epoch's batch sums, in clipping norms. An added record displaces
# another: the sum of its own batch changes by 2, and that of the last batch by 1.
_SHUFFLED_SQUARED_SENSITIVITY = {
    ZERO_OUT: 1,
    REPLACE: 4,
    ADD_REMOVE: 5,
    REPLACE_ACROSS_PARTITIONS: 5,
}


def compute_shuffled_epoch_loss(phase: TrainingPhase, adjacency: str) -> tree.PrivacyLoss:
    """No amplification: a record is in one batch of each epoch."""
    return tree.GaussianLoss(phase.mu_squared * _SHUFFLED_SQUARED_SENSITIVITY[adjacency])


class BatchSampling(NamedTuple):
    label: str
    compute_loss: Callable[[TrainingPhase, str], tree.PrivacyLoss]
    is_per_epoch: bool = False
    """Whether `compute_loss` returns the loss of an epoch rather than of a step."""


BATCH_SAMPLINGS = {
    POISSON: BatchSampling("Poisson", compute_poisson_step_loss),
    SHUFFLED: BatchSampling("shuffled", compute_shuffled_epoch_loss, is_per_epoch=True),
    FIXED_SIZE: BatchSampling("fixed-size", compute_fixed_size_step_loss),
    BALLS_IN_BINS: BatchSampling(
        "balls-in-bins", compute_balls_in_bins_epoch_loss, is_per_epoch=True
    ),
}
